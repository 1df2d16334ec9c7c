// An all-to-all whose sizes only the kernel knows, in two halves, with any ranks.
#pragma once

#include <ccl_host/exchange.h>

#include <ccl_device/arch/launch.hpp>
#include <ccl_device/failure.hpp>
#include <ccl_device/gin.hpp>
#include <ccl_device/stop.hpp>

namespace ccl {

/// What the members are doing. They compare the tag, and errors quote the name.
struct CCL_ABI purpose {
  const char* name = "an exchange";
  uint32_t tag = 0;
};

/// One index of an exchange from cclExchangeCreateRequirement. A round is: `begin`, stores to each `place`, `send`, and
/// `receive`, which may come in a later kernel. The members agree among themselves who writes where in an inbox.
///
/// Callers:  the whole coop builds it and makes each call, unless that says otherwise. It is one of ccl's coops, and
///           the only one at a time on its index. Members outside the LSA team are reached on GIN context 0.
/// Ordering: after `receive`, the coop can read in its `inbox` what the members wrote before their `send`, until its
///           own next `send`.
/// Reuse:    rounds follow each other for ever, across kernels and graph replays, with no barrier and no reset.
/// Failure:  tags that differ stop the communicator, and so do halves out of turn, and a wait of CCL_TIMEOUT_MS. Only
///           CCL_CHECKED finds a place or a line outside an inbox.
//
// Rounds take two banks in turn. A member sends a round only when it has finished with the one before, and nobody
// begins the next before all have sent. So a bank is free whenever its turn comes.
template <class Coop>
class CCL_ABI exchange_session {
  static_assert(detail::kVotes<Coop>, "an exchange needs a coop with sync_or");

 public:
  static constexpr uint32_t kMostParts = UINT8_MAX;

  const ncclDevComm& comm;
  const cclExchangeHandle& handle;

  /// `dev_comm` and `exchange` must outlive the session. It starts some loads, and waits for none.
  CCL_DEVICE exchange_session(Coop coop, const ncclDevComm& dev_comm, const cclExchangeHandle& exchange, uint32_t index,
                              purpose what = {})
      : comm(dev_comm),
        handle(exchange),
        coop_(coop),
        what_(what),
        index_(index),
        offset_(ncclGetResourceBufferOffset(exchange.bufHandle) + index * exchange.bytes),
        inboxes_at_(offset_ + CCL_EXCHANGE_INBOX_AT(exchange.team.nRanks)) {
    detail::check_below("an exchange's index", index, exchange.count);
    round_ = arch::load_nearby(&state()->round);
    open_ = arch::load_nearby(&state()->open);
    const auto member = static_cast<int>(coop.thread_rank());
    if (member < exchange.team.nRanks && is_near(member)) served_ = resources_of(member);
    arch::prepare(inboxes_at_);  // Else it is worked out again for each use.
  }

  /// Whether a round has been sent, and not received. Any thread may ask.
  CCL_DEVICE bool is_open() const { return open_ != 0; }

  /// Whether a round may begin. If one is open, this stops the communicator.
  [[nodiscard]] CCL_DEVICE bool begin() const {
    if (CCL_UNLIKELY(is_open())) complain(ncclInvalidUsage, " began before the round before it had been received");
    return !is_open();
  }

  /// Whether `member` is in the LSA team, so that a store to its place needs no posting. Any thread may ask.
  CCL_DEVICE bool is_near(int member) const { return detail::is_lsa_rank(comm, lsa_rank_of(member)); }

  /// Where to store what is to lie `to` bytes into `member`'s inbox: there, or `staged` bytes into this rank's outbox.
  /// Any thread may ask.
  CCL_DEVICE char* place(int member, size_t to, size_t staged) const {
    detail::check_below("an exchange's member", member, handle.team.nRanks);
    detail::check_below("an offset in an exchange's inbox", static_cast<long long>(to),
                        static_cast<long long>(handle.inboxBytes));
    if (!is_near(member)) return local(outbox_at(round_ + 1) + staged);
    return resources_of(member) + (inbox_at(is_open() ? round_ : round_ + 1) + to);
  }

  /// Starts `bytes` that the coop has stored at that place on their way, ahead of `send`. For a near member it does
  /// nothing, and does not synchronize the coop.
  CCL_DEVICE void post(int member, size_t to, size_t staged, size_t bytes) const {
    if (!is_near(member)) put(coop_, member, to, staged, bytes);
  }

  /// Synchronizes the coop, and tells every member that its bytes are on their way. It waits for none.
  ///
  /// For each member that is not near, one thread first calls `rest(member, post)`, which calls
  /// `post(to, staged, bytes)` for each run that has not been posted.
  template <class Rest>
  CCL_DEVICE void send(Rest rest) {
    if (!begin()) return;
    announce(round_ + 1, {}, [&](int member, size_t word_at, uint64_t word) {
      rest(member, [&](size_t to, size_t staged, size_t bytes) { put(ncclCoopThread{}, member, to, staged, bytes); });
      ncclGin{comm, 0}.putValue(handle.team, member, comm.resourceWindow, word_at, word,
                                ncclGin_SignalInc{signal_from(handle.team.rank)});
    });
  }

  CCL_DEVICE void send() {
    send([](int /*member*/, auto /*post*/) {});
  }

  /// Waits for every member's `send`, and synchronizes the coop. Every thread gets the same result: ncclSuccess, or
  /// ncclRemoteError once the communicator is stopped.
  CCL_DEVICE ncclResult_t receive() { return wait<false>(patience_of(comm)); }

  /// The result may also be ncclTimeout. That leaves a record for `ccl::last_failure`, and the round open: repeat the
  /// call, in this or a later kernel, until it succeeds.
  CCL_DEVICE ncclResult_t receive(budget timeout) { return wait<true>(timeout); }

  /// A whole round in `parts`, from 1 to kMostParts, so that each is read while the caches still hold it. It needs a
  /// team within the LSA team, and has the results of `receive`.
  ///
  /// For each part, the whole coop calls `store(part)` and, once all members have stored theirs, `take(part)`. It is
  /// synchronized after each. Ask for `place` only in `store`, and for the inbox only in `take`. Each part needs places
  /// of its own, since a member may store the next while another takes this one.
  ///
  /// Each member chooses for itself. To one in parts, a `send` is all parts at once, and a `receive` waits for all.
  /// Members that differ in `parts` stop the communicator.
  template <class Store, class Take>
  CCL_DEVICE ncclResult_t trade_in_parts(uint32_t parts, Store store, Take take) {
    if (CCL_UNLIKELY(handle.usesGin || parts - 1 >= kMostParts)) {
      complain(ncclInvalidArgument,
               handle.usesGin ? " is in parts, but leaves the LSA team" : " has {} parts, but takes from 1 to {}",
               parts, kMostParts);
      return ncclRemoteError;
    }
    if (!begin()) return ncclRemoteError;
    const uint32_t round = round_ + 1;
    CCL_NO_UNROLL
    for (uint32_t part = 0; part < parts; ++part) {
      const progress made = {static_cast<uint8_t>(parts), static_cast<uint8_t>(parts - 1 - part)};
      store(part);
      announce(round, made, [](int /*member*/, size_t /*word_at*/, uint64_t /*word*/) {});
      if (wait<false>(patience_of(comm), made) != ncclSuccess) return ncclRemoteError;
      take(part);
      coop_.sync();
    }
    return ncclSuccess;
  }

  /// That of the latest round that was sent. Between `send` and `receive`, the coop may still write its own part.
  CCL_DEVICE char* inbox() const { return local(inbox_at(round_)); }

  /// The same on a near member. After `receive`, the coop may read there what that member stored for itself, for as
  /// long as it may read its own. Any thread may ask.
  CCL_DEVICE const char* inbox_of(int member) const { return resources_of(member) + inbox_at(round_); }

  /// Gives up CCL_LINE_BYTES of this rank's own `inbox`, at a multiple of that, which can spare the cache writing them
  /// back. Any thread may call it. It counts as a store of arbitrary bytes, so synchronize with the line's readers
  /// first.
  CCL_DEVICE void discard(const char* line) const {
    detail::check_below("a discarded line's offset in its inbox", line - inbox(),
                        static_cast<long long>(handle.inboxBytes));
    detail::check_below("a discarded line's distance from a multiple of 128 bytes", (line - inbox()) % CCL_LINE_BYTES,
                        1);
    arch::discard_line(const_cast<char*>(line));
  }

 private:
  /// As in a struct cclExchangeWord.
  struct progress {
    uint8_t parts, owed;
  };

  CCL_DEVICE char* local(size_t offset) const { return arch::in_global_memory(comm.ccl.resources) + offset; }
  CCL_DEVICE cclExchangeState* state() const { return reinterpret_cast<cclExchangeState*>(local(offset_)); }
  CCL_DEVICE int lsa_rank_of(int member) const { return ncclTeamRankToLsa(comm, handle.team, member); }

  CCL_DEVICE char* resources_of(int member) const {
    return static_cast<char*>(ncclGetLsaPointer(comm.resourceWindow, 0, lsa_rank_of(member)));
  }

  CCL_DEVICE size_t announcement_at(uint32_t round, int member) const {
    return offset_ + CCL_LINE_BYTES + (round % 2 * handle.team.nRanks + member) * sizeof(uint64_t);
  }
  CCL_DEVICE size_t inbox_at(uint32_t round) const { return inboxes_at_ + (round % 2 != 0 ? handle.inboxBytes : 0); }
  CCL_DEVICE size_t outbox_at(uint32_t round) const {
    return inbox_at(0) + 2 * handle.inboxBytes + round % 2 * handle.outboxBytes;
  }
  CCL_DEVICE ncclGinSignal_t signal_from(int member) const {
    return handle.signals + index_ * handle.team.nRanks + member;
  }

  template <class... Numbers>
  CCL_DEVICE void complain(ncclResult_t result, const char* text, Numbers... numbers) const {
    detail::complain(comm, result, what_.name, text, numbers...);
  }

  template <class Putters>
  CCL_DEVICE void put(Putters putters, int member, size_t to, size_t staged, size_t bytes) const {
    if (bytes == 0) return;
    detail::check_below("the last byte of a post in its inbox", static_cast<long long>(to + bytes - 1),
                        static_cast<long long>(handle.inboxBytes));
    detail::check_below("the last byte of a post in its outbox", static_cast<long long>(staged + bytes - 1),
                        static_cast<long long>(handle.outboxBytes));
    ncclGin{comm, 0}.put(handle.team, member, comm.resourceWindow, inbox_at(round_ + 1) + to, comm.resourceWindow,
                         outbox_at(round_ + 1) + staged, bytes, ncclGin_None{}, ncclGin_None{}, putters);
  }

  /// `to_far(member, word_at, word)` tells a member that is not near.
  template <class Far>
  CCL_DEVICE void announce(uint32_t round, progress made, Far to_far) {
    arch::settle_stores();
    coop_.sync();
    const auto word =
        detail::bit_cast<uint64_t>(cclExchangeWord{static_cast<uint16_t>(round), made.parts, made.owed, what_.tag});
    const size_t word_at = announcement_at(round, handle.team.rank);
    const auto tell = [&](char* resources) {
      const bool is_stopped = detail::saw_stop(comm);  // The fence hides this load.
      arch::fence_release();
      if (!is_stopped)
        arch::store_fenced(reinterpret_cast<uint64_t*>(arch::in_global_memory(resources) + word_at), word);
    };
    if (served_ != nullptr) tell(served_);
    if (CCL_UNLIKELY(handle.usesGin || handle.team.nRanks > coop_.size())) {
      CCL_NO_UNROLL
      for (int member = coop_.thread_rank() + (served_ != nullptr ? coop_.size() : 0);
           member < handle.team.nRanks && !detail::saw_stop(comm); member += coop_.size()) {
        is_near(member) ? tell(resources_of(member)) : to_far(member, word_at, word);
      }
    }
    round_ = round;
    remember(true);
  }

  /// With the coop synchronized. The sync after the store is for the next session on this index.
  CCL_DEVICE void remember(bool is_open) {
    open_ = is_open;
    if (coop_.thread_rank() == coop_.size() - 1) {
      arch::store_nearby(&state()->round, round_);
      arch::store_nearby(&state()->open, is_open);
    }
    coop_.sync();
  }

  /// With the fence_acquire in `wait`, this pairs with the fenced store or the signal of `announce`.
  CCL_DEVICE bool has_sent(int member, progress wanted, cclExchangeWord* word) const {
    if (!is_near(member)) {
      const detail::gin_context context = {comm, 0};
      if (!detail::has_reached(static_cast<uint32_t>(context.signal(signal_from(member)).read(32, true)), round_)) {
        context.notice_closure();
        return false;
      }
    }
    *word = read(local(announcement_at(round_, member)));
    return reaches(*word, wanted) || (word->round == static_cast<uint16_t>(round_) && !agrees(*word, wanted));
  }

  CCL_DEVICE static cclExchangeWord read(const char* from) {
    return detail::bit_cast<cclExchangeWord>(arch::load_fenced(reinterpret_cast<const uint64_t*>(from)));
  }

  CCL_DEVICE bool reaches(cclExchangeWord word, progress wanted) const {
    return word.round == static_cast<uint16_t>(round_) && word.owed <= wanted.owed;
  }

  CCL_DEVICE bool agrees(cclExchangeWord word, progress own) const {
    return word.tag == what_.tag && (word.parts == own.parts || word.parts == 0 || own.parts == 0);
  }

  /// The usual wait, in straight-line code: a thread for each member, and a few polls. Whatever is unusual makes it
  /// return false, in every thread, with nothing changed.
  CCL_DEVICE bool hears_soon(progress wanted) {
    const auto member = static_cast<int>(coop_.thread_rank());
    bool is_unusual = handle.usesGin || handle.team.nRanks > coop_.size() || round_ % detail::kRoundsPerStopCheck == 0;
    if (member < handle.team.nRanks && !is_unusual) {
      const char* from = local(announcement_at(round_, member));
      const bool is_stopped = detail::saw_stop(comm);
      cclExchangeWord word = read(from);
      CCL_NO_UNROLL
      for (int polls = arch::kPollsPerCheck; !reaches(word, wanted) && polls > 0; --polls, arch::pause())
        word = read(from);
      arch::fence_acquire();
      is_unusual = is_stopped || !reaches(word, wanted) || !agrees(word, wanted);
    }
    if (CCL_UNLIKELY(coop_.sync_or(is_unusual))) return false;
    if (wanted.owed == 0) remember(false);
    return true;
  }

  /// Until all members have come as far as `wanted`. With its last part, the round is over.
  template <bool Timed>
  CCL_DEVICE ncclResult_t wait(budget timeout, progress wanted = {}) {
    if (CCL_UNLIKELY(!is_open())) {
      complain(ncclInvalidUsage, " was to be received, but had not been sent");
      return ncclRemoteError;
    }
    if (!CCL_UNLIKELY(!hears_soon(wanted))) return ncclSuccess;
    bool failed = false;
    cclExchangeWord word = {};
    detail::deadline patience(timeout);
    CCL_NO_UNROLL
    for (int member = coop_.thread_rank(); member < handle.team.nRanks && !failed; member += coop_.size()) {
      const int rank = ncclTeamRankToWorld(comm, handle.team, member);
      failed =
          detail::notices_stop(comm, round_) || !patience.poll(comm, [&] { return has_sent(member, wanted, &word); });
      if (CCL_UNLIKELY(failed)) {
        if (!Timed)
          complain(ncclTimeout, " waited {} ms (CCL_TIMEOUT_MS) in vain for rank {}", comm.ccl.timeoutMs, rank);
      } else if (CCL_UNLIKELY(!agrees(word, wanted))) {
        failed = true;
        complain(ncclInvalidUsage,
                 word.tag == what_.tag ? " found that rank {} had sent in {} parts, and this one in {}"
                                       : " found that rank {} had sent for another call, or with another shape",
                 rank, word.parts, wanted.parts);
      }
      arch::fence_acquire();
    }
    if (!CCL_UNLIKELY(coop_.sync_or(failed))) {
      if (wanted.owed == 0) remember(false);
      return ncclSuccess;
    }
    if (coop_.thread_rank() == 0) {
      detail::record_failure(comm, {cclPrimitiveExchange, index_, round_, 0, 0, handle.team},
                             [&](int member) { return !has_sent(member, wanted, &word); });
    }
    return coop_.sync_or(detail::saw_stop(comm)) ? ncclRemoteError : ncclTimeout;
  }

  Coop coop_;
  const purpose what_;
  const uint32_t index_;
  const size_t offset_;
  size_t inboxes_at_;
  uint32_t round_, open_;
  /// The resource window of the member with this thread's number, if that is near.
  char* served_ = nullptr;
};

}  // namespace ccl
