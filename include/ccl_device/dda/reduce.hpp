// Reduces many arrays into many, straight from and into peers' memory.
#pragma once

#include <ccl_device/dda/sweep.hpp>
#include <ccl_device/numeric_ops.hpp>

namespace ccl {
namespace detail {

/// The fold that reduces elements of `In` as `Value`s and stores them as `Out`.
template <class In, class Value, class Out, class Op, class Epilogue>
struct reduction {
  const Op& op;
  Epilogue& epilogue;

  template <int Width>
  using state = values<Value, Width>;

  template <int Width>
  CCL_DEVICE state<Width> start(const pack<In, Width>& packed) const {
    return unpack<Value, In, Width>(packed);
  }

  template <int Width>
  CCL_DEVICE state<Width> next(state<Width> partial, const pack<In, Width>& packed) const {
    const state<Width> operand = unpack<Value, In, Width>(packed);
    CCL_UNROLL
    for (int i = 0; i < Width; ++i) partial.at[i] = op(partial.at[i], operand.at[i]);
    return partial;
  }

  template <int Width>
  CCL_DEVICE pack<Out, Width> finish(const state<Width>& total, size_t index, int count) const {
    using result = std::decay_t<decltype(epilogue(index, total.at[0]))>;
    static_assert(!std::is_void_v<result>, "an epilogue returns the value to store");
    values<result, Width> results;
    CCL_UNROLL
    for (int i = 0; i < Width; ++i) results.at[i] = epilogue(index + i, detail::finish(op, total.at[i], count));
    return repack<Out>(results);
  }
};

template <class Value, class Coop, class Src, class Dst, class Op, class Epilogue>
CCL_DEVICE void reduce_as(Coop coop, const Src& src, const Dst& dst, dda::range elements, const Op& op,
                          Epilogue epilogue) {
  using in = std::remove_const_t<element_t<Src>>;
  sweep(coop, src, dst, elements, reduction<in, Value, element_t<Dst>, Op, Epilogue>{op, epilogue});
}

}  // namespace detail

namespace dda {

/// The epilogue that stores the reduced value as it is.
struct CCL_ABI unchanged {
  template <class T>
  CCL_DEVICE T operator()(size_t /*index*/, T value) const {
    return value;
  }
};

/// dst[d][i] = epilogue(i, op(...op(op(src[0][i], src[1][i]), src[2][i])...)), for every destination d and every i in
/// `elements`.
///
/// Callers:  every thread of `coop`, with equal arguments. They split the elements, and the coop is not synchronized.
/// Ordering: none: these are plain loads and stores. Put an acquiring barrier before a call that reads peers' data,
///           and a releasing one after a call that writes it.
/// Bits:     values are reduced in the sources' order as wide_t of their type, and are rounded once, by ccl::convert,
///           after the epilogue. The coop, the range, the alignment and the backend change no bit.
/// Overlap:  a destination is disjoint from each source, or the same array.
/// Failure:  with CCL_CHECKED, a range that leaves a window, a peer outside the LSA team or an empty list of sources
///           traps with a message.
///
/// @param src, dst  Each a pointer, or peers(), list() or strided(). Their element types may differ.
/// @param elements  A count, or a range such as share() gives. Indices count from the arrays' start either way.
/// @param op        sum, prod, min, max, avg or your own: see numeric_ops.hpp.
/// @param epilogue  `(size_t i, wide value) -> what to store`. It runs once an element, on some thread of the coop and
///                  in divergent code, so it must not synchronize.
template <class Coop, class Src, class Dst, class Op = sum, class Epilogue = unchanged>
CCL_DEVICE void reduce(Coop coop, Src src, Dst dst, range elements, Op op = {}, Epilogue epilogue = {}) {
  const auto from = detail::as_arrays(src);
  using value = wide_t<detail::element_t<decltype(from)>>;
  detail::reduce_as<value>(coop, from, detail::as_arrays(dst), elements, op, epilogue);
}

}  // namespace dda
}  // namespace ccl
