// The narrow floats from their definitions, in double, sharing no code with the headers under test.
#pragma once

#include <nccl_device.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#if defined(__HIP_PLATFORM_AMD__)
#include <hip/hip_bfloat16.h>
#endif

namespace test {

struct narrow_format {
  int exponent_bits, mantissa_bits;
  uint32_t largest;  ///< The bits of the largest finite value.
  bool has_infinity, saturates;

  uint32_t sign() const { return 1U << (exponent_bits + mantissa_bits); }

  /// As if every pattern were a number.
  double magnitude(uint32_t bits) const {
    const auto exponent = static_cast<int>(bits >> mantissa_bits);
    const double fraction = std::ldexp(bits % (1U << mantissa_bits), -mantissa_bits);
    const int bias = (1 << (exponent_bits - 1)) - 1;
    return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  }

  double value(uint32_t bits) const {
    const uint32_t rest = bits % sign();
    const double size = rest <= largest ? magnitude(rest) : has_infinity && rest == largest + 1 ? INFINITY : NAN;
    return bits >= sign() ? -size : size;
  }

  uint32_t nearest(double x) const {
    if (std::isnan(x)) return sign() - 1;
    uint32_t low = 0, high = saturates ? largest : largest + 1;
    while (high - low > 1) {
      const uint32_t middle = (low + high) / 2;
      (magnitude(middle) <= std::fabs(x) ? low : high) = middle;
    }
    const double tie = (magnitude(low) + magnitude(high)) / 2;
    const bool down = std::fabs(x) < tie || (std::fabs(x) == tie && low % 2 == 0);
    return (down ? low : high) + (std::signbit(x) ? sign() : 0);
  }
};

inline constexpr narrow_format kBfloat16{8, 7, 0x7f7f, true, false};
inline constexpr narrow_format kHalf{5, 10, 0x7bff, true, false};
inline constexpr narrow_format kE4m3{4, 3, 0x7e, false, true};
inline constexpr narrow_format kE5m2{5, 2, 0x7b, true, true};

// clang-format off
inline narrow_format format(const ccl::bfloat16*) { return kBfloat16; }
inline narrow_format format(const ccl::fp8_e4m3*) { return kE4m3; }
inline narrow_format format(const ccl::fp8_e5m2*) { return kE5m2; }
inline narrow_format format(const half*) { return kHalf; }
inline narrow_format format(const __hip_bfloat16*) { return kBfloat16; }
#if defined(__HIP_PLATFORM_AMD__)
inline narrow_format format(const hip_bfloat16*) { return kBfloat16; }
#define TEST_VENDOR_FLOATS half, __hip_bfloat16, hip_bfloat16
#elif defined(__HIP_PLATFORM_NVIDIA__)
inline narrow_format format(const __nv_fp8_e4m3*) { return kE4m3; }
inline narrow_format format(const __nv_fp8_e5m2*) { return kE5m2; }
#define TEST_VENDOR_FLOATS half, __nv_bfloat16, __nv_fp8_e4m3, __nv_fp8_e5m2
#else
#define TEST_VENDOR_FLOATS half, __hip_bfloat16
#endif
// clang-format on

template <class T>
narrow_format format_of() {
  return format(static_cast<const T*>(nullptr));
}

template <class T>
uint64_t bits_of(const T& value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

template <class T>
T from_bits(uint64_t bits) {
  T value;
  std::memcpy(static_cast<void*>(&value), &bits, sizeof value);
  return value;
}

template <class T>
auto widen(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else {
    return static_cast<float>(format_of<T>().value(bits_of(value)));
  }
}

template <class T, class From>
T round_to(From value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<T>(value);
  } else {
    return from_bits<T>(format_of<T>().nearest(value));
  }
}

/// The same bits, or NaN on both sides.
template <class T>
bool same(T a, T b) {
  return bits_of(a) == bits_of(b) || (std::isnan(widen(a)) && std::isnan(widen(b)));
}

}  // namespace test
