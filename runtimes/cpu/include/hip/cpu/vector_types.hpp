// The short vectors, such as float4, with the alignment that they have on GPUs.
#pragma once

#define CCL_CPU_VECTORS(name, T)                                        \
  struct name##1 {                                                      \
    T x;                                                                \
  };                                                                    \
  struct alignas(2 * sizeof(T)) name##2 {                               \
    T x, y;                                                             \
  };                                                                    \
  struct name##3 {                                                      \
    T x, y, z;                                                          \
  };                                                                    \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 {          \
    T x, y, z, w;                                                       \
  };                                                                    \
  constexpr name##1 make_##name##1(T x) { return {x}; }                 \
  constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }         \
  constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

CCL_CPU_VECTORS(char, signed char)
CCL_CPU_VECTORS(uchar, unsigned char)
CCL_CPU_VECTORS(short, short)
CCL_CPU_VECTORS(ushort, unsigned short)
CCL_CPU_VECTORS(int, int)
CCL_CPU_VECTORS(uint, unsigned)
CCL_CPU_VECTORS(long, long)
CCL_CPU_VECTORS(ulong, unsigned long)
CCL_CPU_VECTORS(longlong, long long)
CCL_CPU_VECTORS(ulonglong, unsigned long long)
CCL_CPU_VECTORS(float, float)
CCL_CPU_VECTORS(double, double)
#undef CCL_CPU_VECTORS
