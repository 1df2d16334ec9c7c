// Runs of floats in a thread's registers, to and from arrays of any float type of up to 32 bits.
//
// Callers:  any thread.
// Ordering: none: these are plain loads and stores.
// Bits:     a load is exact, and a store rounds as ccl::convert does.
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

/// A whole, aligned run, in the fewest accesses.
template <int N, class T>
CCL_DEVICE floats<N> load_floats(const T* from) {
  constexpr int kEach = detail::kPerAccess<T, N>;
  floats<N> run;
  CCL_UNROLL
  for (int first = 0; first < N; first += kEach) {
    const auto part = detail::unpack<float, T, kEach>(detail::plain_access::load<kEach>(from + first));
    CCL_UNROLL
    for (int i = 0; i < kEach; ++i) run.at[first + i] = part.at[i];
  }
  return run;
}

template <int N, class T>
CCL_DEVICE void store_floats(T* to, const floats<N>& run) {
  constexpr int kEach = detail::kPerAccess<T, N>;
  CCL_UNROLL
  for (int first = 0; first < N; first += kEach) {
    detail::values<float, kEach> part;
    CCL_UNROLL
    for (int i = 0; i < kEach; ++i) part.at[i] = run.at[first + i];
    detail::plain_access::store<kEach>(to + first, detail::repack<T>(part));
  }
}

/// The first `count` of a run, at any alignment. The rest are loaded as zeros, and are not stored.
template <int N, class T>
CCL_DEVICE floats<N> load_floats(const T* from, int count) {
  floats<N> run;
  CCL_UNROLL
  for (int i = 0; i < N; ++i) run.at[i] = i < count ? convert<float>(from[i]) : 0.0F;
  return run;
}

template <int N, class T>
CCL_DEVICE void store_floats(T* to, const floats<N>& run, int count) {
  CCL_UNROLL
  for (int i = 0; i < N; ++i) {
    if (i < count) to[i] = convert<T>(run.at[i]);
  }
}

}  // namespace ccl
