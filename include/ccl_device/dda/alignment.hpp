// Finds the part of a range that can move in whole packs. Every array has a say, since a window may start at a
// different address on each rank.
#pragma once

#include <ccl_device/coop.hpp>
#include <ccl_device/dda/arrays.hpp>
#include <ccl_device/dda/share.hpp>

namespace ccl::detail {

/// The address bits that are set in any, and in all, of some arrays.
struct address_bits {
  uint32_t any = 0, all = ~0U;

  /// Adds element `index` of array `i`, or of the last array if there are fewer.
  template <class Arrays>
  CCL_DEVICE void add(const Arrays& arrays, int i, size_t index) {
    const int last = arrays.size() - 1;
    const auto bits = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(arrays[i < last ? i : last] + index));
    any |= bits;
    all &= bits;
  }

  /// Zero if each of the addresses is `head` elements short of an aligned pack.
  template <class T, int Width>
  CCL_DEVICE uint32_t misalignment(uint32_t head) const {
    constexpr uint32_t kSize = sizeof(T);
    return ((any ^ all) | (any + head * kSize)) % (Width * kSize);
  }
};

/// The longest part of `elements` that is made of whole, aligned packs in every array. It may be empty.
template <int Width, class Coop, class Src, class Dst>
CCL_DEVICE dda::range whole_packs(Coop coop, const Src& src, const Dst& dst, dda::range elements) {
  // This is much of a small call's time. So where the arrays are many, each lane of a whole wave takes its own, and
  // the lanes vote.
  const int arrays = src.size() > dst.size() ? src.size() : dst.size();
  const bool votes = std::is_same_v<Coop, ncclCoopCta> && arrays > 2 && coop.size() % arch::wave_size() == 0;
  const arch::lane_mask wave = arch::lane_run(0, arch::wave_size());
  address_bits in, out;
  if (arrays <= 2) {
    in.add(src, 0, elements.begin);
    in.add(src, 1, elements.begin);
    out.add(dst, 0, elements.begin);
    out.add(dst, 1, elements.begin);
  } else {
    int i = votes ? static_cast<int>(static_cast<uint32_t>(coop.thread_rank()) % arch::wave_size()) : 0;
    CCL_NO_UNROLL
    do {
      in.add(src, i, elements.begin);
      out.add(dst, i, elements.begin);
      i += votes ? arch::wave_size() : 1;
    } while (i < arrays);
  }

  const auto aligned_after = [&](uint32_t head) {
    const uint32_t bits = in.misalignment<element_t<Src>, Width>(head) | out.misalignment<element_t<Dst>, Width>(head);
    return votes ? arch::wave_ballot(wave, bits != 0) == 0 : bits == 0;
  };
  uint32_t head = 0;
  if (CCL_UNLIKELY(!aligned_after(0))) {
    const uint32_t first = votes ? arch::wave_shuffle(wave, in.any, 0) : in.any;
    head = (0 - first / uint32_t{sizeof(element_t<Src>)}) % Width;
    if (!aligned_after(head) || elements.size() < head) return {elements.begin, elements.begin};
  }
  return {elements.begin + head, elements.end - (elements.size() - head) % Width};
}

}  // namespace ccl::detail
