// The receiving half of a combine. It reads rows in its inbox or where they were lent, and tells each lender when it is
// done.
#pragma once

#include <ccl_device/fused/moe/returns.hpp>
#include <ccl_device/pair.hpp>

namespace ccl::fused::parts {

template <class T>
class moe_weigher {
  /// The elements in a unit, and the units in a line.
  static constexpr int kEach = sizeof(unit) / sizeof(T), kLineUnits = CCL_LINE_BYTES / sizeof(unit);

 public:
  /// `own_rows` is that of moe_returner. `window` is one in which the members' outputs may well lie, or null.
  CCL_DEVICE moe_weigher(const moe_slice& slice, uint32_t index, const float* weights, T* result, uint32_t tokens,
                         const T* own_rows, ncclWindow_t window)
      : slice_(slice),
        index_(index),
        weights_(weights),
        result_(result),
        tokens_(tokens),
        own_rows_(own_rows),
        window_(window),
        slots_(slice.scratch.rows, tokens * slice.top_k, row_table::kRows / slice.top_k * slice.top_k) {}

  /// Writes the results of the parts from `first` up to `end`, once they have come.
  CCL_DEVICE void take(uint32_t first, uint32_t end) {
    if (first == 0) has_loans_ = !slice_.layer.exchange.usesGin && find_loans();
    const uint32_t top_k = slice_.top_k;
    const auto find = [&](uint32_t slot) {
      const float weight = weights_[slot];
      row_move move = {reinterpret_cast<const char*>(find_row(slot)), {}};
      move.weight = move.from != nullptr ? weight : 0;
      return move;
    };
    slots_.visit(part_start(first, tokens_) * top_k, part_start(end, tokens_) * top_k, find,
                 [&](const row_move* rows, uint32_t slot, uint32_t some) {
                   weigh(rows, slice_.part_of(result_, slot / top_k), some / top_k);
                 });
  }

  /// After the last part. It synchronizes the block, and gives every thread the same result.
  CCL_DEVICE ncclResult_t finish() const {
    __syncthreads();
    return !has_loans_ || end_loans() ? ncclSuccess : ncclRemoteError;
  }

 private:
  /// For fewer, it would cost more time than it saves.
  static constexpr size_t kLeastDiscardedBytes = 32 << 10;

  CCL_DEVICE const ncclDevComm& comm() const { return slice_.exchange.comm; }
  CCL_DEVICE const ncclTeam& team() const { return slice_.layer.exchange.team; }

  CCL_DEVICE cclMoeLoan loan_of(uint32_t member) const {
    return reinterpret_cast<const cclMoeLoan*>(slice_.exchange.inbox() + slice_.layer.loansAt)[member];
  }

  /// Returns whether any member has lent.
  CCL_DEVICE bool find_loans() const {
    const void** lent = slice_.scratch.lent;
    bool any = false;
    spread(slice_.members, [&](uint32_t member) {
      const cclMoeLoan loan = loan_of(member);
      lent[member] = nullptr;
      if (loan.window == 0) return;
      ncclWindow_t window = window_;
      if (window == nullptr || window_id(window) != loan.window) window = window_by_id(comm(), loan.window);
      any = true;
      if (window != nullptr) {
        lent[member] = ncclSymPtr<const T>(window, loan.offset).peerPtr(team(), static_cast<int>(member));
      } else {
        stop(comm(), ncclInvalidUsage, "MoE combine found rank {}'s outputs in a window that was deregistered here",
             ncclTeamRankToWorld(comm(), team(), static_cast<int>(member)));
      }
    });
    return ncclCoopCta{}.sync_or(any);
  }

  /// Null for a masked slot.
  CCL_DEVICE const T* find_row(uint32_t slot) const {
    const cclMoeChoice choice = slice_.choices()[slot - slot % slice_.top_k + slice_.choices()[slot].twin];
    if (choice.member < 0) return nullptr;
    const uint32_t row = slice_.sources()[choice.member].ownFirstReturn + choice.entry;
    const char* inbox = slice_.exchange.inbox();
    const void* lent = has_loans_ ? slice_.scratch.lent[choice.member] : nullptr;
    const T* outputs = choice.member == team().rank ? own_rows_ : static_cast<const T*>(lent);
    if (outputs == nullptr) return reinterpret_cast<const T*>(inbox) + size_t{row} * slice_.layer.columns;
    return slice_.part_of(outputs, reinterpret_cast<const uint32_t*>(inbox + slice_.layer.lentRowsAt)[row]);
  }

  /// A thread takes a unit of a token at a time.
  CCL_DEVICE void weigh(const row_move* slots, T* result, uint32_t tokens) const {
    const row_walk& walk = slice_.wide;
    const bool discards = walk.width % kLineUnits == 0 &&
                          size_t{tokens_} * slice_.top_k * walk.width * sizeof(unit) >= kLeastDiscardedBytes;
    CCL_NO_UNROLL
    for (uint32_t i = walk.column; i < walk.width; i += walk.across) {
      CCL_NO_UNROLL
      for (uint32_t token = walk.row; token < tokens; token += walk.down) {
        const row_move* own = slots + token * slice_.top_k;
        store_floats(result + size_t{token} * slice_.hidden + i * kEach, weighted_sum(own, i * kEach));
        if (discards) discard(own, i);
      }
    }
  }

  /// A masked slot adds 0 times 0, which changes no bit.
  CCL_DEVICE floats<kEach> weighted_sum(const row_move* slots, uint32_t column) const {
    using packed = packed_floats<T, kEach>;
    constexpr uint32_t kBatch = 8;
    floats<kEach> total = {};
    CCL_NO_UNROLL
    for (uint32_t first = 0; first < slice_.top_k; first += kBatch) {
      row_move batch[kBatch];
      packed loaded[kBatch];
      read_moves(batch, slots, first, 1, slice_.top_k);
      CCL_UNROLL
      for (uint32_t b = 0; b < kBatch; ++b) {
        const auto* from = reinterpret_cast<const T*>(batch[b].from);
        loaded[b] = from != nullptr ? packed::load_once(from + column) : packed{};
      }
      CCL_UNROLL
      for (uint32_t b = 0; b < kBatch; ++b) {
        if (first + b >= slice_.top_k) break;
        const floats<kEach> next = loaded[b].unpack();
        CCL_UNROLL
        for (int e = 0; e < kEach; ++e) total.at[e] = sum{}(total.at[e], prod{}(next.at[e], batch[b].weight));
      }
    }
    return total;
  }

  /// The lanes that have read a line of each of a token's rows give up those in the inbox. The L2 would otherwise write
  /// them back.
  CCL_DEVICE void discard(const row_move* slots, uint32_t unit_of_row) const {
    const auto inbox = reinterpret_cast<uintptr_t>(slice_.exchange.inbox());
    ncclCoopTile<kLineUnits>{}.sync();
    CCL_NO_UNROLL
    for (uint32_t slot = unit_of_row % kLineUnits; slot < slice_.top_k; slot += kLineUnits) {
      const char* row = slots[slot].from;
      if (reinterpret_cast<uintptr_t>(row) - inbox < slice_.layer.loansAt)
        slice_.exchange.discard(row + unit_of_row / kLineUnits * CCL_LINE_BYTES);
    }
  }

  /// Tells each lender that this block is done. If this rank is one, waits until all are.
  CCL_DEVICE bool end_loans() const {
    const void* const* lent = slice_.scratch.lent;
    const cclMoeHandle& layer = slice_.layer;
    const cclPairHandle pairs = {
        static_cast<ncclDevResourceHandle_t>(layer.exchange.bufHandle + layer.pairsAt / CCL_LINE_BYTES), layer.blocks,
        team().nRanks};
    const auto with = [&](uint32_t member) { return pair(comm(), team(), pairs, index_, static_cast<int>(member)); };
    bool failed = false;
    spread(slice_.members, [&](uint32_t member) {
      if (lent[member] != nullptr) signal(ncclCoopThread{}, with(member));
      failed |= lent[member] == nullptr && loan_of(member).window != 0;
    });
    spread(lent[team().rank] != nullptr ? slice_.members : 0, [&](uint32_t member) {
      const ncclResult_t result = failed ? ncclRemoteError : wait(ncclCoopThread{}, with(member), patience_of(comm()));
      failed = result != ncclSuccess;
      if (result != ncclTimeout) return;
      stop(comm(), ncclTimeout, "MoE combine waited for CCL_TIMEOUT_MS in vain for rank {} to receive",
           ncclTeamRankToWorld(comm(), team(), static_cast<int>(member)));
    });
    return !ncclCoopCta{}.sync_or(failed);
  }

  const moe_slice& slice_;
  const uint32_t index_;
  const float* const weights_;
  T* const result_;
  const uint32_t tokens_;
  const T* const own_rows_;
  const ncclWindow_t window_;
  row_list slots_;
  bool has_loans_ = false;
};

}  // namespace ccl::fused::parts
