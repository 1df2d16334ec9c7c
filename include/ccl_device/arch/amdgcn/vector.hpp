// arch/vector.hpp for AMD.
#pragma once

#include <ccl_device/arch/vector.hpp>

namespace ccl::arch {

using native_vector = uint32_t __attribute__((ext_vector_type(4), may_alias));
using global_vector = __attribute__((address_space(1))) native_vector;

CCL_DEVICE vector load_vector(const void* from) {
  const native_vector words = *static_cast<const native_vector*>(from);
  return {{words.x, words.y, words.z, words.w}};
}

CCL_DEVICE void store_vector(void* to, const vector& value) {
  *static_cast<native_vector*>(to) = native_vector{value.at[0], value.at[1], value.at[2], value.at[3]};
}

CCL_DEVICE vector load_global_vector(const void* from) {
  const native_vector words = *(const global_vector*)from;
  return {{words.x, words.y, words.z, words.w}};
}

CCL_DEVICE void store_global_vector(void* to, const vector& value) {
  *(global_vector*)to = native_vector{value.at[0], value.at[1], value.at[2], value.at[3]};
}

CCL_DEVICE vector load_streamed_vector(const void* from) {
  const native_vector words = __builtin_nontemporal_load((const global_vector*)from);
  return {{words.x, words.y, words.z, words.w}};
}

CCL_DEVICE void store_streamed_vector(void* to, const vector& value) {
  __builtin_nontemporal_store((native_vector{value.at[0], value.at[1], value.at[2], value.at[3]}), (global_vector*)to);
}

// What a wave has in common is hoisted into scalar registers, which the data does not compete for.
CCL_DEVICE int zero_from(size_t /*index*/) { return 0; }

}  // namespace ccl::arch
