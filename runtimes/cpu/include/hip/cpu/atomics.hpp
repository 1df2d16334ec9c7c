// Atomics. They are relaxed, as on GPUs, and every scope is the whole machine.
#pragma once

#include <type_traits>

#include "abi.hpp"

namespace ccl::cpu {

/// T, in a place where it is not deduced, so that `atomicAdd(unsigned_pointer, 1)` compiles.
template <class T>
using Operand = std::remove_cv_t<T>;

/// Signed atomics wrap, so they count in the unsigned type.
template <class T>
auto wrapping(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<T>>(value);
  } else {
    return value;
  }
}

/// Replaces `*address` by `update(*address)`, and returns the old value. An update that changes nothing is a poll, as
/// in a spin lock, and lets other threads run.
template <class T, class Update>
T atomic_update(T* address, Update update) {
  T old;
  T next;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  do {
    next = static_cast<T>(update(old));
  } while (!__atomic_compare_exchange(address, &old, &next, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  if (__builtin_memcmp(&old, &next, sizeof(T)) == 0) cclCpuMaybeYield();
  return old;
}

}  // namespace ccl::cpu

#define CCL_CPU_ATOMIC(name, result)                                                             \
  template <class T>                                                                             \
  T name(T* address, ccl::cpu::Operand<T> value) {                                               \
    return ccl::cpu::atomic_update(address, [value]([[maybe_unused]] T old) { return result; }); \
  }                                                                                              \
  template <class T>                                                                             \
  T name##_system(T* address, ccl::cpu::Operand<T> value) {                                      \
    return name(address, value);                                                                 \
  }

CCL_CPU_ATOMIC(atomicAdd, ccl::cpu::wrapping(old) + ccl::cpu::wrapping(value))
CCL_CPU_ATOMIC(atomicSub, ccl::cpu::wrapping(old) - ccl::cpu::wrapping(value))
CCL_CPU_ATOMIC(atomicExch, value)
CCL_CPU_ATOMIC(atomicAnd, (old & value))
CCL_CPU_ATOMIC(atomicOr, old | value)
CCL_CPU_ATOMIC(atomicXor, old ^ value)
CCL_CPU_ATOMIC(atomicMin, value < old ? value : old)
CCL_CPU_ATOMIC(atomicMax, old < value ? value : old)
CCL_CPU_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
CCL_CPU_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
#undef CCL_CPU_ATOMIC

template <class T>
T atomicCAS(T* address, ccl::cpu::Operand<T> expected, ccl::cpu::Operand<T> value) {
  if (!__atomic_compare_exchange(address, &expected, &value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    cclCpuMaybeYield();
  }
  return expected;
}

template <class T>
T atomicCAS_system(T* address, ccl::cpu::Operand<T> expected, ccl::cpu::Operand<T> value) {
  return atomicCAS(address, expected, value);
}

// The ordered atomics that clang has built in when it compiles HIP.
#define __HIP_MEMORY_SCOPE_SINGLETHREAD 1
#define __HIP_MEMORY_SCOPE_WAVEFRONT 2
#define __HIP_MEMORY_SCOPE_WORKGROUP 3
#define __HIP_MEMORY_SCOPE_AGENT 4
#define __HIP_MEMORY_SCOPE_SYSTEM 5
#define __hip_atomic_load(address, order, scope) (cclCpuMaybeYield(), __atomic_load_n(address, order))
#define __hip_atomic_store(address, value, order, scope) __atomic_store_n(address, value, order)
#define __hip_atomic_fetch_add(address, value, order, scope) \
  (cclCpuMaybeYield(), __atomic_fetch_add(address, value, order))
#define __hip_atomic_exchange(address, value, order, scope) \
  (cclCpuMaybeYield(), __atomic_exchange_n(address, value, order))
