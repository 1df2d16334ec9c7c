// The barrier among any ranks.
#pragma once

#include <ccl_device/gin.hpp>
#include <ccl_device/lsa_barrier.hpp>

/// In place of an ncclGin, makes a barrier's fence cover every context.
struct CCL_ABI ncclGinAllContexts {
  const ncclDevComm& comm;

  CCL_DEVICE ncclGinAllContexts(const ncclDevComm& dev_comm) : comm(dev_comm) {}  // NOLINT(google-explicit-constructor)
};

namespace ccl::detail {

/// The contexts that a fence covers. The barriers' constructors take an ncclGin or an ncclGinAllContexts as this.
struct gin_scope {
  const ncclDevComm& comm;
  uint32_t first;
  uint32_t count;

  // NOLINTBEGIN(google-explicit-constructor)
  template <unsigned Mask>
  CCL_DEVICE gin_scope(const ncclGin_BackendMask<Mask>& gin) : comm(gin.comm), first(gin.contextId), count(1) {}
  CCL_DEVICE gin_scope(ncclGinAllContexts all) : comm(all.comm), first(0), count(all.comm.ginContextCount) {}
  // NOLINTEND(google-explicit-constructor)

  /// For an ncclGin that is written in braces.
  CCL_DEVICE gin_scope(const ncclDevComm& dev_comm, int context, ncclGinResourceSharingMode mode = {})
      : gin_scope(ncclGin(dev_comm, context, mode)) {}
};

/// The members of `team` that are in the caller's LSA team.
CCL_DEVICE ncclTeam near_part(const ncclDevComm& comm, ncclTeam team) {
  if (comm.lsaSize == comm.nRanks) return team;
  const int room_below = comm.lsaRank / team.stride;
  const int room_above = (comm.lsaSize - 1 - comm.lsaRank) / team.stride;
  const int below = team.rank < room_below ? team.rank : room_below;
  const int above = team.nRanks - 1 - team.rank < room_above ? team.nRanks - 1 - team.rank : room_above;
  return {below + 1 + above, below, team.stride};
}

/// A direct put is the coop's own stores, which only a release and an acquire carry across a barrier.
CCL_DEVICE constexpr cuda::memory_order with_fence(cuda::memory_order order, ncclGinFenceLevel fence) {
  return (fence & ncclGinFenceLevel::Put) ? cuda::memory_order_acq_rel : order;
}

}  // namespace ccl::detail

inline namespace ccl_abi {

template <class Coop>
class ncclBarrierSession;

/// Joins the one coop that uses barrier `index` on each member of a team, wherever they are. Members of the caller's
/// LSA team meet as in an LSA barrier; each of the others gets one message from the proxy.
///
/// Callers:  the whole coop builds it and makes each call. One session at a time uses an index, and all members use
///           the same context.
/// Ordering: `order` as for ncclLsaBarrierSession, and the fence as ncclGinFenceLevel says. A `Put` fence holds this
///           rank's arrival back until all its earlier puts on the context have been acknowledged, by any peer.
/// Reuse:    rounds carry on across sessions, kernels and graph replays, and wrap safely.
/// Failure:  as for ncclLsaBarrierSession: repeat a failed `sync` until it succeeds. If the fence is what failed, the
///           record is that of a flush, and the members have not been told of the arrival yet.
template <class Coop>
class ncclGinBarrierSession {
 public:
  /// With an index below the requirements' `worldGinBarrierCount`, or their `railGinBarrierCount`.
  CCL_DEVICE ncclGinBarrierSession(Coop coop, ccl::detail::gin_scope gin, ncclTeamTagWorld, uint32_t index)
      : ncclGinBarrierSession(coop, gin, ncclTeamWorld(gin.comm), gin.comm.worldGinBarrier, index) {}
  CCL_DEVICE ncclGinBarrierSession(Coop coop, ccl::detail::gin_scope gin, ncclTeamTagRail, uint32_t index)
      : ncclGinBarrierSession(coop, gin, ncclTeamRail(gin.comm), gin.comm.railGinBarrier, index) {}

  /// Over any `team`, with a handle from ncclGinBarrierCreateRequirement.
  CCL_DEVICE ncclGinBarrierSession(Coop coop, ccl::detail::gin_scope gin, ncclTeam team, ncclGinBarrierHandle handle,
                                   uint32_t index)
      : ncclGinBarrierSession(cclPrimitiveGinBarrier, coop, gin, team, handle, index) {}

  /// Private: the same as a part of `primitive`, which the record of a failure then names.
  CCL_DEVICE ncclGinBarrierSession(cclPrimitive_t primitive, Coop coop, ccl::detail::gin_scope gin, ncclTeam team,
                                   ncclGinBarrierHandle handle, uint32_t index)
      : primitive_(primitive),
        gin_(gin),
        team_(team),
        near_team_(ccl::detail::near_part(gin.comm, team)),
        index_(index),
        far_offset_(handle.cclFarOffset + index * CCL_GIN_FAR_BARRIER_BYTES(handle.nRanks)),
        near_(primitive, coop, gin.comm, near_team_, near_handle(gin.comm, team, handle, index), index) {}

  CCL_DEVICE void sync(Coop coop, cuda::memory_order order,
                       ncclGinFenceLevel fence = ncclGinFenceLevel::Put | ncclGinFenceLevel::Get) {
    run<false>(coop, order, fence, ccl::budget::unlimited());
  }
  CCL_DEVICE ncclResult_t sync(Coop coop, cuda::memory_order order, ncclGinFenceLevel fence, ccl::budget timeout) {
    return run<true>(coop, order, fence, timeout);
  }

  /// Whether the latest `sync`, here or in an earlier session, has failed. The whole coop asks, and is synchronized.
  CCL_DEVICE bool is_open(Coop coop) const {
    coop.sync();
    const bool fence_open = ccl::arch::load_nearby(&near_.server_.local()->fenceOpen) != 0;
    return near_.is_open(coop) || fence_open;
  }

  /// The number of the latest round that this rank has arrived at, counting from 1. Any thread may ask.
  CCL_DEVICE uint32_t round() const { return near_.round(); }

 private:
  friend class ncclBarrierSession<Coop>;

  CCL_DEVICE static ncclLsaBarrierHandle near_handle(const ncclDevComm& comm, ncclTeam team,
                                                     ncclGinBarrierHandle handle, uint32_t index) {
    ccl::detail::check_below("a GIN barrier's index", index, handle.nBarriers);
    ccl::detail::check_below("the last member of a barrier's team", team.nRanks - 1, handle.nRanks);
    return {handle.bufHandle, handle.nBarriers, handle.nRanks < comm.lsaSize ? handle.nRanks : comm.lsaSize};
  }

  template <bool Timed>
  CCL_DEVICE ncclResult_t run(Coop coop, cuda::memory_order order, ncclGinFenceLevel fence, ccl::budget timeout) {
    order = ccl::detail::with_fence(order, fence);
    if (CCL_UNLIKELY(needs_draining(fence))) {
      const ccl::detail::allowance time(timeout);
      if (const ncclResult_t result = drain(coop, fence, time); result != ncclSuccess) return result;
      timeout = time.left(gin_.comm);
    }
    if (CCL_UNLIKELY(near_team_.nRanks != team_.nRanks)) return meet_far(coop, order, timeout);
    if constexpr (Timed) return near_.sync(coop, order, timeout);
    near_.sync(coop, order);
    return ncclSuccess;
  }

  CCL_DEVICE bool needs_draining(ncclGinFenceLevel fence) const {
    return fence != ncclGinFenceLevel::None && gin_.comm.ccl.gin.ports != nullptr;
  }

  /// The fence, for what went through the proxy.
  CCL_DEVICE ncclResult_t drain(Coop coop, ncclGinFenceLevel fence, const ccl::detail::allowance& time) {
    using stage = ccl::detail::gin_queue::stage;
    coop.sync();
    return ccl::detail::wait_as_one<true>(coop, [&] {
      ncclResult_t result = ncclSuccess;
      CCL_NO_UNROLL
      for (uint32_t context = gin_.first; context < gin_.first + gin_.count && result == ncclSuccess; ++context) {
        const ccl::detail::gin_queue queue({gin_.comm, context});
        result = queue.drain(queue.issued(), (fence & ncclGinFenceLevel::Put) ? stage::delivered : stage::done,
                             time.left(gin_.comm));
      }
      ccl::arch::store_nearby(&near_.server_.local()->fenceOpen, uint32_t{result != ncclSuccess});
      if (fence & ncclGinFenceLevel::Get) ccl::arch::fence_acquire();
      return result;
    });
  }

  /// The near members' barrier keeps the round. It is closed only once all members, near and far, have come.
  CCL_DEVICE ncclResult_t meet_far(Coop coop, cuda::memory_order order, ccl::budget timeout) {
    const bool resumes = near_.server_.is_open();
    near_.arrive(coop, order);
    const ncclResult_t result = ccl::detail::wait_as_one<true>(coop, [&] {
      if (!resumes && !ccl::detail::saw_stop(gin_.comm)) tell_far();
      return await_all(timeout);
    });
    if (result != ncclSuccess) return result;
    return near_.wait(coop, order, ccl::budget::unlimited());
  }

  CCL_DEVICE void tell_far() const {
    cclGinArrival arrival = {};
    arrival.kind = CCL_GIN_ARRIVE;
    arrival.barrier = far_offset_;
    arrival.round = near_.server_.round();
    arrival.members = team_.nRanks;
    arrival.member = team_.rank;
    arrival.stride = team_.stride;
    ccl::detail::gin_queue({gin_.comm, gin_.comm.ginContextCount}).post(arrival);
  }

  CCL_DEVICE ncclResult_t await_all(ccl::budget timeout) const {
    const auto* far = reinterpret_cast<const cclGinFarBarrier*>(gin_.comm.ccl.gin.farBarriers + far_offset_);
    const uint32_t round = near_.server_.round();
    const auto has_come = [&](const uint32_t* word) {
      return ccl::detail::has_reached(ccl::arch::load_fenced(word), round);
    };
    const bool came = ccl::detail::await({gin_.comm, gin_.first}, timeout, [&](bool fresh) {
      return fresh && has_come(&far->passed) && (near_team_.nRanks == 1 || near_.server_.absent() == 0);
    });
    if (came) return ncclSuccess;

    const uint64_t near_absent = near_.server_.absent();
    const auto* rounds = reinterpret_cast<const uint32_t*>(far + 1);
    return ccl::detail::record_failure(gin_.comm, {primitive_, index_, round, 0, 0, team_}, [&](int member) {
      const int near = member - (team_.rank - near_team_.rank);
      if (near < 0 || near >= near_team_.nRanks) return !has_come(rounds + member);
      return member != team_.rank && (near_absent >> near & 1) != 0;
    });
  }

  const cclPrimitive_t primitive_;
  const ccl::detail::gin_scope gin_;
  const ncclTeam team_;
  const ncclTeam near_team_;
  const uint32_t index_;
  const uint64_t far_offset_;
  ncclLsaBarrierSession<Coop> near_;
};

}  // namespace ccl_abi

/// One round of the session with the same arguments. `tag` is ncclTeamTagWorld or ncclTeamTagRail.
template <class Coop, class Tag, class = std::enable_if_t<std::is_empty_v<Tag>>>
CCL_DEVICE void ncclGinBarrier(Coop coop, ccl::detail::gin_scope gin, Tag tag, uint32_t index,
                               cuda::memory_order order = cuda::memory_order_acq_rel,
                               ncclGinFenceLevel fence = ncclGinFenceLevel::Put | ncclGinFenceLevel::Get) {
  ncclGinBarrierSession<Coop>(coop, gin, tag, index).sync(coop, order, fence);
}

template <class Coop>
CCL_DEVICE void ncclGinBarrier(Coop coop, ccl::detail::gin_scope gin, ncclTeam team, ncclGinBarrierHandle handle,
                               uint32_t index, cuda::memory_order order = cuda::memory_order_acq_rel,
                               ncclGinFenceLevel fence = ncclGinFenceLevel::Put | ncclGinFenceLevel::Get) {
  ncclGinBarrierSession<Coop>(coop, gin, team, handle, index).sync(coop, order, fence);
}
