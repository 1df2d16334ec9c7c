// The sending half of a dispatch. A token goes once to each member that has any of its experts.
#pragma once

#include <ccl_device/fused/moe/slice.hpp>
#include <ccl_device/tile_reduce.hpp>

namespace ccl::fused::parts {

/// Writes the letters but for their rows, and notes each slot's choice. Every block finds the same positions.
class moe_router {
  /// In a word of a mask.
  static constexpr uint32_t kBits = 32;

 public:
  CCL_DEVICE moe_router(const moe_slice& slice, const int32_t* expert_ids, uint32_t tokens, bool rows_at_home)
      : slice_(slice),
        tallies_(shared_tallies()),
        ids_(expert_ids),
        tokens_(tokens),
        experts_(slice.layer.config.experts),
        each_(slice.layer.localExperts),
        keys_(experts_ + slice.members),
        rows_at_home_(rows_at_home) {}

  CCL_DEVICE void route() const {
    const uint32_t most = tokens_ <= kBits ? kBits : 2 * CCL_MOE_MAX_EXPERTS / keys_ * kBits;
    spread(keys_, [&](uint32_t key) { tallies_.counts[key] = 0; });
    spread(slice_.members, [&](uint32_t member) { tallies_.entries[member] = 0; });
    CCL_NO_UNROLL
    for (uint32_t first = 0; first < tokens_; first += most) {
      const uint32_t some = tokens_ - first < most ? tokens_ - first : most, words = (some + kBits - 1) / kBits;
      const uint32_t first_slot = first * slice_.top_k, slots = some * slice_.top_k;
      spread(keys_, [&](uint32_t key) {
        CCL_NO_UNROLL
        for (uint32_t word = 0; word < words; ++word) tallies_.masks[word * keys_ + key] = 0;
      });
      __syncthreads();
      spread(slots, [&](uint32_t i) { mark(first_slot + i, first); });
      __syncthreads();
      spread(slots, [&](uint32_t i) { slice_.choices()[first_slot + i] = choose(first_slot + i, first); });
      __syncthreads();
      spread(keys_, [&](uint32_t key) { tallies_.counts[key] = place_in(key, some); });
    }
    __syncthreads();
    conclude();
  }

  /// Afterwards: the letter to a member, for exchange_session::send.
  template <class Post>
  CCL_DEVICE void post_letter(int member, Post post) const {
    const cclMoeHandle& layer = slice_.layer;
    const size_t to = layer.exchange.team.rank * layer.letterBytes, staged = member * layer.letterBytes;
    post(to, staged, layer.entriesAt + tallies_.entries[member] * sizeof(cclMoeEntry));
    post(to + layer.rowsAt, staged + layer.rowsAt, size_t{tallies_.counts[experts_ + member]} * layer.rowBytes);
  }

 private:
  CCL_DEVICE void mark(uint32_t slot, uint32_t first) const {
    const int32_t id = ids_[slot];
    const uint32_t token = slot / slice_.top_k;
    if (static_cast<uint32_t>(id) < experts_) {
      uint32_t* masks = tallies_.masks + (token - first) / kBits * keys_;
      atomicOr(&masks[id], 1U << token % kBits);
      if (!rows_at_home_) atomicOr(&masks[experts_ + id / each_], 1U << token % kBits);
    } else if (id != -1) {
      stop(slice_.exchange.comm, ncclInvalidArgument,
           "MoE dispatch found expert {} in slot {} of token {}, but the experts are 0 to {}, and -1 masks a slot", id,
           slot % slice_.top_k, token, experts_ - 1);
    }
  }

  /// How many tokens go to an expert or a member, of the earlier ones and the first `count` of those at hand.
  CCL_DEVICE uint32_t place_in(uint32_t key, uint32_t count) const {
    uint32_t place = tallies_.counts[key];
    CCL_NO_UNROLL
    for (uint32_t first = 0; first < count; first += kBits, key += keys_)
      place += __popc(tallies_.masks[key] & (count - first < kBits ? (1U << (count - first)) - 1 : ~0U));
    return place;
  }

  CCL_DEVICE cclMoeChoice choose(uint32_t slot, uint32_t first) const {
    const auto id = static_cast<uint32_t>(ids_[slot]);
    const uint32_t token = slot / slice_.top_k, k = slot % slice_.top_k, member = id / each_;
    cclMoeChoice choice = {nullptr, -1, static_cast<uint16_t>(k), 0};
    if (id >= experts_) return choice;
    char* letter = slice_.letter_to(member);
    choice.member = static_cast<int16_t>(member);
    bool carries = !rows_at_home_;
    in_batches<8>(
        0, k, 1, [&](uint32_t before) { return static_cast<uint32_t>(ids_[slot - k + before]); },
        [&](uint32_t before, uint32_t other) {
          carries &= other - member * each_ >= each_;
          if (other == id && before < choice.twin) choice.twin = static_cast<uint16_t>(before);
        });
    if (choice.twin != k) return choice;

    const uint32_t row = rows_at_home_ ? token : place_in(experts_ + member, token - first);
    choice.entry = atomicAdd(&tallies_.entries[member], 1U);
    slice_.entries_of(letter)[choice.entry] = {static_cast<uint16_t>(id % each_),
                                               static_cast<uint16_t>(place_in(id, token - first)),
                                               static_cast<uint16_t>(row)};
    if (carries) choice.row = slice_.row_of(letter, row);
    return choice;
  }

  /// The last threads take the members, since the first have the experts.
  CCL_DEVICE void conclude() const {
    spread_backwards(slice_.members, [&](uint32_t member) {
      const uint32_t earlier = add_up(member, [&](uint32_t other) { return tallies_.entries[other]; });
      moe_slice::head_of(slice_.letter_to(member)) = {tallies_.entries[member], earlier, rows_at_home_};
      slice_.sources()[member].ownFirstReturn = earlier;
    });
    spread(experts_,
           [&](uint32_t id) { moe_slice::counts_of(slice_.letter_to(id / each_))[id % each_] = tallies_.counts[id]; });
    if (threadIdx.x == 0) slice_.notes().tokens = tokens_;
  }

  const moe_slice& slice_;
  moe_tallies& tallies_;
  const int32_t* ids_;
  const uint32_t tokens_, experts_;
  /// Experts of a member.
  const uint32_t each_;
  /// The experts and the members.
  const uint32_t keys_;
  const bool rows_at_home_;
};

/// Calls `store(row)` with each row of a letter that a token goes to: only that of `home`, unless it is null.
template <class Store>
CCL_DEVICE void fan_out(const moe_slice& slice, char* home, uint32_t token, Store store) {
  if (home != nullptr) return store(slice.row_of(home, token));
  const cclMoeChoice* choices = slice.choices() + token * slice.top_k;
  in_batches<4>(
      0, slice.top_k, 1, [&](uint32_t k) { return choices[k].row; },
      [&](uint32_t /*k*/, char* row) {
        if (row != nullptr) store(row);
      });
}

template <class T>
CCL_DEVICE void send_as_they_are(const moe_slice& slice, char* home, const T* tokens, uint32_t count) {
  const auto from = [&](uint32_t token) { return reinterpret_cast<const char*>(slice.part_of(tokens, token)); };
  if (home != nullptr) {
    return copy_rows<true>(count, slice.columns * sizeof(T), [&](uint32_t token) {
      return row_table::entry{from(token), {slice.row_of(home, token)}};
    });
  }
  // A token is read again, from the L1, for each slot that carries it.
  copy_rows<false>(count * slice.top_k, slice.columns * sizeof(T), [&](uint32_t slot) {
    char* row = slice.choices()[slot].row;
    return row_table::entry{row != nullptr ? from(slot / slice.top_k) : nullptr, {row}};
  });
}

template <class T>
CCL_DEVICE void send_as_fp8(const moe_slice& slice, char* home, const T* tokens, uint32_t count) {
  constexpr int kGroupLanes = CCL_MOE_GROUP / kRun;
  const uint32_t runs = (slice.columns + CCL_MOE_GROUP - 1) / CCL_MOE_GROUP * kGroupLanes;
  // A lane past the row's end repeats its group's first run, which leaves the peak alone.
  const auto column_of = [&](uint32_t i) {
    const uint32_t column = i % runs * kRun;
    return column < slice.columns ? column : column - column % CCL_MOE_GROUP;
  };
  const auto load = [&](uint32_t i) {
    return packed_floats<T, kRun>::load(slice.part_of(tokens, i / runs) + column_of(i));
  };
  in_batches<2>(threadIdx.x, count * runs, blockDim.x, load, [&](uint32_t i, const packed_floats<T, kRun>& loaded) {
    const run values = loaded.unpack();
    const float scale = fp8_scale(tile_reduce(ncclCoopTile<kGroupLanes>{}, peak_of(values), max{}));
    const uint32_t column = i % runs * kRun;
    if (column >= slice.columns) return;
    const run scaled = times(values, 1 / scale);
    fan_out(slice, home, i / runs, [&](char* row) {
      store_floats(reinterpret_cast<fp8_e4m3*>(row) + column, scaled);
      if (i % kGroupLanes == 0) reinterpret_cast<float*>(row + slice.layer.columns)[column / CCL_MOE_GROUP] = scale;
    });
  });
}

}  // namespace ccl::fused::parts
