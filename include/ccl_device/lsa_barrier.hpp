// The barrier among ranks that share memory.
#pragma once

#include <ccl_device/arch/cuda_atomic.hpp>
#include <ccl_device/coop.hpp>
#include <ccl_device/lsa_server.hpp>

namespace ccl::detail {

// Kernels open with acquire alone and close with release alone, and leave the other half to the launch. Where a
// launch does not supply it, every order but relaxed does both.
CCL_DEVICE constexpr bool releases(cuda::memory_order order) {
  const bool one_sided = order == cuda::memory_order_acquire || order == cuda::memory_order_consume;
  return order != cuda::memory_order_relaxed && !(one_sided && arch::kLaunchOrdersPeers);
}

CCL_DEVICE constexpr bool acquires(cuda::memory_order order) {
  return order != cuda::memory_order_relaxed && !(order == cuda::memory_order_release && arch::kLaunchOrdersPeers);
}

}  // namespace ccl::detail

// This namespace stands in for CCL_ABI, which nvcc drops from the forward declaration of a template.
inline namespace ccl_abi {
template <class Coop>
class ncclGinBarrierSession;
}

/// Joins the one coop that uses barrier `index` on each member of a team. It says nothing about other blocks, and
/// never waits for one, so a grid may be larger than the GPU.
///
/// Callers:  the whole coop builds it and makes each call. One session at a time uses an index.
/// Ordering: with release in `order`, all that the coop wrote before arriving is published system-wide. With acquire,
///           the coop then sees what the members published. Relaxed only meets.
/// Reuse:    rounds carry on across sessions, kernels and graph replays, and wrap safely. Nothing needs a reset.
/// Failure:  a timed call gives the same result in every thread: ncclSuccess, ncclTimeout, or ncclRemoteError once
///           the communicator is stopped. A stop also ends the untimed calls. A failed wait orders nothing, leaves a
///           record for `ccl::last_failure`, and leaves its round open: repeat the same `sync` or `wait`, in this or
///           a later kernel, until it succeeds. The arrival stands meanwhile, so peers may pass.
template <class Coop>
class CCL_ABI ncclLsaBarrierSession {
 public:
  /// Over the LSA team, with an index below the requirements' `lsaBarrierCount`. Multimem is only a hint.
  CCL_DEVICE ncclLsaBarrierSession(Coop coop, const ncclDevComm& comm, ncclTeamTagLsa, uint32_t index,
                                   bool multimem = false)
      : ncclLsaBarrierSession(coop, comm, ncclTeamLsa(comm), comm.lsaBarrier, index, multimem, comm.lsaMultimem) {}

  /// Over `team`, a part of the LSA team, with a handle from ncclLsaBarrierCreateRequirement.
  CCL_DEVICE ncclLsaBarrierSession(Coop coop, const ncclDevComm& comm, ncclTeam team, ncclLsaBarrierHandle handle,
                                   uint32_t index, bool /*multimem*/ = false, ncclMultimemHandle = {})
      : ncclLsaBarrierSession(cclPrimitiveLsaBarrier, coop, comm, team, handle, index) {}

  // All state is in memory after each call, so threads may leave a session's scope by different paths.
  ncclLsaBarrierSession(const ncclLsaBarrierSession&) = delete;
  ncclLsaBarrierSession& operator=(const ncclLsaBarrierSession&) = delete;

  /// Synchronizes the coop, opens the next round and tells the members, without waiting for them. On a round that is
  /// still open it tells them nothing, and so publishes nothing.
  CCL_DEVICE void arrive(Coop coop, cuda::memory_order order) { serve<true, false, false>(coop, order, 0); }

  /// Waits until every member has arrived at the open round, closes it and synchronizes the coop.
  CCL_DEVICE void wait(Coop coop, cuda::memory_order order) { untimed<false>(coop, order); }
  CCL_DEVICE ncclResult_t wait(Coop coop, cuda::memory_order order, ccl::budget timeout) {
    return timed<false>(coop, order, timeout);
  }

  /// `arrive`, then `wait`.
  CCL_DEVICE void sync(Coop coop, cuda::memory_order order) { untimed<true>(coop, order); }
  CCL_DEVICE ncclResult_t sync(Coop coop, cuda::memory_order order, ccl::budget timeout) {
    return timed<true>(coop, order, timeout);
  }

  /// Whether this rank has arrived at a round that no wait has closed, here or in an earlier session.
  /// The whole coop asks, and is synchronized.
  CCL_DEVICE bool is_open(Coop coop) const {
    coop.sync();
    const bool open = server_.saved_open();
    coop.sync();
    return open;
  }

  /// The number of the latest round that this rank has arrived at, counting from 1. Any thread may ask, but not
  /// between `arrive` and `wait`.
  CCL_DEVICE uint32_t round() const { return server_.saved_round(); }

 private:
  friend class ncclGinBarrierSession<Coop>;

  CCL_DEVICE ncclLsaBarrierSession(cclPrimitive_t primitive, Coop coop, const ncclDevComm& comm, ncclTeam team,
                                   ncclLsaBarrierHandle handle, uint32_t index)
      : server_(comm, team, handle, index, static_cast<int>(coop.thread_rank()), static_cast<int>(coop.size()),
                primitive) {}

  /// All of a round but its closing sync. Returns the members that this thread gave up on.
  template <bool Arrives, bool Waits, bool Timed>
  CCL_DEVICE uint64_t serve(Coop coop, cuda::memory_order order, ccl::budget timeout) {
    const bool release = Arrives && ccl::detail::releases(order);
    const bool acquire = Waits && ccl::detail::acquires(order);
    const bool recalls_late = release && ccl::arch::kFenceAwaitsOwnLoads;
    ccl::detail::lsa_server::warmth warmth = {};
    if constexpr (Arrives) {
      if (recalls_late) {
        warmth = server_.start_warming();
      } else {
        server_.recall(false);
      }
      if (release) ccl::arch::settle_stores();
      coop.sync();
    }

    uint64_t missing = 0;
    if (server_.serves()) {
      if (release) ccl::arch::fence_release();
      if (recalls_late) server_.recall(true);
      if constexpr (Arrives) {
        server_.announce(release);
      } else {
        server_.set_open(false);  // A timed wait that fails opens it again.
      }
      if constexpr (Waits) {
        if (release) ccl::arch::pause_for_store();
        if (CCL_UNLIKELY(!server_.await_usually(acquire))) {
          if constexpr (Arrives) server_.announce_to_rest(release);
          missing = server_.await_carefully(acquire, timeout);
          if (!Timed && missing != 0) server_.record(missing | server_.absent());
        }
      } else {
        server_.announce_to_rest(release);
        server_.set_open(true);  // Only here: a whole round that succeeds never has to say that it was open.
      }
      if (acquire) ccl::arch::fence_acquire();
    } else if (recalls_late) {
      server_.keep_warm(warmth);
    }
    return missing;
  }

  /// Only a stop ends this early, and after one nothing is sent. So the threads need not agree, which takes a vote.
  template <bool Arrives>
  CCL_DEVICE void untimed(Coop coop, cuda::memory_order order) {
    serve<Arrives, true, false>(coop, order, ccl::budget::unlimited());
    coop.sync();
  }

  template <bool Arrives>
  CCL_DEVICE ncclResult_t timed(Coop coop, cuda::memory_order order, ccl::budget timeout) {
    const uint64_t missing = serve<Arrives, true, true>(coop, order, timeout);
    if constexpr (ccl::detail::kVotes<Coop>) {
      if (!CCL_UNLIKELY(coop.sync_or(missing != 0))) return ncclSuccess;
    }

    // The threads pool what they missed in memory, which for other coops is the vote too.
    cclBarrier* local = server_.local();
    if (missing != 0) {
      ccl::arch::fetch_or(&local->missing, missing);
      ccl::arch::settle_stores();
    }
    coop.sync();
    if constexpr (!ccl::detail::kVotes<Coop>) {
      if (!CCL_UNLIKELY(ccl::arch::load_relaxed(&local->missing) != 0)) return ncclSuccess;
      coop.sync();
    }

    // One thread settles the result and records it. All read it, and the barrier is left ready for another try.
    server_.set_open(true);
    if (coop.thread_rank() == 0) {
      local->verdict = server_.record(ccl::arch::load_relaxed(&local->missing));
      ccl::arch::store_relaxed(&local->missing, uint64_t{0});
      ccl::arch::settle_stores();
    }
    coop.sync();
    return static_cast<ncclResult_t>(local->verdict);
  }

  ccl::detail::lsa_server server_;
};
