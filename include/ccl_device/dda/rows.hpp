// All-reduces whose result is whole rows of unrounded sums, for norms and softmaxes.
//
// Rows have floats of up to 32 bits. Callers, `src`, bits, ordering and failure are as in dda/collectives.hpp.
#pragma once

#include <ccl_device/dda/collective/row_direct.hpp>
#include <ccl_device/dda/collective/row_held.hpp>
#include <ccl_device/dda/collective/row_part.hpp>
#include <ccl_device/dda/collectives.hpp>

namespace ccl {
namespace detail {

// To hipcc, std::declval is a host function.
template <class Src>
using source_t = decltype(as_source(*static_cast<Src*>(nullptr)));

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

/// The top of a hash of the `outputs` takes the root's place. `part` names the columns, if the call has only some.
template <class In, class Session>
CCL_DEVICE cclCall describe_rows(Session session, size_t width, size_t rows, dda::algorithm chosen, uint32_t outputs,
                                 size_t part = 0) {
  static_assert(std::is_same_v<wide_t<In>, float>, "rows hold floats of up to 32 bits");
  const size_t all_rows = session.label.count != SIZE_MAX ? session.label.count : rows;
  session.label = {(all_rows << CCL_ROW_WIDTH_BITS | width) & SIZE_MAX / 2, kDataType<In>, ncclSum, true};
  const auto root = static_cast<int>(outputs >> (32 - (CCL_ALGORITHM_AT - CCL_ROOT_AT)));
  return describe<In, float, sum>(session, {cclAllReduceKind, rows * width + part, 0, root}, chosen);
}

/// If so, it has stopped the communicator.
template <class Session>
CCL_DEVICE bool are_no_rows(const Session& session, dda::range rows) {
  if (!CCL_UNLIKELY(rows.begin > rows.end || rows.end >> 40 != 0)) return false;
  session.await_launch();
  stop(session.comm, ncclInvalidArgument, "the rows run from {} to {}, but must be in order, and below 2^40",
       rows.begin, rows.end);
  return true;
}

/// By flag-in-data or through GIN: every member gets the sums in its room, and runs the epilogue for itself.
template <int Outputs, class Rounds, class Session, class Src, class Epilogue>
CCL_DEVICE ncclResult_t rows_in_words(Rounds& call, const Session& session, Src src, uint32_t width, dda::range rows,
                                      const dda::row_output* outputs, Epilogue& epilogue, bool two_shot) {
  const ncclTeam team = session.workspace.team;
  const size_t at_once = session.workspace.rowFloats / width;
  size_t first = rows.begin;
  do {
    const dda::range some = {first, rows.end - first < at_once ? rows.end : first + at_once};
    const auto from = as_source(skip(src, first * width));
    using values = operands<decltype(from), float, sum, dda::unchanged>;
    const sum op;
    dda::unchanged as_it_is;
    const values all = {from, as_array(arch::in_global_memory(session.room_of(session.index))), op, as_it_is};
    const route way = {{cclAllReduceKind, some.size() * width}, team.nRanks, team.rank};
    word_collective<Rounds, values> by_words(call, way, all);
    two_shot ? by_words.two_shot() : by_words.one_shot();
    if (call.result() != ncclSuccess) break;

    dda::local_writer writers[Outputs];
    CCL_UNROLL
    for (int i = 0; i < Outputs; ++i) writers[i] = dda::write_locally(outputs[i], rows.end);
    if (call.is_fresh() && some.size() > 0) epilogue(dda::local_sums(all.dst.address, width, first), some, writers);
    call.coop.sync();
    first = some.end;
  } while (first < rows.end);
  return call.result();
}

}  // namespace detail

namespace dda {

/// Sums `rows` of `width` elements over all members, and lets an epilogue turn them into `outputs` on every member.
///
/// The whole block calls `epilogue(sums, range some, writers)` for some of the rows at a time, so it may synchronize.
/// `sums` is a row_sums, and `writers[i]` the row_writer of `outputs[i]`: see dda/row_access.hpp, and take both as
/// `auto`. The epilogue of a row runs on one member or on all, so it must give the same on each. An output may be the
/// memory of `src`, if each element is loaded for the last time before it is stored. Large calls copy least when the
/// arrays are aligned to 16 bytes, at the same place of a window on all members.
///
/// The workspace needs cclWorkspaceReserveRows. A `width` of 0 or one that exceeds that room, and `rows` that are
/// reversed or reach 2^40, stop the communicator with ncclInvalidArgument.
template <class Session, class Src, int Outputs, class Epilogue>
CCL_DEVICE ncclResult_t all_reduce_rows(ncclCoopCta coop, const Session& on, Src src, size_t width, range rows,
                                        const row_output (&outputs)[Outputs], Epilogue epilogue) {
  using element = typename detail::source_t<Src>::element;
  const uint32_t room = on.workspace.rowFloats, row = static_cast<uint32_t>(width);
  if (detail::are_no_rows(on, rows)) return ncclRemoteError;
  if (CCL_UNLIKELY(width - 1 >= room)) {
    on.await_launch();
    stop(on.comm, ncclInvalidArgument,
         "a row has {} elements, but needs 1 or more, and cclWorkspaceReserveRows made room for {}", width, room);
    return ncclRemoteError;
  }
  if (detail::is_wrong(on)) return ncclRemoteError;

  uint32_t shapes = 0;
  CCL_UNROLL
  for (const row_output& output : outputs) shapes = (shapes + output.row_bytes) * 0x9e3779b1;
  const auto describe = [&](algorithm chosen) {
    return detail::describe_rows<element>(on, width, rows.size(), chosen, shapes);
  };
  const algorithm chosen = detail::choose(on, cclAllReduceKind, rows.size() * width * sizeof(element));
  if constexpr (!Session::kGin) {
    const auto from = detail::as_source(src);
    detail::row_direct<Session, detail::source_t<Src>, Outputs> direct(on, from, row, outputs);
    if (chosen == algorithm::direct && direct.fits()) return direct.run(describe(chosen), rows, epilogue);
  }
  const bool two_shot = chosen != algorithm::one_shot;
  detail::rounds<ncclCoopCta, Session> call(coop, on, describe(two_shot ? algorithm::two_shot : chosen));
  return detail::rows_in_words<Outputs>(call, on, src, row, rows, outputs, epilogue, two_shot);
}

/// Whether all_reduce_row can take a row of `width` elements of `src`, and is the quicker. All members get the same
/// answer. It needs an LSA team of 2 to 8, at most `Runs` runs a thread, and a row that is small enough for
/// flag-in-data and for the workspace: the default takes 4,096 narrow floats. Among three or more, a member's part of
/// the row must also have at most 8 bytes for each thread.
template <int Runs, class Coop, class Session, class Src>
CCL_DEVICE bool suits_one_row(Coop coop, const Session& on, const Src& /*src*/, size_t width) {
  using element = typename detail::source_t<Src>::element;
  const bool is_small = width * sizeof(element) <= on.workspace.thresholds[cclAllReduceKind].flagged;
  return !Session::kGin && (on.algorithm == algorithm::automatic ? is_small : on.algorithm != algorithm::direct) &&
         detail::held_shape<element>::fits(on.workspace, width, coop.size(), Runs);
}

/// all_reduce_row for `rows` laid end to end, with the same callers, ordering and failure. Ask suits_one_row about all
/// their elements together: 0 of them do not suit, so a block whose share is empty must skip the call.
template <int Runs, class Coop, class Session, class Src, class Meanwhile>
CCL_DEVICE ncclResult_t all_reduce_joined_rows(Coop coop, const Session& on, Src src, size_t width, range rows,
                                               floats<8> (&sums)[Runs], Meanwhile meanwhile) {
  using element = typename detail::source_t<Src>::element;
  static_assert(detail::kVotes<Coop>, "all_reduce_row needs a coop with sync_or");
  const size_t joined = rows.size() * width;
  if constexpr (!Session::kGin) {
    if (!CCL_UNLIKELY((rows.size() | width) > UINT32_MAX || !suits_one_row<Runs>(coop, on, src, joined))) {
      const auto from = detail::as_source(detail::skip(src, rows.begin * width));
      const auto count = static_cast<uint32_t>(joined);
      const cclCall call = detail::describe_rows<element>(on, width, rows.size(), algorithm::automatic, 0);
      if (on.workspace.team.nRanks == 2)
        return detail::row_held<true, Runs, Coop, Session, element>(coop, on, count).run(call, from, meanwhile, sums);
      return detail::row_held<false, Runs, Coop, Session, element>(coop, on, count).run(call, from, meanwhile, sums);
    }
  }
  if (detail::are_no_rows(on, rows)) return ncclRemoteError;
  on.await_launch();
  stop(on.comm, ncclInvalidArgument,
       "{} x {} elements cannot stay in registers, which take from 1 to {} here, and only if suits_one_row agrees",
       rows.size(), width, Runs * detail::kHeldRun * coop.size());
  return ncclRemoteError;
}

/// Sums row `row` of `width` elements over all members, into registers: thread t gets in `sums[k]` the 8 elements from
/// 8 * (t + k * coop.size()) on, and zeros past the row's end. `meanwhile()` runs while the row travels, and is the
/// place to load what is needed next. It must not synchronize, and may run twice.
///
/// The coop is one of ccl's. A row that fails suits_one_row stops the communicator with ncclInvalidArgument. A call
/// that is repeated after a timeout reads `src` again, and must find the same values.
template <int Runs, class Coop, class Session, class Src, class Meanwhile>
CCL_DEVICE ncclResult_t all_reduce_row(Coop coop, const Session& on, Src src, size_t width, size_t row,
                                       floats<8> (&sums)[Runs], Meanwhile meanwhile) {
  return all_reduce_joined_rows(coop, on, src, width, {row, row + 1}, sums, meanwhile);
}

/// Whether all_reduce_row_part can take `elements` of `src`. It needs an LSA team of 3 to 8, and at most 2,048
/// elements, 8 bytes for each thread, and what the workspace sends in a round: by default 8 KiB among up to 5
/// members, and else 4.
template <class Session, class Src>
CCL_DEVICE bool suits_row_part(ncclCoopCta block, const Session& on, const Src& /*src*/, size_t elements) {
  return !Session::kGin &&
         detail::part_fits<typename detail::source_t<Src>::element>(on.workspace, elements, block.size());
}

/// all_reduce_row for some `columns` of the row, so that a crew can share it: thread t gets the 8 elements from
/// `columns.begin + 8 * t` on. It takes one round where that call takes two, but sends each element to every member.
///
/// `meanwhile` runs once in each attempt. Columns that leave the row or fail suits_row_part stop the communicator with
/// ncclInvalidArgument.
template <class Session, class Src, class Meanwhile>
CCL_DEVICE ncclResult_t all_reduce_row_part(ncclCoopCta block, const Session& on, Src src, size_t width, size_t row,
                                            range columns, floats<8>& sums, Meanwhile meanwhile) {
  using element = typename detail::source_t<Src>::element;
  const bool is_in_row = columns.begin <= columns.end && columns.end <= width;
  if constexpr (!Session::kGin) {
    if (!CCL_UNLIKELY(!is_in_row || !suits_row_part(block, on, src, columns.size()))) {
      const auto from = detail::as_source(detail::skip(src, row * width + columns.begin));
      const size_t part = columns.end * 2 * detail::kMostPart + columns.size();
      const cclCall call = detail::describe_rows<element>(on, width, 1, algorithm::one_shot, 0, part);
      return detail::row_part<Session, element>(on, static_cast<uint32_t>(columns.size()))
          .run(call, from, meanwhile, sums);
    }
  }
  on.await_launch();
  const int members = on.workspace.team.nRanks;
  if (!is_in_row) {
    stop(on.comm, ncclInvalidArgument, "columns {} to {} are no part of a row of {} elements", columns.begin,
         columns.end, width);
  } else if (Session::kGin || !detail::takes_parts(on.workspace, block.size())) {
    stop(
        on.comm, ncclInvalidArgument,
        "a row in parts needs 3 to 8 members in one LSA team, and a thread for each, but has {} members and {} threads",
        members, block.size());
  } else {
    stop(on.comm, ncclInvalidArgument,
         "a block's part of a row has {} elements, but {} threads and this workspace take at most {}", columns.size(),
         block.size(), detail::most_in_part<element>(on.workspace, block.size()));
  }
  return ncclRemoteError;
}

}  // namespace dda
}  // namespace ccl
