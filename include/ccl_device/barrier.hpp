// The barrier of all ranks, in two stages.
#pragma once

#include <ccl_device/gin_barrier.hpp>

inline namespace ccl_abi {

/// Meets the LSA team, and then the rail. So it joins all ranks with one message to each other LSA team, where a world
/// GIN barrier sends one to each other rank. With one LSA team it is an LSA barrier.
///
/// Callers:  the whole coop builds it and makes each call. `index` is below the requirements' `barrierCount`.
/// Ordering: it orders LSA loads and stores as `order` says, and GIN's transfers as the fence says.
/// Failure:  as for the stages' own sessions; one budget covers both. A repeated `sync` resumes in the stage that
///           failed. The record names the ranks that are absent from that stage: a rail peer may itself be waiting.
template <class Coop>
class ncclBarrierSession {
  struct stages {
    bool inner;
    bool outer;
  };

 public:
  CCL_DEVICE ncclBarrierSession(Coop coop, ncclTeamTagWorld, ccl::detail::gin_scope gin, uint32_t index,
                                bool /*multimem*/ = false)
      : ncclBarrierSession(coop, gin, index, stages{true, true}) {}

  /// One stage alone.
  CCL_DEVICE ncclBarrierSession(Coop coop, ncclTeamTagLsa, const ncclDevComm& comm, uint32_t index,
                                bool /*multimem*/ = false)
      : ncclBarrierSession(coop, ncclGinAllContexts(comm), index, stages{true, false}) {}
  CCL_DEVICE ncclBarrierSession(Coop coop, ncclTeamTagRail, ccl::detail::gin_scope gin, uint32_t index)
      : ncclBarrierSession(coop, gin, index, stages{false, true}) {}

  /// `inner`, a part of the LSA team, and then `outer`, each with a handle from its own requirement.
  CCL_DEVICE ncclBarrierSession(Coop coop, ncclTeam inner, ncclTeam outer, ccl::detail::gin_scope gin,
                                ncclLsaBarrierHandle innerHandle, ncclGinBarrierHandle outerHandle, uint32_t index,
                                bool /*multimem*/ = false, ncclMultimemHandle = {})
      : ncclBarrierSession(stages{true, true}, coop, inner, outer, gin, innerHandle, outerHandle, index) {}

  CCL_DEVICE void sync(Coop coop, cuda::memory_order order,
                       ncclGinFenceLevel fence = ncclGinFenceLevel::Put | ncclGinFenceLevel::Get) {
    run<false>(coop, order, fence, ccl::budget::unlimited());
  }
  CCL_DEVICE ncclResult_t sync(Coop coop, cuda::memory_order order, ncclGinFenceLevel fence, ccl::budget timeout) {
    return run<true>(coop, order, fence, timeout);
  }

  /// Whether the latest `sync`, here or in an earlier session, has failed. The whole coop asks, and is synchronized.
  CCL_DEVICE bool is_open(Coop coop) const { return inner_.is_open(coop) || outer_.is_open(coop); }

  /// The stages, for rounds of their own between those of `sync`.
  CCL_DEVICE ncclLsaBarrierSession<Coop>& lsaBarrier() { return inner_; }
  CCL_DEVICE ncclGinBarrierSession<Coop>& ginBarrier() { return outer_; }

 private:
  CCL_DEVICE ncclBarrierSession(Coop coop, ccl::detail::gin_scope gin, uint32_t index, stages with)
      : ncclBarrierSession(with, coop, ncclTeamLsa(gin.comm), ncclTeamRail(gin.comm), gin,
                           gin.comm.ccl.gin.innerBarrier, gin.comm.ccl.gin.outerBarrier, index) {}

  CCL_DEVICE ncclBarrierSession(stages with, Coop coop, ncclTeam inner, ncclTeam outer, ccl::detail::gin_scope gin,
                                ncclLsaBarrierHandle inner_handle, ncclGinBarrierHandle outer_handle, uint32_t index)
      : inner_(coop, gin.comm, inner, inner_handle, index),
        outer_(coop, gin, outer, outer_handle, index),
        has_gin_(with.outer),
        meets_outer_(with.outer && (outer.nRanks > 1 || !with.inner)),
        meets_inner_(with.inner && (inner.nRanks > 1 || !meets_outer_)) {}

  template <bool Timed>
  CCL_DEVICE ncclResult_t run(Coop coop, cuda::memory_order order, ncclGinFenceLevel fence, ccl::budget timeout) {
    order = ccl::detail::with_fence(order, fence);
    const bool drains = has_gin_ && outer_.needs_draining(fence);
    if (CCL_UNLIKELY(drains || meets_outer_))
      return run_stages(coop, order, drains ? fence : ncclGinFenceLevel::None, timeout);
    if constexpr (Timed) return inner_.sync(coop, order, timeout);
    inner_.sync(coop, order);
    return ncclSuccess;
  }

  CCL_DEVICE ncclResult_t run_stages(Coop coop, cuda::memory_order order, ncclGinFenceLevel fence,
                                     ccl::budget timeout) {
    const ncclDevComm& comm = outer_.gin_.comm;
    const ccl::detail::allowance time(timeout);
    ncclResult_t result = fence != ncclGinFenceLevel::None ? outer_.drain(coop, fence, time) : ncclSuccess;
    if (result == ncclSuccess && meets_inner_ && !(meets_outer_ && outer_.near_.is_open(coop))) {
      result = inner_.sync(coop, order, time.left(comm));
    }
    if (result != ncclSuccess || !meets_outer_) return result;
    // Each rank passes on what its team has published, which takes both halves.
    const bool relays = meets_inner_ && order != cuda::memory_order_relaxed;
    return outer_.sync(coop, relays ? cuda::memory_order_acq_rel : order, ncclGinFenceLevel::None, time.left(comm));
  }

  ncclLsaBarrierSession<Coop> inner_;
  ncclGinBarrierSession<Coop> outer_;
  const bool has_gin_;
  const bool meets_outer_;
  const bool meets_inner_;
};

}  // namespace ccl_abi

/// One round of the session with the same arguments.
template <class Coop>
CCL_DEVICE void ncclBarrier(Coop coop, ncclTeamTagWorld world, ccl::detail::gin_scope gin, uint32_t index,
                            cuda::memory_order order = cuda::memory_order_acq_rel,
                            ncclGinFenceLevel fence = ncclGinFenceLevel::Put | ncclGinFenceLevel::Get,
                            bool multimem = false) {
  ncclBarrierSession<Coop>(coop, world, gin, index, multimem).sync(coop, order, fence);
}

template <class Coop>
CCL_DEVICE void ncclBarrier(Coop coop, ncclTeamTagRail rail, ccl::detail::gin_scope gin, uint32_t index,
                            cuda::memory_order order = cuda::memory_order_acq_rel,
                            ncclGinFenceLevel fence = ncclGinFenceLevel::Put | ncclGinFenceLevel::Get) {
  ncclBarrierSession<Coop>(coop, rail, gin, index).sync(coop, order, fence);
}
