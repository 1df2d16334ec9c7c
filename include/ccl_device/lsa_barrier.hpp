// The barrier among ranks that share memory.
#pragma once

#include <ccl_device/arch/cuda_atomic.hpp>
#include <ccl_device/coop.hpp>
#include <ccl_device/failure.hpp>
#include <ccl_device/resource.hpp>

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

/// Where barrier `index` lies in the resource window.
CCL_DEVICE size_t barrier_offset(ncclLsaBarrierHandle handle, uint32_t index) {
  check_below("an LSA barrier's index", index, handle.nBarriers);
  return ncclGetResourceBufferOffset(handle.bufHandle) + size_t{index} * CCL_BARRIER_BYTES(handle.nRanks);
}

CCL_DEVICE cclBarrierState* barrier_state(const ncclDevComm& comm, size_t offset) {
  return reinterpret_cast<cclBarrierState*>(arch::in_global_memory(comm.ccl.resources) + offset);
}

/// The members' arrival words. Each has one writer, who stores the number of its latest round.
CCL_DEVICE uint32_t* arrival_words(void* barrier) {
  return reinterpret_cast<uint32_t*>(static_cast<char*>(barrier) + CCL_LINE_BYTES);
}

}  // namespace ccl::detail

/// Joins the one coop that uses barrier `index` on each member of a team. It says nothing about other blocks, and
/// never waits for one, so a grid may be larger than the GPU.
///
/// Callers:  the whole coop builds it, makes each call and destroys it. One session at a time uses an index.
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
      : coop_(coop), comm_(comm), team_(team), index_(index), offset_(ccl::detail::barrier_offset(handle, index)) {
    ccl::detail::check_below("the last member of a barrier's team", team.nRanks - 1, handle.nRanks);
    round_ = ccl::arch::load_nearby(inbox(team.rank));
    open_ = saved_open_ = ccl::arch::load_nearby(&state()->open);
    const int member = static_cast<int>(coop.thread_rank());
    serves_ = member < team.nRanks;
    first_inbox_ = inbox(member);
    first_outbox_ = outbox(serves_ ? member : team.rank);
  }

  /// Arriving has stored the round already, so there is work here only if a round is left open, or was found so.
  CCL_DEVICE ~ncclLsaBarrierSession() {
    if (CCL_UNLIKELY(open_ != saved_open_)) {
      if (coop_.thread_rank() == 0) ccl::arch::store_relaxed(&state()->open, open_);
      ccl::arch::settle_stores();
      coop_.sync();
    }
  }

  ncclLsaBarrierSession(const ncclLsaBarrierSession&) = delete;
  ncclLsaBarrierSession& operator=(const ncclLsaBarrierSession&) = delete;

  /// Synchronizes the coop, opens the next round and tells the members, without waiting for them. On a round that is
  /// still open it tells them nothing, and so publishes nothing.
  CCL_DEVICE void arrive(Coop coop, cuda::memory_order order) {
    const bool release = ccl::detail::releases(order);
    const uint32_t stopped = ccl::arch::load_nearby(&comm_.ccl.state->sawStop);
    if (release) ccl::arch::settle_stores();
    coop.sync();
    // No load is used before the fence, so that they all hide behind it.
    if (release && serves_) ccl::arch::fence_release();

    round_ += 1 - open_;
    unusual_ = open_ | stopped | static_cast<uint32_t>(team_.nRanks > static_cast<int>(coop.size()));
    if (serves_ && unusual_ == 0) announce(first_outbox_, release);
    if (CCL_UNLIKELY(unusual_ != 0)) arrive_in_general(coop, release, stopped != 0);
    open_ = 1;
  }

  /// Waits until every member has arrived at the open round, closes it and synchronizes the coop.
  CCL_DEVICE ncclResult_t wait(Coop coop, cuda::memory_order order, ccl::budget timeout) {
    const bool acquire = ccl::detail::acquires(order);
    bool done = false;
    if constexpr (ccl::detail::kVotes<Coop>) {
      // A round is a few hundred cycles of one wave, so every instruction here counts. All that is rare, a wait of
      // more than some microseconds included, hides behind the vote in the closing sync.
      bool rare = unusual_ != 0 || round_ % ccl::detail::kRoundsPerStopCheck == 0;
      if (serves_) {
        int polls = ccl::arch::kPollsPerCheck;
        CCL_NO_UNROLL
        while (!has_arrived(first_inbox_, acquire) && --polls != 0) ccl::arch::pause();
        rare |= polls == 0;
      }
      done = !coop.sync_or(rare);
    }
    if (CCL_UNLIKELY(!done)) {
      const ncclResult_t result = wait_in_general(coop, acquire, timeout);
      if (result != ncclSuccess) return result;
    }
    open_ = 0;
    return ncclSuccess;
  }

  CCL_DEVICE void wait(Coop coop, cuda::memory_order order) { wait(coop, order, ccl::budget::unlimited()); }

  /// `arrive`, then `wait`.
  CCL_DEVICE ncclResult_t sync(Coop coop, cuda::memory_order order, ccl::budget timeout) {
    arrive(coop, order);
    return wait(coop, order, timeout);
  }

  CCL_DEVICE void sync(Coop coop, cuda::memory_order order) { sync(coop, order, ccl::budget::unlimited()); }

  /// Whether this rank has arrived at a round that no wait has closed, here or in an earlier session. Any thread.
  CCL_DEVICE bool is_open() const { return open_ != 0; }

  /// The number of the latest round that this rank has arrived at, counting from 1. Any thread.
  CCL_DEVICE uint32_t round() const { return round_; }

 private:
  CCL_DEVICE cclBarrierState* state() const { return ccl::detail::barrier_state(comm_, offset_); }

  /// The word of `member` in this rank's memory. This rank's own word there is where it keeps its round.
  CCL_DEVICE uint32_t* inbox(int member) const { return ccl::detail::arrival_words(state()) + member; }

  /// This rank's word in the memory of `member`.
  CCL_DEVICE uint32_t* outbox(int member) const {
    void* barrier = ncclGetLsaPointer(comm_.resourceWindow, offset_, ncclTeamRankToLsa(comm_, team_, member));
    return ccl::detail::arrival_words(barrier) + team_.rank;
  }

  CCL_DEVICE void announce(uint32_t* word, bool release) const {
    if (release) {
      ccl::arch::store_fenced(word, round_);
    } else {
      ccl::arch::store_relaxed(word, round_);
    }
  }

  /// The acquire pairs with the fenced store in announce. A member may be one round ahead.
  CCL_DEVICE bool has_arrived(const uint32_t* word, bool acquire) const {
    const uint32_t round = acquire ? ccl::arch::load_acquire(word) : ccl::arch::load_relaxed(word);
    return static_cast<int32_t>(round - round_) >= 0;
  }

  /// Thread p serves members p, p + size, and so on. After a stop the round still opens, but no peer is told.
  CCL_DEVICE void arrive_in_general(Coop coop, bool release, bool stopped) const {
    if (open_ != 0) return;
    CCL_NO_UNROLL
    for (int member = static_cast<int>(coop.thread_rank()); member < team_.nRanks; member += coop.size()) {
      if (!stopped || member == team_.rank) announce(outbox(member), release);
    }
  }

  CCL_DEVICE ncclResult_t wait_in_general(Coop coop, bool acquire, ccl::budget timeout) const {
    ccl::detail::deadline deadline(timeout);
    bool failed = false;
    CCL_NO_UNROLL
    for (int member = static_cast<int>(coop.thread_rank()); member < team_.nRanks; member += coop.size()) {
      // This rank's own bit stands for a stop.
      const bool fine = member != team_.rank ? deadline.poll(comm_, [&] { return has_arrived(inbox(member), acquire); })
                                             : !ccl::detail::notices_stop(comm_, round_);
      if (fine) continue;
      ccl::arch::fetch_or(&state()->missing[member / 32], 1u << member % 32);
      ccl::arch::settle_stores();
      failed = true;
    }

    if constexpr (ccl::detail::kVotes<Coop>) {
      if (!coop.sync_or(failed)) return ncclSuccess;
    } else {
      coop.sync();
      if (missing() == 0) return ncclSuccess;
      coop.sync();
    }

    // One thread settles the result and records it. All read it, and the state is left ready for another try.
    if (coop.thread_rank() == 0) {
      const uint64_t absent = missing() & ~(uint64_t{1} << team_.rank);
      state()->verdict = ccl::detail::record_failure(comm_, {cclPrimitiveLsaBarrier, index_, round_, 0, absent, team_});
      ccl::arch::store_relaxed(reinterpret_cast<uint64_t*>(state()->missing), uint64_t{0});
      ccl::arch::settle_stores();
    }
    coop.sync();
    return static_cast<ncclResult_t>(state()->verdict);
  }

  CCL_DEVICE uint64_t missing() const {
    return ccl::arch::load_relaxed(reinterpret_cast<const uint64_t*>(state()->missing));
  }

  Coop coop_;
  const ncclDevComm comm_;
  const ncclTeam team_;
  const uint32_t index_;
  const size_t offset_;
  /// Whether this thread has a member to serve, and the words of its first.
  bool serves_;
  const uint32_t* first_inbox_;
  uint32_t* first_outbox_;
  uint32_t round_;
  uint32_t open_;
  uint32_t saved_open_;
  /// Not 0 unless this session made the open round's arrival in the usual way: one thread a member, and no stop.
  uint32_t unusual_ = 1;
};
