// The usual small call, in straight-line code: the flag-in-data of words.hpp in the rounds of quick_rounds.hpp. A round
// that it leaves open is one whose words it has not used yet.
#pragma once

#include <ccl_device/dda/collective/quick_rounds.hpp>
#include <ccl_device/dda/collective/words.hpp>

namespace ccl::detail {

/// For teams of `Least` to `Most`, with at most one word for each thread and member.
template <int Least, int Most, class Coop, class Session, class Operands>
class quick_words {
  using in = typename Operands::in;
  using out = typename Operands::out;
  static constexpr uint32_t kW = sizeof(uint64_t) / Operands::kLargest;
  using wire = lsa_wire<Session>;
  using rounds = quick_rounds<Coop, Session>;

 public:
  CCL_DEVICE quick_words(Coop coop, const Session& session, const route& way, const Operands& operands, cclCall call,
                         bool two_shot)
      : coop_(coop), session_(session), way_(way), operands_(operands), call_(call), two_shot_(two_shot) {}

  /// Returns whether the call is over, the same in every thread.
  CCL_DEVICE bool run() {
    const uint32_t total = static_cast<uint32_t>(way_.elements.size()) / kW;
    const uint32_t words = two_shot_ ? (total + way_.size - 1) / way_.size : total;
    const auto stride = static_cast<uint32_t>(way_.stride);
    uint32_t src_step = two_shot_ ? words * kW : way_.scatters() ? stride : 0;
    uint32_t dst_step = two_shot_ ? words * kW : way_.gathers() ? stride : 0;
    if (!suits(words, src_step, dst_step)) return false;

    // Only the last shares of two shots are short.
    const uint32_t thread = coop_.thread_rank();
    has_word_ = thread < words;
    int pieces = !has_word_ || thread >= total ? 0 : two_shot_ ? (total - thread + words - 1) / words : way_.size;
    const size_t first = way_.elements.begin + thread * kW;
    const in* from = operands_.src.is_computed() ? nullptr : operands_.src.stored.address + first;
    out* to = operands_.dst.address + first;
    rounds call(coop_, session_, call_);
    find_addresses();
    hint::ready(pieces, from, to, src_step, dst_step);

    call.await_launch();
    // A load need not wait to learn that it is in vain, but a callable must not run again for an open call.
    if (operands_.src.is_computed() && session_.is_open()) return false;
    uint64_t data[Most] = {};
    if (src_step == 0) {
      if (pieces > 0) data[0] = load(from, first, 0);
    } else {
      for_each(pieces, [&](int m) { data[m] = load(from, first, m * src_step); });
    }
    call.read_state();
    if (!trade(call, data, src_step == 0, 1)) return false;

    if constexpr (Operands::kReduces) {
      const bool owns = (two_shot_ ? way_.self : 0) < pieces;
      if (owns) data[0] = reduce(data, first + way_.self * dst_step);
      if (!two_shot_) {
        if (owns) store(to, data[0]);
        return call.end();
      }
      if (!trade(call, data, true, 2)) return false;
      for_each(pieces, [&](int m) { store(to + m * dst_step, data[m]); });
    } else {
      for_each(pieces,
               [&](int m) { store(to + m * dst_step, finish_word<kW>(operands_, data[m], first + m * dst_step, kW)); });
    }
    return call.end();
  }

 private:
  template <class Step>
  CCL_DEVICE static void for_each(int count, Step step) {
    CCL_UNROLL
    for (int m = 0; m < Most; ++m) {
      if (m < count) step(m);
    }
  }

  template <class Step>
  CCL_DEVICE void for_each_member(Step step) const {
    CCL_UNROLL
    for (int m = 0; m < Most; ++m) {
      if (m < Least || m < way_.size) step(m);
    }
  }

  CCL_DEVICE bool suits(uint32_t words, uint32_t src_step, uint32_t dst_step) const {
    const auto is_aligned = [&](const void* array, size_t step, size_t size) {
      return ((reinterpret_cast<uintptr_t>(array) + way_.elements.begin * size) | step * size) % (kW * size) == 0;
    };
    const auto threads = static_cast<uint32_t>(coop_.size());
    // An empty call does not suit, since its arrays may be null.
    const bool is_small = (way_.elements.size() | way_.stride) <= INT32_MAX / Most && words - 1 < threads &&
                          words <= session_.workspace.lines && way_.size <= static_cast<int>(threads);
    return is_small && way_.is(cclAllReduceKind, cclReduceScatterKind, cclAllGatherKind, cclAllToAllKind) &&
           way_.elements.size() % kW == 0 && is_aligned(operands_.dst.address, dst_step, sizeof(out)) &&
           (operands_.src.is_computed() || is_aligned(operands_.src.stored.address, src_step, sizeof(in)));
  }

  CCL_DEVICE void find_addresses() {
    const wire layout(session_);
    const uint32_t thread = coop_.thread_rank();
    const int last = way_.size - 1;
    inbox_ = layout.local() + layout.line_at(0, 0, thread);
    bank_bytes_ = layout.bank_bytes();
    CCL_UNROLL
    for (int m = 0; m < Most; ++m)
      outboxes_[m] = layout.outbox(m < last ? m : last) + layout.line_at(way_.self, 0, thread);
    for_each(Most, [&](int m) { arch::prepare(outboxes_[m]); });
    hint::ready(inbox_, bank_bytes_);
  }

  /// A round that sends each member its word of `data`, or else the first to all, and replaces them with the members'.
  CCL_DEVICE bool trade(rounds& call, uint64_t* data, bool same_to_all, uint32_t number) const {
    call.announce();
    const uint32_t round = call.round();
    const uint32_t lines_at = round % 2 * bank_bytes_;
    const bool trades = has_word_ && !call.is_muted();
    if (trades && same_to_all) {
      for_each_member([&](int m) { wire::store_word(outboxes_[m] + lines_at, round, data[0]); });
    } else if (trades) {
      for_each_member([&](int m) { wire::store_word(outboxes_[m] + lines_at, round, data[m]); });
    }

    const char* inbox = inbox_ + lines_at;
    arch::line lines[Most];
    for_each(Most, [&](int m) { lines[m] = wire::stamped(round, 0); });
    const auto absent = [&](uint32_t /*round*/) {
      if (trades) {
        for_each_member([&](int m) {
          lines[m] = arch::load_line(reinterpret_cast<const arch::line*>(inbox + m * CCL_LINE_BYTES));
        });
      }
      uint32_t stale = 0;
      for_each(Most, [&](int m) { stale |= wire::staleness(lines[m], round); });
      return stale;
    };
    if (!call.close(call.hear_lines(absent), number)) return false;
    for_each(Most, [&](int m) { data[m] = wire::word_of(lines[m]); });
    return true;
  }

  /// The word `ahead` elements after element `first`, which is at `from` unless it is computed.
  CCL_DEVICE uint64_t load(const in* from, size_t first, uint32_t ahead) const {
    if (operands_.src.is_computed()) return load_elements<kW>(operands_.src, first + ahead, kW);
    if constexpr (kW * sizeof(in) == sizeof(uint64_t)) {
      return arch::load_nearby(reinterpret_cast<const uint64_t*>(from + ahead));  // A compiler leaves this where it is.
    } else {
      return to_word(plain_access::load<kW>(arch::in_global_memory(from) + ahead));
    }
  }

  CCL_DEVICE uint64_t reduce(const uint64_t* data, size_t index) const {
    uint64_t result = 0;
    operands_.with_fold(index, kW, [&](const auto& fold) {
      auto total = fold.template start<kW>(from_word<pack<in, kW>>(data[0]));
      CCL_UNROLL
      for (int m = 1; m < Most; ++m) {
        if (m < Least || m < way_.size) total = fold.template next<kW>(total, from_word<pack<in, kW>>(data[m]));
      }
      result = to_word(fold.template finish<kW>(total, 0, way_.size));
    });
    return result;
  }

  CCL_DEVICE void store(out* to, uint64_t word) const {
    plain_access::store<kW>(arch::in_global_memory(to), from_word<pack<out, kW>>(word));
  }

  Coop coop_;
  const Session& session_;
  const route& way_;
  const Operands& operands_;
  const cclCall call_;
  const bool two_shot_;

  bool has_word_ = false;
  uint32_t bank_bytes_ = 0;
  /// In bank 0.
  char* outboxes_[Most] = {};
  const char* inbox_ = nullptr;
};

/// Returns whether the call is over.
template <class Coop, class Session, class Operands>
CCL_DEVICE bool try_quick_words(Coop coop, const Session& session, const route& way, const Operands& operands,
                                cclCall call, bool two_shot) {
  if constexpr (kVotes<Coop> && !Session::kGin) {
    if (way.size == 2)
      return quick_words<2, 2, Coop, Session, Operands>(coop, session, way, operands, call, two_shot).run();
    if (way.size >= 3 && way.size <= kMostQuick)
      return quick_words<3, kMostQuick, Coop, Session, Operands>(coop, session, way, operands, call, two_shot).run();
  }
  return false;
}

}  // namespace ccl::detail
