// One-way signals between two ranks that share memory: for pipelines and halos.
#pragma once

#include <ccl_host/pair.h>

#include <ccl_device/arch/cuda_atomic.hpp>
#include <ccl_device/coop.hpp>
#include <ccl_device/coop_wait.hpp>
#include <ccl_device/failure.hpp>
#include <ccl_device/resource.hpp>

namespace ccl {
namespace detail {
class pair_server;
}

/// This rank's end of a link with member `peer`, which may be the caller. The peer builds its end with the same index.
/// Each direction counts by itself: the n-th `wait` at one end is for the n-th `signal` at the other.
///
/// Callers:  any thread builds and copies it, for it holds only addresses. At each end, one coop at a time signals and
///           one coop at a time waits.
/// Reuse:    rounds carry on across kernels and graph replays, and wrap safely. Nothing needs a reset. A sender may
///           be any number of rounds ahead, below 2^31.
class CCL_ABI pair {
 public:
  /// `team` is a part of the LSA team, and `handle` comes from cclPairCreateRequirement. `comm` must outlive the pair.
  CCL_DEVICE pair(const ncclDevComm& comm, ncclTeam team, cclPairHandle handle, uint32_t index, int peer)
      : comm_(&comm), team_(team), index_(index), peer_(peer) {
    detail::check_below("a pair's index", index, handle.count);
    detail::check_below("the last member of a pair's team", team.nRanks - 1, handle.nRanks);
    detail::check_below("a pair's peer", peer, team.nRanks);
    const ncclSymPtr<char> pairs =
        ncclGetResourceBuffer(comm, handle.bufHandle) + index * CCL_PAIRS_BYTES(handle.nRanks);
    local_ = reinterpret_cast<cclPairs*>(arch::in_global_memory(comm.ccl.resources) + pairs.offset);
    outbox_ = &reinterpret_cast<cclPairs*>(pairs.peerPtr(team, peer))->signals[team.rank];
  }

 private:
  friend class detail::pair_server;

  const ncclDevComm* comm_;
  ncclTeam team_;
  uint32_t index_;
  int peer_;
  cclPairs* local_;
  uint32_t* outbox_;
};

namespace detail {

/// The part of a coop's first thread in a signal or a wait. Nothing here synchronizes the coop.
class pair_server {
 public:
  CCL_DEVICE explicit pair_server(const pair& link) : link_(link) {}

  /// The words that `send` needs. Any thread may load them, which brings them into the L1.
  struct warmth {
    uint32_t sent, stopped;
  };

  CCL_DEVICE warmth start_warming() const {
    return {arch::load_nearby(&progress().sent), arch::load_nearby(&link_.comm_->ccl.state->sawStop)};
  }

  /// After a stop nothing is sent: the signal could vouch for data that a failed wait left unready.
  CCL_DEVICE void send(bool release) const {
    if (release) arch::fence_release();
    const uint32_t round = arch::load_nearby(&progress().sent) + 1;
    if (CCL_UNLIKELY(saw_stop(*link_.comm_))) return;
    if (release) {
      arch::store_fenced(link_.outbox_, round);
    } else {
      arch::store_relaxed(link_.outbox_, round);
    }
    arch::store_nearby(&progress().sent, round);
  }

  /// Consumes the next signal, or records a failure.
  CCL_DEVICE ncclResult_t receive(bool acquire, budget timeout) const {
    // The three loads are in flight together, so a signal that has already come costs one trip to memory.
    const ncclDevComm& comm = *link_.comm_;
    const uint32_t round = arch::load_nearby(&progress().consumed) + 1;
    const bool stop = saw_stop(comm);
    const auto ready = [&] { return has_come(round, acquire); };
    const bool at_once = ready() & !stop & (round % kRoundsPerStopCheck != 0);
    const bool fine = at_once || (!notices_stop(comm, round) && deadline(timeout).poll(comm, ready));
    const ncclResult_t result = CCL_UNLIKELY(!fine) ? record(round) : ncclSuccess;
    if (acquire) arch::fence_acquire();
    arch::store_nearby(&progress().consumed, fine ? round : round - 1);
    return result;
  }

 private:
  CCL_DEVICE cclPairProgress& progress() const { return link_.local_->progress[link_.peer_]; }

  /// With the fence_acquire in receive, this pairs with the fenced store in send.
  CCL_DEVICE bool has_come(uint32_t round, bool acquire) const {
    const uint32_t* word = &link_.local_->signals[link_.peer_];
    return has_reached(acquire ? arch::load_fenced(word) : arch::load_relaxed(word), round);
  }

  CCL_DEVICE ncclResult_t record(uint32_t round) const {
    return record_failure(*link_.comm_,
                          {cclPrimitivePair, link_.index_, round, 0, uint64_t{1} << link_.peer_, link_.team_});
  }

  const pair& link_;
};

}  // namespace detail

/// Synchronizes the coop and sends the peer one signal. It never waits for the peer, and after a stop sends nothing.
///
/// Callers:  the whole coop.
/// Ordering: unless `order` is relaxed, all that the coop read and wrote before comes before the matching `wait`,
///           system-wide. So a signal can say "the data is there", and also "your buffer is free again".
template <class Coop>
CCL_DEVICE void signal(Coop coop, const pair& link, cuda::memory_order order = cuda::memory_order_release) {
  const detail::pair_server server(link);
  const bool release = order != cuda::memory_order_relaxed;
  // A fence waits for its own wave's loads. So the first thread loads after its fence what another wave has fetched.
  const bool warms = release && arch::kFenceAwaitsOwnLoads && static_cast<int>(coop.thread_rank()) == arch::wave_size();
  const auto words = warms ? server.start_warming() : detail::pair_server::warmth{};
  if (release) arch::settle_stores();
  coop.sync();
  if (coop.thread_rank() == 0) {
    server.send(release);
  } else if (warms) {
    arch::keep(words.sent ^ words.stopped);  // Only now, or the sync would wait for the loads.
  }
}

/// Waits for the peer's next signal, consumes it and synchronizes the coop.
///
/// Callers:  the whole coop.
/// Ordering: unless `order` is relaxed, the coop then sees what the peer published with that signal.
/// Failure:  a timed call gives the same result in every thread: ncclSuccess, ncclTimeout, or ncclRemoteError once
///           the communicator is stopped. A stop also ends the untimed call. A failed wait orders nothing, consumes
///           nothing, and leaves a record for `ccl::last_failure` that names the peer. Repeat it, in this or a later
///           kernel, until it succeeds.
template <class Coop>
CCL_DEVICE void wait(Coop coop, const pair& link, cuda::memory_order order = cuda::memory_order_acquire) {
  const bool acquire = order != cuda::memory_order_relaxed;
  detail::wait_as_one<false>(coop, [&] { return detail::pair_server(link).receive(acquire, budget::unlimited()); });
}

template <class Coop>
CCL_DEVICE ncclResult_t wait(Coop coop, const pair& link, cuda::memory_order order, budget timeout) {
  const bool acquire = order != cuda::memory_order_relaxed;
  return detail::wait_as_one<true>(coop, [&] { return detail::pair_server(link).receive(acquire, timeout); });
}

template <class Coop>
CCL_DEVICE ncclResult_t wait(Coop coop, const pair& link, budget timeout) {
  return ccl::wait(coop, link, cuda::memory_order_acquire, timeout);
}

}  // namespace ccl
