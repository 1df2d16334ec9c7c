// A thread that receives one word of floats from each of 3 to 8 members by flag-in-data, and adds them in rank order.
#pragma once

#include <ccl_device/dda/collective/quick_rounds.hpp>
#include <ccl_device/dda/collective/words.hpp>
#include <ccl_device/floats.hpp>

namespace ccl::detail {

/// The sums of a row reach a thread in such runs.
constexpr uint32_t kHeldRun = 8;
using held_run = floats<kHeldRun>;

template <class Session, class In>
class word_adder {
  using wire = lsa_wire<Session>;

 public:
  static constexpr uint32_t kW = sizeof(uint64_t) / sizeof(In);
  using sums = values<float, kW>;

  CCL_DEVICE explicit word_adder(const Session& session) : session_(session) {}

  /// Works out the addresses for word `index`, if it `exists`.
  CCL_DEVICE void take(uint32_t index, bool exists) {
    const wire layout(session_);
    has_word_ = exists;
    inbox_ = layout.local() + layout.line_at(0, 0, index);
    CCL_UNROLL
    for (int m = 0; m < kMostQuick; ++m) {
      outboxes_[m] = layout.outbox(m < size() ? m : 0);
      arch::prepare(outboxes_[m]);
    }
    hint::ready(has_word_, inbox_);
  }

  CCL_DEVICE bool has_word() const { return has_word_ != 0; }

  /// `line_at` is a place in each member's index.
  CCL_DEVICE void send_to_all(uint32_t line_at, uint32_t round, uint64_t word) const {
    for_members([&](int m) { wire::store_word(outboxes_[m] + line_at, round, word); });
  }

  /// Returns the members whose lines have not come, a bit each.
  CCL_DEVICE uint32_t receive(uint32_t round, uint32_t bank_at, arch::line* lines) const {
    if (!has_word_) return 0;
    for_members([&](int m) {
      lines[m] = arch::load_line(reinterpret_cast<const arch::line*>(inbox_ + bank_at + m * CCL_LINE_BYTES));
    });
    // With a test of `m` here, ptxas would wait for some lines before it loads the next.
    uint32_t absent = 0;
    CCL_UNROLL
    for (int m = 0; m < kMostQuick; ++m) absent |= wire::staleness(lines[m], round) != 0 ? 1U << m : 0;
    return absent & ((1U << size()) - 1);
  }

  CCL_DEVICE sums total(const arch::line* lines) const {
    sums found = {};
    for_members([&](int m) { found = m == 0 ? widen(wire::word_of(lines[m])) : add(found, wire::word_of(lines[m])); });
    return found;
  }

  CCL_DEVICE static sums widen(uint64_t word) { return unpack<float, In, kW>(from_word<pack<In, kW>>(word)); }

  CCL_DEVICE static sums add(sums earlier, uint64_t word) {
    const sums next = widen(word);
    CCL_UNROLL
    for (uint32_t e = 0; e < kW; ++e) earlier.at[e] = sum{}(earlier.at[e], next.at[e]);
    return earlier;
  }

 private:
  CCL_DEVICE int size() const { return session_.workspace.team.nRanks; }

  template <class Step>
  CCL_DEVICE void for_members(Step step) const {
    CCL_UNROLL
    for (int m = 0; m < kMostQuick; ++m) {
      if (m < 3 || m < size()) step(m);
    }
  }

  const Session& session_;
  int has_word_ = 0;
  /// In bank 0.
  const char* inbox_ = nullptr;
  char* outboxes_[kMostQuick] = {};
};

}  // namespace ccl::detail
