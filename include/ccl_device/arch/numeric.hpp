// Floating-point steps whose bits are the same everywhere. Each backend supplies, in ccl::arch:
//
//   add(a, b), multiply(a, b), divide(a, b)    On float or double: rounded to nearest even, and never fused with the
//                                              operations around them.
//   decode_pair<Format>(bits)                  As their namesakes in numeric_format.hpp, on the host too. They use the
//   encode_pair<Format>(values)                hardware where it gives the same bits, NaN's sign and payload apart.
//
// It also specializes detail::format_of for the vendor's own narrow types.
#pragma once

#include <ccl_device/arch/vendor_types.hpp>
#include <ccl_device/numeric_format.hpp>

#if defined(__HIP_PLATFORM_AMD__)
#include <ccl_device/arch/amdgcn/numeric.hpp>
#elif defined(__HIP_PLATFORM_NVIDIA__)
#include <ccl_device/arch/ptx/numeric.hpp>
#else
#include <ccl_device/arch/cpu/numeric.hpp>
#endif
