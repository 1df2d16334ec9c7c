// The sending half of a combine, which follows the notes of the latest dispatch.
//
// A member copies its experts' outputs into the inboxes. Or it *lends* them: it sends only the rows' numbers, and the
// others read its window.
#pragma once

#include <ccl_device/any_ptr.hpp>
#include <ccl_device/fused/moe/slice.hpp>
#include <ccl_device/ipc_table.hpp>

namespace ccl::fused::parts {

/// A large combine returns the rows of each member's tokens in so many parts. On an H100 each costs about 5 us.
constexpr uint32_t kParts = 4;

/// The first of a part, among a member's `tokens`.
CCL_DEVICE uint32_t part_start(uint32_t part, uint32_t tokens) { return part * tokens / kParts; }

template <class T>
class moe_returner {
  /// A loan costs the signals that end it, which is less than to copy so many bytes of one block.
  static constexpr size_t kLeastKeptBytes = 32 << 10;

 public:
  /// With `may_stay`, `outputs` stays as it is until this block has received.
  CCL_DEVICE moe_returner(moe_slice& slice, any_ptr<const T> outputs, uint32_t entries, bool may_stay)
      : slice_(slice),
        outputs_(outputs),
        row_bytes_(slice.layer.columns * sizeof(T)),
        stays_(may_stay && entries * row_bytes_ >= kLeastKeptBytes),
        lends_(stays_ && outputs.symmetric.window != nullptr) {
    const cclMoeSource own = stays_ && !lends_ ? slice.sources()[self()] : cclMoeSource{};
    first_kept_ = own.firstEntry;
    kept_ = lends_ ? entries : own.entries;
    copied_ = entries - kept_;
  }

  /// Where the rows for this rank's own tokens are to be read, or null for its inbox.
  CCL_DEVICE const T* own_rows() const { return stays_ ? outputs_.local() : nullptr; }

  CCL_DEVICE bool suits_parts() const { return stays_ && copied_ * row_bytes_ >= slice_.layer.leastPartedBytes; }

  /// The first step: tells each member which of its rows are not copied, and where they lie.
  CCL_DEVICE void name_kept_rows() const {
    const cclMoeHandle& layer = slice_.layer;
    const ncclSymPtr<const T> where = outputs_.symmetric;
    outputs_.check(static_cast<size_t>(layer.localExperts) * layer.config.capacity * slice_.hidden);
    if (layer.exchange.usesGin) return;
    spread_backwards(slice_.members, [&](uint32_t member) {
      char* to = slice_.exchange.place(static_cast<int>(member), layer.loansAt, 0);
      reinterpret_cast<cclMoeLoan*>(to)[self()] = {where.offset, lends_ ? window_id(where.window) : 0};
    });
    spread_backwards(kept_, [&](uint32_t i) {
      const cclMoeOrigin origin = slice_.origins()[first_kept_ + i];
      char* to = slice_.exchange.place(origin.member, layer.lentRowsAt, 0);
      reinterpret_cast<uint32_t*>(to)[origin.returnRow] = origin.packedRow;
    });
  }

  CCL_DEVICE void send() const {
    const auto find = [&](uint32_t i) { return move_of(slice_.origins()[entry_of(i)], entry_of(i)); };
    visit_all(slice_.scratch.rows, copied_, find,
              [&](const row_move* moves, uint32_t some) { slice_.wide.copy<true>(moves, some); });
    slice_.exchange.send([&](int member, auto post) {
      const cclMoeSource source = slice_.sources()[member];
      post(source.firstReturn * row_bytes_, source.firstEntry * row_bytes_, source.entries * row_bytes_);
    });
  }

  /// For exchange_session::trade_in_parts.
  CCL_DEVICE void store_part(uint32_t part) const {
    moe_picks& picks = slice_.scratch.picks;
    CCL_NO_UNROLL
    for (uint32_t first = 0; first < copied_; first += moe_picks::kMost) {
      if (threadIdx.x == 0) picks.count = 0;
      __syncthreads();
      const auto pick = [&](uint32_t i, const cclMoeOrigin& origin) {
        if (origin.token >= part_start(part, origin.tokens) && origin.token < part_start(part + 1, origin.tokens))
          picks.at[atomicAdd(&picks.count, 1U)] = move_of(origin, entry_of(i));
      };
      in_batches<2>(
          first + threadIdx.x, min{}(copied_, first + moe_picks::kMost), blockDim.x,
          [&](uint32_t i) { return slice_.origins()[entry_of(i)]; }, pick);
      __syncthreads();
      slice_.wide.copy<true, 8>(picks.at, picks.count);
      __syncthreads();
    }
  }

 private:
  CCL_DEVICE uint32_t self() const { return slice_.layer.exchange.team.rank; }

  /// The `i`-th of those that are copied.
  CCL_DEVICE uint32_t entry_of(uint32_t i) const { return i < first_kept_ ? i : i + kept_; }

  CCL_DEVICE row_move move_of(const cclMoeOrigin& origin, uint32_t entry) const {
    return {reinterpret_cast<const char*>(slice_.part_of(outputs_.local(), origin.packedRow)),
            {slice_.exchange.place(origin.member, origin.returnRow * row_bytes_, entry * row_bytes_)}};
  }

  moe_slice& slice_;
  const any_ptr<const T> outputs_;
  const size_t row_bytes_;
  const bool stays_, lends_;
  /// The entries whose rows stay where they are: all, those of this rank's own tokens, or none.
  uint32_t first_kept_, kept_;
  uint32_t copied_;
};

}  // namespace ccl::fused::parts
