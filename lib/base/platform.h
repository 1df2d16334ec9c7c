/* Where the runtimes differ in a way that the library must know. */
#pragma once

#include "base/error.h"

#if defined(__HIP_PLATFORM_AMD__)

/* Only on uncached memory does system scope hold while kernels run, and only this allocator gives it in every ROCm. */
#define CCL_SHARE_THROUGH_VMM false
static inline hipError_t ccl_malloc_for_peers(void** memory, size_t bytes) {
  return hipExtMallocWithFlags(memory, bytes, hipDeviceMallocUncached);
}

#define CCL_RUNTIME_HAS_VMM (HIP_VERSION_MAJOR >= 7)
/* hipMemLocationTypeHost, which older headers do not name. */
#define CCL_LOCATION_HOST ((hipMemLocationType)2)

/* Up to 7.0 an import takes the descriptor's address, and from 7.1 its value. The wrong one can crash. */
static inline void* ccl_shareable_handle(int* fd) {
  int version = HIP_VERSION;
  ccl_hip_ok(hipRuntimeGetVersion(&version));
  return version < 70100000 ? (void*)fd : (void*)(intptr_t)*fd;
}

#define CCL_QUEUES_VARIABLE "GPU_MAX_HW_QUEUES"
#define CCL_DEFAULT_QUEUES 4
#define CCL_WALL_CLOCK_ATTRIBUTE hipDeviceAttributeWallClockRate

#else

#define CCL_SHARE_THROUGH_VMM true
static inline hipError_t ccl_malloc_for_peers(void** memory, size_t bytes) { return hipMalloc(memory, bytes); }

#define CCL_RUNTIME_HAS_VMM true
#define CCL_LOCATION_HOST hipMemLocationTypeHost

static inline void* ccl_shareable_handle(const int* fd) { return (void*)(intptr_t)*fd; }

#if defined(__HIP_PLATFORM_NVIDIA__)
#define CCL_QUEUES_VARIABLE "CUDA_DEVICE_MAX_CONNECTIONS"
#define CCL_DEFAULT_QUEUES 8
#endif

#endif

/* On cpu, ASan reports a touch of forbidden bytes. The hooks are weak, so the program alone decides if there is ASan.
 */
#if defined(__HIP_PLATFORM_CPU__)
__attribute__((weak)) void ccl_asan_poison(const void* start, size_t bytes) __asm__("__asan_poison_memory_region");
__attribute__((weak)) void ccl_asan_unpoison(const void* start, size_t bytes) __asm__("__asan_unpoison_memory_region");
static inline void ccl_set_forbidden(const void* start, size_t bytes, bool forbidden) {
  if (ccl_asan_poison) (forbidden ? ccl_asan_poison : ccl_asan_unpoison)(start, bytes);
}
#else
#define ccl_set_forbidden(start, bytes, forbidden) ((void)0)
#endif

/* On cpu, the kernels that an idle proxy waits for may need its core. */
#if defined(__HIP_PLATFORM_AMD__) || defined(__HIP_PLATFORM_NVIDIA__)
#define CCL_PROXY_YIELDS_AFTER_NS 20000
#else
#define CCL_PROXY_YIELDS_AFTER_NS 0
#endif
