// Puts and gets: by the coop's own loads and stores for an LSA peer, and by a letter to the proxy for any other.
#pragma once

#include <ccl_device/dda/copy.hpp>
#include <ccl_device/gin/options.hpp>
#include <ccl_device/gin/queue.hpp>

namespace ccl::detail {

struct window_place {
  ncclWindow_t window;
  size_t offset;
};

/// Loads up to 8 bytes, at any alignment.
CCL_DEVICE uint64_t load_bytes(const char* from, size_t bytes) {
  uint64_t value = 0;
  if (bytes == 8 && reinterpret_cast<uintptr_t>(from) % 8 == 0) {
    __builtin_memcpy(&value, __builtin_assume_aligned(from, 8), 8);
  } else {
    CCL_NO_UNROLL
    for (size_t i = 0; i < bytes; ++i) value |= uint64_t{static_cast<unsigned char>(from[i])} << 8 * i;
  }
  return value;
}

/// The bytes of `elements` values of T, for a put. A product that overflows becomes a size that no window holds.
template <class T>
CCL_DEVICE size_t bytes_of(size_t elements) {
  return elements > SIZE_MAX / sizeof(T) ? SIZE_MAX : elements * sizeof(T);
}

/// The way to one peer. The whole coop makes each call, and is synchronized before and after. After a stop it sends no
/// signal, so that no peer takes what follows a failed wait for good data.
class gin_route {
 public:
  CCL_DEVICE gin_route(gin_context context, ncclTeam team, int peer)
      : context_(context),
        world_(ncclTeamRankToWorld(context.comm, team, peer)),
        lsa_(ncclTeamRankToLsa(context.comm, team, peer)) {
    check_below("a team's peer", peer, team.nRanks);
    check_below("a GIN peer's world rank", world_, context.comm.nRanks);
  }

  /// `released`: the caller has already published the source to the whole system.
  template <class Coop>
  CCL_DEVICE void put(Coop coop, window_place to, window_place from, size_t bytes, const gin_signal& signal,
                      uint32_t counter, bool released) const {
    // A source that leaves its window is not read here, but left to the proxy to report.
    const bool is_inline = bytes == 0 || (bytes <= CCL_GIN_INLINE_BYTES && (is_direct() || holds(from, bytes)));
    const char* source = bytes > 0 ? local(from, bytes) : nullptr;
    arch::settle_stores();
    coop.sync();
    if (is_direct()) {
      if (!is_inline) copy(coop, remote(to, bytes), source, bytes);
      if (coop.thread_rank() == 0) {
        if (is_inline) store_directly(to, load_bytes(source, bytes), static_cast<uint32_t>(bytes));
        conclude_directly(signal, counter);
      }
    } else if (coop.thread_rank() == 0) {
      cclGinLetter letter = address(is_inline ? CCL_GIN_PUT_INLINE : CCL_GIN_PUT, to, bytes, signal);
      letter.counter = counter;
      if (counter != 0) context_.counter(counter - 1);  // Checks it.
      if (is_inline) {
        letter.local = load_bytes(source, bytes);
      } else {
        letter.localWindow = id_of(from.window);
        letter.local = from.offset;
        if (!released) arch::fence_release();
      }
      gin_queue(context_).post(letter);
    }
    coop.sync();
  }

  /// Puts the low `bytes` bytes of `value`, which may be none.
  template <class Coop>
  CCL_DEVICE void put_value(Coop coop, window_place to, uint64_t value, uint32_t bytes,
                            const gin_signal& signal) const {
    arch::settle_stores();
    coop.sync();
    if (coop.thread_rank() == 0) {
      if (is_direct()) {
        store_directly(to, value, bytes);
        conclude_directly(signal, 0);
      } else {
        cclGinLetter letter = address(CCL_GIN_PUT_INLINE, to, bytes, signal);
        letter.local = value;
        gin_queue(context_).post(letter);
      }
    }
    coop.sync();
  }

  template <class Coop>
  CCL_DEVICE void get(Coop coop, window_place from, window_place to, size_t bytes) const {
    arch::settle_stores();
    coop.sync();
    if (bytes == 0) return;
    char* target = local(to, bytes);
    if (is_direct()) {
      copy(coop, target, remote(from, bytes), bytes);
      return;
    }
    if (coop.thread_rank() == 0) {
      cclGinLetter letter = address(CCL_GIN_GET, from, bytes, {});
      letter.localWindow = id_of(to.window);
      letter.local = to.offset;
      arch::fence_release();  // The coop's earlier stores to the target must not land on top of the reply.
      gin_queue(context_).post(letter);
    }
    coop.sync();
  }

 private:
  CCL_DEVICE bool is_direct() const { return is_lsa_rank(context_.comm, lsa_); }

  CCL_DEVICE static uint32_t id_of(ncclWindow_t window) {
    check_window(window);
    return arch::load_constant(&window->id);
  }

  CCL_DEVICE bool holds(window_place place, size_t bytes) const {
    check_window(place.window);
    const size_t size = arch::load_constant(&place.window->parts[context_.comm.lsaRank].size);
    return place.offset <= size && bytes <= size - place.offset;
  }

  CCL_DEVICE char* local(window_place place, size_t bytes) const {
    check_range(place.window, context_.comm.lsaRank, place.offset, bytes);
    return static_cast<char*>(ncclGetLocalPointer(place.window, place.offset));
  }

  CCL_DEVICE char* remote(window_place place, size_t bytes) const {
    check_range(place.window, lsa_, place.offset, bytes);
    return static_cast<char*>(ncclGetLsaPointer(place.window, place.offset, lsa_));
  }

  template <class Coop>
  CCL_DEVICE static void copy(Coop coop, char* to, const char* from, size_t bytes) {
    dda::copy(coop, from, to, bytes);
    arch::settle_stores();
    coop.sync();
  }

  CCL_DEVICE void store_directly(window_place to, uint64_t value, uint32_t bytes) const {
    if (bytes > 0) store_bytes(remote(to, bytes), value, bytes);
    arch::settle_stores();
  }

  CCL_DEVICE cclGinLetter address(cclGinLetterKind kind, window_place place, size_t bytes,
                                  const gin_signal& signal) const {
    cclGinLetter letter = {};
    letter.kind = static_cast<uint8_t>(kind);
    letter.peer = world_;
    letter.remoteWindow = bytes > 0 ? id_of(place.window) : 0;
    letter.remoteOffset = place.offset;
    letter.bytes = bytes;
    letter.signalKind = static_cast<uint8_t>(signal.kind);
    if (signal.kind == CCL_GIN_INDEXED_SIGNAL) letter.signal = context_.checked(signal.index);
    if (signal.kind == CCL_GIN_WINDOW_SIGNAL) letter.signal = id_of(signal.window);
    letter.signalOffset = signal.offset;
    letter.increase = signal.increase;
    if (signal.kind != CCL_GIN_NO_SIGNAL && saw_stop(context_.comm)) letter.signalKind = CCL_GIN_NO_SIGNAL;
    return letter;
  }

  /// The actions of a direct put.
  CCL_DEVICE void conclude_directly(const gin_signal& signal, uint32_t counter) const {
    if (signal.kind == CCL_GIN_NO_SIGNAL && counter == 0) return;
    const bool window_signal = signal.kind == CCL_GIN_WINDOW_SIGNAL;
    uint64_t* word = nullptr;
    if (signal.kind == CCL_GIN_INDEXED_SIGNAL) word = context_.signal_at(lsa_, signal.index);
    if (window_signal) {
      check_below("a window signal's offset modulo 8", static_cast<long long>(signal.offset % sizeof(uint64_t)), 1);
      word = reinterpret_cast<uint64_t*>(remote({signal.window, signal.offset}, sizeof(uint64_t)));
    }
    const bool silent = saw_stop(context_.comm);
    arch::fence_release();
    if (window_signal && context_.has_proxy()) {
      // A proxy cannot add to device memory atomically, so it has to be the word's only writer.
      gin_queue(context_).post(address(CCL_GIN_PUT_INLINE, {}, 0, signal));
    } else if (word && !silent) {
      arch::fetch_add_fenced(word, signal.increase);
    }
    if (counter != 0) arch::fetch_add_fenced(context_.counter(counter - 1).direct, 1);
  }

  const gin_context context_;
  const int world_;
  const int lsa_;
};

}  // namespace ccl::detail
