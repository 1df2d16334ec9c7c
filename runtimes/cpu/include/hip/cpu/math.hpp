// The device math functions and bit intrinsics that the C library lacks.
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <type_traits>

namespace ccl::cpu {

template <class A, class B>
using CommonNumber = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>, decltype(A() + B())>;

/// Hides where a value came from, so that the compiler cannot fuse a multiply with an add across it.
template <class T>
T unfused(T value) {
  const volatile T stored = value;
  return stored;
}

}  // namespace ccl::cpu

template <class A, class B, class T = ccl::cpu::CommonNumber<A, B>>
T min(A a, B b) {
  if constexpr (std::is_floating_point_v<T>) {
    return fmin(static_cast<T>(a), static_cast<T>(b));
  } else {
    return static_cast<T>(b) < static_cast<T>(a) ? static_cast<T>(b) : static_cast<T>(a);
  }
}

template <class A, class B, class T = ccl::cpu::CommonNumber<A, B>>
T max(A a, B b) {
  if constexpr (std::is_floating_point_v<T>) {
    return fmax(static_cast<T>(a), static_cast<T>(b));
  } else {
    return static_cast<T>(a) < static_cast<T>(b) ? static_cast<T>(b) : static_cast<T>(a);
  }
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(unsigned x) { return x == 0 ? 0 : __builtin_ctz(x) + 1; }
inline int __ffsll(unsigned long long x) { return x == 0 ? 0 : __builtin_ctzll(x) + 1; }
inline int __clz(unsigned x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(unsigned long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned>(1ULL * a * b >> 32); }

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

inline float __fadd_rn(float a, float b) { return ccl::cpu::unfused(a) + ccl::cpu::unfused(b); }
inline float __fsub_rn(float a, float b) { return ccl::cpu::unfused(a) - ccl::cpu::unfused(b); }
inline float __fmul_rn(float a, float b) { return ccl::cpu::unfused(a * b); }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __dadd_rn(double a, double b) { return ccl::cpu::unfused(a) + ccl::cpu::unfused(b); }
inline double __dsub_rn(double a, double b) { return ccl::cpu::unfused(a) - ccl::cpu::unfused(b); }
inline double __dmul_rn(double a, double b) { return ccl::cpu::unfused(a * b); }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline float __frcp_rn(float x) { return 1.0F / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0.0F), 1.0F); }

// Macros, because glibc declares these names without defining them.
#define __expf(x) expf(x)
#define __logf(x) logf(x)
#define __log2f(x) log2f(x)
#define __sinf(x) sinf(x)
#define __cosf(x) cosf(x)
#define __powf(x, y) powf(x, y)

// glibc has these from 2.42.
#if !defined(__GLIBC__) || (__GLIBC__ == 2 && __GLIBC_MINOR__ < 42)
inline float rsqrtf(float x) { return 1.0F / sqrtf(x); }
inline double rsqrt(double x) { return 1.0 / sqrt(x); }
#endif
