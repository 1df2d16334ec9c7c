// How a kernel stops its communicator. The host finds the reason, and passes it on to the other ranks.
#pragma once

#include <ccl_device/wait.hpp>

namespace ccl::detail {

/// Any thread calls it, and the first reason stands. `peer` is a world rank.
CCL_DEVICE void raise_stop(const ncclDevComm& comm, cclStopReason reason, int peer = 0, cclCall mine = {},
                           cclCall theirs = {}) {
  if (!stopped(comm) && arch::compare_exchange(&comm.ccl.state->stopClaimed, 0, 1)) {
    cclStopSlot* slot = comm.ccl.stop;
    slot->peer = peer;
    slot->mine = mine;
    slot->theirs = theirs;
    arch::fence_release();  // Pairs with the acquire load in ccl_comm_heed_kernels.
    arch::store_fenced(&slot->reason, static_cast<uint32_t>(reason));
  }
  arch::store_relaxed(&comm.ccl.state->sawStop, 1u);
}

/// CCL_TIMEOUT_MS.
CCL_DEVICE budget patience_of(const ncclDevComm& comm) { return milliseconds(comm.ccl.timeoutMs); }

}  // namespace ccl::detail
