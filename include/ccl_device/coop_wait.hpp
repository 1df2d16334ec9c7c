// A wait that one thread makes for its whole coop.
#pragma once

#include <ccl_host/types.h>

#include <ccl_device/coop_bcast.hpp>

namespace ccl::detail {

/// Runs `wait()` in the coop's first thread, and synchronizes the coop. If Timed, every thread gets its result.
template <bool Timed, class Coop, class Wait>
CCL_DEVICE ncclResult_t wait_as_one(Coop coop, Wait wait) {
  ncclResult_t result = ncclSuccess;
  if (coop.thread_rank() == 0) result = wait();
  if constexpr (!Timed) {
    coop.sync();
    return ncclSuccess;
  } else if constexpr (kVotes<Coop>) {
    if (!CCL_UNLIKELY(coop.sync_or(result != ncclSuccess))) return ncclSuccess;
    return coop.sync_or(result == ncclTimeout) ? ncclTimeout : ncclRemoteError;
  } else {
    return ncclCoopBcast(coop, result, 0);
  }
}

}  // namespace ccl::detail
