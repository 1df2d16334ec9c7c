// Arithmetic and conversions on AMD GPUs. The contract is in arch/numeric.hpp.
#pragma once

#include <ccl_device/arch/vendor_types.hpp>
#include <ccl_device/numeric_format.hpp>

// Whoever uses one of these has included its header.
struct __hip_bfloat16;  // NOLINT(bugprone-reserved-identifier)
struct hip_bfloat16;

namespace ccl::detail {
// clang-format off
template <> struct format_of<__half> { using type = half_format; };
template <> struct format_of<__hip_bfloat16> { using type = bfloat16_format; };
template <> struct format_of<hip_bfloat16> { using type = bfloat16_format; };
// clang-format on
}  // namespace ccl::detail

namespace ccl::arch {

/// Hides where a value came from, so that the operation that made it cannot merge with the one that takes it.
template <class T>
CCL_HOST_DEVICE T rounded(T value) {
#ifdef __HIP_DEVICE_COMPILE__
  asm("" : "+v"(value));
#endif
  return value;
}

#if CCL_CAN_BUILD_KERNELS
template <class T>
CCL_DEVICE T add(T a, T b) {
#pragma clang fp contract(off)
  return a + b;
}

template <class T>
CCL_DEVICE T multiply(T a, T b) {
  return rounded(a * b);
}

template <class T>
CCL_DEVICE T divide(T a, T b) {
  return rounded(a / b);
}
#endif

// No fp8 instruction is used: those of gfx942 are for the FNUZ formats.
template <class Format>
CCL_HOST_DEVICE detail::float_pair decode_pair(uint32_t bits) {
#ifdef __HIP_DEVICE_COMPILE__
  if constexpr (std::is_same_v<Format, detail::half_format>) {
    return {static_cast<float>(__builtin_bit_cast(_Float16, static_cast<uint16_t>(bits))),
            static_cast<float>(__builtin_bit_cast(_Float16, static_cast<uint16_t>(bits >> 16)))};
  } else if constexpr (Format::kBits == 8) {
    return detail::from_halves<Format>(decode_pair<detail::half_format>(detail::as_halves<Format>(bits)));
  }
#endif
  return detail::decode_pair<Format>(bits);
}

template <class Format>
CCL_HOST_DEVICE uint32_t encode_pair(detail::float_pair values) {
#ifdef __HIP_DEVICE_COMPILE__
  if constexpr (std::is_same_v<Format, detail::half_format>) {
    // Without rounded(), a product and its conversion become one v_fma_mix, which skips the rounding to float.
    const auto low = __builtin_bit_cast(uint16_t, static_cast<_Float16>(rounded(values.low)));
    const auto high = __builtin_bit_cast(uint16_t, static_cast<_Float16>(rounded(values.high)));
    return low | static_cast<uint32_t>(high) << 16;
  }
#ifdef __gfx950__
  if constexpr (std::is_same_v<Format, detail::bfloat16_format>) {
    using floats = float __attribute__((ext_vector_type(2)));
    using bfloats = __bf16 __attribute__((ext_vector_type(2)));
    return __builtin_bit_cast(uint32_t, __builtin_convertvector(floats{values.low, values.high}, bfloats));
  }
#endif
#endif
  return detail::encode_pair<Format>(values);
}

}  // namespace ccl::arch
