// What a collective reads, writes and computes.
#pragma once

#include <ccl_device/dda/copy.hpp>

namespace ccl {
namespace dda {

/// An array of which only the running kernel knows whether it lies in a window. If not, `window` is null.
template <class T>
struct CCL_ABI array {
  T* address;
  ncclWindow_t window;
  size_t offset;
};

/// A source that is `stored`, or, where that has no address, the values of `compute(i)`.
template <class T, class Compute>
struct CCL_ABI source {
  using element = T;
  static constexpr bool kMayCompute = !std::is_same_v<Compute, std::nullptr_t>;

  array<const T> stored;
  mutable Compute compute;

  CCL_DEVICE bool is_computed() const { return kMayCompute && stored.address == nullptr; }

  CCL_DEVICE T operator()(size_t index) const {
    if constexpr (kMayCompute) {
      if (is_computed()) return compute(index);
    }
    return stored.address[index];
  }
};

/// The op of the collectives that only move their elements.
struct CCL_ABI no_op {};

}  // namespace dda

namespace detail {

template <class T>
CCL_DEVICE dda::array<T> as_array(dda::array<T> array) {
  return array;
}
template <class T>
CCL_DEVICE dda::array<T> as_array(T* address) {
  return {address, nullptr, 0};
}
template <class T>
CCL_DEVICE dda::array<T> as_array(ncclSymPtr<T> where) {
  return {where.localPtr(), where.window, where.offset};
}

template <class Src>
inline constexpr bool kIsArray = std::is_pointer_v<Src>;
template <class T>
inline constexpr bool kIsArray<dda::array<T>> = true;
template <class T>
inline constexpr bool kIsArray<ncclSymPtr<T>> = true;

template <class T, class Compute>
CCL_DEVICE dda::source<T, Compute> as_source(const dda::source<T, Compute>& src) {
  return src;
}
template <class Src>
CCL_DEVICE auto as_source(Src src) {
  if constexpr (kIsArray<Src>) {
    const auto array = as_array(src);
    using element = std::remove_cv_t<std::remove_pointer_t<decltype(array.address)>>;
    return dda::source<element, std::nullptr_t>{{array.address, array.window, array.offset}, nullptr};
  } else {
    return dda::source<std::decay_t<decltype(src(size_t{}))>, Src>{{}, src};
  }
}

/// An epilogue for the `count` elements from `first` on, which its fold numbers from 0. It skips what pads a pack.
template <class Epilogue>
struct shifted_epilogue {
  Epilogue& epilogue;
  size_t first, count;

  template <class Value>
  CCL_DEVICE auto operator()(size_t index, Value value) const {
    using result = std::decay_t<decltype(epilogue(index, value))>;
    static_assert(!std::is_void_v<result>, "an epilogue returns the value to store");
    return std::is_same_v<Epilogue, dda::unchanged> || index < count ? epilogue(first + index, value) : result{};
  }
};

template <class Source, class Output, class Op, class Epilogue>
struct operands {
  using in = typename Source::element;
  using out = Output;
  static_assert(kPacks<in> && kPacks<out> && sizeof(in) <= 8 && sizeof(out) <= 8, "elements have 1, 2, 4 or 8 bytes");
  static_assert(!std::is_const_v<out>, "the destination's elements are const");

  static constexpr bool kReduces = !std::is_same_v<Op, dda::no_op>;
  /// Whether the output is the input, bit for bit.
  static constexpr bool kCopies = !kReduces && std::is_same_v<in, out> && std::is_same_v<Epilogue, dda::unchanged>;
  static constexpr size_t kLargest = sizeof(in) > sizeof(out) ? sizeof(in) : sizeof(out);

  const Source& src;
  dda::array<out> dst;
  const Op& op;
  Epilogue& epilogue;

  /// Calls `use` with the fold (see dda/tile.hpp) that makes the `count` outputs from `first` on.
  template <class Use>
  CCL_DEVICE void with_fold([[maybe_unused]] size_t first, [[maybe_unused]] size_t count, Use use) const {
    using shifted = shifted_epilogue<Epilogue>;
    if constexpr (kCopies) {
      use(keep_bits<in>{});
    } else if constexpr (kReduces) {
      shifted finish{epilogue, first, count};
      use(reduction<in, wide_t<in>, out, Op, shifted>{op, finish});
    } else {
      shifted finish{epilogue, first, count};
      use(reduction<in, wide_t<in>, out, keep_first, shifted>{keep_first{}, finish});
    }
  }

 private:
  struct keep_first {
    template <class T>
    CCL_DEVICE T operator()(T first, T /*second*/) const {
      return first;
    }
  };
};

}  // namespace detail
}  // namespace ccl
