// Runs of floats in a thread's registers, to and from arrays of any float type of up to 32 bits.
//
// Callers:  any thread.
// Ordering: none: these are plain loads and stores.
// Bits:     a load is exact, and a store rounds as ccl::convert does.
// Failure:  with CCL_CHECKED, a whole run that is not aligned traps with a message.
#pragma once

#include <ccl_device/dda/arrays.hpp>

namespace ccl {

template <int N>
struct CCL_ABI floats {
  static_assert(N >= 2 && (N & (N - 1)) == 0, "a run has 2, 4, 8 or a higher power of two of floats");
  float at[N];
};

namespace detail {
template <class T, int N>
inline constexpr int kPerAccess = N * sizeof(T) < 16 ? N : 16 / sizeof(T);
}

/// Whether a whole run of N elements can be loaded or stored at `address`: that takes its size or 16 bytes as
/// alignment.
template <int N, class T>
CCL_DEVICE bool is_aligned_for(const T* address) {
  return reinterpret_cast<uintptr_t>(address) % (detail::kPerAccess<T, N> * sizeof(T)) == 0;
}

/// A run as it lies in memory. It takes fewer registers than its floats, and nothing waits for a load until `unpack`.
template <class T, int N>
class CCL_ABI packed_floats {
  static constexpr int kEach = detail::kPerAccess<T, N>;

 public:
  /// A whole, aligned run, in the fewest accesses.
  CCL_DEVICE static packed_floats load(const T* from) {
    check(from);
    packed_floats run;
    CCL_UNROLL
    for (int i = 0; i < N / kEach; ++i) run.packs_[i] = detail::plain_access::load<kEach>(from + i * kEach);
    return run;
  }

  /// The same from global memory, for data that nothing will read again: it is the first to leave the caches.
  CCL_DEVICE static packed_floats load_once(const T* from) {
    check(from);
    packed_floats run;
    CCL_UNROLL
    for (int i = 0; i < N / kEach; ++i)
      run.packs_[i] = detail::streamed_array<T>::template load<kEach>(from + i * kEach);
    return run;
  }

  /// The first `count` of a run, at any alignment. The rest are zeros.
  CCL_DEVICE static packed_floats load(const T* from, int count) {
    return gather([&](int i) { return from[i]; }, count);
  }

  /// The same from `element(i)`.
  template <class Element>
  CCL_DEVICE static packed_floats gather(Element element, int count) {
    detail::values<T, N> elements = {};
    CCL_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i < count) elements.at[i] = element(i);
    }
    return detail::bit_cast<packed_floats>(elements);
  }

  CCL_DEVICE static packed_floats pack(const floats<N>& values) {
    packed_floats run;
    CCL_UNROLL
    for (int first = 0; first < N; first += kEach) {
      detail::values<float, kEach> part;
      CCL_UNROLL
      for (int i = 0; i < kEach; ++i) part.at[i] = values.at[first + i];
      run.packs_[first / kEach] = detail::repack<T>(part);
    }
    return run;
  }

  /// At an aligned address.
  CCL_DEVICE void store(T* to) const {
    check(to);
    CCL_UNROLL
    for (int i = 0; i < N / kEach; ++i) detail::plain_access::store<kEach>(to + i * kEach, packs_[i]);
  }

  CCL_DEVICE floats<N> unpack() const {
    floats<N> run;
    CCL_UNROLL
    for (int first = 0; first < N; first += kEach) {
      const auto part = detail::unpack<float, T, kEach>(packs_[first / kEach]);
      CCL_UNROLL
      for (int i = 0; i < kEach; ++i) run.at[first + i] = part.at[i];
    }
    return run;
  }

 private:
  CCL_DEVICE static void check(const T* run) {
    detail::check_below("the misalignment of a whole run, in bytes,",
                        reinterpret_cast<uintptr_t>(run) % (kEach * sizeof(T)), 1);
  }

  detail::pack<T, kEach> packs_[N / kEach];
};

/// A whole, aligned run, in the fewest accesses.
template <int N, class T>
CCL_DEVICE floats<N> load_floats(const T* from) {
  return packed_floats<T, N>::load(from).unpack();
}

template <int N, class T>
CCL_DEVICE void store_floats(T* to, const floats<N>& run) {
  packed_floats<T, N>::pack(run).store(to);
}

/// The first `count` of a run, at any alignment. The rest are loaded as zeros, and are not stored.
template <int N, class T>
CCL_DEVICE floats<N> load_floats(const T* from, int count) {
  return packed_floats<T, N>::load(from, count).unpack();
}

template <int N, class T>
CCL_DEVICE void store_floats(T* to, const floats<N>& run, int count) {
  CCL_UNROLL
  for (int i = 0; i < N; ++i) {
    if (i < count) to[i] = convert<T>(run.at[i]);
  }
}

}  // namespace ccl
