// The low-latency all-to-all: small values that carry their own flags, so that no barrier is needed.
#pragma once

#include <ccl_device/coop.hpp>
#include <ccl_device/failure.hpp>
#include <ccl_device/resource.hpp>
#include <type_traits>

namespace ccl::detail {

/// A value travels as 16-byte lines. Each half of a line arrives whole, and holds 4 bytes of the value below the
/// 32-bit epoch, so no payload is ever mistaken for a flag.
template <class T>
struct flagged {
  static_assert(std::is_trivially_copyable_v<T>, "A mailbox carries trivially copyable values.");
  static constexpr int kLines = (sizeof(T) + 7) / 8;

  arch::line lines[kLines];

  CCL_DEVICE static flagged wrap(const T& value, uint32_t epoch) {
    uint32_t words[2 * kLines] = {};
    __builtin_memcpy(words, &value, sizeof(T));
    const uint64_t flag = uint64_t{epoch} << 32;
    flagged wrapped;
    CCL_UNROLL
    for (int i = 0; i < kLines; ++i) wrapped.lines[i] = {flag | words[2 * i], flag | words[2 * i + 1]};
    return wrapped;
  }

  CCL_DEVICE bool belongs_to(uint32_t epoch) const {
    bool whole = true;
    CCL_UNROLL
    for (int i = 0; i < kLines; ++i) whole &= (lines[i].low >> 32 == epoch) & (lines[i].high >> 32 == epoch);
    return whole;
  }

  CCL_DEVICE void unwrap(T& value) const {
    uint32_t words[2 * kLines];
    CCL_UNROLL
    for (int i = 0; i < kLines; ++i) {
      words[2 * i] = static_cast<uint32_t>(lines[i].low);
      words[2 * i + 1] = static_cast<uint32_t>(lines[i].high);
    }
    __builtin_memcpy(static_cast<void*>(&value), words, sizeof(T));
  }
};

/// A slot that stays unwritten for 2^32 epochs would look fresh, so each bank's flags are rewritten this often.
constexpr uint32_t kEpochsPerRestamp = 1u << 30;

}  // namespace ccl::detail

/// One mailbox on each member of a team, with `maxElts` slots that members fill directly.
///
/// Callers:  the whole coop builds it and ends each epoch; any of its threads sends and receives. In an
///           epoch a slot has one writer, and the coop sends to and receives from every peer.
/// Ordering: a value arrives whole. Nothing else in memory is ordered.
/// Reuse:    epochs carry on across sessions, kernels and graph replays, and wrap safely.
/// Failure:  a timed receive gives its own thread ncclSuccess, ncclTimeout, or ncclRemoteError once the communicator
///           is stopped. A stop also ends the untimed receives, with undefined values. A failed receive leaves a record
///           for `ccl::last_failure`, and may be repeated, in a later kernel too, as long as the epoch is not ended.
template <class Coop>
class CCL_ABI ncclLLA2ASession {
 public:
  /// `team` is a part of the LSA team, and `block` picks one of the handle's mailboxes. Multimem is only a hint.
  CCL_DEVICE ncclLLA2ASession(Coop coop, const ncclDevComm& comm, ncclTeam team, ncclLLA2AHandle handle, uint32_t block,
                              int maxElts, bool /*multimem*/ = false, ncclMultimemHandle = {})
      : comm_(comm),
        team_(team),
        block_(block),
        slots_(handle.nSlots),
        pitch_(maxElts),
        offset_(ncclGetResourceBufferOffset(handle.bufHandle) + block * CCL_MAILBOX_BYTES(handle.nSlots)) {
    ccl::detail::check_below("a mailbox's block", block, handle.nBlocks);
    coop.sync();  // One thread has saved the last session's epoch.
    epoch_ = *finished_epochs() + 1;
  }

  // All state is in memory after each call, so threads may leave a session's scope by different paths.
  ncclLLA2ASession(const ncclLLA2ASession&) = delete;
  ncclLLA2ASession& operator=(const ncclLLA2ASession&) = delete;

  /// Fills a slot of member `peer`, which may be the caller. It does not wait.
  template <class T>
  CCL_DEVICE void send(int peer, int slot, T value) const {
    ccl::detail::check_below("a team's peer", peer, team_.nRanks);
    deliver(peer, peer + 1, slot, value);
  }

  /// Fills that slot on every member, the caller too.
  template <class T>
  CCL_DEVICE void bcast(int slot, T value) const {
    deliver(0, team_.nRanks, slot, value);
  }

  /// Waits for slots `start + i * stride`, for i below `count`, with all loads in flight together.
  template <int MinEltCount, int MaxEltCount, class T>
  CCL_DEVICE ncclResult_t recvUnrolled(int start, int count, int stride, T (&values)[MaxEltCount],
                                       ccl::budget timeout) const {
    ccl::detail::deadline deadline(timeout);
    return receive<MinEltCount>(start, count, stride, values, deadline);
  }

  template <int MinEltCount, int MaxEltCount, class T>
  CCL_DEVICE void recvUnrolled(int start, int count, int stride, T (&values)[MaxEltCount]) const {
    recvUnrolled<MinEltCount, MaxEltCount>(start, count, stride, values, ccl::budget::unlimited());
  }

  /// Waits until a local slot holds this epoch's value. It may be called again for the same slot.
  template <class T>
  CCL_DEVICE ncclResult_t recv(int slot, T& value, ccl::budget timeout) const {
    return recvUnrolled<1, 1>(slot, 1, 0, reinterpret_cast<T(&)[1]>(value), timeout);
  }

  template <class T>
  CCL_DEVICE T recv(int slot) const {
    T value;
    recv(slot, value, ccl::budget::unlimited());
    return value;
  }

  /// Receives `count` slots (at least 1), `Unroll` at a time, and folds `convert` of each with `combine`, in rising i.
  template <int Unroll, class Elt, class Convert, class Combine, class Acc>
  CCL_DEVICE ncclResult_t recvReduce(int start, int count, int stride, Convert convert, Combine combine, Acc& total,
                                     ccl::budget timeout) const {
    ccl::detail::deadline deadline(timeout);
    for (int done = 0; done < count; done += Unroll) {
      Elt values[Unroll] = {};
      const ncclResult_t result = receive<1>(start + done * stride, count - done, stride, values, deadline);
      if (result != ncclSuccess) return result;
      CCL_UNROLL
      for (int i = 0; i < Unroll; ++i) {
        if (done + i < count) total = done + i == 0 ? convert(values[i]) : combine(total, convert(values[i]));
      }
    }
    return ncclSuccess;
  }

  template <int Unroll, class Elt, class Convert, class Combine>
  CCL_DEVICE auto recvReduce(int start, int count, int stride, Convert convert, Combine combine) const {
    std::decay_t<decltype(convert(*static_cast<Elt*>(nullptr)))> total{};
    recvReduce<Unroll, Elt>(start, count, stride, convert, combine, total, ccl::budget::unlimited());
    return total;
  }

  /// Synchronizes the coop and moves on to the next epoch, whose slots are empty.
  CCL_DEVICE void endEpoch(Coop coop) {
    if (CCL_UNLIKELY(epoch_ % ccl::detail::kRoundsPerStopCheck == 0) && coop.thread_rank() == 0) ccl::stopped(comm_);
    coop.sync();
    if (CCL_UNLIKELY(epoch_ % ccl::detail::kEpochsPerRestamp < 2)) restamp(coop);
    if (coop.thread_rank() == 0) *finished_epochs() = epoch_;
    ++epoch_;
  }

 private:
  CCL_DEVICE char* mailbox() const { return ccl::arch::in_global_memory(comm_.ccl.resources) + offset_; }
  CCL_DEVICE uint32_t* finished_epochs() const { return reinterpret_cast<uint32_t*>(mailbox()); }

  /// Two banks suffice, since no member can end an epoch before all its peers have begun it.
  CCL_DEVICE ccl::arch::line* bank(void* mailbox) const {
    return reinterpret_cast<ccl::arch::line*>(static_cast<char*>(mailbox) + CCL_LINE_BYTES) +
           (epoch_ % 2 == 0 ? 0 : slots_);
  }

  /// The lines of one value lie `maxElts` apart, so that neighbouring threads touch neighbouring lines.
  CCL_DEVICE int line_of(int slot, int part) const {
    ccl::detail::check_below("a mailbox's slot", slot, pitch_);
    ccl::detail::check_below("the line of a mailbox's value", slot + part * pitch_, slots_);
    return slot + part * pitch_;
  }

  template <class T>
  CCL_DEVICE void deliver(int first_peer, int end_peer, int slot, const T& value) const {
    if (ccl::detail::saw_stop(comm_)) return;
    const auto wrapped = ccl::detail::flagged<T>::wrap(value, epoch_);
    for (int peer = first_peer; peer < end_peer; ++peer) {
      auto* lines = bank(ncclGetLsaPointer(comm_.resourceWindow, offset_, ncclTeamRankToLsa(comm_, team_, peer)));
      CCL_UNROLL
      for (int part = 0; part < ccl::detail::flagged<T>::kLines; ++part) {
        ccl::arch::store_line(lines + line_of(slot, part), wrapped.lines[part]);
      }
    }
  }

  template <int MinCount, int MaxCount, class T>
  CCL_DEVICE ncclResult_t receive(int start, int count, int stride, T (&values)[MaxCount],
                                  ccl::detail::deadline& deadline) const {
    const ccl::arch::line* lines = bank(mailbox());
    const bool stopped = ccl::detail::saw_stop(comm_);
    ccl::detail::flagged<T> seen[MaxCount] = {};
    int empty_slot = start;

    const auto all_arrived = [&] {
      CCL_UNROLL
      for (int i = 0; i < MaxCount; ++i) {
        if (i >= MinCount && i >= count) continue;
        CCL_UNROLL
        for (int part = 0; part < ccl::detail::flagged<T>::kLines; ++part) {
          seen[i].lines[part] = ccl::arch::load_line(lines + line_of(start + i * stride, part));
        }
      }
      bool all = true;
      CCL_UNROLL
      for (int i = MaxCount - 1; i >= 0; --i) {
        if ((i >= MinCount && i >= count) || seen[i].belongs_to(epoch_)) continue;
        all = false;
        empty_slot = start + i * stride;
      }
      return all;
    };
    const bool arrived = deadline.poll(comm_, all_arrived);

    CCL_UNROLL
    for (int i = 0; i < MaxCount; ++i) {
      if (i < MinCount || i < count) seen[i].unwrap(values[i]);
    }
    if (CCL_UNLIKELY(!arrived || stopped)) {
      return ccl::detail::record_failure(comm_, {cclPrimitiveLLA2A, block_, epoch_, empty_slot, 0, {}});
    }
    return ncclSuccess;
  }

  /// Marks every slot of the bank just used with the epoch that is ending. Peers write to this bank again only after
  /// they have received from this rank in the next epoch, and the fence puts these stores before those sends.
  CCL_DEVICE void restamp(Coop coop) const {
    const auto stamp = ccl::detail::flagged<uint64_t>::wrap(0, epoch_);
    CCL_NO_UNROLL
    for (int slot = static_cast<int>(coop.thread_rank()); slot < slots_; slot += coop.size()) {
      ccl::arch::store_line(bank(mailbox()) + slot, stamp.lines[0]);
    }
    ccl::arch::fence_release();
    coop.sync();
  }

  const ncclDevComm comm_;
  const ncclTeam team_;
  const uint32_t block_;
  const int slots_;
  const int pitch_;
  const size_t offset_;
  uint32_t epoch_;
};
