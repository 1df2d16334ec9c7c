// The sending half of a dispatch. A token goes once to each member that has any of its experts.
#pragma once

#include <ccl_device/fused/moe/slice.hpp>
#include <ccl_device/tile_reduce.hpp>

namespace ccl::fused::parts {

/// Writes the letters but for their rows, and notes each slot's choice. Every block finds the same positions.
class moe_router {
  /// The bits of a mask.
  static constexpr uint32_t kAtOnce = 32;

 public:
  CCL_DEVICE moe_router(const moe_slice& slice, const int32_t* expert_ids)
      : slice_(slice),
        tallies_(shared_tallies()),
        ids_(expert_ids),
        experts_(slice.layer.config.experts),
        each_(slice.layer.localExperts) {}

  CCL_DEVICE void route(uint32_t tokens) const {
    const uint32_t keys = experts_ + slice_.members;
    spread(keys, [&](uint32_t key) { tallies_.masks[key] = tallies_.counts[key] = 0; });
    spread(slice_.members, [&](uint32_t member) { tallies_.entries[member] = 0; });
    __syncthreads();
    for (uint32_t first = 0; first < tokens; first += kAtOnce) {
      const uint32_t slots = (tokens - first < kAtOnce ? tokens - first : kAtOnce) * slice_.top_k;
      spread(slots, [&](uint32_t i) { mark(first * slice_.top_k + i); });
      __syncthreads();
      spread(slots, [&](uint32_t i) { slice_.choices()[first * slice_.top_k + i] = choose(first * slice_.top_k + i); });
      __syncthreads();
      spread(keys, [&](uint32_t key) {
        tallies_.counts[key] += __popc(tallies_.masks[key]);
        tallies_.masks[key] = 0;
      });
      __syncthreads();
    }
    count_earlier_entries(tallies_, slice_.members);
    conclude(tokens);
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
  CCL_DEVICE void mark(uint32_t slot) const {
    const int32_t id = ids_[slot];
    const uint32_t token = slot / slice_.top_k;
    if (static_cast<uint32_t>(id) < experts_) {
      atomicOr(&tallies_.masks[id], 1U << token % kAtOnce);
      atomicOr(&tallies_.masks[experts_ + id / each_], 1U << token % kAtOnce);
    } else if (id != -1) {
      stop(slice_.exchange.comm, ncclInvalidArgument,
           "MoE dispatch found expert {} in slot {} of token {}, but the experts are 0 to {}, and -1 masks a slot", id,
           slot % slice_.top_k, token, experts_ - 1);
    }
  }

  /// How many earlier tokens go to an expert or a member.
  CCL_DEVICE uint16_t place_in(uint32_t key, uint32_t token) const {
    return static_cast<uint16_t>(tallies_.counts[key] + __popc(tallies_.masks[key] & ((1U << token % kAtOnce) - 1)));
  }

  CCL_DEVICE cclMoeChoice choose(uint32_t slot) const {
    const auto id = static_cast<uint32_t>(ids_[slot]);
    const uint32_t token = slot / slice_.top_k, k = slot % slice_.top_k, member = id / each_;
    cclMoeChoice choice = {nullptr, -1, static_cast<uint16_t>(k), 0};
    if (id >= experts_) return choice;
    choice.member = static_cast<int16_t>(member);
    bool carries = true;
    for (uint32_t before = k; before-- > 0;) {
      const auto other = static_cast<uint32_t>(ids_[slot - k + before]);
      carries &= other - member * each_ >= each_;
      if (other == id) choice.twin = static_cast<uint16_t>(before);
    }
    if (choice.twin != k) return choice;

    char* letter = slice_.letter_to(member);
    const uint16_t row = place_in(experts_ + member, token);
    choice.entry = atomicAdd(&tallies_.entries[member], 1U);
    slice_.entries_of(letter)[choice.entry] = {static_cast<uint16_t>(id % each_), place_in(id, token), row};
    if (carries) choice.row = slice_.row_of(letter, row);
    return choice;
  }

  CCL_DEVICE void conclude(uint32_t tokens) const {
    spread(slice_.members, [&](uint32_t member) {
      moe_slice::head_of(slice_.letter_to(member)) = {tallies_.entries[member], tallies_.earlier[member]};
    });
    spread(experts_,
           [&](uint32_t id) { moe_slice::counts_of(slice_.letter_to(id / each_))[id % each_] = tallies_.counts[id]; });
    spread(tokens * slice_.top_k, [&](uint32_t slot) {
      const cclMoeChoice twin = slice_.choices()[slot - slot % slice_.top_k + slice_.choices()[slot].twin];
      slice_.returns()[slot] = twin.member < 0 ? -1 : static_cast<int32_t>(tallies_.earlier[twin.member] + twin.entry);
    });
    if (threadIdx.x == 0) slice_.notes().tokens = tokens;
  }

  const moe_slice& slice_;
  moe_tallies& tallies_;
  const int32_t* ids_;
  const uint32_t experts_;
  /// Experts of a member.
  const uint32_t each_;
};

/// Calls `store(row)` with each row of a letter that a token goes to.
template <class Store>
CCL_DEVICE void fan_out(const moe_slice& slice, uint32_t token, Store store) {
  const cclMoeChoice* choices = slice.choices() + token * slice.top_k;
  in_batches<4>(
      0, slice.top_k, 1, [&](uint32_t k) { return choices[k].row; },
      [&](uint32_t /*k*/, char* row) {
        if (row != nullptr) store(row);
      });
}

template <class T>
CCL_DEVICE void send_as_they_are(const moe_slice& slice, const T* tokens, uint32_t count) {
  const uint32_t units = slice.columns * sizeof(T) / sizeof(unit);
  const auto load = [&](uint32_t i) {
    return reinterpret_cast<const unit*>(slice.part_of(tokens, i / units))[i % units];
  };
  in_batches<2>(threadIdx.x, count * units, blockDim.x, load, [&](uint32_t i, const unit& value) {
    fan_out(slice, i / units, [&](char* row) { reinterpret_cast<unit*>(row)[i % units] = value; });
  });
}

template <class T>
CCL_DEVICE void send_as_fp8(const moe_slice& slice, const T* tokens, uint32_t count) {
  constexpr int kLanes = CCL_MOE_GROUP / kRun;
  const uint32_t runs = (slice.columns + CCL_MOE_GROUP - 1) / CCL_MOE_GROUP * kLanes;
  // A lane past the row's end repeats its group's first run, which leaves the peak alone.
  const auto column_of = [&](uint32_t i) {
    const uint32_t column = i % runs * kRun;
    return column < slice.columns ? column : column - column % CCL_MOE_GROUP;
  };
  const auto load = [&](uint32_t i) { return load_floats<kRun>(slice.part_of(tokens, i / runs) + column_of(i)); };
  in_batches<2>(threadIdx.x, count * runs, blockDim.x, load, [&](uint32_t i, const run& values) {
    const float scale = fp8_scale(tile_reduce(ncclCoopTile<kLanes>{}, peak_of(values), max{}));
    const uint32_t column = i % runs * kRun;
    if (column >= slice.columns) return;
    const run scaled = times(values, 1 / scale);
    fan_out(slice, i / runs, [&](char* row) {
      store_floats(reinterpret_cast<fp8_e4m3*>(row) + column, scaled);
      if (i % kLanes == 0) reinterpret_cast<float*>(row + slice.layer.columns)[column / CCL_MOE_GROUP] = scale;
    });
  });
}

}  // namespace ccl::fused::parts
