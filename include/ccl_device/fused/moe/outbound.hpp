// The sending half of a dispatch. A token goes once to each member that has any of its experts.
#pragma once

#include <ccl_device/fused/moe/slice.hpp>
#include <ccl_device/tile_reduce.hpp>

namespace ccl::fused::parts {

/// Writes the letters but for their rows, and notes each slot's choice. Every block finds the same positions.
class moe_router {
  static constexpr uint32_t kBits = moe_plan::kBits, kMasked = UINT32_MAX;

 public:
  /// It does what needs no load, while its first is in flight.
  CCL_DEVICE moe_router(const moe_slice& slice, const int32_t* expert_ids, uint32_t tokens, bool rows_at_home)
      : slice_(slice),
        tallies_(slice.scratch.tallies),
        ids_(expert_ids),
        tokens_(tokens),
        experts_(slice.layer.config.experts),
        each_(slice.layer.localExperts),
        keys_(experts_ + slice.members),
        rows_at_home_(rows_at_home) {
    take_from(0);
    spread_backwards(slice_.members, [&](uint32_t member) { tallies_.entries[member] = 0; });
    spread(keys_, [&](uint32_t key) { clear(key, 0); });
  }

  /// Calls `send(first, count)` for some tokens at a time, once a thread has called `carry(token, row)` for each of
  /// their slots. `row` is where that slot takes its token, or null.
  template <class Carry, class Send>
  CCL_DEVICE void route(Carry carry, Send send) {
    CCL_NO_UNROLL
    for (;;) {
      const uint32_t token = first_ + slice_.token;
      const bool has_slot = slice_.token < some_, is_last = first_ + some_ == tokens_;
      __syncthreads();
      const claim own = has_slot ? mark(id_, token) : claim{};
      spread_backwards(slice_.members, [&](uint32_t member) { tallies_.letters[member] = slice_.letter_to(member); });
      __syncthreads();
      if (has_slot) carry(token, choose(own, token));
      if (is_last) conclude();
      __syncthreads();
      send(first_, some_);
      if (is_last) return;
      take_from(first_ + some_);
      spread(keys_, [&](uint32_t key) { clear(key, place_in(key, slice_.routed)); });
    }
  }

  /// Afterwards: the letter to a member, for exchange_session::send.
  template <class Post>
  CCL_DEVICE void post_letter(int member, Post post) const {
    const cclMoeHandle& layer = slice_.layer;
    const size_t to = slice_.own_letter_at, staged = member * layer.letterBytes;
    post(to, staged, layer.entriesAt + tallies_.entries[member] * sizeof(cclMoeEntry));
    post(to + layer.rowsAt, staged + layer.rowsAt, size_t{place_in(experts_ + member, some_)} * layer.rowBytes);
  }

 private:
  /// Of the slots that take a token to one expert, any one has the entry. Of those to one member, one carries the row.
  struct claim {
    uint32_t id = kMasked, entry = 0;
    bool has_entry = false, carries = false;
  };

  CCL_DEVICE char* letter_to(uint32_t member) const { return hint::global(tallies_.letters[member]); }

  CCL_DEVICE void take_from(uint32_t first) {
    first_ = first;
    some_ = min{}(tokens_ - first, slice_.routed);
    id_ = slice_.token < some_ ? hint::load_now(ids_ + first * slice_.top_k + threadIdx.x) : kMasked;
  }

  CCL_DEVICE void clear(uint32_t key, uint32_t earlier) const {
    tallies_.counts[key] = static_cast<uint16_t>(earlier);
    tallies_.masks[key] = 0;
    CCL_NO_UNROLL
    for (uint32_t token = kBits; token < some_; token += kBits) tallies_.masks[key += keys_] = 0;
  }

  CCL_DEVICE claim mark(uint32_t id, uint32_t token) const {
    claim own;
    if (id < experts_) {
      const uint32_t member = slice_.member_of(id), bit = 1U << slice_.token % kBits;
      uint32_t* masks = tallies_.masks + slice_.token / kBits * keys_;
      const uint32_t to_expert = atomicOr(&masks[id], bit);
      const uint32_t to_member = rows_at_home_ ? bit : atomicOr(&masks[experts_ + member], bit);
      own = {id, 0, (to_expert & bit) == 0, (to_member & bit) == 0};
      if (own.has_entry) own.entry = atomicAdd(&tallies_.entries[member], 1U);
    } else if (CCL_UNLIKELY(id != kMasked)) {
      stop(slice_.exchange.comm, ncclInvalidArgument,
           "MoE dispatch found expert {} in slot {} of token {}, but the experts are 0 to {}, and -1 masks a slot",
           static_cast<int32_t>(id), slice_.slot, token, experts_ - 1);
    }
    tallies_.entered[threadIdx.x] = static_cast<uint16_t>(own.has_entry ? own.id : kMasked);
    return own;
  }

  /// How many tokens go to an expert or a member, of the earlier ones and the first `count` of those at hand.
  CCL_DEVICE uint32_t place_in(uint32_t key, uint32_t count) const {
    uint32_t place = tallies_.counts[key];
    CCL_NO_UNROLL
    for (; count > kBits; count -= kBits, key += keys_) place += __popc(tallies_.masks[key]);
    return place + __popc(tallies_.masks[key] & static_cast<uint32_t>((uint64_t{1} << count) - 1));
  }

  /// Returns the row that the slot carries its token to, or null.
  CCL_DEVICE char* choose(const claim& own, uint32_t token) const {
    cclMoeChoice choice = {-1, static_cast<uint16_t>(slice_.slot), own.entry};
    char* to = nullptr;
    if (own.id != kMasked) {
      const uint32_t member = slice_.member_of(own.id);
      char* letter = letter_to(member);
      const uint32_t row = rows_at_home_ ? token : place_in(experts_ + member, slice_.token);
      choice.member = static_cast<int16_t>(member);
      if (own.carries) to = slice_.row_of(letter, row);
      if (CCL_UNLIKELY(!own.has_entry)) {
        for (choice.twin = 0; tallies_.entered[threadIdx.x - slice_.slot + choice.twin] != own.id;) ++choice.twin;
      } else {
        slice_.entries_of(letter)[own.entry] = {static_cast<uint16_t>(own.id - member * each_),
                                                static_cast<uint16_t>(place_in(own.id, slice_.token)),
                                                static_cast<uint16_t>(row), static_cast<uint16_t>(token)};
      }
    }
    slice_.choices()[token * slice_.top_k + slice_.slot] = choice;
    return to;
  }

  /// The last threads do it, with whole waves for the heads.
  CCL_DEVICE void conclude() const {
    const uint32_t heads = (slice_.members + kBits - 1) / kBits * kBits;
    spread_backwards(heads + experts_, [&](uint32_t i) {
      if (i >= heads) return post_count(i - heads);
      if (i < slice_.members) post_head(i);
    });
  }

  CCL_DEVICE void post_count(uint32_t id) const {
    const uint32_t member = slice_.member_of(id);
    moe_slice::counts_of(letter_to(member))[id - member * each_] = place_in(id, some_);
  }

  CCL_DEVICE void post_head(uint32_t member) const {
    uint32_t earlier = 0;
    in_batches<8>(
        0, member, 1, [&](uint32_t other) { return tallies_.entries[other]; },
        [&](uint32_t /*other*/, uint32_t entries) { earlier += entries; });
    moe_slice::head_of(letter_to(member)) = {tallies_.entries[member], earlier, rows_at_home_, tokens_};
    slice_.sources()[member].ownFirstReturn = earlier;
    if (member == 0) slice_.notes().tokens = tokens_;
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
  /// The tokens at hand, and the expert of this thread's slot among them.
  uint32_t first_, some_, id_;
};

/// Quantizes `count` tokens into the rows that `moves` has for each: `each` of them, or null.
template <class T>
CCL_DEVICE void send_as_fp8(const moe_slice& slice, const T* tokens, uint32_t count, const row_move* moves,
                            uint32_t each) {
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
    const auto scaled = packed_floats<fp8_e4m3, kRun>::pack(times(values, 1 / scale));
    in_batches<4>(
        0, each, 1, [&](uint32_t k) { return moves[i / runs * each + k].to; },
        [&](uint32_t /*k*/, char* row) {
          if (row == nullptr) return;
          scaled.store(reinterpret_cast<fp8_e4m3*>(row) + column);
          if (i % kGroupLanes == 0) reinterpret_cast<float*>(row + slice.layer.columns)[column / CCL_MOE_GROUP] = scale;
        });
  });
}

/// With `rows_at_home`, all tokens go to this rank's letter to itself. Returns whether the round could begin.
template <class T>
CCL_DEVICE bool send_tokens(moe_slice& slice, const T* tokens, const int32_t* expert_ids, uint32_t count,
                            bool rows_at_home) {
  // This brings the first tokens into the L1, from where each slot that carries one reads it.
  const row_walk& walk = slice.wide;
  uint32_t word = 0;
  if (walk.row < count && walk.column < walk.width)
    word = hint::load_now(reinterpret_cast<const uint32_t*>(slice.part_of(tokens, walk.row)) + 4 * walk.column);
  moe_router router(slice, expert_ids, count, rows_at_home);
  if (!slice.exchange.begin()) return false;
  hint::keep(word);

  row_move* moves = slice.scratch.rows.at;
  const uint32_t each = rows_at_home ? 1 : slice.top_k;
  const auto carry = [&](uint32_t token, char* row) {
    if (rows_at_home && slice.slot > 0) return;
    if (rows_at_home) row = slice.row_of(slice.letter_to(slice.layer.exchange.team.rank), token);
    const auto* from = reinterpret_cast<const char*>(slice.part_of(tokens, token));
    moves[rows_at_home ? slice.token : threadIdx.x] = {row != nullptr ? from : nullptr, {row}};
  };
  router.route(carry, [&](uint32_t first, uint32_t some) {
    if (slice.layer.config.fp8) return send_as_fp8(slice, tokens + size_t{first} * slice.hidden, some, moves, each);
    walk.copy<false>(moves, some * each);
  });
  slice.exchange.send([&](int member, auto post) { router.post_letter(member, post); });
  return true;
}

}  // namespace ccl::fused::parts
