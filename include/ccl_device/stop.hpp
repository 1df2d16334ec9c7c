// How a kernel stops its communicator. The host finds the reason, and passes it on to the other ranks.
#pragma once

#include <ccl_device/wait.hpp>

namespace ccl {
namespace detail {

/// Any thread calls it, and the first reason stands. That thread's `explain` fills the slot.
template <class Explain>
CCL_DEVICE void stop_for(const ncclDevComm& comm, cclStopReason reason, Explain explain) {
  if (!stopped(comm) && arch::compare_exchange(&comm.ccl.state->stopClaimed, 0, 1)) {
    explain(*comm.ccl.stop);
    arch::fence_release();  // Pairs with the acquire load in ccl_comm_heed_kernels.
    arch::store_fenced(&comm.ccl.stop->reason, static_cast<uint32_t>(reason));
  }
  arch::store_relaxed(&comm.ccl.state->sawStop, 1u);
}

/// `peer` is a world rank.
CCL_DEVICE void raise_stop(const ncclDevComm& comm, cclStopReason reason, int peer = 0, cclCall mine = {},
                           cclCall theirs = {}) {
  stop_for(comm, reason, [&](cclStopSlot& slot) {
    slot.peer = peer;
    slot.mine = mine;
    slot.theirs = theirs;
  });
}

/// ccl::stop, for a text in two parts.
template <class... Numbers>
CCL_DEVICE void complain(const ncclDevComm& comm, ncclResult_t result, const char* subject, const char* text,
                         Numbers... numbers) {
  static_assert(sizeof...(numbers) <= CCL_COMPLAINT_NUMBERS, "a stop's text takes at most four numbers");
  stop_for(comm, CCL_STOPPED_BY_COMPLAINT, [&](cclStopSlot& slot) {
    slot.result = result;
    [[maybe_unused]] int64_t* number = slot.numbers;
    ((*number++ = static_cast<int64_t>(numbers)), ...);
    int length = 0;
    CCL_NO_UNROLL
    while (*subject != '\0' && length < CCL_COMPLAINT_BYTES - 1) slot.text[length++] = *subject++;
    CCL_NO_UNROLL
    while (*text != '\0' && length < CCL_COMPLAINT_BYTES - 1) slot.text[length++] = *text++;
    slot.text[length] = '\0';
  });
}

}  // namespace detail

/// CCL_TIMEOUT_MS, after which ccl's own kernels give up and stop the communicator.
CCL_DEVICE budget patience_of(const ncclDevComm& comm) { return milliseconds(comm.ccl.timeoutMs); }

/// Stops the communicator on all ranks, for good: for a kernel that finds bad input, or has waited in vain.
///
/// Callers:  any thread, or many. The first stop's reason stands.
/// Ordering: none. The caller, and its block after a sync, send no further arrival or signal.
/// Failure:  this rank's async error becomes `result`, with the message "on rank N, " and up to 191 bytes of `text`, in
///           which each `{}` stands for the next of up to four `numbers`. The others get that message and
///           ncclRemoteError, or ncclInvalidUsage if that is the result.
template <class... Numbers>
CCL_DEVICE void stop(const ncclDevComm& comm, ncclResult_t result, const char* text, Numbers... numbers) {
  detail::complain(comm, result, "", text, numbers...);
}

}  // namespace ccl
