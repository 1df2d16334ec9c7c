// arch/wave.hpp for AMD. Lanes run in lockstep, so meeting costs nothing, and a mask only filters.
#pragma once

#include <ccl_device/config.hpp>
#include <cstdint>

namespace ccl::arch {

using lane_mask = uint64_t;

CCL_DEVICE int wave_size() { return static_cast<int>(__builtin_amdgcn_wavefrontsize()); }
CCL_DEVICE int lane_id() { return static_cast<int>(__lane_id()); }
CCL_DEVICE int count_lanes(lane_mask lanes) { return __builtin_popcountll(lanes); }
CCL_DEVICE int first_lane(lane_mask lanes) { return __builtin_ctzll(lanes); }
CCL_DEVICE lane_mask active_lanes() { return __ballot(1); }

CCL_DEVICE void wave_sync(lane_mask) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

CCL_DEVICE lane_mask wave_ballot(lane_mask lanes, bool predicate) { return __ballot(predicate) & lanes; }
CCL_DEVICE uint32_t wave_shuffle(lane_mask, uint32_t word, int lane) { return __shfl(word, lane); }

}  // namespace ccl::arch
