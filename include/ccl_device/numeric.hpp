// bfloat16 and the two OCP fp8 types, with one spelling and the same bits on every backend, on host and device.
#pragma once

#include <ccl_device/arch/numeric.hpp>
#include <ccl_device/numeric_format.hpp>

namespace ccl {

/// A storage type: it widens to float implicitly and exactly, so arithmetic is float's, and narrows only when asked.
/// Narrowing rounds once, to nearest, ties to even. NaN stays NaN, with an unspecified sign and payload.
template <class Format>
struct CCL_ABI narrow_float {
  typename Format::storage bits;

  narrow_float() = default;

  template <class From, class = std::enable_if_t<std::is_arithmetic_v<From>>>
  CCL_HOST_DEVICE explicit narrow_float(From value);

  CCL_HOST_DEVICE operator float() const {  // NOLINT(google-explicit-constructor)
    return arch::decode_pair<Format>(bits).low;
  }

  static CCL_HOST_DEVICE narrow_float from_bits(typename Format::storage bits) {
    return detail::bit_cast<narrow_float>(bits);
  }
};

/// 8 exponent bits and 7 mantissa bits. Overflows to infinity.
using bfloat16 = narrow_float<detail::bfloat16_format>;
/// 4 exponent bits and 3 mantissa bits. Has no infinity: larger values saturate to 448.
using fp8_e4m3 = narrow_float<detail::e4m3_format>;
/// 5 exponent bits and 2 mantissa bits. Can hold infinity, but larger values, infinity too, saturate to 57,344.
using fp8_e5m2 = narrow_float<detail::e5m2_format>;

namespace detail {

template <class Format>
struct format_of<narrow_float<Format>> {
  using type = Format;
};

template <class T>
using format_t = typename format_of<std::remove_cv_t<T>>::type;

}  // namespace detail

/// Whether T is a float of under 32 bits: one of ccl's, or the backend's own half, bfloat16 or fp8.
template <class T>
inline constexpr bool kIsNarrowFloat = !std::is_void_v<detail::format_t<T>>;

/// The type in which values of T are accumulated: float for the narrow floats, else T.
template <class T>
using wide_t = std::conditional_t<kIsNarrowFloat<T>, float, std::remove_cv_t<T>>;

namespace detail {

/// A float that rounds to any narrow format as `value` itself would. An inexact value goes to its odd neighbour,
/// which is never a tie. Integers beyond 2^53 are rounded to double first.
template <class From>
CCL_HOST_DEVICE float before_narrowing(From value) {
  if constexpr (kIsNarrowFloat<From>) {
    return arch::decode_pair<format_t<From>>(bit_cast<typename format_t<From>::storage>(value)).low;
  } else if constexpr (std::is_same_v<From, float>) {
    return value;
  } else {
    const auto exact = static_cast<double>(value);
    const auto nearest = static_cast<float>(exact);
    const bool above = nearest > exact;
    if (!above && !(nearest < exact)) return nearest;
    const bool away_from_zero = above == (exact > 0);
    return bit_cast<float>((bit_cast<uint32_t>(nearest) - (away_from_zero ? 1 : 0)) | 1);
  }
}

}  // namespace detail

/// static_cast, but with ccl's rounding and saturation for every narrow float, the backend's own included.
template <class To, class From>
CCL_HOST_DEVICE To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsNarrowFloat<To>) {
    using format = detail::format_t<To>;
    const uint32_t bits = arch::encode_pair<format>({detail::before_narrowing(value), 0.0F});
    return detail::bit_cast<To>(static_cast<typename format::storage>(bits));
  } else if constexpr (kIsNarrowFloat<From>) {
    return static_cast<To>(detail::before_narrowing(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class Format>
template <class From, class>
CCL_HOST_DEVICE narrow_float<Format>::narrow_float(From value) : bits(convert<narrow_float>(value).bits) {}

}  // namespace ccl
