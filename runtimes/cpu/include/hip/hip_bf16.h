/* bfloat16. Declares nothing in C. */
#pragma once

#ifdef __cplusplus
#include "cpu/float16.hpp"

struct __hip_bfloat16 : ccl::cpu::Float16<__hip_bfloat16, 7> {
  using Float16::Float16;
};

inline __hip_bfloat16 __float2bfloat16(float x) { return x; }
inline __hip_bfloat16 __double2bfloat16(double x) { return x; }
inline float __bfloat162float(__hip_bfloat16 x) { return x; }
inline unsigned short __bfloat16_as_ushort(__hip_bfloat16 x) { return __builtin_bit_cast(unsigned short, x); }
inline __hip_bfloat16 __ushort_as_bfloat16(unsigned short bits) { return __builtin_bit_cast(__hip_bfloat16, bits); }
#endif
