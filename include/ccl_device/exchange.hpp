// An all-to-all whose sizes only the kernel knows, in two halves, with any ranks.
#pragma once

#include <ccl_host/exchange.h>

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
///           CCL_CHECKED finds a place outside an inbox.
//
// Rounds take two banks in turn. A member sends a round only when it has finished with the one before, and nobody
// begins the next before all have sent. So a bank is free whenever its turn comes.
template <class Coop>
class CCL_ABI exchange_session {
  static_assert(detail::kVotes<Coop>, "an exchange needs a coop with sync_or");

 public:
  const ncclDevComm& comm;
  const cclExchangeHandle& handle;

  /// `dev_comm` and `exchange` must outlive the session.
  CCL_DEVICE exchange_session(Coop coop, const ncclDevComm& dev_comm, const cclExchangeHandle& exchange, uint32_t index,
                              purpose what = {})
      : comm(dev_comm),
        handle(exchange),
        coop_(coop),
        what_(what),
        index_(index),
        offset_(ncclGetResourceBufferOffset(exchange.bufHandle) + index * exchange.bytes) {
    detail::check_below("an exchange's index", index, exchange.count);
    round_ = arch::load_nearby(&state()->round);
    is_open_ = arch::load_nearby(&state()->open) != 0;
  }

  /// Whether a round has been sent, and not received. Any thread may ask.
  CCL_DEVICE bool is_open() const { return is_open_; }

  /// Whether a round may begin. If one is open, this stops the communicator.
  [[nodiscard]] CCL_DEVICE bool begin() const {
    if (CCL_UNLIKELY(is_open_)) complain(ncclInvalidUsage, " began before the round before it had been received");
    return !is_open_;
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
    return static_cast<char*>(ncclGetLsaPointer(comm.resourceWindow, inbox_at(round_ + 1) + to, lsa_rank_of(member)));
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
    arch::settle_stores();
    coop_.sync();
    const uint64_t word = uint64_t{what_.tag} << 32 | (round_ + 1);
    const size_t word_at = announcement_at(round_ + 1, handle.team.rank);
    CCL_NO_UNROLL
    for (int member = coop_.thread_rank(); member < handle.team.nRanks && !detail::saw_stop(comm);
         member += coop_.size()) {
      if (is_near(member)) {
        auto* to = static_cast<uint64_t*>(ncclGetLsaPointer(comm.resourceWindow, word_at, lsa_rank_of(member)));
        arch::fence_release();
        arch::store_fenced(to, word);
      } else {
        rest(member, [&](size_t to, size_t staged, size_t bytes) { put(ncclCoopThread{}, member, to, staged, bytes); });
        ncclGin{comm, 0}.putValue(handle.team, member, comm.resourceWindow, word_at, word,
                                  ncclGin_SignalInc{signal_from(handle.team.rank)});
      }
    }
    ++round_;
    remember(true);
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

  /// That of the latest round that was sent. Between `send` and `receive`, the coop may still write its own part.
  CCL_DEVICE char* inbox() const { return local(inbox_at(round_)); }

  /// The same on a near member. After `receive`, the coop may read there what that member stored for itself, for as
  /// long as it may read its own. Any thread may ask.
  CCL_DEVICE const char* inbox_of(int member) const {
    return static_cast<const char*>(ncclGetLsaPointer(comm.resourceWindow, inbox_at(round_), lsa_rank_of(member)));
  }

 private:
  CCL_DEVICE char* local(size_t offset) const { return arch::in_global_memory(comm.ccl.resources) + offset; }
  CCL_DEVICE cclExchangeState* state() const { return reinterpret_cast<cclExchangeState*>(local(offset_)); }
  CCL_DEVICE int lsa_rank_of(int member) const { return ncclTeamRankToLsa(comm, handle.team, member); }

  CCL_DEVICE size_t announcement_at(uint32_t round, int member) const {
    return offset_ + CCL_LINE_BYTES + (round % 2 * handle.team.nRanks + member) * sizeof(uint64_t);
  }
  CCL_DEVICE size_t inbox_at(uint32_t round) const {
    return offset_ + CCL_EXCHANGE_INBOX_AT(handle.team.nRanks) + round % 2 * handle.inboxBytes;
  }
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

  /// With the coop synchronized. The sync after the store is for the next session on this index.
  CCL_DEVICE void remember(bool is_open) {
    is_open_ = is_open;
    if (coop_.thread_rank() == coop_.size() - 1) {
      arch::store_nearby(&state()->round, round_);
      arch::store_nearby(&state()->open, is_open);
    }
    coop_.sync();
  }

  /// With the fence_acquire in `wait`, this pairs with the fenced store or the signal of `send`.
  CCL_DEVICE bool has_sent(int member, uint32_t* tag) const {
    if (!is_near(member)) {
      const detail::gin_context context = {comm, 0};
      if (!detail::has_reached(static_cast<uint32_t>(context.signal(signal_from(member)).read(32, true)), round_)) {
        context.notice_closure();
        return false;
      }
    }
    const uint64_t word = arch::load_fenced(reinterpret_cast<const uint64_t*>(local(announcement_at(round_, member))));
    *tag = static_cast<uint32_t>(word >> 32);
    return static_cast<uint32_t>(word) == round_;
  }

  template <bool Timed>
  CCL_DEVICE ncclResult_t wait(budget timeout) {
    if (CCL_UNLIKELY(!is_open_)) {
      complain(ncclInvalidUsage, " was to be received, but had not been sent");
      return ncclRemoteError;
    }
    bool failed = false;
    uint32_t tag = 0;
    detail::deadline patience(timeout);
    CCL_NO_UNROLL
    for (int member = coop_.thread_rank(); member < handle.team.nRanks && !failed; member += coop_.size()) {
      const int rank = ncclTeamRankToWorld(comm, handle.team, member);
      failed = detail::notices_stop(comm, round_) || !patience.poll(comm, [&] { return has_sent(member, &tag); });
      if (CCL_UNLIKELY(failed)) {
        if (!Timed)
          complain(ncclTimeout, " waited {} ms (CCL_TIMEOUT_MS) in vain for rank {}", comm.ccl.timeoutMs, rank);
      } else if (CCL_UNLIKELY(tag != what_.tag)) {
        failed = true;
        complain(ncclInvalidUsage, " found that rank {} had sent for another call, or with another shape", rank);
      }
      arch::fence_acquire();
    }
    if (!CCL_UNLIKELY(coop_.sync_or(failed))) {
      remember(false);
      return ncclSuccess;
    }
    if (coop_.thread_rank() == 0) {
      detail::record_failure(comm, {cclPrimitiveExchange, index_, round_, 0, 0, handle.team},
                             [&](int member) { return !has_sent(member, &tag); });
    }
    return coop_.sync_or(detail::saw_stop(comm)) ? ncclRemoteError : ncclTimeout;
  }

  Coop coop_;
  const purpose what_;
  const uint32_t index_;
  const size_t offset_;
  uint32_t round_;
  bool is_open_;
};

}  // namespace ccl
