// One attempt at a collective call, as a series of rounds. In each, every member announces its call to all, and checks
// theirs. That finds calls that differ, and keeps any member from running two rounds ahead.
//
// What a round sends leaves before its wait. So a call that times out needs to remember only how many rounds it has
// announced: the next attempt skips their work, and waits for the last of them again.
#pragma once

#include <ccl_device/dda/collective/wire.hpp>
#include <ccl_device/stop.hpp>

namespace ccl::detail {

/// The coop's last threads serve a member each, since in a small call the first ones have the data.
template <class Coop, class Session>
class rounds {
 public:
  using wire_type = std::conditional_t<Session::kGin, gin_wire<Session>, lsa_wire<Session>>;

  Coop coop;
  const wire_type wire;

  CCL_DEVICE rounds(Coop threads, const Session& session, cclCall call)
      : coop(threads), wire(session), session_(session), call_(call), allowed_(session.timeout) {
    cclWorkspaceState* state = session.state();
    session.await_launch();
    round_ = arch::load_nearby(&state->round);
    failed_ = saw_stop(session.comm);
    to_skip_ = arch::load_nearby(&state->announced);
    direct_ = arch::load_nearby(&state->direct) != 0;
    arch::settle_stores();
    coop.sync();
    if (to_skip_ != 0 && coop.thread_rank() == 0) arch::store_nearby(&state->announced, 0);
  }

  /// The same in every thread.
  CCL_DEVICE ncclResult_t result() const { return result_; }

  /// Whether the work that leads up to the next round is still to do.
  CCL_DEVICE bool is_fresh() const { return passed_ >= to_skip_; }

  /// A round in which `send()` writes `words` words to each of `to`, and `receive()` reads. This and the next three
  /// return, in every thread, whether the call goes on.
  template <class Send, class Receive>
  CCL_DEVICE bool trade(members to, uint32_t words, Send send, Receive receive) {
    if (skips()) return true;
    if (is_fresh()) {
      advance();
      if constexpr (!Session::kGin) announce(false, {}, to, words);
      send();
      if constexpr (Session::kGin) {
        arch::settle_stores();
        coop.sync();
        announce(false, {}, to, words);
      }
    }
    hear(false, nullptr);
    if ((Session::kTimed || Session::kGin) && any(failed_)) return fail();
    receive();
    return close();
  }

  /// The same for a caller with lines of its own, which `send(round)` stores and `absent(round)` polls, as in `await`.
  template <class Send, class Absent>
  CCL_DEVICE bool trade_lines(Send send, Absent absent) {
    const auto send_unless_muted = [&] {
      if (!failed_) send(round_);
    };
    return trade({}, 0, send_unless_muted, [&] { await([&] { return absent(round_); }); });
  }

  /// A barrier. One that `orders` shows each member what the others wrote before it.
  CCL_DEVICE bool meet(bool orders) {
    if (skips()) return true;
    if (is_fresh()) {
      arch::settle_stores();
      coop.sync();
      advance();
      announce(orders, {}, {}, 0);
    }
    hear(orders, nullptr);
    return close();
  }

  /// A call's first barrier, which also finds out whether all members name the same `places`, and none is 0.
  CCL_DEVICE bool enter(bool release, arch::line places) {
    if (skips()) return true;
    if (is_fresh()) {
      advance();
      announce(release, places, {}, 0);
    }
    const bool alike = hear(true, &places);
    const bool usual = !any(failed_ || !alike);
    direct_ = usual;
    if (!usual && any(failed_)) return fail();
    pass();
    return true;
  }

  CCL_DEVICE bool is_direct() const { return direct_; }

  /// Within `send`; or, with `ahead`, within the `receive` before it, once that word has come from every member.
  CCL_DEVICE void write(char* outbox, uint32_t index, uint64_t word, bool ahead = false) const {
    if (!failed_) wire.write(outbox, round_ + ahead, index, word);
  }

  /// Within `receive`: polls until `absent()`, the members from `first` on whose words have not come, a bit each, is 0.
  /// False if the wait fails.
  template <class Absent>
  CCL_DEVICE bool await(Absent absent, int first = 0) {
    uint32_t bits = 0;
    if (!failed_ && CCL_UNLIKELY(!deadline(patience_of(comm())).poll(comm(), [&] { return (bits = absent()) == 0; })))
      give_up_on(first + arch::first_lane(bits));
    return !failed_;
  }

  /// Within `receive`: calls `take(member, word, is_first)` for each of `from`, in order. False if the wait fails.
  template <class Take>
  CCL_DEVICE bool read(members from, uint32_t index, Take take) {
    CCL_NO_UNROLL
    for (members rest = from; rest.count > 0 && !failed_;
         rest = {rest.first + kMemberBatch, rest.count - kMemberBatch}) {
      uint64_t words[kMemberBatch];
      if (!await([&] { return wire.read(rest, round_, index, words); }, rest.first)) break;
      CCL_UNROLL
      for (int i = 0; i < kMemberBatch; ++i) {
        if (i < rest.count) take(rest.first + i, words[i], i == 0 && rest.first == from.first);
      }
    }
    return !failed_;
  }

 private:
  CCL_DEVICE const ncclDevComm& comm() const { return session_.comm; }
  CCL_DEVICE const ncclTeam& team() const { return session_.workspace.team; }
  CCL_DEVICE int first_served() const { return static_cast<int>(coop.size() - 1 - coop.thread_rank()); }

  CCL_DEVICE bool skips() {
    const bool over = passed_ + 1 < to_skip_;
    passed_ += over;
    return over;
  }

  CCL_DEVICE void advance() {
    ++round_;
    if (first_served() == 0) arch::store_nearby(&session_.state()->round, round_);
  }

  CCL_DEVICE void announce(bool release, arch::line places, members to, uint32_t words) const {
    if (release && first_served() < team().nRanks) arch::fence_release();
    CCL_NO_UNROLL
    for (int member = first_served(); member < team().nRanks; member += coop.size()) {
      wire.announce(member, round_, {call_, places}, to.has(member) ? words : 0, failed_);
    }
  }

  /// Waits for this thread's members. Returns whether they all named `places`, and that has no 0.
  CCL_DEVICE bool hear(bool acquire, const arch::line* places) {
    if (first_served() >= team().nRanks) return true;
    deadline patience(Session::kTimed ? allowed_.left(comm()) : patience_of(comm()));
    bool alike = places && places->low != 0 && places->high != 0;
    if (CCL_UNLIKELY(round_ % kRoundsPerStopCheck == 0)) failed_ |= stopped(comm());
    CCL_NO_UNROLL
    for (int member = first_served(); member < team().nRanks && !failed_; member += coop.size()) {
      header theirs = {};
      if (CCL_UNLIKELY(!patience.poll(comm(), [&] { return wire.has_announced(member, round_, places, &theirs); }))) {
        failed_ = true;
        if (!Session::kTimed) give_up_on(member);
      } else if (CCL_UNLIKELY(theirs.call.count != call_.count || theirs.call.fields != call_.fields)) {
        failed_ = true;
        raise_stop(comm(), CCL_STOPPED_BY_MISMATCH, ncclTeamRankToWorld(comm(), team(), member), call_, theirs.call);
      }
      alike = alike && theirs.places.low == places->low && theirs.places.high == places->high;
    }
    if (acquire) arch::fence_acquire();
    return alike;
  }

  CCL_DEVICE void give_up_on(int member) {
    failed_ = true;
    raise_stop(comm(), CCL_STOPPED_BY_ABSENCE, ncclTeamRankToWorld(comm(), team(), member), call_);
  }

  CCL_DEVICE bool close() {
    if (CCL_UNLIKELY(any(failed_))) return fail();
    pass();
    return true;
  }

  CCL_DEVICE void pass() {
    ++passed_;
    wire.tidy(coop, round_);
  }

  CCL_DEVICE bool fail() {
    result_ = !Session::kTimed || any(saw_stop(comm())) ? ncclRemoteError : ncclTimeout;
    if constexpr (Session::kTimed) {
      if (coop.thread_rank() == 0) leave_open();
      coop.sync();
    }
    return false;
  }

  CCL_DEVICE void leave_open() const {
    arch::store_nearby(&session_.state()->announced, passed_ + 1);
    arch::store_nearby(&session_.state()->direct, direct_);
    header theirs;
    record_failure(comm(), {cclPrimitiveCollective, session_.index, round_, 0, 0, team()},
                   [&](int member) { return !wire.has_announced(member, round_, false, &theirs); });
  }

  /// Synchronizes the coop, and votes.
  CCL_DEVICE bool any(bool predicate) {
    if constexpr (kVotes<Coop>) {
      return coop.sync_or(predicate);
    } else {
      uint32_t* ballot = &session_.state()->ballot;
      if (predicate) arch::store_nearby(ballot, 1);
      coop.sync();
      const bool result = arch::load_nearby(ballot) != 0;
      coop.sync();
      if (!result) return false;
      if (predicate) arch::store_nearby(ballot, 0);
      coop.sync();
      return true;
    }
  }

  const Session& session_;
  const cclCall call_;
  const allowance allowed_;
  uint32_t round_;
  /// Rounds of this call: those that are over, and those that an earlier attempt announced.
  uint32_t passed_ = 0;
  uint32_t to_skip_;
  bool failed_;
  bool direct_;
  ncclResult_t result_ = ncclSuccess;
};

}  // namespace ccl::detail
