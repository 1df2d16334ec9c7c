// store_fenced and load_fenced for a word that counts a barrier's rounds, and may be one round ahead of its reader.
#pragma once

#include <ccl_device/arch/memory.hpp>

#if defined(__HIP_PLATFORM_CPU__) && defined(__has_feature)
#if __has_feature(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
#define CCL_ROUNDS_UNDER_TSAN
#endif
#endif

namespace ccl::arch {

#ifdef CCL_ROUNDS_UNDER_TSAN

// A reader that finds the next round would acquire that too, and so hide the race that a missing barrier leaves between
// the two. So ThreadSanitizer, which ignores fences, is told of even and odd rounds at different addresses.

CCL_DEVICE void* key_of_round(const uint32_t* word, uint32_t round) {
  return const_cast<char*>(reinterpret_cast<const char*>(word)) + round % 2;
}

CCL_DEVICE void store_round(uint32_t* word, uint32_t round) {
  __tsan_release(key_of_round(word, round));
  __atomic_thread_fence(__ATOMIC_RELEASE);
  store_relaxed(word, round);
}

CCL_DEVICE uint32_t load_round(const uint32_t* word, uint32_t awaited) {
  const uint32_t found = load_relaxed(word);
  __atomic_thread_fence(__ATOMIC_ACQUIRE);
  if (static_cast<int32_t>(found - awaited) >= 0) __tsan_acquire(key_of_round(word, awaited));
  return found;
}

#else

CCL_DEVICE void store_round(uint32_t* word, uint32_t round) { store_fenced(word, round); }
CCL_DEVICE uint32_t load_round(const uint32_t* word, uint32_t /*awaited*/) { return load_fenced(word); }

#endif

}  // namespace ccl::arch
