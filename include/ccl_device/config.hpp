// The macros that every device header uses.
#pragma once

#include <ccl_host/config.h>

#include <ccl_device/arch/target.hpp>

#if CCL_CAN_BUILD_KERNELS
#define CCL_DEVICE __device__ CCL_ARCH_INLINE
#define CCL_HOST_DEVICE __host__ __device__ inline __attribute__((always_inline))
#else
#define CCL_HOST_DEVICE inline __attribute__((always_inline))
#endif

#define CCL_UNLIKELY(condition) __builtin_expect(static_cast<bool>(condition), false)
