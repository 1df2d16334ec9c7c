// arch/vector.hpp for NVIDIA.
#pragma once

#include <ccl_device/arch/vector.hpp>

namespace ccl::arch {

// Through uint4, since nvcc splits the copy of any other struct into words, and does not always join them again.
CCL_DEVICE vector load_vector(const void* from) {
  const uint4 words = *static_cast<const uint4*>(from);
  return {{words.x, words.y, words.z, words.w}};
}

// Of the stores, it splits even that of a uint4 in some loops. An integer that is filled by memcpy goes through the
// stack.
CCL_DEVICE void store_vector(void* to, const vector& value) {
  const auto half = [&](int i) { return __uint128_t{uint64_t{value.at[i + 1]} << 32 | value.at[i]}; };
  *static_cast<__uint128_t*>(to) = half(2) << 64 | half(0);
}

// A relaxed load at block scope is served like a plain one, but ptxas does not reorder it. It would otherwise save
// registers by waiting for some loads before it issues the rest.
CCL_DEVICE vector load_global_vector(const void* from) {
  vector value;
  asm volatile("ld.relaxed.cta.global.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.at[0]), "=r"(value.at[1]), "=r"(value.at[2]), "=r"(value.at[3])
               : "l"(from)
               : "memory");
  return value;
}

CCL_DEVICE void store_global_vector(void* to, const vector& value) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(value.at[0]), "r"(value.at[1]),
               "r"(value.at[2]), "r"(value.at[3])
               : "memory");
}

CCL_DEVICE vector load_streamed_vector(const void* from) {
  const uint4 words = __ldcs(static_cast<const uint4*>(from));
  return {{words.x, words.y, words.z, words.w}};
}

CCL_DEVICE void store_streamed_vector(void* to, const vector& value) {
  __stcs(static_cast<uint4*>(to), make_uint4(value.at[0], value.at[1], value.at[2], value.at[3]));
}

CCL_DEVICE int zero_from(size_t index) { return static_cast<int>(index >> 63); }

}  // namespace ccl::arch
