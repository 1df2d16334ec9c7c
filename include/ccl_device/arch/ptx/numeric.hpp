// Arithmetic and conversions on NVIDIA GPUs. The contract is in arch/numeric.hpp.
#pragma once

#include <ccl_device/arch/vendor_types.hpp>
#include <ccl_device/numeric_format.hpp>

namespace ccl::detail {
// clang-format off
template <> struct format_of<__half> { using type = half_format; };
template <> struct format_of<__nv_bfloat16> { using type = bfloat16_format; };
template <> struct format_of<__nv_fp8_e4m3> { using type = e4m3_format; };
template <> struct format_of<__nv_fp8_e5m2> { using type = e5m2_format; };
// clang-format on
}  // namespace ccl::detail

namespace ccl::arch {

#if CCL_CAN_BUILD_KERNELS
// An explicit rounding mode is what keeps ptxas from contracting.
CCL_DEVICE float add(float a, float b) { return __fadd_rn(a, b); }
CCL_DEVICE double add(double a, double b) { return __dadd_rn(a, b); }
CCL_DEVICE float multiply(float a, float b) { return __fmul_rn(a, b); }
CCL_DEVICE double multiply(double a, double b) { return __dmul_rn(a, b); }
CCL_DEVICE float divide(float a, float b) { return __fdiv_rn(a, b); }
CCL_DEVICE double divide(double a, double b) { return __ddiv_rn(a, b); }
#endif

template <class Format>
CCL_HOST_DEVICE detail::float_pair decode_pair(uint32_t bits) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<Format, detail::half_format>) {
    detail::float_pair values;
    asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(values.low), "=f"(values.high)
        : "r"(bits));
    return values;
  } else if constexpr (std::is_same_v<Format, detail::e4m3_format> && __CUDA_ARCH__ >= 890) {
    uint32_t halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<uint16_t>(bits)));
    return decode_pair<detail::half_format>(halves);
  } else if constexpr (Format::kBits == 8) {
    return detail::from_halves<Format>(decode_pair<detail::half_format>(detail::as_halves<Format>(bits)));
  } else
#endif
    return detail::decode_pair<Format>(bits);
}

template <class Format>
CCL_HOST_DEVICE uint32_t encode_pair(detail::float_pair values) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<Format, detail::half_format>) {
    return detail::bit_cast<uint32_t>(static_cast<__half2_raw>(__floats2half2_rn(values.low, values.high)));
  } else if constexpr (std::is_same_v<Format, detail::bfloat16_format> && __CUDA_ARCH__ >= 800) {
    uint32_t bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(values.high), "f"(values.low));
    return bits;
  } else if constexpr (std::is_same_v<Format, detail::e4m3_format> && __CUDA_ARCH__ >= 890) {
    uint16_t bits;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(values.high), "f"(values.low));
    return bits;
  } else if constexpr (std::is_same_v<Format, detail::e5m2_format> && __CUDA_ARCH__ >= 890) {
    uint16_t bits;
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(values.high), "f"(values.low));
    return bits;
  } else
#endif
    return detail::encode_pair<Format>(values);
}

}  // namespace ccl::arch
