// Copies one array to many, straight into peers' memory.
#pragma once

#include <ccl_device/dda/reduce.hpp>
#include <ccl_device/dda/sweep.hpp>

namespace ccl {
namespace detail {

/// The fold of a single source, which leaves its bits alone.
template <class T>
struct keep_bits {
  template <int Width>
  using state = pack<T, Width>;

  template <int Width>
  CCL_DEVICE state<Width> start(const state<Width>& packed) const {
    return packed;
  }
  template <int Width>
  CCL_DEVICE state<Width> next(const state<Width>& kept, const state<Width>& /*packed*/) const {
    return kept;
  }
  template <int Width>
  CCL_DEVICE state<Width> finish(const state<Width>& kept, size_t /*index*/, int /*count*/) const {
    return kept;
  }
};

}  // namespace detail

namespace dda {

/// dst[d][i] = src[i], bit for bit, for every destination d and every i in `elements`. T is any trivially copyable
/// type.
///
/// Callers, ordering, overlap and failure are as for dda::reduce, in dda/reduce.hpp.
template <class Coop, class T, class Dst>
CCL_DEVICE void copy(Coop coop, const T* src, Dst dst, range elements) {
  const auto to = detail::as_arrays(dst);
  static_assert(std::is_same_v<T, std::remove_const_t<detail::element_t<decltype(to)>>>,
                "source and destination differ in type: to convert, pass an epilogue such as ccl::dda::unchanged{}");
  detail::sweep(coop, detail::as_arrays(src), to, elements, detail::keep_bits<T>{});
}

/// dst[d][i] = epilogue(i, src[i]), with the epilogue and the rounding of dda::reduce.
template <class Coop, class T, class Dst, class Epilogue>
CCL_DEVICE void copy(Coop coop, const T* src, Dst dst, range elements, Epilogue epilogue) {
  reduce(coop, src, dst, elements, sum{}, epilogue);
}

}  // namespace dda
}  // namespace ccl
