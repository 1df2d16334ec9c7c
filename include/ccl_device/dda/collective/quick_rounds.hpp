// The rounds of the usual call, in straight-line code. Such a call takes a few trips to memory, and a wave needs as
// long for a hundred instructions as for a trip. So addresses are worked out ahead, while the kernel before it still
// runs.
//
// This is the protocol of rounds.hpp, and each member chooses for itself. Whatever is unusual about a round, be it a
// long wait, a stop or a call that differs, is left to that code as an open call.
#pragma once

#include <ccl_device/dda/collective/wire.hpp>
#include <ccl_device/hint.hpp>

namespace ccl::detail {

/// The largest team.
constexpr int kMostQuick = 8;

/// For a coop that votes, and has a thread for each member.
template <class Coop, class Session>
class quick_rounds {
 public:
  using wire = lsa_wire<Session>;

  Coop coop;

  CCL_DEVICE quick_rounds(Coop threads, const Session& session, cclCall call)
      : coop(threads), session_(session), call_(call), served_(static_cast<int>(coop.size() - 1 - coop.thread_rank())) {
    const wire layout(session);
    const int served = served_ < size() - 1 ? served_ : size() - 1;
    state_ = session.state();
    resources_ = layout.resources(served);
    header_out_ = session.offset() + layout.header_at(session.workspace.team.rank, 0);
    header_in_ = layout.local() + layout.header_at(served, 0);
  }

  CCL_DEVICE void await_launch() {
    hint::ready(served_, state_, header_out_, header_in_, call_.count, call_.fields);
    coop.sync();  // This also keeps ptxas from moving the wait ahead of the arithmetic.
    session_.await_launch();
  }

  CCL_DEVICE void read_state() {
    round_ = arch::load_nearby(&state_->round);
    is_open_ = arch::load_nearby(&state_->announced) != 0;
    is_stopped_ = saw_stop(session_.comm);
  }

  CCL_DEVICE uint32_t round() const { return round_; }

  /// Whether nothing may be sent.
  CCL_DEVICE bool is_muted() const { return is_open_ || is_stopped_; }

  /// Whether this thread trades headers with a member.
  CCL_DEVICE bool serves() const { return served_ < size() && !is_muted(); }

  /// Begins the next round.
  CCL_DEVICE void announce(bool release = false, arch::line places = {}) {
    ++round_;
    if (!serves()) return;
    if (release) arch::fence_release();
    wire::store_header(resources_ + (header_out_ + bank_at()), round_, {call_, places});
  }

  /// Waits a while for the served member. Returns whether it has come, with the same call and any `places`.
  CCL_DEVICE bool hear(bool acquire, const arch::line* places = nullptr) const {
    if (!serves()) return true;
    const auto difference = [](arch::line a, arch::line b) { return (a.low ^ b.low) | (a.high ^ b.high); };
    uint64_t wrong = 0;
    CCL_NO_UNROLL
    for (int polls = kPolls; polls > 0; --polls, arch::pause()) {
      wrong = difference(arch::load_line_fenced(header()), expected());
      if (places) wrong |= difference(arch::load_line_fenced(header() + 1), wire::flagged(round_, *places));
      if (wrong >> CCL_FIELDS_END == 0) break;
    }
    if (acquire) arch::fence_acquire();
    return wrong == 0;
  }

  /// The same with no places, and until `absent(round)`, which polls this thread's lines, is 0.
  template <class Absent>
  CCL_DEVICE bool hear_lines(Absent absent) const {
    const arch::line* theirs = header();
    const arch::line mine = expected();
    arch::line heard = mine;
    int polls = kPolls;
    CCL_NO_UNROLL
    for (; polls > 0; --polls, arch::pause()) {
      if (serves()) heard = arch::load_line_fenced(theirs);
      if ((absent(round_) | (heard.low ^ mine.low) | (heard.high ^ mine.high)) == 0) break;
    }
    return polls != 0;
  }

  /// Ends the call's round `number`, counted from 1. Unless every thread found it usual, this leaves the call open and
  /// returns false.
  CCL_DEVICE bool close(bool is_usual, uint32_t number, bool is_direct = false) {
    // In these rounds the general code looks for a stop, and restamps.
    static_assert(CCL_RESTAMP_ROUNDS % kRoundsPerStopCheck == 0);
    if (!CCL_UNLIKELY(coop.sync_or(!is_usual || is_muted() || round_ % kRoundsPerStopCheck < 2))) return true;
    if (served_ == 0 && !is_open_) {
      arch::store_nearby(&state_->round, round_);
      arch::store_nearby(&state_->announced, number);
      arch::store_nearby(&state_->direct, is_direct);
    }
    coop.sync();
    return false;
  }

  /// A whole round that is a barrier. With `orders`, it releases and acquires.
  CCL_DEVICE bool meet(bool orders, uint32_t number, bool is_direct) {
    arch::settle_stores();
    coop.sync();
    announce(orders);
    return close(hear(orders), number, is_direct);
  }

  CCL_DEVICE bool end() {
    if (served_ == 0) arch::store_nearby(&state_->round, round_);
    coop.sync();
    return true;
  }

 private:
  static constexpr int kPolls = arch::kPollsPerCheck * (Session::kTimed ? 1 : arch::kChecksPerStopCheck);

  CCL_DEVICE int size() const { return session_.workspace.team.nRanks; }
  CCL_DEVICE uint32_t bank_at() const { return round_ % 2 * size() * CCL_WORKSPACE_HEADER_BYTES; }

  /// The served member's header, and what its first line has to be.
  CCL_DEVICE const arch::line* header() const { return reinterpret_cast<const arch::line*>(header_in_ + bank_at()); }
  CCL_DEVICE arch::line expected() const { return wire::flagged(round_, {call_.count, call_.fields}); }

  const Session& session_;
  cclCall call_;
  /// The member whose header this thread serves, if that exists.
  int served_;
  cclWorkspaceState* state_;
  /// The served member's. Nothing uses it before the wait for the launch, so that its load overlaps those after that.
  char* resources_;
  /// In bank 0.
  size_t header_out_;
  const char* header_in_;

  uint32_t round_ = 0;
  bool is_open_ = false;
  bool is_stopped_ = false;
};

}  // namespace ccl::detail
