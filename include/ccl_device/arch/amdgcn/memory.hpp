// arch/memory.hpp for AMD.
#pragma once

#include <ccl_device/arch/memory.hpp>

namespace ccl::arch {

// Between two kernels of a stream, ROCm may order at device scope only.
constexpr bool kLaunchOrdersPeers = false;
constexpr bool kFenceAwaitsOwnLoads = false;
constexpr bool kFencedLoadsWait = false;

/// The same address with a type that gets global, not flat, instructions.
template <class T>
CCL_DEVICE auto global_address(T* pointer) {
  return (__attribute__((address_space(1))) T*)pointer;
}

template <class T>
CCL_DEVICE T load_relaxed(const T* word) {
  return __hip_atomic_load(global_address(word), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}

template <class T>
CCL_DEVICE T load_acquire(const T* word) {
  return __hip_atomic_load(global_address(word), __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM);
}

template <class T>
CCL_DEVICE T load_nearby(const T* word) {
  return __hip_atomic_load(global_address(word), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
}

template <class T>
CCL_DEVICE void store_relaxed(T* word, T value) {
  __hip_atomic_store(global_address(word), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}

// A block barrier does not wait for global stores, and one wave's fence does not wait for another's.
CCL_DEVICE void settle_stores() {
#if defined(__GFX9__)
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
#elif defined(__GFX10__) || defined(__GFX11__)
  asm volatile("s_waitcnt_vscnt null, 0x0" ::: "memory");
#elif defined(__HIP_DEVICE_COMPILE__)
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
#endif
}

CCL_DEVICE void fence_release() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
  settle_stores();  // LLVM 19 to 22 can drop the wait for the fence's write-back. They cannot drop this one.
}

template <class T>
CCL_DEVICE void store_fenced(T* word, T value) {
  store_relaxed(word, value);
}

// Acquiring in each poll would invalidate the L2 each time.
template <class T>
CCL_DEVICE T load_fenced(const T* word) {
  return load_relaxed(word);
}

CCL_DEVICE void fence_acquire() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, ""); }

// The copy engines and peers do not read through this device's L2.
CCL_DEVICE void fence_device() { fence_release(); }

CCL_DEVICE void store_nearby(uint32_t* word, uint32_t value) {
  __hip_atomic_store(global_address(word), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
}

CCL_DEVICE void keep(uint32_t) {}
CCL_DEVICE void discard_line(void*) {}

template <class T>
CCL_DEVICE T load_constant(const T* value) {
  return *(const __attribute__((address_space(4))) T*)value;
}

CCL_DEVICE line load_line(const line* from) { return {load_relaxed(&from->low), load_relaxed(&from->high)}; }

CCL_DEVICE void store_line(line* to, line value) {
  store_relaxed(&to->low, value.low);
  store_relaxed(&to->high, value.high);
}

CCL_DEVICE line load_line_fenced(const line* from) { return load_line(from); }
CCL_DEVICE void store_line_fenced(line* to, line value) { store_line(to, value); }

CCL_DEVICE uint64_t fetch_add_fenced(uint64_t* word, uint64_t increase) {
  return __hip_atomic_fetch_add(global_address(word), increase, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}

CCL_DEVICE void fetch_or(uint64_t* word, uint64_t bits) {
  __hip_atomic_fetch_or(global_address(word), bits, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

CCL_DEVICE bool compare_exchange(uint32_t* word, uint32_t expected, uint32_t value) {
  return __hip_atomic_compare_exchange_strong(global_address(word), &expected, value, __ATOMIC_ACQUIRE,
                                              __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}

template <class T>
CCL_DEVICE T* in_global_memory(T* pointer) {
#ifdef __HIP_DEVICE_COMPILE__
  __builtin_assume(!__builtin_amdgcn_is_shared(pointer) & !__builtin_amdgcn_is_private(pointer));
#endif
  return pointer;
}

}  // namespace ccl::arch
