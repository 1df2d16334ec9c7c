// Shuffles and votes. Each waits for the lanes of its mask that have not exited; the caller must be one of them.
#pragma once

#include "abi.hpp"

inline unsigned __lane_id() {
  const unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  return thread & static_cast<unsigned>(warpSize - 1);
}

/// Lanes run one at a time, so none is ever converged with another.
inline unsigned long long __activemask() { return 1ULL << __lane_id(); }

inline void __syncwarp(unsigned long long mask = ~0ULL) { cclCpuSyncWave(mask, 0, 0); }

inline unsigned long long __ballot_sync(unsigned long long mask, int predicate) {
  return cclCpuSyncWave(mask, predicate != 0, 0).ballot;
}
inline int __any_sync(unsigned long long mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned long long mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }

namespace ccl::cpu {

template <class T>
T shuffle(unsigned long long mask, T value, unsigned source_lane) {
  static_assert(sizeof(T) <= sizeof(uint64_t), "a shuffle moves at most 8 bytes");
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = cclCpuSyncWave(mask, bits, source_lane).value;
  __builtin_memcpy(static_cast<void*>(&value), &bits, sizeof(T));
  return value;
}

/// The caller's place in its group of `width` lanes.
inline unsigned lane_in_group(int width) { return __lane_id() & static_cast<unsigned>(width - 1); }

}  // namespace ccl::cpu

template <class T>
T __shfl_sync(unsigned long long mask, T value, int source, int width = warpSize) {
  const unsigned first = __lane_id() - ccl::cpu::lane_in_group(width);
  return ccl::cpu::shuffle(mask, value, first + static_cast<unsigned>(source & (width - 1)));
}

template <class T>
T __shfl_up_sync(unsigned long long mask, T value, unsigned delta, int width = warpSize) {
  const bool inside = delta <= ccl::cpu::lane_in_group(width);
  return ccl::cpu::shuffle(mask, value, __lane_id() - (inside ? delta : 0));
}

template <class T>
T __shfl_down_sync(unsigned long long mask, T value, unsigned delta, int width = warpSize) {
  const bool inside = delta < static_cast<unsigned>(width) - ccl::cpu::lane_in_group(width);
  return ccl::cpu::shuffle(mask, value, __lane_id() + (inside ? delta : 0));
}

template <class T>
T __shfl_xor_sync(unsigned long long mask, T value, int lane_mask, int width = warpSize) {
  const unsigned lane = __lane_id();
  const unsigned source = lane ^ static_cast<unsigned>(lane_mask);
  const unsigned last = lane | static_cast<unsigned>(width - 1);
  return ccl::cpu::shuffle(mask, value, source <= last ? source : lane);
}
