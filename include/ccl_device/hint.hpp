// For kernels of a few microseconds, in which a hundred instructions take as long as a trip to memory: hints that say
// when work is to be done.
//
// Callers:  any thread.
// Ordering: none. No hint changes a result, and a backend may ignore it.
// Failure:  none is found. An address in the wrong kind of memory is undefined.
#pragma once

#include <ccl_device/arch/launch.hpp>
#include <ccl_device/arch/memory.hpp>

namespace ccl::hint {

/// Has integers or pointers of 4 or 8 bytes worked out here, such as before a wait, and not where they are used.
template <class... Values>
CCL_DEVICE void ready(Values&... values) {
  (arch::prepare(values), ...);
}

/// The same for an address in shared memory, which it returns.
template <class T>
CCL_DEVICE T* ready_shared(T* address) {
  return arch::prepare_shared(address);
}

/// Returns an address in global memory, for one whose origin the compiler has lost. Accesses are then quicker.
template <class T>
CCL_DEVICE T* global(T* address) {
  return arch::in_global_memory(address);
}

/// Loads 4 or 8 bytes of global memory. The load starts here, and is not moved to where its value is used.
template <class T>
CCL_DEVICE T load_now(const T* word) {
  return arch::load_nearby(word);
}

/// Waits for the loads that gave `value`, which nothing else uses. With load_now, that brings their lines into the L1.
CCL_DEVICE void keep(uint32_t value) { arch::keep(value); }

}  // namespace ccl::hint
