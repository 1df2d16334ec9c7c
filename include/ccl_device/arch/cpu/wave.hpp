// arch/wave.hpp for CPUs, where the wave size is a run-time setting.
#pragma once

#include <ccl_device/config.hpp>
#include <cstdint>

namespace ccl::arch {

using lane_mask = uint64_t;

CCL_DEVICE int wave_size() { return warpSize; }
CCL_DEVICE int lane_id() { return static_cast<int>(__lane_id()); }
CCL_DEVICE int count_lanes(lane_mask lanes) { return __builtin_popcountll(lanes); }
CCL_DEVICE int first_lane(lane_mask lanes) { return __builtin_ctzll(lanes); }
CCL_DEVICE lane_mask active_lanes() { return __activemask(); }
CCL_DEVICE void wave_sync(lane_mask lanes) { __syncwarp(lanes); }
CCL_DEVICE lane_mask wave_ballot(lane_mask lanes, bool predicate) { return __ballot_sync(lanes, predicate) & lanes; }
CCL_DEVICE uint32_t wave_shuffle(lane_mask lanes, uint32_t word, int lane) { return __shfl_sync(lanes, word, lane); }

}  // namespace ccl::arch
