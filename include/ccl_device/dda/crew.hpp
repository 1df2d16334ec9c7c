// Blocks of one rank that share a row, and trade a few words about it with no fence.
#pragma once

#include <ccl_device/dda/collective/words.hpp>
#include <ccl_device/hint.hpp>

namespace ccl::dda {

/// `size` blocks of one rank, from 1 to 8, with consecutive indices of a workspace from a multiple of `size` on. It is
/// a cheap value, and each thread builds its own. The workspace needs cclWorkspaceReserveRows, for 1 float or more.
///
/// Callers:  blocks that run at the same time, with at least 8 threads for each block of the crew.
/// Reuse:    crews of any sizes may follow each other for ever, across kernels and graph replays.
class CCL_ABI crew {
  using wire = detail::lsa_wire<session>;

 public:
  static constexpr uint32_t kMostBlocks = CCL_CREW_BLOCKS, kMostEach = CCL_CREW_WORDS;

  /// It reads no memory. `on` must outlive it.
  CCL_DEVICE crew(ncclCoopCta block, const session& on, uint32_t size)
      : block_(block), on_(on), size_(size), rank_(size > 0 ? on.index % size : 0) {
    // Each thread trades one word with its like in one block, and counts its own turns.
    const uint32_t other = block.thread_rank() / kMostEach, word = block.thread_rank() % kMostEach;
    is_valid_ = size - 1 < kMostBlocks && size * kMostEach <= static_cast<uint32_t>(block.size()) &&
                on.index - rank_ + size <= static_cast<uint32_t>(on.workspace.count) && on.workspace.rowFloats != 0;
    arch::prepare(is_valid_);
    if (other >= size || other == rank_ || !is_valid_) return;
    inbox_ = &box_of(on.index)->links[kMostBlocks - 1 + other - rank_][word];
    outbox_ = &box_of(on.index - rank_ + other)->links[kMostBlocks - 1 + rank_ - other][word];
    hint::ready(inbox_, outbox_);
  }

  CCL_DEVICE uint32_t size() const { return size_; }
  CCL_DEVICE uint32_t rank() const { return rank_; }

  /// Starts the load with which the next all_gather would begin. Any thread may call it, or none. In a kernel that
  /// overlaps the one before it, this and all_gather must come after the session's first call has begun.
  CCL_DEVICE void get_ready() {
    if (inbox_ != nullptr) turn_ = arch::load_nearby(&arch::in_global_memory(inbox_)->turn);
    is_ready_ = true;
  }

  /// Each block has written `each` values of 8 bytes, up to 8, from `values[rank() * each]` on. This fills in the other
  /// blocks'. `values` is one array for all threads of a block, usually in shared memory.
  ///
  /// Callers:  all threads of all the crew's blocks, with the same `each`.
  /// Ordering: it synchronizes the block before and after. Between blocks it orders nothing but the values.
  /// Failure:  ncclRemoteError in every thread, if a stop ends the wait. A block that stays away for CCL_TIMEOUT_MS
  ///           stops the communicator with ncclTimeout, and a crew or an `each` out of range with ncclInvalidArgument.
  template <class T>
  CCL_DEVICE ncclResult_t all_gather(T* values, uint32_t each) {
    static_assert(sizeof(T) == sizeof(uint64_t), "a crew's values have 8 bytes");
    if (CCL_UNLIKELY(!is_valid_ || each > kMostEach)) return refuse(each);
    if (!is_ready_) get_ready();
    is_ready_ = false;
    block_.sync();
    const uint32_t other = block_.thread_rank() / kMostEach, word = block_.thread_rank() % kMostEach;
    bool has_failed = false;
    if (inbox_ != nullptr && word < each) {
      uint64_t traded = detail::to_word(values[rank_ * each + word]);
      has_failed = !trade(&traded);
      values[other * each + word] = detail::from_word<T>(traded);
      if (CCL_UNLIKELY(has_failed)) {
        stop(on_.comm, ncclTimeout,
             "index {} of a workspace waited {} ms (CCL_TIMEOUT_MS) in vain for index {}, of its crew of {}", on_.index,
             on_.comm.ccl.timeoutMs, on_.index - rank_ + other, size_);
      }
    }
    return block_.sync_or(has_failed) ? ncclRemoteError : ncclSuccess;
  }

 private:
  CCL_DEVICE ncclResult_t refuse(uint32_t each) const {
    if (on_.workspace.rowFloats == 0) {
      stop(on_.comm, ncclInvalidArgument, "a crew's workspace needs cclWorkspaceReserveRows");
    } else if (each > kMostEach) {
      stop(on_.comm, ncclInvalidArgument, "a crew trades {} values a block, but takes at most {}", each, kMostEach);
    } else {
      stop(on_.comm, ncclInvalidArgument,
           "a crew has {} blocks of {} threads from index {}, but takes 1 to 8 blocks, 8 threads for each of them, and "
           "indices below {}",
           size_, block_.size(), on_.index - rank_, on_.workspace.count);
    }
    return ncclRemoteError;
  }

  CCL_DEVICE cclCrewBox* box_of(uint32_t index) const {
    return reinterpret_cast<cclCrewBox*>(on_.room_of(on_.workspace.count)) + index;
  }

  /// A line is written anew only by a thread that has had the answer to the one after it. So two banks are enough.
  CCL_DEVICE bool trade(uint64_t* word) const {
    cclCrewLink *inbox = arch::in_global_memory(inbox_), *outbox = arch::in_global_memory(outbox_);
    const uint32_t turn = turn_ + 1;
    wire::store_word(reinterpret_cast<char*>(outbox->banks[turn % 2]), turn, *word);
    arch::store_nearby(&inbox->turn, turn);
    return detail::deadline(patience_of(on_.comm)).poll(on_.comm, [&] {
      const arch::line line = arch::load_line(reinterpret_cast<const arch::line*>(inbox->banks[turn % 2]));
      *word = wire::word_of(line);
      return wire::staleness(line, turn) == 0;
    });
  }

  ncclCoopCta block_;
  const session& on_;
  uint32_t size_, rank_;
  int is_valid_;
  /// Null in a thread that has no partner.
  cclCrewLink *inbox_ = nullptr, *outbox_ = nullptr;
  uint32_t turn_ = 0;
  bool is_ready_ = false;
};

}  // namespace ccl::dda
