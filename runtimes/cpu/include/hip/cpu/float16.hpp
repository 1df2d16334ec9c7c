// 16-bit floats in software: what half and bfloat16 have in common.
#pragma once

#include <stdint.h>

#include <type_traits>

namespace ccl::cpu {

/// A sign, 15 - kFraction exponent bits and kFraction fraction bits. Every operation rounds once, to nearest even.
template <class Self, int kFraction>
class Float16 {
 public:
  Float16() = default;

  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  Float16(T value) : bits_(encode(static_cast<double>(value))) {}

  operator float() const {
    const uint32_t sign = (bits_ & kSign) << 16;
    const uint32_t magnitude = bits_ & ~kSign;
    uint32_t wide = magnitude << (23 - kFraction);
    if constexpr (kBias != 127) {
      if (magnitude >= kInfinity) {
        wide |= 0x7f800000U;
      } else if (magnitude >> kFraction != 0) {
        wide += (127U - kBias) << 23;
      } else {
        wide = __builtin_bit_cast(uint32_t, static_cast<float>(magnitude) / (1U << (kBias - 1 + kFraction)));
      }
    }
    return __builtin_bit_cast(float, sign | wide);
  }

  friend Self operator+(Self a, Self b) { return a.widen() + b.widen(); }
  friend Self operator-(Self a, Self b) { return a.widen() - b.widen(); }
  friend Self operator*(Self a, Self b) { return a.widen() * b.widen(); }
  friend Self operator/(Self a, Self b) { return a.widen() / b.widen(); }
  friend Self operator-(Self a) { return -a.widen(); }
  friend Self& operator+=(Self& a, Self b) { return a = a + b; }
  friend Self& operator-=(Self& a, Self b) { return a = a - b; }
  friend Self& operator*=(Self& a, Self b) { return a = a * b; }
  friend Self& operator/=(Self& a, Self b) { return a = a / b; }

  friend Self __hadd(Self a, Self b) { return a + b; }
  friend Self __hsub(Self a, Self b) { return a - b; }
  friend Self __hmul(Self a, Self b) { return a * b; }
  friend Self __hdiv(Self a, Self b) { return a / b; }
  friend Self __hneg(Self a) { return -a; }
  friend Self __habs(Self a) { return __builtin_fabs(a.widen()); }
  friend Self __hmin(Self a, Self b) { return __builtin_fmin(a.widen(), b.widen()); }
  friend Self __hmax(Self a, Self b) { return __builtin_fmax(a.widen(), b.widen()); }
  friend bool __hisnan(Self a) { return __builtin_isnan(a.widen()); }

 private:
  static constexpr int kBias = (1 << (14 - kFraction)) - 1;
  static constexpr uint32_t kSign = 0x8000;
  static constexpr uint32_t kInfinity = 0x7fffU >> kFraction << kFraction;

  double widen() const { return static_cast<double>(static_cast<float>(*this)); }

  static uint16_t encode(double value) {
    const auto wide = __builtin_bit_cast(uint64_t, value);
    const uint64_t sign = wide >> 48 & kSign;
    if (__builtin_isnan(value)) return static_cast<uint16_t>(sign | 0x7fff);

    const int exponent = static_cast<int>(wide >> 52 & 0x7ff) - 1023 + kBias;
    const int dropped = 52 - kFraction + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > 53) return static_cast<uint16_t>(sign);

    const uint64_t significand = (wide & ((1ULL << 52) - 1)) | 1ULL << 52;
    const uint64_t rounded = (significand + (1ULL << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
    // The leading one of a normal number, and any carry from rounding, add to the exponent.
    const uint64_t magnitude = rounded + (exponent < 1 ? 0 : static_cast<uint64_t>(exponent - 1) << kFraction);
    return static_cast<uint16_t>(sign | (magnitude < kInfinity ? magnitude : kInfinity));
  }

  uint16_t bits_;
};

}  // namespace ccl::cpu
