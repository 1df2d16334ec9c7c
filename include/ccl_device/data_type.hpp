// The ncclDataType_t of a C++ type.
#pragma once

#include <ccl_host/types.h>

#include <ccl_device/numeric.hpp>

namespace ccl {
namespace detail {

template <class T>
CCL_HOST_DEVICE constexpr ncclDataType_t type_code() {
  using format = format_t<T>;
  if constexpr (std::is_same_v<format, half_format>) return ncclFloat16;
  if constexpr (std::is_same_v<format, bfloat16_format>) return ncclBfloat16;
  if constexpr (std::is_same_v<format, e4m3_format>) return ncclFloat8e4m3;
  if constexpr (std::is_same_v<format, e5m2_format>) return ncclFloat8e5m2;
  if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? ncclFloat32 : ncclFloat64;
  constexpr int kSigned = sizeof(T) == 1 ? ncclInt8 : sizeof(T) == 4 ? ncclInt32 : ncclInt64;
  return std::is_integral_v<T> && sizeof(T) != 2 ? static_cast<ncclDataType_t>(kSigned + std::is_unsigned_v<T>)
                                                 : ncclNumTypes;
}

}  // namespace detail

/// It is ncclNumTypes for a type that has none.
template <class T>
inline constexpr ncclDataType_t kDataType = detail::type_code<T>();

}  // namespace ccl
