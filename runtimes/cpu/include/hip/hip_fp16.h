/* IEEE half precision. Declares nothing in C. */
#pragma once

#ifdef __cplusplus
#include "cpu/float16.hpp"

struct __half : ccl::cpu::Float16<__half, 10> {
  using Float16::Float16;
};
using half = __half;

inline __half __float2half(float x) { return x; }
inline __half __float2half_rn(float x) { return x; }
inline __half __double2half(double x) { return x; }
inline float __half2float(__half x) { return x; }
inline unsigned short __half_as_ushort(__half x) { return __builtin_bit_cast(unsigned short, x); }
inline __half __ushort_as_half(unsigned short bits) { return __builtin_bit_cast(__half, bits); }
#endif
