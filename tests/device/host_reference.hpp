// Inputs and reductions for a type that is known only at run time, an element at a time and on the host.
#pragma once

#include <random>
#include <vector>

#include "device/numeric_reference.hpp"

namespace test::host {

/// Calls `body` with a value of the type.
template <class Body>
auto with_type(ncclDataType_t type, Body body) {
  // clang-format off
  switch (type) {
    case ncclInt8: return body(int8_t{});
    case ncclUint8: return body(uint8_t{});
    case ncclInt32: return body(int32_t{});
    case ncclUint32: return body(uint32_t{});
    case ncclInt64: return body(int64_t{});
    case ncclUint64: return body(uint64_t{});
    case ncclFloat16: return body(half{});
    case ncclFloat32: return body(float{});
    case ncclFloat64: return body(double{});
    case ncclBfloat16: return body(ccl::bfloat16{});
    case ncclFloat8e4m3: return body(ccl::fp8_e4m3{});
    default: return body(ccl::fp8_e5m2{});
  }
  // clang-format on
}

/// Any integer; or a float of either sign that is zero, or from 1/8 to 16 with all of its mantissa in use. So sums
/// depend on their order and on each rounding, and no result is NaN, whose bits are not promised.
template <class T>
T random_value(std::mt19937_64& random) {
  const uint64_t bits = random();
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(bits);
  } else {
    const double fraction = 1 + std::ldexp(static_cast<double>(random() >> 12), -52);
    const double size = bits / 2 % 64 == 0 ? 0 : std::ldexp(fraction, static_cast<int>(bits / 128 % 7) - 3);
    return round_to<T>(bits % 2 == 0 ? size : -size);
  }
}

template <class Wide>
Wide combine(ncclRedOp_t op, Wide a, Wide b) {
  using Wrapping = std::conditional_t<std::is_integral_v<Wide>, uint64_t, Wide>;
  if (op == ncclMax) return b > a ? b : a;
  if (op == ncclMin) return b < a ? b : a;
  // The store keeps the compiler from fusing a product with the sum that follows.
  const volatile Wrapping result = op == ncclProd ? Wrapping(a) * Wrapping(b) : Wrapping(a) + Wrapping(b);
  return static_cast<Wide>(result);
}

/// In rank order, and rounded once. Each value is first multiplied by its scalar, if there are any.
template <class T>
T reduction_of(ncclRedOp_t op, const std::vector<T>& values, const std::vector<T>& scalars) {
  const auto term = [&](size_t rank) {
    const auto value = widen(values[rank]);
    return scalars.empty() ? value : widen(round_to<T>(combine(ncclProd, value, widen(scalars[rank]))));
  };
  auto total = term(0);
  for (size_t rank = 1; rank < values.size(); ++rank) total = combine(op, total, term(rank));
  return round_to<T>(op == ncclAvg ? total / static_cast<decltype(total)>(values.size()) : total);
}

}  // namespace test::host
