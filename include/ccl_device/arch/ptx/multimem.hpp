// Multicast loads and stores on NVIDIA GPUs. The contract is in arch/multimem.hpp.
#pragma once

#include <ccl_device/pack.hpp>

namespace ccl::arch {

inline constexpr bool kHasMultimem = true;

template <class T>
inline constexpr bool kMultimemSums = kIsNarrowFloat<T> ? sizeof(T) == 2
                                                        : std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8);

// The instruction's type is part of its text, so it has to be pasted in.
#define CCL_MULTIMEM_SUM(type, constraint, result, address)                   \
  asm volatile("multimem.ld_reduce.relaxed.sys.global.add." type " %0, [%1];" \
               : constraint(result)                                           \
               : "l"(address)                                                 \
               : "memory")
#define CCL_MULTIMEM_SUM4(type, at, address)                                                \
  asm volatile("multimem.ld_reduce.relaxed.sys.global.add." type " {%0, %1, %2, %3}, [%4];" \
               : "=r"((at)[0]), "=r"((at)[1]), "=r"((at)[2]), "=r"((at)[3])                 \
               : "l"(address)                                                               \
               : "memory")

template <int Width, class T>
CCL_DEVICE detail::pack<T, Width> multimem_sum(const T* from) {
  constexpr bool kHalf = std::is_same_v<detail::format_t<T>, detail::half_format>;
  const size_t address = __cvta_generic_to_global(from);
  if constexpr (detail::kIsVector<T, Width> && !std::is_integral_v<T> && sizeof(T) <= 4) {
    detail::pack<T, Width> sums;
    if constexpr (sizeof(T) == 4) {
      CCL_MULTIMEM_SUM4("v4.f32", sums.at, address);
    } else if constexpr (kHalf) {
      CCL_MULTIMEM_SUM4("acc::f32.v4.f16x2", sums.at, address);
    } else {
      CCL_MULTIMEM_SUM4("acc::f32.v4.bf16x2", sums.at, address);
    }
    return sums;
  } else if constexpr (Width > 1) {
    detail::values<detail::pack<T, 1>, Width> sums;
    CCL_UNROLL
    for (int i = 0; i < Width; ++i) sums.at[i] = multimem_sum<1>(from + i);
    return detail::bit_cast<detail::pack<T, Width>>(sums);
  } else if constexpr (sizeof(T) == 8) {
    uint64_t sum;
    if constexpr (std::is_integral_v<T>) {
      CCL_MULTIMEM_SUM("u64", "=l", sum, address);
    } else {
      CCL_MULTIMEM_SUM("f64", "=l", sum, address);
    }
    return detail::bit_cast<detail::pack<T, 1>>(sum);
  } else {
    // No load is narrower than a word: a 16-bit element comes with its neighbour.
    uint32_t sum;
    if constexpr (std::is_integral_v<T>) {
      CCL_MULTIMEM_SUM("u32", "=r", sum, address);
    } else if constexpr (sizeof(T) == 4) {
      CCL_MULTIMEM_SUM("f32", "=r", sum, address);
    } else if constexpr (kHalf) {
      CCL_MULTIMEM_SUM("acc::f32.f16x2", "=r", sum, address & ~size_t{3});
    } else {
      CCL_MULTIMEM_SUM("acc::f32.bf16x2", "=r", sum, address & ~size_t{3});
    }
    return {{static_cast<typename detail::pack<T, 1>::word>(sizeof(T) == 2 ? sum >> (address & 2) * 8 : sum)}};
  }
}

#undef CCL_MULTIMEM_SUM
#undef CCL_MULTIMEM_SUM4

template <int Width, class T>
CCL_DEVICE void multimem_store(T* to, const detail::pack<T, Width>& packed) {
  using pack = detail::pack<T, Width>;
  if constexpr (detail::kIsVector<T, Width>) {
    asm volatile("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)),
                 "r"(packed.at[0]), "r"(packed.at[1]), "r"(packed.at[2]), "r"(packed.at[3])
                 : "memory");
  } else if constexpr (alignof(pack) >= 4) {
    CCL_UNROLL
    for (int i = 0; i < static_cast<int>(sizeof(pack) / 4); ++i) {
      asm volatile("multimem.st.relaxed.sys.global.b32 [%0], %1;" ::"l"(__cvta_generic_to_global(to) + 4 * i),
                   "r"(packed.at[i])
                   : "memory");
    }
  } else {
    // multimem.st has no form narrower than a word. It assembles to the same instruction as a system-scope store.
    CCL_UNROLL
    for (int i = 0; i < pack::kCount; ++i) reinterpret_cast<volatile typename pack::word*>(to)[i] = packed.at[i];
  }
}

}  // namespace ccl::arch
