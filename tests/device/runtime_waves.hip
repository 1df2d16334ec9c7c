// Shuffles and votes.
#ifndef HIP_ENABLE_WARP_SYNC_BUILTINS
#define HIP_ENABLE_WARP_SYNC_BUILTINS  // ROCm 6.4 hides them otherwise.
#endif

#include <algorithm>

#include "device/runtime_support.hpp"

using namespace runtime_test;

namespace {

#ifdef __HIP_PLATFORM_NVIDIA__
using Mask = unsigned;
#else
using Mask = unsigned long long;
#endif

__host__ __device__ Mask first_lanes(int count) { return static_cast<Mask>(~0ULL >> (64 - count)); }

struct Shuffled {
  int index, up, down, crossed;
  double wide;
};

__global__ void shuffle(Shuffled* out, int width) {
  const Mask all = first_lanes(warpSize);
  const int me = threadIdx.x;
  out[me].index = __shfl_sync(all, me, 3, width);
  out[me].up = __shfl_up_sync(all, me, 2, width);
  out[me].down = __shfl_down_sync(all, me, 5, width);
  out[me].crossed = __shfl_xor_sync(all, me, 6, width);
  out[me].wide = __shfl_xor_sync(all, me + 0.1, 1, width);
}

struct Voted {
  Mask odd;
  int any_last, all_last, all_true;
};

__global__ void vote(Voted* out) {
  const int lane = threadIdx.x % warpSize;
  const int lanes = min(static_cast<int>(warpSize), static_cast<int>(blockDim.x - threadIdx.x + lane));
  const Mask present = first_lanes(lanes);
  out[threadIdx.x].odd = __ballot_sync(present, lane % 2);
  out[threadIdx.x].any_last = __any_sync(present, lane == lanes - 1) != 0;
  out[threadIdx.x].all_last = __all_sync(present, lane == lanes - 1) != 0;
  out[threadIdx.x].all_true = __all_sync(present, 1) != 0;
}

/// Each tile of 8 lanes sums its lane numbers, a different number of times.
__global__ void sum_in_tiles(int* out) {
  const int tile = threadIdx.x / 8;
  const Mask mask = first_lanes(8) << 8 * tile;
  for (int round = 0; round <= tile; ++round) {
    int sum = threadIdx.x;
    for (int step = 1; step < 8; step *= 2) sum += __shfl_xor_sync(mask, sum, step);
#ifndef __HIP_PLATFORM_AMD__  // ROCm 6.4 has none.
    __syncwarp(mask);
#endif
    out[threadIdx.x] += sum;
  }
}

__global__ void vote_after_exits(Mask* out) {
  if (threadIdx.x % 2 == 1) return;
  out[threadIdx.x] = __ballot_sync(first_lanes(warpSize), 1);
}

}  // namespace

TEST_CASE("runtime: shuffles read the right lane at every width", "[runtime][wave]") {
  for (int width = 8; width <= device_attribute(hipDeviceAttributeWarpSize); width *= 2) {
    const Pinned<Shuffled> out(128);
    shuffle<<<1, 128>>>(out.get(), width);
    finish();
    for (int me = 0; me < 128; ++me) {
      CAPTURE(width, me);
      REQUIRE(out[me].index == me / width * width + 3);
      REQUIRE(out[me].up == (me % width >= 2 ? me - 2 : me));
      REQUIRE(out[me].down == (me % width + 5 < width ? me + 5 : me));
      REQUIRE(out[me].crossed == (me ^ 6));
      REQUIRE(out[me].wide == (me ^ 1) + 0.1);
    }
  }
}

TEST_CASE("runtime: votes work in whole and partial waves", "[runtime][wave]") {
  const int wave = device_attribute(hipDeviceAttributeWarpSize);
  for (const int threads : {1, 7, 64, 65, 100}) {
    const Pinned<Voted> out(threads);
    vote<<<1, threads>>>(out.get());
    finish();
    for (int me = 0; me < threads; ++me) {
      CAPTURE(threads, me);
      const int lanes = std::min(wave, threads - me / wave * wave);
      REQUIRE(out[me].odd == (first_lanes(lanes) & 0xaaaaaaaaaaaaaaaa));
      REQUIRE(out[me].any_last == 1);
      REQUIRE(out[me].all_last == (lanes == 1 ? 1 : 0));
      REQUIRE(out[me].all_true == 1);
    }
  }
}

TEST_CASE("runtime: disjoint masks in one wave sync independently", "[runtime][wave]") {
  const int wave = device_attribute(hipDeviceAttributeWarpSize);
  const Pinned<int> out(wave);
  sum_in_tiles<<<1, wave>>>(out.get());
  finish();
  for (int me = 0; me < wave; ++me) REQUIRE(out[me] == (me / 8 + 1) * (me / 8 * 64 + 28));
}

TEST_CASE("runtime: exited lanes do not hold up a wave operation", "[runtime][wave]") {
#ifdef __HIP_PLATFORM_AMD__
  SKIP_BECAUSE("ROCm wants a mask of exactly the active lanes");
#endif
  const int wave = device_attribute(hipDeviceAttributeWarpSize);
  const Pinned<Mask> out(wave);
  vote_after_exits<<<1, wave>>>(out.get());
  finish();
  CHECK(std::count(out.get(), out.get() + wave, first_lanes(wave) & 0x5555555555555555) == wave / 2);
}
