// Handing one thread's value to its coop.
#pragma once

#include <ccl_device/coop.hpp>

namespace ccl::detail {

// Overloads, since only a device function may name a device member.
template <class Coop>
CCL_DEVICE auto shuffles(Coop* coop) -> decltype(coop->shfl(uint32_t{}, 0), std::true_type{});
CCL_DEVICE std::false_type shuffles(void*) { return {}; }

/// 16 bytes for the coop whose first thread is in `wave`. Only one coop at a time can reach beyond that wave.
CCL_DEVICE uint32_t* bcast_slot(int wave) {
  __shared__ uint32_t slots[32][4];
  return slots[wave];
}

}  // namespace ccl::detail

/// Returns the `value` of the coop's thread `root`.
///
/// Callers:  the whole coop.
/// Ordering: with `entrySync` the coop is synchronized first. Back-to-back calls are safe without it.
/// Limits:   T is trivially copyable. A coop wider than a wave takes up to 16 bytes, and 512 bytes of shared memory.
template <class Coop, class T>
CCL_DEVICE T ncclCoopBcast(Coop coop, T value, int root, bool entrySync = true) {
  static_assert(std::is_trivially_copyable_v<T>, "ncclCoopBcast copies bytes.");
  constexpr int kWords = (sizeof(T) + 3) / 4;
  ccl::detail::check_below("the root of a broadcast", root, coop.size());

  uint32_t words[kWords] = {};
  __builtin_memcpy(words, &value, sizeof(T));
  const bool is_root = static_cast<int>(coop.thread_rank()) == root;
  if (entrySync) coop.sync();

  if constexpr (decltype(ccl::detail::shuffles(&coop))::value) {  // Cooperative groups' lanes need not be consecutive.
    for (uint32_t& word : words) word = coop.shfl(word, root);
  } else if (const ncclCoopMask_t lanes = ncclCoopGetLaneMask(coop);
             ccl::detail::kWithinWave<Coop> || ccl::arch::count_lanes(lanes) == static_cast<int>(coop.size())) {
    const int lane = ccl::arch::first_lane(ccl::arch::wave_ballot(lanes, is_root));
    for (uint32_t& word : words) word = ccl::arch::wave_shuffle(lanes, word, lane);
  } else if constexpr (!ccl::detail::kWithinWave<Coop>) {
    static_assert(kWords <= 4, "A coop wider than a wave broadcasts at most 16 bytes.");
    const int first_thread = ccl::arch::thread_in_block() - static_cast<int>(coop.thread_rank());
    uint32_t* slot = ccl::detail::bcast_slot(first_thread / ccl::arch::wave_size());
    if (is_root) __builtin_memcpy(slot, words, sizeof(words));
    coop.sync();
    __builtin_memcpy(words, slot, sizeof(words));
    coop.sync();  // The slot is free again.
  }
  __builtin_memcpy(static_cast<void*>(&value), words, sizeof(T));
  return value;
}
