// Arithmetic and conversions on CPUs. The contract is in arch/numeric.hpp.
#pragma once

#include <ccl_device/arch/vendor_types.hpp>
#include <ccl_device/numeric_format.hpp>

namespace ccl::detail {
// clang-format off
template <> struct format_of<__half> { using type = half_format; };
template <> struct format_of<__hip_bfloat16> { using type = bfloat16_format; };
// clang-format on
}  // namespace ccl::detail

namespace ccl::arch {

/// Hides where a value came from. GCC contracts across statements wherever the target has a fused multiply-add.
template <class T>
CCL_DEVICE T rounded(T value) {
  asm("" : "+r"(value));
  return value;
}

template <class T>
CCL_DEVICE T add(T a, T b) {
  return rounded(a) + rounded(b);
}

template <class T>
CCL_DEVICE T multiply(T a, T b) {
  return rounded(a * b);
}

template <class T>
CCL_DEVICE T divide(T a, T b) {
  return rounded(a / b);
}

using detail::decode_pair;
using detail::encode_pair;

}  // namespace ccl::arch
