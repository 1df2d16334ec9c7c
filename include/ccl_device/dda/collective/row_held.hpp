// The sums of one row, by flag-in-data from registers to registers. A whole row passes through one block, so its bytes
// count: unlike in words.hpp, inputs travel in full words, and a pair's own stay at home.
//
// A thread has up to `Runs` runs of the row. Two members trade theirs. More send each run to its *owner*, one of whose
// threads sums each word, and sends all members the floats. The words of a run lie `each` lines apart, so that a wave's
// accesses are contiguous.
#pragma once

#include <ccl_device/dda/collective/word_adder.hpp>

namespace ccl::detail {

/// How a row is dealt out.
template <class In>
struct held_shape {
  /// The words of a run of inputs, and of its sums.
  static constexpr uint32_t kWords = kHeldRun * sizeof(In) / sizeof(uint64_t), kSumWords = kHeldRun / 2;

  uint32_t runs;
  /// The runs that a member receives.
  uint32_t each;

  CCL_HOST_DEVICE held_shape(uint32_t width, uint32_t members)
      : runs((width + kHeldRun - 1) / kHeldRun), each(members == 2 ? runs : (runs + members - 1) / members) {}

  /// For `threads` with `most` runs each.
  CCL_HOST_DEVICE static bool fits(const cclWorkspaceHandle& workspace, size_t width, uint32_t threads, uint32_t most) {
    const auto members = static_cast<uint32_t>(workspace.team.nRanks);
    if (workspace.usesGin || members < 2 || members > kMostQuick || members > threads) return false;
    if (width - 1 >= most * kHeldRun * threads) return false;
    const uint32_t each = held_shape(static_cast<uint32_t>(width), members).each;
    return members == 2 ? each * kWords <= workspace.lines
                        : each * kSumWords <= workspace.lines && each * kWords <= threads;
  }
};

template <bool IsPair, int Runs, class Coop, class Session, class In>
class row_held {
  using wire = lsa_wire<Session>;
  using shape = held_shape<In>;
  using packed = packed_floats<In, kHeldRun>;
  static constexpr uint32_t kWords = shape::kWords, kParts = shape::kSumWords / kWords;
  /// Those that a thread receives for a run, in the last round.
  static constexpr uint32_t kLines = IsPair ? kWords : shape::kSumWords;
  using adder = word_adder<Session, In>;

 public:
  /// It reads no memory that an earlier kernel may be writing.
  CCL_DEVICE row_held(Coop coop, const Session& session, uint32_t width)
      : coop_(coop), session_(session), width_(width), adder_(session) {
    const wire layout(session);
    const shape row(width, size());
    const uint32_t thread = coop.thread_rank();
    bank_bytes_ = layout.bank_bytes();
    CCL_UNROLL
    for (int k = 0; k < Runs; ++k) {
      const uint32_t run = thread + k * coop.size(), place = IsPair ? run : run % row.each;
      slot& own = slots_[k];
      own.member = run >= row.runs ? -1 : IsPair ? 1 - self() : static_cast<int>(run / row.each);
      own.outbox = layout.outbox(own.member < 0 ? 0 : own.member) + self() * CCL_LINE_BYTES;
      own.inbox = layout.local() + own.member * CCL_LINE_BYTES;
      CCL_UNROLL
      for (uint32_t i = 0; i < kLines; ++i) {
        own.lines_at[i] = layout.line_at(0, 0, i * row.each + place);
        arch::prepare(own.lines_at[i]);
      }
      hint::ready(own.member, own.outbox, own.inbox);
    }
    if constexpr (!IsPair) {
      adder_.take(thread, thread < kWords * row.each && self() * row.each + thread % row.each < row.runs);
      CCL_UNROLL
      for (uint32_t part = 0; part < kParts; ++part) {
        parts_at_[part] = layout.line_at(self(), 0, part * kWords * row.each + thread);
        arch::prepare(parts_at_[part]);
      }
    }
    arch::prepare(bank_bytes_);
  }

  /// `src` begins with the row.
  template <class Source, class Meanwhile>
  CCL_DEVICE ncclResult_t run(cclCall call, const Source& src, Meanwhile meanwhile, held_run (&sums)[Runs]) {
    quick_rounds<Coop, Session> quick(coop_, session_, call);
    int is_whole = !src.is_computed() && width_ % kHeldRun == 0 && is_aligned_for<kHeldRun>(src.stored.address);
    const In* first = src.is_computed() ? nullptr : src.stored.address + first_of(0);
    hint::ready(is_whole, first);
    quick.await_launch();
    quick.read_state();
    if (CCL_UNLIKELY(!is_whole)) {
      load([&](int k) CCL_INLINED {
        return packed::gather([&](int i) { return src(first_of(k) + i); }, static_cast<int>(width_ - first_of(k)));
      });
    } else {
      load([&](int k) { return packed::load(arch::in_global_memory(first) + k * coop_.size() * kHeldRun); });
    }

    const auto quickly = [&](uint32_t number, auto send, auto absent) {
      quick.announce();
      if (!quick.is_muted()) send(quick.round());
      if (number == (IsPair ? 1 : 2)) meanwhile();
      if (number == 2) coop_.sync();  // Else the polls hold up the few threads that send.
      return quick.close(quick.is_muted() || quick.hear_lines(absent), number);
    };
    if (!CCL_UNLIKELY(!trade(quickly))) {
      quick.end();
    } else {
      rounds<Coop, Session> slow(coop_, session_, call);
      if (!trade([&](uint32_t, auto... steps) { return slow.trade_lines(steps...); })) return slow.result();
      meanwhile();
    }
    CCL_UNROLL
    for (int k = 0; k < Runs; ++k) sums[k] = {};
    for_slots([&](int k) { sums[k] = sums_of(slots_[k]); });
    return ncclSuccess;
  }

 private:
  /// One of a thread's runs.
  struct slot {
    /// The peer, or the owner; or -1 if the row is too short.
    int member;
    char* outbox;
    const char* inbox;
    uint32_t lines_at[kLines];
    values<uint64_t, kWords> words;
    arch::line lines[kLines];
  };

  CCL_DEVICE int size() const { return session_.workspace.team.nRanks; }
  CCL_DEVICE int self() const { return session_.workspace.team.rank; }
  CCL_DEVICE uint32_t bank_of(uint32_t round) const { return round % 2 * bank_bytes_; }

  /// It is no loop, since hipcc fails to unroll one around a source that is computed.
  template <int K = 0, class Step>
  CCL_DEVICE void for_slots(Step step) const {
    if (slots_[K].member >= 0) step(K);
    if constexpr (K + 1 < Runs) for_slots<K + 1>(step);
  }

  CCL_DEVICE uint32_t first_of(int k) const { return (coop_.thread_rank() + k * coop_.size()) * kHeldRun; }

  template <class Load>
  CCL_DEVICE void load(Load run_of) {
    for_slots([&](int k) CCL_INLINED { slots_[k].words = bit_cast<values<uint64_t, kWords>>(run_of(k)); });
  }

  /// `round(number, send, absent)` sends, and polls until no member is absent.
  template <class Round>
  CCL_DEVICE bool trade(Round round) {
    const auto send = [&](uint32_t number) { send_runs(number); };
    const auto receive = [&](uint32_t number) { return receive_runs(number); };
    if constexpr (IsPair) {
      return round(1, send, receive);
    } else {
      arch::line lines[kMostQuick] = {};
      return round(1, send, [&](uint32_t number) { return adder_.receive(number, bank_of(number), lines); }) &&
             round(
                 2, [&](uint32_t number) { send_sums(number, lines); }, receive);
    }
  }

  CCL_DEVICE void send_runs(uint32_t round) const {
    for_slots([&](int k) {
      const slot& own = slots_[k];
      CCL_UNROLL
      for (uint32_t i = 0; i < kWords; ++i)
        wire::store_word(own.outbox + (own.lines_at[i] + bank_of(round)), round, own.words.at[i]);
    });
  }

  /// Returns the members whose lines have not come, a bit each.
  CCL_DEVICE uint32_t receive_runs(uint32_t round) {
    for_slots([&](int k) {
      slot& own = slots_[k];
      CCL_UNROLL
      for (uint32_t i = 0; i < kLines; ++i)
        own.lines[i] =
            arch::load_line(reinterpret_cast<const arch::line*>(own.inbox + (own.lines_at[i] + bank_of(round))));
    });
    uint32_t absent = 0;
    for_slots([&](int k) {
      uint32_t stale = 0;
      CCL_UNROLL
      for (const arch::line& line : slots_[k].lines) stale |= wire::staleness(line, round);
      if (stale != 0) absent |= 1U << slots_[k].member;
    });
    return absent;
  }

  CCL_DEVICE void send_sums(uint32_t round, const arch::line* lines) const {
    if (!adder_.has_word()) return;
    const auto words = bit_cast<values<uint64_t, kParts>>(adder_.total(lines));
    CCL_UNROLL
    for (uint32_t part = 0; part < kParts; ++part)
      adder_.send_to_all(parts_at_[part] + bank_of(round), round, words.at[part]);
  }

  CCL_DEVICE held_run sums_of(const slot& own) const {
    values<typename adder::sums, kWords> sums;
    CCL_UNROLL
    for (uint32_t i = 0; i < kWords; ++i) {
      if constexpr (IsPair) {
        const uint64_t mine = own.words.at[i], theirs = wire::word_of(own.lines[i]);
        sums.at[i] = adder::add(adder::widen(self() == 0 ? mine : theirs), self() == 0 ? theirs : mine);
      } else {
        values<uint64_t, kParts> words;
        CCL_UNROLL
        for (uint32_t part = 0; part < kParts; ++part) words.at[part] = wire::word_of(own.lines[part * kWords + i]);
        sums.at[i] = bit_cast<typename adder::sums>(words);
      }
    }
    return bit_cast<held_run>(sums);
  }

  Coop coop_;
  const Session& session_;
  const uint32_t width_;
  /// Addresses are those in bank 0.
  uint32_t bank_bytes_ = 0;
  slot slots_[Runs] = {};

  /// For a thread of an owner.
  adder adder_;
  uint32_t parts_at_[kParts] = {};
};

}  // namespace ccl::detail
