// Aligned accesses of 16 bytes, as one instruction each. They order nothing. Each backend supplies, in ccl::arch:
//
//   load_vector(p), store_vector(p, v)                  At any address.
//   load_global_vector(p), store_global_vector(p, v)    In global memory. Such loads are issued in program order.
//   load_streamed_vector(p), store_streamed_vector(p, v)    The same, for data that should leave the caches first.
//   zero_from(index)                                    Zero. Where registers are scarce it seems to depend on `index`,
//                                                       so that what depends on it is not hoisted out of a loop.
#pragma once

#include <ccl_device/config.hpp>
#include <cstddef>
#include <cstdint>

namespace ccl::arch {

struct __attribute__((aligned(16), may_alias)) vector {
  uint32_t at[4];
};

}  // namespace ccl::arch

#if defined(__HIP_PLATFORM_AMD__)
#include <ccl_device/arch/amdgcn/vector.hpp>
#elif defined(__HIP_PLATFORM_NVIDIA__)
#include <ccl_device/arch/ptx/vector.hpp>
#else
#include <ccl_device/arch/cpu/vector.hpp>
#endif
