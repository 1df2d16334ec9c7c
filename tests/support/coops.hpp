// One name for each kind of coop, so that a kernel can be instantiated for them all.
#pragma once

#include <nccl_device.h>

namespace test {

/// A user's own coop: the block, with none of the built-in coops' extras.
struct plain_block {
  __device__ int thread_rank() const { return static_cast<int>(threadIdx.x); }
  __device__ int size() const { return static_cast<int>(blockDim.x); }
  __device__ int num_threads() const { return size(); }
  __device__ void sync() { __syncthreads(); }
};

// Each kind makes the caller's coop, and gives the number of that coop in its block.
struct blocks {
  static constexpr const char* kName = "ncclCoopCta";
  __device__ static ncclCoopCta coop() { return {}; }
  __device__ static int number() { return 0; }
};

struct plain_blocks {
  static constexpr const char* kName = "a user's coop";
  __device__ static plain_block coop() { return {}; }
  __device__ static int number() { return 0; }
};

struct waves {
  static constexpr const char* kName = "ncclCoopWarp";
  __device__ static ncclCoopWarp coop() { return {}; }
  __device__ static int number() { return static_cast<int>(threadIdx.x) / warpSize; }
};

struct erased_waves {
  static constexpr const char* kName = "ncclCoopAny";
  __device__ static ncclCoopAny coop() { return ncclCoopWarp{}; }
  __device__ static int number() { return waves::number(); }
};

template <int N>
struct tiles {
  static constexpr const char* kName = N == 1 ? "ncclCoopThread" : "ncclCoopTile";
  __device__ static ncclCoopTile<N> coop() { return {}; }
  __device__ static int number() { return static_cast<int>(threadIdx.x) / N; }
};

/// The even lanes of each wave, and the odd ones.
struct alternate_lanes {
  static constexpr const char* kName = "ncclCoopLanes";
  __device__ static ncclCoopLanes coop() { return static_cast<ncclCoopMask_t>(0x5555555555555555U << threadIdx.x % 2); }
  __device__ static int number() { return 2 * waves::number() + static_cast<int>(threadIdx.x % 2); }
};

struct wave_pairs {
  static constexpr const char* kName = "ncclCoopWarpSpan";
  __device__ static ncclCoopWarpSpan coop() { return {2 * number(), 2, number()}; }
  __device__ static int number() { return waves::number() / 2; }
};

/// Stalls the caller for up to about 20 microseconds, in one of eight calls, by a hash of `seed`.
__device__ inline void dawdle(uint32_t seed) {
  const uint32_t hash = (seed * 2654435761U) >> 12;
  if (hash % 8 != 0) return;
  const uint64_t start = ccl::arch::read_clock(ccl::arch::time_unit::cycles);
  for (int looks = 0; looks < 1000; ++looks) {
    if (ccl::arch::read_clock(ccl::arch::time_unit::cycles) - start > hash % 30000) break;
  }
}

}  // namespace test
