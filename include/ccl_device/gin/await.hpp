// GIN's waits. One thread polls, since each look at host memory crosses the bus, and then tells its coop.
#pragma once

#include <ccl_device/arch/cuda_atomic.hpp>
#include <ccl_device/failure.hpp>
#include <ccl_device/gin/porter.hpp>

namespace ccl::detail {

CCL_DEVICE constexpr bool has_acquire(cuda::memory_order order) {
  return order != cuda::memory_order_relaxed && order != cuda::memory_order_release;
}

/// Polls `ready(fresh)` as deadline::poll does, and serves as the context's porter meanwhile. With `fresh` false, only
/// device memory has changed since the last call.
template <class Ready>
CCL_DEVICE bool await(gin_context context, budget timeout, Ready ready) {
  constexpr uint32_t kPollsPerApplication = 4;
  deadline patience(timeout);
  if (!context.has_proxy()) return patience.poll(context.comm, [&] { return ready(true); });

  gin_porter porter(context);
  uint32_t polls = 0;
  const bool came = patience.poll(context.comm, [&] {
    const gin_porter::slot seen = porter.look(polls % kPollsPerApplication == 0);
    if (ready(true) || (porter.land(seen) && ready(false))) return true;
    porter.apply(seen);
    if (++polls % kPollsPerClosureCheck == 0) context.notice_closure();
    return false;
  });
  porter.leave();
  return came;
}

/// A wait until the low `bits` bits of a signal or a counter have reached `least`, modulo their range.
struct tally_wait {
  cclPrimitive_t primitive;
  uint32_t index;
  gin_tally tally;
  uint64_t least;
  int bits;
  bool acquire;
  /// The value that ended it.
  uint64_t seen = 0;

  /// One thread calls it.
  CCL_DEVICE ncclResult_t run(gin_context context, budget timeout) {
    check_below("a width in bits, less 1,", bits - 1, 64);
    uint64_t proxied = 0;
    const bool came = await(context, timeout, [&](bool fresh) {
      if (fresh) proxied = tally.proxied_part(acquire);
      seen = proxied + load_word(tally.direct, acquire);
      return static_cast<int64_t>((seen - least) << (64 - bits)) >= 0;
    });
    if (CCL_UNLIKELY(!came)) {
      return record_failure(context.comm,
                            {primitive, index, static_cast<uint32_t>(least), static_cast<int>(context.index), 0, {}});
    }
    if (acquire) arch::fence_acquire();
    return ncclSuccess;
  }
};

}  // namespace ccl::detail
