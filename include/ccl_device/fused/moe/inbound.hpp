// The receiving half of a dispatch: from the members' letters to rows that are packed by expert.
#pragma once

#include <ccl_device/fused/moe/slice.hpp>

namespace ccl::fused::parts {

/// Finds where each member's rows for each expert begin, and writes the experts' `counts` unless that is null. Returns,
/// in every thread, whether they all fit. If not, it has stopped the communicator.
CCL_DEVICE bool count_arrivals(const moe_slice& slice, moe_tallies& tallies, int32_t* counts) {
  const cclMoeHandle& layer = slice.layer;
  spread_backwards(slice.members, [&](uint32_t member) {
    const cclMoeHead head = moe_slice::head_of(slice.letter_from(member));
    const uint32_t earlier =
        add_up(member, [&](uint32_t other) { return moe_slice::head_of(slice.letter_from(other)).entries; });
    tallies.entries[member] = head.entries;
    tallies.earlier[member] = earlier;
    cclMoeSource& source = slice.sources()[member];
    source.entries = head.entries;
    source.firstReturn = head.firstReturn;
    source.firstEntry = earlier;
    if (member == slice.members - 1) slice.notes().entries = earlier + head.entries;
  });

  bool overflows = false;
  spread(layer.localExperts, [&](uint32_t expert) {
    uint32_t total = 0;
    const auto count_of = [&](uint32_t member) { return moe_slice::counts_of(slice.letter_from(member))[expert]; };
    in_batches<8>(0, slice.members, 1, count_of, [&](uint32_t member, uint32_t count) {
      tallies.counts[member * layer.localExperts + expert] = total;
      total += count;
    });
    if (counts != nullptr) counts[expert] = static_cast<int32_t>(total);
    if (total <= static_cast<uint32_t>(layer.config.capacity)) return;
    overflows = true;
    stop(slice.exchange.comm, ncclInvalidArgument,
         "MoE dispatch found that expert {} has {} tokens, but a capacity of {}",
         layer.exchange.team.rank * layer.localExperts + expert, total, layer.config.capacity);
  });
  if (!ncclCoopCta{}.sync_or(overflows)) return true;
  if (threadIdx.x == 0) slice.notes().entries = 0;  // A combine may follow, and there are no origins for it.
  return false;
}

/// Where entry `i` comes from and goes to.
CCL_DEVICE cclMoeOrigin origin_of(const moe_slice& slice, const moe_tallies& tallies, uint32_t i) {
  const cclMoeHandle& layer = slice.layer;
  uint32_t member = 0;
  for (uint32_t end = slice.members; end - member > 1;) {
    const uint32_t middle = (member + end) / 2;
    (tallies.earlier[middle] <= i ? member : end) = middle;
  }
  char* letter = slice.letter_from(member);
  const uint32_t number = i - tallies.earlier[member];
  const cclMoeEntry entry = slice.entries_of(letter)[number];
  const uint32_t position = tallies.counts[member * layer.localExperts + entry.expert] + entry.position;
  return {entry.expert * static_cast<uint32_t>(layer.config.capacity) + position,
          moe_slice::head_of(letter).firstReturn + number, member, entry.row};
}

/// It also notes the origins. `scales` is for a layer with fp8.
CCL_DEVICE void pack_rows(const moe_slice& slice, const moe_tallies& tallies, char* rows, size_t element_bytes,
                          float* scales) {
  const cclMoeHandle& layer = slice.layer;
  const uint32_t entries = tallies.earlier[slice.members - 1] + tallies.entries[slice.members - 1];
  const auto arrived = [&](const cclMoeOrigin& origin) -> const char* {
    const char* letter = slice.letter_from(origin.member);
    if (moe_slice::head_of(slice.letter_from(origin.member)).rowsAtHome != 0)
      letter = slice.exchange.inbox_of(static_cast<int>(origin.member)) + origin.member * layer.letterBytes;
    return slice.row_of(letter, origin.row);
  };
  copy_rows<false>(entries, slice.columns * element_bytes, [&](uint32_t i) {
    const cclMoeOrigin origin = slice.origins()[i] = origin_of(slice, tallies, i);
    return row_table::entry{arrived(origin),
                            {rows + (size_t{origin.packedRow} * slice.hidden + slice.first_column) * element_bytes}};
  });
  if (!layer.config.fp8) return;

  const auto groups = [](uint32_t columns) { return (columns + CCL_MOE_GROUP - 1) / CCL_MOE_GROUP; };
  const auto find_scales = [&](uint32_t i) {
    const cclMoeOrigin origin = slice.origins()[i];
    float* to = scales + size_t{origin.packedRow} * groups(slice.hidden) + groups(slice.first_column);
    return row_table::entry{arrived(origin) + layer.columns, {reinterpret_cast<char*>(to)}};
  };
  copy_rows<float>(
      entries, groups(slice.columns), find_scales,
      [](const char* from) { return *reinterpret_cast<const float*>(from); },
      [](char* to, float scale) { *reinterpret_cast<float*>(to) = scale; });
}

}  // namespace ccl::fused::parts
