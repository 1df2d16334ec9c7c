// The reduction operators. Each gives the same bits on every backend: integers wrap, floats round to nearest even,
// and no step is fused with the caller's arithmetic.
//
// An operator is any const callable `(W, W) -> W`. It may also have `W finish(W, int count) const`, which is applied
// once to the reduction of `count` values.
#pragma once

#include <ccl_device/numeric.hpp>

namespace ccl {
namespace detail {

/// Unsigned, and too wide to be promoted to int, so that its arithmetic wraps.
template <class T>
using wrapping_t = std::common_type_t<unsigned, std::make_unsigned_t<T>>;

/// Applies the operator's last step, if it has one. The overload that takes `count` as an int is preferred.
template <class Op, class W>
CCL_DEVICE auto finish(const Op& op, W value, int count) -> decltype(static_cast<W>(op.finish(value, count))) {
  return op.finish(value, count);
}
template <class Op, class W>
CCL_DEVICE W finish(const Op& /*op*/, W value, long /*count*/) {
  return value;
}

}  // namespace detail

struct CCL_ABI sum {
  template <class T>
  CCL_DEVICE T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(static_cast<detail::wrapping_t<T>>(a) + static_cast<detail::wrapping_t<T>>(b));
    } else {
      return convert<T>(arch::add(convert<wide_t<T>>(a), convert<wide_t<T>>(b)));
    }
  }
};

struct CCL_ABI prod {
  template <class T>
  CCL_DEVICE T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(static_cast<detail::wrapping_t<T>>(a) * static_cast<detail::wrapping_t<T>>(b));
    } else {
      return convert<T>(arch::multiply(convert<wide_t<T>>(a), convert<wide_t<T>>(b)));
    }
  }
};

/// Skips NaN, as fmin does. Of equal values, such as 0 and -0, the first wins.
struct CCL_ABI min {
  template <class T>
  CCL_DEVICE T operator()(T a, T b) const {
    const auto x = convert<wide_t<T>>(a);
    return convert<wide_t<T>>(b) < x || x != x ? b : a;  // NOLINT(misc-redundant-expression)
  }
};

/// Skips NaN, as fmax does. Of equal values, such as 0 and -0, the first wins.
struct CCL_ABI max {
  template <class T>
  CCL_DEVICE T operator()(T a, T b) const {
    const auto x = convert<wide_t<T>>(a);
    return convert<wide_t<T>>(b) > x || x != x ? b : a;  // NOLINT(misc-redundant-expression)
  }
};

/// The sum, divided by the count. Integers divide the wrapped sum, and round towards zero.
struct CCL_ABI avg : sum {
  template <class T>
  CCL_DEVICE T finish(T total, int count) const {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(total / static_cast<decltype(+total)>(count));
    } else {
      return convert<T>(arch::divide(convert<wide_t<T>>(total), static_cast<wide_t<T>>(count)));
    }
  }
};

}  // namespace ccl
