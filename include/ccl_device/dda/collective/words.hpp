// The collectives that send words of 8 bytes in rounds: by flag-in-data, or through GIN. A thread takes the same words
// in every step, which makes them safe in place.
#pragma once

#include <ccl_device/dda/collective/operands.hpp>
#include <ccl_device/dda/collective/rounds.hpp>

namespace ccl::detail {

template <class Pack>
CCL_DEVICE uint64_t to_word(const Pack& packed) {
  uint64_t word = 0;
  __builtin_memcpy(&word, &packed, sizeof packed);
  return word;
}

template <class Pack>
CCL_DEVICE Pack from_word(uint64_t word) {
  Pack packed;
  __builtin_memcpy(static_cast<void*>(&packed), &word, sizeof packed);
  return packed;
}

/// Up to a word's worth of elements, padded with zeros.
template <int Width, class Source>
CCL_DEVICE uint64_t load_elements(const Source& src, size_t index, int count) {
  values<typename Source::element, Width> loaded = {};
  CCL_UNROLL
  for (int i = 0; i < Width; ++i) {
    if (i < count) loaded.at[i] = src(index + i);
  }
  return to_word(loaded);
}

/// For the kinds that do not reduce: turns a word of inputs into the `count` outputs from `index` on.
template <int Width, class Operands>
CCL_DEVICE uint64_t finish_word(const Operands& operands, uint64_t word, size_t index, int count) {
  operands.with_fold(index, count, [&](const auto& fold) {
    const auto inputs = from_word<pack<typename Operands::in, Width>>(word);
    word = to_word(fold.template finish<Width>(fold.template start<Width>(inputs), 0, 1));
  });
  return word;
}

template <class Rounds, class Operands>
class word_collective {
  using in = typename Operands::in;
  using out = typename Operands::out;
  /// Elements in a word.
  static constexpr int kW = sizeof(uint64_t) / Operands::kLargest;

 public:
  CCL_DEVICE word_collective(Rounds& rounds, const route& way, const Operands& operands)
      : rounds_(rounds), way_(way), operands_(operands) {}

  /// Each sender sends each receiver all that it needs.
  CCL_DEVICE void one_shot() {
    const members to = way_.senders().has(way_.self) ? way_.receivers() : members{};
    size_t at = 0;
    do {
      const uint32_t words = words_from(at, rounds_.wire.capacity());
      const auto receive = [&] {
        if (!way_.receivers().has(way_.self)) return;
        const pieces into = way_.blocks(way_.gathers(), at);
        if constexpr (Operands::kReduces) {
          reduce(words, into, 0, [&](uint32_t i, uint64_t result) { store(into, 0, i, result); });
        } else {
          copy<false>(words, way_.senders(), into);
        }
      };
      if (!rounds_.trade(
              to, words, [&] { send(words, to, way_.blocks(way_.scatters(), at)); }, receive))
        return;
      at += size_t{words} * kW;
    } while (at < way_.elements.size());
  }

  /// Each member reduces a share, and sends the result on.
  CCL_DEVICE void two_shot() {
    const members to = way_.receivers();
    size_t at = 0;
    do {
      const uint32_t words = (words_from(at, rounds_.wire.capacity() * way_.size) + way_.size - 1) / way_.size;
      const pieces shares = way_.shares(size_t{words} * kW, at);
      const auto reduce_and_forward = [&] {
        reduce(words, shares, way_.self, [&](uint32_t i, uint64_t result) { forward(to, i, result); });
      };
      const auto collect = [&] {
        if (to.has(way_.self)) copy<true>(words, way_.everyone(), shares);
      };
      if (!rounds_.trade(
              way_.everyone(), words, [&] { send(words, way_.everyone(), shares); }, reduce_and_forward) ||
          !rounds_.trade(
              to, words, [] {}, collect)) {
        return;
      }
      at += shares.step * way_.size;
    } while (at < way_.elements.size());
  }

 private:
  CCL_DEVICE uint32_t thread() const { return rounds_.coop.thread_rank(); }
  CCL_DEVICE uint32_t threads() const { return rounds_.coop.size(); }

  CCL_DEVICE uint32_t words_from(size_t at, uint32_t most) const {
    const size_t words = (way_.elements.size() - at + kW - 1) / kW;
    return words < most ? static_cast<uint32_t>(words) : most;
  }

  CCL_DEVICE uint64_t load(const pieces& from, int member, uint32_t index) const {
    const size_t first = from.begin(member) + index * kW;
    const int count = from.count(member, index * kW, kW);
    const auto& src = operands_.src;
    if (src.is_computed() || count < kW ||
        reinterpret_cast<uintptr_t>(src.stored.address + first) % (kW * sizeof(in)) != 0) {
      return load_elements<kW>(src, first, count);
    }
    return to_word(plain_access::load<kW>(src.stored.address + first));
  }

  CCL_DEVICE void send(uint32_t words, members to, pieces from) const {
    CCL_NO_UNROLL
    for (uint32_t i = thread(); i < words; i += threads()) {
      uint64_t word = 0;
      CCL_NO_UNROLL
      for (int member = to.first; to.has(member); ++member) {
        char* outbox = rounds_.wire.outbox(member);
        if (member == to.first || from.step != 0) word = load(from, member, i);
        rounds_.write(outbox, i, word);
      }
    }
  }

  CCL_DEVICE void forward(members to, uint32_t index, uint64_t word) const {
    CCL_NO_UNROLL
    for (int member = to.first; to.has(member); ++member) rounds_.write(rounds_.wire.outbox(member), index, word, true);
  }

  /// Reduces all members' words into the outputs for `owner`'s piece, and calls `deliver(i, word)` with each.
  template <class Deliver>
  CCL_DEVICE void reduce(uint32_t words, pieces outputs, int owner, Deliver deliver) const {
    operands_.with_fold(outputs.begin(owner), outputs.count(owner, 0, words * kW), [&](const auto& fold) {
      CCL_NO_UNROLL
      for (uint32_t i = thread(); i < words; i += threads()) {
        values<wide_t<in>, kW> total = {};
        const auto add = [&](int /*member*/, uint64_t word, bool is_first) {
          const auto packed = from_word<pack<in, kW>>(word);
          total = is_first ? fold.template start<kW>(packed) : fold.template next<kW>(total, packed);
        };
        if (!rounds_.read(way_.everyone(), i, add)) return;
        deliver(i, to_word(fold.template finish<kW>(total, i * kW, way_.size)));
      }
    });
  }

  /// Stores each member's words in its piece. Unless they are `Finished` outputs, they pass through the epilogue.
  template <bool Finished>
  CCL_DEVICE void copy(uint32_t words, members from, pieces into) const {
    CCL_NO_UNROLL
    for (uint32_t i = thread(); i < words; i += threads()) {
      const auto take = [&](int member, uint64_t word, bool /*is_first*/) {
        if constexpr (!Finished)
          word = finish_word<kW>(operands_, word, into.begin(member) + i * kW, into.count(member, i * kW, kW));
        store(into, member, i, word);
      };
      if (!rounds_.read(from, i, take)) return;
    }
  }

  CCL_DEVICE void store(const pieces& into, int member, uint32_t index, uint64_t word) const {
    out* to = arch::in_global_memory(operands_.dst.address) + into.begin(member) + index * kW;
    const int count = into.count(member, index * kW, kW);
    if (count == kW && reinterpret_cast<uintptr_t>(to) % (kW * sizeof(out)) == 0) {
      plain_access::store<kW>(to, from_word<pack<out, kW>>(word));
      return;
    }
    CCL_NO_UNROLL
    for (int i = 0; i < count; ++i)
      plain_access::store<1>(to + i, from_word<pack<out, 1>>(word >> 8 * sizeof(out) * i));
  }

  Rounds& rounds_;
  const route& way_;
  const Operands& operands_;
};

}  // namespace ccl::detail
