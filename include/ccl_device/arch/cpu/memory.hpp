// arch/memory.hpp for CPUs. ThreadSanitizer does not model fences, so the stores and loads carry all the ordering.
#pragma once

#include <ccl_device/arch/memory.hpp>

namespace ccl::arch {

// To ThreadSanitizer, a launch orders nothing for a peer that is already running.
constexpr bool kLaunchOrdersPeers = false;
constexpr bool kFenceAwaitsOwnLoads = false;
constexpr bool kFencedLoadsWait = false;

template <class T>
CCL_DEVICE T load_relaxed(const T* word) {
  return __atomic_load_n(word, __ATOMIC_RELAXED);
}

template <class T>
CCL_DEVICE T load_acquire(const T* word) {
  return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

template <class T>
CCL_DEVICE T load_nearby(const T* word) {
  return load_relaxed(word);
}

template <class T>
CCL_DEVICE void store_relaxed(T* word, T value) {
  __atomic_store_n(word, value, __ATOMIC_RELAXED);
}

CCL_DEVICE void settle_stores() {}

CCL_DEVICE void fence_release() {}

template <class T>
CCL_DEVICE void store_fenced(T* word, T value) {
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

template <class T>
CCL_DEVICE T load_fenced(const T* word) {
  return load_acquire(word);
}

CCL_DEVICE void fence_acquire() {}

CCL_DEVICE void fence_device() {}

CCL_DEVICE void store_nearby(uint32_t* word, uint32_t value) { store_relaxed(word, value); }

CCL_DEVICE void keep(uint32_t) {}

// It spoils the line, so that a later read shows.
CCL_DEVICE void discard_line(void* line) { __builtin_memset(line, 0xff, 128); }

template <class T>
CCL_DEVICE T load_constant(const T* value) {
  return *value;
}

CCL_DEVICE line load_line(const line* from) { return {load_relaxed(&from->low), load_relaxed(&from->high)}; }

CCL_DEVICE void store_line(line* to, line value) {
  store_relaxed(&to->low, value.low);
  store_relaxed(&to->high, value.high);
}

CCL_DEVICE line load_line_fenced(const line* from) { return {load_fenced(&from->low), load_fenced(&from->high)}; }

CCL_DEVICE void store_line_fenced(line* to, line value) {
  store_fenced(&to->low, value.low);
  store_fenced(&to->high, value.high);
}

CCL_DEVICE uint64_t fetch_add_fenced(uint64_t* word, uint64_t increase) {
  return __atomic_fetch_add(word, increase, __ATOMIC_RELEASE);
}

CCL_DEVICE void fetch_or(uint64_t* word, uint64_t bits) { __atomic_fetch_or(word, bits, __ATOMIC_RELAXED); }

CCL_DEVICE bool compare_exchange(uint32_t* word, uint32_t expected, uint32_t value) {
  return __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

template <class T>
CCL_DEVICE T* in_global_memory(T* pointer) {
  return pointer;
}

}  // namespace ccl::arch
