// The floating-point formats narrower than 32 bits, and the conversions that define their bits on every backend.
#pragma once

#include <ccl_device/config.hpp>
#include <cstdint>
#include <type_traits>

namespace ccl::detail {

template <class To, class From>
CCL_HOST_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(To));
  return to;
}

/// A sign, an exponent and a mantissa. `Overflow` is the magnitude that all larger values round to: infinity, or the
/// largest finite value where the format saturates.
template <int ExponentBits, int MantissaBits, uint32_t Overflow>
struct float_format {
  static constexpr int kBits = 1 + ExponentBits + MantissaBits;
  static constexpr int kMantissaBits = MantissaBits;
  static constexpr int kBias = (1 << (ExponentBits - 1)) - 1;
  static constexpr uint32_t kOverflow = Overflow;
  static constexpr uint32_t kSign = 1U << (kBits - 1);
  static constexpr uint32_t kNan = kSign - 1;
  using storage = std::conditional_t<kBits == 8, uint8_t, uint16_t>;
};

using bfloat16_format = float_format<8, 7, 0x7f80>;
using half_format = float_format<5, 10, 0x7c00>;
using e4m3_format = float_format<4, 3, 0x7e>;
using e5m2_format = float_format<5, 2, 0x7b>;

/// The format in which T stores a value; void for every type that is not a narrow float.
template <class T>
struct format_of {
  using type = void;
};

struct float_pair {
  float low, high;
};

inline constexpr uint32_t kFloatInfinity = 0x7f800000;

/// The exact value of the low 16 bits, as a half.
CCL_HOST_DEVICE float decode_half(uint32_t bits) {
  const uint32_t magnitude = bits & 0x7fff;
  uint32_t wide = (magnitude << 13) + ((127U - half_format::kBias) << 23);
  if (magnitude < 0x400) wide = bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  if (magnitude >= half_format::kOverflow) wide |= kFloatInfinity;
  return bit_cast<float>(wide | (bits & 0x8000) << 16);
}

/// Two fp8 values as two halves, which `from_halves` then scales to their exact values.
template <class Format>
CCL_HOST_DEVICE uint32_t as_halves(uint32_t bits) {
  const uint32_t tops = (bits & 0xff) << 8 | (bits & 0xff00) << 16;
  if constexpr (std::is_same_v<Format, e5m2_format>) {
    return tops;
  } else {
    // The magnitudes move down to make room for a fifth exponent bit. Only NaN, all ones, carries into that bit.
    const uint32_t magnitudes = tops & 0x7f007f00;
    return (tops & 0x80008000) | (magnitudes | ((magnitudes + 0x01000100) & 0x80008000)) >> 1;
  }
}

template <class Format>
CCL_HOST_DEVICE float_pair from_halves(float_pair halves) {
  constexpr float kScale = 1 << (half_format::kBias - Format::kBias);
  return {halves.low * kScale, halves.high * kScale};
}

/// The nearest value of the format, ties to even.
template <class Format>
CCL_HOST_DEVICE uint32_t encode(float value) {
  constexpr int kShift = 23 - Format::kMantissaBits;
  constexpr uint32_t kRebias = (127U - Format::kBias) << 23;
  const auto bits = bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffff;

  uint32_t narrow = (magnitude - kRebias + (1U << (kShift - 1)) - 1 + (magnitude >> kShift & 1)) >> kShift;
  if constexpr (Format::kBias != 127) {
    // The last place of this power of two is the format's smallest subnormal, so adding it does the rounding.
    constexpr uint32_t kAnchor = kRebias + ((kShift + 1U) << 23);
    if (magnitude < kRebias + (1U << 23)) {
      narrow = bit_cast<uint32_t>(bit_cast<float>(magnitude) + bit_cast<float>(uint32_t{kAnchor})) - kAnchor;
    }
  }
  if (narrow > Format::kOverflow) narrow = Format::kOverflow;
  return magnitude > kFloatInfinity ? uint32_t{Format::kNan} : narrow | (bits >> (32 - Format::kBits) & Format::kSign);
}

/// The exact values of the two lowest elements of `bits`.
template <class Format>
CCL_HOST_DEVICE float_pair decode_pair(uint32_t bits) {
  if constexpr (std::is_same_v<Format, bfloat16_format>) {
    return {bit_cast<float>(bits << 16), bit_cast<float>(bits & 0xffff0000)};
  } else if constexpr (std::is_same_v<Format, half_format>) {
    return {decode_half(bits), decode_half(bits >> 16)};
  } else {
    return from_halves<Format>(decode_pair<half_format>(as_halves<Format>(bits)));
  }
}

template <class Format>
CCL_HOST_DEVICE uint32_t encode_pair(float_pair values) {
  return encode<Format>(values.low) | encode<Format>(values.high) << Format::kBits;
}

}  // namespace ccl::detail
