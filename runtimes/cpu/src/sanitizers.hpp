// Sanitizer hooks. They are weak, so one build of the runtime serves programs built with any sanitizer, or none.
#pragma once

#include <cstddef>
#include <cstring>

#pragma GCC visibility push(default)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom, size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** old_bottom, size_t* old_bytes);
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* address, size_t bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* address, size_t bytes);
[[gnu::weak]] void __tsan_func_entry(void* return_address);
// g++ has a built-in of this name, with another signature.
[[gnu::weak]] void ccl_tsan_func_exit() __asm__("__tsan_func_exit");
[[gnu::weak]] void __tsan_ignore_thread_begin();
[[gnu::weak]] void __tsan_ignore_thread_end();
[[gnu::weak]] size_t __tsan_testonly_shadow_stack_current_size();
}
#pragma GCC visibility pop

namespace ccl::cpu {

inline bool under_asan() { return &__asan_poison_memory_region != nullptr; }
inline bool under_tsan() { return &__tsan_func_entry != nullptr; }

/// For memory that no other thread knows of yet. TSan's records of a large fill cost many times the fill itself.
inline void fill_unwatched(void* address, int value, size_t bytes) {
  if (under_tsan()) __tsan_ignore_thread_begin();
  std::memset(address, value, bytes);
  if (under_tsan()) __tsan_ignore_thread_end();
}

inline void asan_forbid(const void* address, size_t bytes) {
  if (under_asan()) __asan_poison_memory_region(address, bytes);
}

inline void asan_allow(const void* address, size_t bytes) {
  if (under_asan()) __asan_unpoison_memory_region(address, bytes);
}

}  // namespace ccl::cpu
