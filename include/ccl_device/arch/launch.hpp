// Kernels that start before the one ahead of them on the stream has ended. Only Hopper and later have that, and only
// for launches that ask for it. Elsewhere there is nothing to await or to admit.
#pragma once

#include <ccl_device/config.hpp>
#include <cstdint>

namespace ccl::arch {

/// Before the first access to memory.
CCL_DEVICE void await_previous_kernel() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Makes the compiler have `value` ready here, such as before that wait, instead of where it is used.
template <class T>
CCL_DEVICE void prepare([[maybe_unused]] T& value) {
#if defined(__CUDA_ARCH__)
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
#endif
}

/// The same for the address of something in shared memory, which on Hopper takes a slow register each time.
template <class T>
CCL_DEVICE T* prepare_shared(T* address) {
#if defined(__CUDA_ARCH__)
  auto offset = static_cast<uint32_t>(__cvta_generic_to_shared(address));
  prepare(offset);
  return static_cast<T*>(__cvta_shared_to_generic(offset));
#else
  return address;
#endif
}

/// Lets the next kernel's blocks take their places, once every block has called it.
CCL_DEVICE void admit_next_kernel() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace ccl::arch
