// The one loop behind every copy and reduction. It finds the part of a range that can move in whole packs, picks a tile
// for the number of sources, and deals the tiles out to the coop's threads.
#pragma once

#include <ccl_device/dda/alignment.hpp>
#include <ccl_device/dda/share.hpp>
#include <ccl_device/dda/tile.hpp>

namespace ccl::detail {

// Up to eight packs in flight fill the memory system, and still fit in 64 registers. Bytes take more as they unpack.
// clang-format off
//                                                 Width  Packs            Least Batch Later  Stores
template <int W> using one_to_few           = tile<W,     4,               1,    1,    0,     2>;
template <int W> using one_to_many          = tile<W,     1,               1,    1,    0,     4>;
template <int W> using from_two             = tile<W,     W < 16 ? 4 : 2,  1,    2,    0,     2>;
template <int W> using from_four            = tile<W,     W < 16 ? 2 : 1,  3,    4,    0,     4>;
template <int W> using from_many            = tile<W,     1,               5,    8,    4,     8>;
template <int Later> using single_elements  = tile<1,     4,               1,    1,    Later, 1>;
// clang-format on

/// Sweeps `elements`, which are whole packs.
template <class Tile, class Src, class Dst, class Fold>
CCL_DEVICE void sweep_tiles(uint32_t thread, uint32_t threads, const Src& src, const Dst& dst, dda::range elements,
                            const Fold& fold) {
  // It takes tiles `thread`, `thread + threads` and so on. To save registers it keeps only its place in the row.
  size_t index = elements.begin + Tile::offset_of(thread);
  CCL_NO_UNROLL
  for (uint32_t place = thread % Tile::kRow; index < elements.end; place = (place + threads) % Tile::kRow) {
    sweep_tile(Tile(index, elements.end), src, dst, fold);
    index += Tile::offset_of(place + threads) - Tile::offset_of(place);
  }
}

template <class Coop, class Src, class Dst, class Fold>
CCL_DEVICE void sweep(Coop coop, const Src& src, const Dst& dst, dda::range elements, const Fold& fold) {
  static_assert(!std::is_const_v<element_t<Dst>>, "the destination's elements are const");
  if constexpr (kChecked) {
    check_below("the index of the last source", src.size() - 1, INT32_MAX);
    check_below("the number of elements", static_cast<long long>(elements.size()), INT64_MAX);
    src.check(elements);
    dst.check(elements);
  }
  if (src.size() < 1 || dst.size() < 1) return;
  const auto thread = static_cast<uint32_t>(coop.thread_rank());
  const auto threads = static_cast<uint32_t>(coop.size());

  constexpr int kW = kWidth<element_t<Src>, element_t<Dst>>;
  dda::range packs{elements.begin, elements.begin};
  if constexpr (kW > 1) packs = whole_packs<kW>(coop, src, dst, elements);

  // Single elements: the two ends, or everything where the arrays are not aligned alike. They are dealt from the last
  // thread down, so that in a small range they run beside the packs.
  CCL_NO_UNROLL
  for (dda::range rest{elements.begin, packs.begin}; packs.size() < elements.size(); rest = {packs.end, elements.end}) {
    sweep_tiles<single_elements<kIsSingle<Src> ? 0 : 1>>(threads - 1 - thread, threads, src, dst, rest, fold);
    if (rest.end == elements.end) break;
  }

  if constexpr (kW > 1 && kIsSingle<Src>) {
    if (dst.size() < 4) {
      sweep_tiles<one_to_few<kW>>(thread, threads, src, dst, packs, fold);
    } else {
      sweep_tiles<one_to_many<kW>>(thread, threads, src, dst, packs, fold);
    }
  } else if constexpr (kW > 1) {
    if (src.size() <= 2) {
      sweep_tiles<from_two<kW>>(thread, threads, src, dst, packs, fold);
    } else if (src.size() <= 4) {
      sweep_tiles<from_four<kW>>(thread, threads, src, dst, packs, fold);
    } else {
      sweep_tiles<from_many<kW>>(thread, threads, src, dst, packs, fold);
    }
  }
}

}  // namespace ccl::detail
