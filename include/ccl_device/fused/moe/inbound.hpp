// The receiving half of a dispatch: from the members' letters to rows that are packed by expert.
#pragma once

#include <ccl_device/fused/moe/slice.hpp>

namespace ccl::fused::parts {

/// Finds where each member's rows for each expert begin, and writes the experts' `counts` unless that is null. Returns,
/// in every thread, whether they all fit. If not, it has stopped the communicator.
CCL_DEVICE bool count_arrivals(const moe_slice& slice, moe_tallies& tallies, int32_t* counts) {
  const cclMoeHandle& layer = slice.layer;
  const uint32_t each = layer.localExperts;
  spread(slice.members,
         [&](uint32_t member) { tallies.entries[member] = moe_slice::head_of(slice.letter_from(member)).entries; });
  spread(layer.config.experts,
         [&](uint32_t i) { tallies.counts[i] = moe_slice::counts_of(slice.letter_from(i / each))[i % each]; });
  __syncthreads();

  bool overflows = false;
  spread(each, [&](uint32_t expert) {
    uint32_t total = 0;
    for (uint32_t member = 0; member < slice.members; ++member) {
      uint32_t& count = tallies.counts[member * each + expert];
      total += count;
      count = total - count;
    }
    if (counts != nullptr) counts[expert] = static_cast<int32_t>(total);
    if (total <= static_cast<uint32_t>(layer.config.capacity)) return;
    overflows = true;
    stop(slice.exchange.comm, ncclInvalidArgument,
         "MoE dispatch found that expert {} has {} tokens, but a capacity of {}",
         layer.exchange.team.rank * each + expert, total, layer.config.capacity);
  });
  count_earlier_entries(tallies, slice.members);
  return !ncclCoopCta{}.sync_or(overflows);
}

/// Notes where each entry comes from and goes to, and gives their number.
CCL_DEVICE uint32_t note_origins(const moe_slice& slice, const moe_tallies& tallies) {
  const cclMoeHandle& layer = slice.layer;
  const uint32_t entries = tallies.earlier[slice.members - 1] + tallies.entries[slice.members - 1];
  spread(entries, [&](uint32_t i) {
    uint32_t member = 0;
    for (uint32_t end = slice.members; end - member > 1;) {
      const uint32_t middle = (member + end) / 2;
      (tallies.earlier[middle] <= i ? member : end) = middle;
    }
    char* letter = slice.letter_from(member);
    const uint32_t number = i - tallies.earlier[member];
    const cclMoeEntry entry = slice.entries_of(letter)[number];
    const uint32_t position = tallies.counts[member * layer.localExperts + entry.expert] + entry.position;
    slice.origins()[i] = {entry.expert * static_cast<uint32_t>(layer.config.capacity) + position,
                          moe_slice::head_of(letter).firstReturn + number, member, entry.row};
  });
  spread(slice.members, [&](uint32_t member) {
    slice.sources()[member] = {moe_slice::head_of(slice.letter_from(member)), tallies.earlier[member]};
  });
  if (threadIdx.x == 0) slice.notes().entries = entries;
  __syncthreads();
  return entries;
}

/// `scales` is for a layer with fp8.
CCL_DEVICE void pack_rows(const moe_slice& slice, uint32_t entries, char* rows, size_t element_bytes, float* scales) {
  const auto arrived = [&](uint32_t i) {
    const cclMoeOrigin origin = slice.origins()[i];
    return slice.row_of(slice.letter_from(origin.member), origin.row);
  };
  const auto packed = [&](uint32_t i) { return size_t{slice.origins()[i].packedRow}; };
  copy_rows<unit>(entries, slice.columns * element_bytes / sizeof(unit), arrived,
                  [&](uint32_t i) { return rows + (packed(i) * slice.hidden + slice.first_column) * element_bytes; });
  if (!slice.layer.config.fp8) return;
  const auto groups = [](uint32_t columns) { return (columns + CCL_MOE_GROUP - 1) / CCL_MOE_GROUP; };
  copy_rows<float>(
      entries, groups(slice.columns), [&](uint32_t i) { return arrived(i) + slice.layer.columns; },
      [&](uint32_t i) { return scales + packed(i) * groups(slice.hidden) + groups(slice.first_column); });
}

}  // namespace ccl::fused::parts
