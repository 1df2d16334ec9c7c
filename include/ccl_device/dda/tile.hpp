// One step of every copy and reduction: load packs from the sources, fold them, store to the destinations.
//
// What it computes is up to a *fold*, which has, for packs of `Width` elements:
//
//     state<Width>                                  what is carried from one source to the next
//     start<Width>(pack) -> state                   for the first source
//     next<Width>(state, pack) -> state             for each later one, in order
//     finish<Width>(state, index, count) -> pack    once for each pack; `index` is that of its first element
//
// A thread owns its elements from the first load to the last store, which is what makes it safe in place.
#pragma once

#include <ccl_device/dda/arrays.hpp>
#include <ccl_device/pack.hpp>

namespace ccl::detail {

/// A thread's work in one step: `Packs` packs of `Width` elements, from each of `Least` to `Batch` sources, with all
/// of these loads in flight together. Any further sources follow, `Later` at a time. The results go to `Stores`
/// destinations at a time.
template <int Width, int Packs, int Least, int Batch, int Later, int Stores>
struct tile {
  static constexpr int kWidth = Width, kPacks = Packs, kLeast = Least, kBatch = Batch, kLater = Later, kStores = Stores;

  /// Rows of 32 tiles interleave their packs. So a wave's accesses are contiguous, and a tile's packs lie a constant
  /// apart, which takes no register.
  static constexpr size_t kRow = 32, kStride = kRow * Width;

  size_t index;  ///< Of the first element.
  int left;      ///< The elements from there to the end, up to a limit.

  /// The first element of a tile, counted from that of tile 0.
  static CCL_DEVICE size_t offset_of(uint32_t number) { return (number / kRow * kRow * Packs + number % kRow) * Width; }

  CCL_DEVICE tile(size_t first, size_t end)
      : index(first), left(static_cast<int>(end - first < Packs * kStride ? end - first : Packs * kStride)) {}

  CCL_DEVICE bool has(int p) const { return p == 0 || p * static_cast<int>(kStride) < left; }
};

/// The addresses of element `index` in `Batch` arrays from `first` on, of which `Least` are known to exist. The last
/// array stands in for those past the end, so that the look-ups need no branch and overlap.
template <int Least, int Batch, class Arrays>
CCL_DEVICE values<element_t<Arrays>*, Batch> addresses(const Arrays& arrays, int first, size_t index) {
  values<element_t<Arrays>*, Batch> result;
  const int last = arrays.size() - 1;
  CCL_UNROLL
  for (int i = 0; i < Batch; ++i) result.at[i] = arrays[i < Least || first + i < last ? first + i : last] + index;
  return result;
}

template <int Least, int Batch, class T>
CCL_DEVICE values<T*, Batch> addresses(const held_arrays<T>& arrays, int /*first*/, size_t index) {
  values<T*, Batch> result;
  CCL_UNROLL
  for (int i = 0; i < Batch; ++i)
    result.at[i] = i < Least || i < arrays.size() ? arrays.addresses.at[i] + index : nullptr;
  return result;
}

/// Folds a batch of sources into `states`, and calls `then(p)` when pack p is done. `Opens` says that it is the first.
template <bool Opens, class Tile, class Src, class Fold, class State, class Then>
CCL_DEVICE void fold_batch(const Tile& at, const Src& src, int first, const Fold& fold, State* states, Then then) {
  constexpr int kW = Tile::kWidth, kLeast = Opens ? Tile::kLeast : 1, kBatch = Opens ? Tile::kBatch : Tile::kLater;
  const auto from = addresses<kLeast, kBatch>(src, first, at.index);
  const int count = src.size() - first;

  // The pack that is needed first is loaded last, so that nothing waits until all are in flight.
  pack<element_t<Src>, kW> loaded[Tile::kPacks][kBatch] = {};
  CCL_UNROLL
  for (int p = Tile::kPacks - 1; p >= 0; --p) {
    CCL_UNROLL
    for (int s = kBatch - 1; s >= 0; --s) {
      if (at.has(p) && (s < kLeast || s < count)) loaded[p][s] = Src::template load<kW>(from.at[s] + p * Tile::kStride);
    }
  }

  CCL_UNROLL
  for (int p = 0; p < Tile::kPacks; ++p) {
    if (!at.has(p)) continue;
    if constexpr (Opens) states[p] = fold.template start<kW>(loaded[p][0]);
    CCL_UNROLL
    for (int s = Opens ? 1 : 0; s < kBatch; ++s) {
      if (s < kLeast || s < count) states[p] = fold.template next<kW>(states[p], loaded[p][s]);
    }
    then(p);
  }
}

template <int Batch, class Tile, class Dst, class Pack>
CCL_DEVICE void store_batch(const Tile& at, const Dst& dst, int first, const Pack* packs) {
  const auto to = addresses<Batch, Batch>(dst, first, at.index);
  CCL_UNROLL
  for (int p = 0; p < Tile::kPacks; ++p) {
    CCL_UNROLL
    for (int d = 0; d < Batch; ++d) {
      if (at.has(p)) Dst::template store<Tile::kWidth>(to.at[d] + p * Tile::kStride, packs[p]);
    }
  }
}

template <class Tile, class Dst, class Pack>
CCL_DEVICE void store_tile(const Tile& at, const Dst& dst, const Pack* packs) {
  int first = 0;
  if constexpr (!kIsSingle<Dst> && Tile::kStores > 1) {
    CCL_NO_UNROLL
    for (; first + Tile::kStores <= dst.size(); first += Tile::kStores)
      store_batch<Tile::kStores>(at, dst, first, packs);
  }
  CCL_NO_UNROLL
  for (; first < dst.size(); ++first) store_batch<1>(at, dst, first, packs);
}

template <class Tile, class T, class Pack>
CCL_DEVICE void store_tile(const Tile& at, const held_arrays<T>& dst, const Pack* packs) {
  CCL_UNROLL
  for (int d = 0; d < Tile::kStores; ++d) {
    if (d > 0 && d >= dst.size()) break;
    CCL_UNROLL
    for (int p = 0; p < Tile::kPacks; ++p) {
      if (at.has(p)) global_access::store<Tile::kWidth>(dst.addresses.at[d] + at.index + p * Tile::kStride, packs[p]);
    }
  }
}

template <class Tile, class Src, class Dst, class Fold>
CCL_DEVICE void sweep_tile(const Tile& at, const Src& src, const Dst& dst, const Fold& fold) {
  constexpr int kW = Tile::kWidth;
  typename Fold::template state<kW> states[Tile::kPacks] = {};
  pack<element_t<Dst>, kW> results[Tile::kPacks] = {};
  const auto finish = [&](int p) {
    results[p] = fold.template finish<kW>(states[p], at.index + p * Tile::kStride, src.size());
  };

  if constexpr (Tile::kLater == 0) {
    fold_batch<true>(at, src, 0, fold, states, finish);
  } else {
    // Eight addresses that were kept from tile to tile would take the kernel past 64 registers.
    fold_batch<true>(at, src, arch::zero_from(at.index), fold, states, [](int) {});
    CCL_NO_UNROLL
    for (int first = Tile::kBatch; first < src.size(); first += Tile::kLater) {
      fold_batch<false>(at, src, first, fold, states, [](int) {});
    }
    CCL_UNROLL
    for (int p = 0; p < Tile::kPacks; ++p) {
      if (at.has(p)) finish(p);
    }
  }
  store_tile(at, dst, results);
}

}  // namespace ccl::detail
