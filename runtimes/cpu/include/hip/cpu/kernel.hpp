// Qualifiers, shared memory, block barriers, fences and clocks.
#pragma once

#include <assert.h>
#include <stdio.h>

#include <type_traits>

#include "abi.hpp"

#define __host__
#define __device__
#define __constant__
#define __managed__
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
// Empty, because the standard library writes __attribute__((__noinline__)).
#define __noinline__

// The source rewriter looks for these two words, and replaces them itself.
#ifndef CCL_CPU_REWRITER
#define __global__
#define __shared__ thread_local
#endif

namespace ccl::cpu {

template <class ArrayReference>
ArrayReference dynamic_shared() {
  return *static_cast<std::remove_reference_t<ArrayReference>*>(cclCpuDynamicShared());
}

}  // namespace ccl::cpu

/// `extern __shared__ type name[];` in a form that needs no rewriting.
#define HIP_DYNAMIC_SHARED(type, name) type* const name = static_cast<type*>(cclCpuDynamicShared());

inline void __syncthreads() { cclCpuSyncBlock(0); }
inline int __syncthreads_count(int predicate) { return cclCpuSyncBlock(predicate).yes; }
inline int __syncthreads_or(int predicate) { return cclCpuSyncBlock(predicate).yes != 0; }
inline int __syncthreads_and(int predicate) {
  const cclCpuBlockVote vote = cclCpuSyncBlock(predicate);
  return vote.yes == vote.voters;
}

inline void __threadfence_block() { cclCpuMaybeYield(); }
inline void __threadfence() { cclCpuFence(); }
inline void __threadfence_system() { cclCpuFence(); }

/// Both clocks count nanoseconds, and agree between blocks, devices and processes.
inline long long clock64() { return cclCpuClock(); }
inline long long wall_clock64() { return cclCpuClock(); }

inline void __nanosleep(unsigned nanoseconds) {
  const long long end = clock64() + nanoseconds;
  do {
    cclCpuYield();
  } while (clock64() < end);
}

[[noreturn]] inline void __trap() { cclCpuTrap(); }

template <class T>
T __ldg(const T* address) {
  return *address;
}
