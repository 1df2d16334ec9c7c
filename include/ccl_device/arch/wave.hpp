// The lanes of a wave. Every lane in `lanes` makes the call. Each backend supplies, in ccl::arch:
//
//   lane_mask                        32 bits on cuda, 64 elsewhere.
//   wave_size(), lane_id()
//   count_lanes(mask), first_lane(mask)
//   active_lanes()                   Some lanes that are executing together, the caller among them.
//   wave_sync(lanes)                 Meets, and orders memory among the lanes.
//   wave_ballot(lanes, predicate)    Those of the lanes whose predicate holds. It orders nothing.
//   wave_shuffle(lanes, word, lane)  The 32-bit word of one lane.
#pragma once

#include <ccl_device/config.hpp>
#include <cstdint>

#if defined(__HIP_PLATFORM_AMD__)
#include <ccl_device/arch/amdgcn/wave.hpp>
#elif defined(__HIP_PLATFORM_NVIDIA__)
#include <ccl_device/arch/ptx/wave.hpp>
#else
#include <ccl_device/arch/cpu/wave.hpp>
#endif

namespace ccl::arch {

/// Lanes `first` to `first + count - 1`, for a count of 1 or more.
CCL_DEVICE lane_mask lane_run(int first, int count) {
  return ~lane_mask{0} >> (8 * static_cast<int>(sizeof(lane_mask)) - count) << first;
}

CCL_DEVICE int block_threads() { return static_cast<int>(blockDim.x * blockDim.y * blockDim.z); }

CCL_DEVICE int thread_in_block() {
  return static_cast<int>(threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z));
}

/// How many lanes of the caller's wave exist: a block's last wave may be short.
CCL_DEVICE int wave_threads() {
  const int rest = block_threads() - (thread_in_block() - lane_id());
  return rest < wave_size() ? rest : wave_size();
}

CCL_DEVICE lane_mask whole_wave() { return lane_run(0, wave_threads()); }

/// wave_sync, which also tells every lane whether any lane's predicate holds.
CCL_DEVICE bool wave_sync_or(lane_mask lanes, bool predicate) {
  wave_sync(lanes);
  return wave_ballot(lanes, predicate) != 0;
}

}  // namespace ccl::arch
