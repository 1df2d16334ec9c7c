// The bfloat16 rows of the fused benchmark's kernels. It uses only what ccl and NCCL both have.
#pragma once

#include <hip/hip_runtime.h>

#include <cstdint>

namespace bench {

/// The bits of a bfloat16.
using element = uint16_t;
constexpr int kPerVector = sizeof(uint4) / sizeof(element);

/// The grid of the kernels that fill and check.
#ifdef __HIP_PLATFORM_CPU__
constexpr int kSweepBlocks = 1, kSweepThreads = 1;
#else
constexpr int kSweepBlocks = 256, kSweepThreads = 256;
#endif

template <class Step>
__device__ void sweep(size_t count, Step step) {
  for (size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += size_t{gridDim.x} * blockDim.x)
    step(i);
}

/// Whole numbers below 16, whose sums over 16 ranks are exact in bfloat16.
__host__ __device__ inline float value_of(uint32_t seed, size_t index) {
  return static_cast<float>((static_cast<uint32_t>(index) * 1021 + seed * 97 + 1) * 0x9e3779b1U >> 28);
}

__device__ inline float widen(element bits) { return __uint_as_float(uint32_t{bits} << 16); }

/// For finite values.
__device__ inline element narrow(float value) {
  const uint32_t bits = __float_as_uint(value);
  return static_cast<element>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

struct eight {
  float at[kPerVector];
};

__device__ inline eight widen(uint4 bits) {
  const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
  eight values;
  for (int i = 0; i < kPerVector; ++i) values.at[i] = widen(static_cast<element>(words[i / 2] >> i % 2 * 16));
  return values;
}

__device__ inline uint4 narrow(const eight& values) {
  const auto pair = [&](int i) { return narrow(values.at[i]) | uint32_t{narrow(values.at[i + 1])} << 16; };
  return make_uint4(pair(0), pair(2), pair(4), pair(6));
}

}  // namespace bench
