// arch/wave.hpp for NVIDIA.
#pragma once

#include <ccl_device/config.hpp>
#include <cstdint>

namespace ccl::arch {

using lane_mask = uint32_t;

CCL_DEVICE constexpr int wave_size() { return 32; }

CCL_DEVICE int lane_id() {
  int lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

CCL_DEVICE int count_lanes(lane_mask lanes) { return __popc(lanes); }
CCL_DEVICE int first_lane(lane_mask lanes) { return __ffs(static_cast<int>(lanes)) - 1; }
CCL_DEVICE lane_mask active_lanes() { return __activemask(); }
CCL_DEVICE void wave_sync(lane_mask lanes) { __syncwarp(lanes); }
CCL_DEVICE lane_mask wave_ballot(lane_mask lanes, bool predicate) { return __ballot_sync(lanes, predicate) & lanes; }
CCL_DEVICE uint32_t wave_shuffle(lane_mask lanes, uint32_t word, int lane) { return __shfl_sync(lanes, word, lane); }

}  // namespace ccl::arch
