// An all-reduce whose epilogue sees whole rows, for norms and softmaxes.
#pragma once

#include <ccl_device/dda/collectives.hpp>

namespace ccl {
namespace detail {

/// A source without its first `skipped` elements.
template <class Src>
CCL_DEVICE auto skip(Src src, size_t skipped) {
  if constexpr (kIsArray<Src>) {
    auto rest = as_array(src);
    rest.address += skipped;
    rest.offset += skipped * sizeof *rest.address;
    return rest;
  } else {
    return [=](size_t i) mutable { return src(skipped + i); };
  }
}

}  // namespace detail

namespace dda {

/// Sums `rows` of `width` floats of any type over all members, and calls `epilogue(const float* sums, range some)` on
/// every member, with as many rows at a time as the workspace has room for. `sums` starts with row `some.begin`, is
/// aligned to 16 bytes, and has not been rounded. The whole coop calls the epilogue, so it may synchronize, and it may
/// overwrite those rows of `src`.
///
/// The workspace needs cclWorkspaceReserveRows. Callers, `src`, bits, ordering and failure are as in
/// dda/collectives.hpp, but that a budget starts anew after each epilogue. A `width` of 0, or one that exceeds the
/// room, stops the communicator with ncclInvalidArgument.
template <class Coop, class Session, class Src, class Epilogue>
CCL_DEVICE ncclResult_t all_reduce_rows(Coop coop, const Session& on, Src src, size_t width, range rows,
                                        Epilogue epilogue) {
  using element = typename decltype(detail::as_source(src))::element;
  static_assert(std::is_same_v<wide_t<element>, float>, "rows hold floats of up to 32 bits");
  const uint32_t room = on.workspace.rowFloats;
  if (CCL_UNLIKELY(width - 1 >= room)) {
    on.await_launch();
    stop(on.comm, ncclInvalidArgument, "a row has {} elements, but must have from 1 to {}: see cclWorkspaceReserveRows",
         width, room);
    return ncclRemoteError;
  }
  const size_t room_at = ncclGetResourceBufferOffset(on.workspace.bufHandle) +
                         static_cast<size_t>(on.workspace.count) * on.workspace.bytes +
                         size_t{on.index} * room * sizeof(float);
  const array<float> sums = {reinterpret_cast<float*>(arch::in_global_memory(on.comm.ccl.resources) + room_at),
                             on.comm.resourceWindow, room_at};

  Session step = on;
  const size_t all_rows = on.label.count != SIZE_MAX ? on.label.count : rows.size();
  step.label = {(all_rows << CCL_ROW_WIDTH_BITS | width) & SIZE_MAX / 2, kDataType<element>, ncclSum, true};
  const size_t at_once = room / static_cast<uint32_t>(width);
  size_t first = rows.begin;
  if (rows.size() > at_once) {
    on.await_launch();
    if (on.is_open()) first += arch::load_nearby(&on.state()->rowsDone);
  }
  do {
    const range some = {first, rows.end - first < at_once ? rows.end : first + at_once};
    const ncclResult_t result = all_reduce(coop, step, detail::skip(src, first * width), sums, some.size() * width);
    if (CCL_UNLIKELY(result != ncclSuccess)) {
      if (coop.thread_rank() == 0) on.state()->rowsDone = first - rows.begin;
      coop.sync();
      return result;
    }
    if (some.size() > 0) epilogue(static_cast<const float*>(sums.address), some);
    step.inputs_predate_launch = false;  // The next sums must not overtake this rank's use of these.
    first = some.end;
  } while (first < rows.end);
  coop.sync();
  return ncclSuccess;
}

}  // namespace dda
}  // namespace ccl
