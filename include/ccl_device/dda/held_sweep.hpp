// A sweep in two steps, for a caller that has to wait before it may touch the arrays. All addresses are looked up and
// checked during that wait, and stay in registers, so that the first load follows it at once.
#pragma once

#include <ccl_device/arch/launch.hpp>
#include <ccl_device/dda/sweep.hpp>

namespace ccl::detail {

/// With `Reduces` it has up to kMostHeld sources and no more destinations than those. Without, it has one source.
template <class In, class Out, bool Reduces>
class held_sweep {
  static constexpr int kW = kWidth<In, Out>;

 public:
  /// Takes a sweep over global memory, unless its arrays are too many or are not made of whole, aligned packs.
  template <class Coop, class Src, class Dst>
  CCL_DEVICE void hold(Coop coop, const Src& src, const Dst& dst, size_t elements) {
    if (src.size() > kMostHeld || dst.size() > kMostHeld) return;
    const uintptr_t misalignment = take(src, src_) | take(dst, dst_);
    thread_ = coop.thread_rank();
    threads_ = coop.size();
    elements_ = misalignment == 0 && elements % kW == 0 ? elements : 0;
    arch::prepare(thread_);
    arch::prepare(threads_);
    arch::prepare(elements_);
  }

  CCL_DEVICE bool is_held() const { return elements_ != 0; }

  template <class Fold>
  CCL_DEVICE void run(const Fold& fold) const {
    if constexpr (!Reduces) {
      sweep_tiles<tile<kW, 4, 1, 1, 0, kMostHeld>>(thread_, threads_, src_, dst_, elements_, fold);
    } else if (src_.size() <= 2) {
      sweep_tiles<from_two<kW>>(thread_, threads_, src_, dst_, elements_, fold);
    } else if (src_.size() <= 4) {
      sweep_tiles<from_four<kW>>(thread_, threads_, src_, dst_, elements_, fold);
    } else {
      sweep_tiles<tile<kW, 1, 5, kMostHeld, 0, kMostHeld>>(thread_, threads_, src_, dst_, elements_, fold);
    }
  }

 private:
  /// Returns the address bits that keep the arrays from being aligned.
  template <class Arrays, class T>
  CCL_DEVICE static uintptr_t take(const Arrays& arrays, held_arrays<T>& held) {
    held.count = arrays.size();
    uintptr_t bits = 0;
    const auto look_up = [&](int first, int end) {
      CCL_UNROLL
      for (int i = first; i < end; ++i) {
        if (i == 0 || i < held.count) held.addresses.at[i] = arrays[i];
        bits |= reinterpret_cast<uintptr_t>(held.addresses.at[i]);
      }
    };
    // One branch spares two ranks most of the instructions.
    look_up(0, 2);
    if (held.count > 2) look_up(2, kMostHeld);
    return bits % (kW * sizeof(T));
  }

  held_arrays<const In> src_ = {};
  held_arrays<Out> dst_ = {};
  uint32_t thread_ = 0, threads_ = 0;
  size_t elements_ = 0;
};

}  // namespace ccl::detail
