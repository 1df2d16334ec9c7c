// arch/sum.hpp for CPUs.
#pragma once

#include <ccl_device/numeric_ops.hpp>

namespace ccl::arch {

template <int Threads, class T>
CCL_DEVICE T block_sum_to_first(T value) {
  __shared__ T values[Threads];
  values[threadIdx.x] = value;
  __syncthreads();
  if (threadIdx.x != 0) return value;
  for (int i = 1; i < Threads; ++i) value = sum{}(value, values[i]);
  return value;
}

template <class T>
CCL_DEVICE T wave_sum(T value) {
  // Both lanes of a pair add the same two numbers, so all end with the same bits.
  for (int distance = 1; distance < warpSize; distance *= 2) {
    value = sum{}(value, __shfl_xor_sync(~0ULL, value, distance));
  }
  return value;
}

}  // namespace ccl::arch
