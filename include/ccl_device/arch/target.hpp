// Which backend this is, and whether the compiler at hand can build its kernels.
#pragma once

#include <hip/hip_runtime.h>

#if defined(__HIP_PLATFORM_CPU__)
#define CCL_CAN_BUILD_KERNELS 1
#define CCL_ARCH_INLINE inline
#elif defined(__CUDACC__) || defined(__HIP__)
#define CCL_CAN_BUILD_KERNELS 1
#define CCL_ARCH_INLINE inline __attribute__((always_inline))
#else
#define CCL_CAN_BUILD_KERNELS 0
#endif

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__) && !defined(__HIP_PLATFORM_CPU__)
#define CCL_UNROLL _Pragma("unroll")
#define CCL_NO_UNROLL _Pragma("unroll 1")
#else
#define CCL_UNROLL
#define CCL_NO_UNROLL
#endif

// After the parameters of a long lambda with several callers. hipcc would call it, with its captures in scratch memory.
#if defined(__HIP_DEVICE_COMPILE__) && !defined(__HIP_PLATFORM_CPU__)
#define CCL_INLINED __attribute__((always_inline))
#else
#define CCL_INLINED
#endif
