// Sums over threads, from the vendor's library. Each backend supplies, in ccl::arch:
//
//   block_sum_to_first<Threads>(value)    The block's sum, in its first thread. A block sync must part two calls.
//   wave_sum(value)                       A whole wave's sum, in every lane.
#pragma once

#include <ccl_device/config.hpp>

#if defined(__HIP_PLATFORM_AMD__)
#include <ccl_device/arch/amdgcn/sum.hpp>
#elif defined(__HIP_PLATFORM_NVIDIA__)
#include <ccl_device/arch/ptx/sum.hpp>
#else
#include <ccl_device/arch/cpu/sum.hpp>
#endif
