// The two halves of a combine, which follow the notes of the latest dispatch.
//
// A member copies its experts' outputs into the inboxes. Or it *lends* them: it sends only the rows' numbers, the
// others read its window, and each signals when it is done.
#pragma once

#include <ccl_device/any_ptr.hpp>
#include <ccl_device/fused/moe/slice.hpp>
#include <ccl_device/ipc_table.hpp>
#include <ccl_device/pair.hpp>

namespace ccl::fused::parts {

/// A loan costs the signals that end it, which is less than to copy so many bytes of one block.
constexpr size_t kLeastLoanBytes = 32 << 10;

template <class T>
CCL_DEVICE void return_rows(moe_slice& slice, any_ptr<const T> outputs, bool may_lend) {
  const cclMoeHandle& layer = slice.layer;
  const size_t row_bytes = layer.columns * sizeof(T);
  const uint32_t entries = slice.notes().entries;
  const ncclSymPtr<const T> where = outputs.symmetric;
  outputs.check(static_cast<size_t>(layer.localExperts) * layer.config.capacity * slice.hidden);
  const bool lends = may_lend && where.window != nullptr && entries * row_bytes >= kLeastLoanBytes;
  if (!layer.exchange.usesGin) {
    spread_backwards(slice.members, [&](uint32_t member) {
      char* to = slice.exchange.place(static_cast<int>(member), layer.loansAt, 0);
      reinterpret_cast<cclMoeLoan*>(to)[layer.exchange.team.rank] = {where.offset, lends ? window_id(where.window) : 0};
    });
    if (threadIdx.x == 0) slice.notes().window = where.window;
  }
  if (lends) {
    spread(entries, [&](uint32_t i) {
      const cclMoeOrigin origin = slice.origins()[i];
      char* to = slice.exchange.place(static_cast<int>(origin.member), layer.lentRowsAt, 0);
      reinterpret_cast<uint32_t*>(to)[origin.returnRow] = origin.packedRow;
    });
  } else {
    copy_rows<true>(entries, slice.columns * sizeof(T), [&](uint32_t i) {
      const cclMoeOrigin origin = slice.origins()[i];
      return row_table::entry{
          reinterpret_cast<const char*>(slice.part_of(outputs.local(), origin.packedRow)),
          {slice.exchange.place(static_cast<int>(origin.member), origin.returnRow * row_bytes, i * row_bytes)}};
    });
  }
  slice.exchange.send([&](int member, auto post) {
    const cclMoeSource source = slice.sources()[member];
    post(source.firstReturn * row_bytes, source.firstEntry * row_bytes, source.entries * row_bytes);
  });
}

/// After the exchange's `receive`.
template <class T>
class moe_weigher {
 public:
  CCL_DEVICE moe_weigher(const moe_slice& slice, uint32_t index) : slice_(slice), index_(index) {}

  /// Returns, in every thread, whether the communicator goes on.
  CCL_DEVICE bool run(const float* weights, T* result, uint32_t tokens) const {
    __shared__ const T* lent[CCL_MAX_LSA_RANKS];
    const bool has_loans = !slice_.layer.exchange.usesGin && find_loans(lent);
    row_table& table = shared_rows();
    const uint32_t at_once = row_table::kRows / slice_.top_k;
    CCL_NO_UNROLL
    for (uint32_t first = 0; first < tokens; first += at_once) {
      const uint32_t some = tokens - first < at_once ? tokens - first : at_once;
      spread(some * slice_.top_k, [&](uint32_t i) {
        table.at[i].weight = weights[first * slice_.top_k + i];
        table.at[i].from =
            reinterpret_cast<const char*>(find_row(first * slice_.top_k + i, has_loans ? lent : nullptr));
      });
      __syncthreads();
      weigh(table, slice_.part_of(result, first), some);
      __syncthreads();
    }
    return !has_loans || end_loans(lent);
  }

 private:
  CCL_DEVICE const ncclDevComm& comm() const { return slice_.exchange.comm; }
  CCL_DEVICE const ncclTeam& team() const { return slice_.layer.exchange.team; }

  CCL_DEVICE cclMoeLoan loan_of(uint32_t member) const {
    return reinterpret_cast<const cclMoeLoan*>(slice_.exchange.inbox() + slice_.layer.loansAt)[member];
  }

  /// Sets `lent` to each member's outputs, or to null. Returns whether any has lent.
  CCL_DEVICE bool find_loans(const T** lent) const {
    bool any = false;
    spread(slice_.members, [&](uint32_t member) {
      const cclMoeLoan loan = loan_of(member);
      lent[member] = nullptr;
      if (loan.window == 0) return;
      ncclWindow_t window = slice_.notes().window;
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
  CCL_DEVICE const T* find_row(uint32_t slot, const T* const* lent) const {
    const cclMoeChoice choice = slice_.choices()[slot - slot % slice_.top_k + slice_.choices()[slot].twin];
    if (choice.member < 0) return nullptr;
    const uint32_t row = slice_.sources()[choice.member].ownFirstReturn + choice.entry;
    const char* inbox = slice_.exchange.inbox();
    if (lent == nullptr || lent[choice.member] == nullptr)
      return reinterpret_cast<const T*>(inbox) + size_t{row} * slice_.layer.columns;
    return slice_.part_of(lent[choice.member], reinterpret_cast<const uint32_t*>(inbox + slice_.layer.lentRowsAt)[row]);
  }

  CCL_DEVICE void weigh(const row_table& table, T* result, uint32_t tokens) const {
    using packed = packed_floats<T, kRun>;
    const uint32_t runs = slice_.columns / kRun;
    spread(tokens * runs, [&](uint32_t i) {
      const uint32_t token = i / runs, column = i % runs * kRun;
      const auto load = [&](uint32_t slot) {
        const auto* from = reinterpret_cast<const T*>(table.at[slot].from);
        return from == nullptr ? packed{} : packed::load_once(from + column);
      };
      parts::run total = {};
      in_batches<16 / sizeof(T)>(token * slice_.top_k, (token + 1) * slice_.top_k, 1, load,
                                 [&](uint32_t slot, const packed& next) {
                                   if (table.at[slot].from != nullptr)
                                     total = each(total, times(next.unpack(), table.at[slot].weight), sum{});
                                 });
      store_floats(result + size_t{token} * slice_.hidden + column, total);
    });
  }

  /// Tells each lender that this block is done. If this rank is one, waits until all are.
  CCL_DEVICE bool end_loans(const T* const* lent) const {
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
};

}  // namespace ccl::fused::parts
