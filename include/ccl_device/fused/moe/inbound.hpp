// The receiving half of a dispatch: from the members' letters to rows that are packed by expert.
#pragma once

#include <ccl_device/fused/moe/slice.hpp>

namespace ccl::fused::parts {

/// The threads that do not count bring the first entries and the first row of some letters into the L1.
CCL_DEVICE void fetch_letters(const moe_slice& slice) {
  const uint32_t first_idle = (slice.layer.localExperts + 31) / 32, wave = threadIdx.x / 32, member = wave - first_idle;
  if (member >= slice.members || wave == blockDim.x / 32 - 1) return;
  const auto word_at = [](const char* from) { return hint::load_now(reinterpret_cast<const uint32_t*>(from)); };
  const char* letter = slice.letter_from(member);
  const uint32_t offset = threadIdx.x % 32 * 32, row_bytes = slice.layer.rowBytes;
  const uint32_t entry = offset < 96 ? word_at(letter + slice.layer.entriesAt + offset) : 0;
  const uint32_t first = offset < row_bytes ? word_at(slice.row_of(letter, 0) + offset) : 0;
  const uint32_t second = offset + 1024 < row_bytes ? word_at(slice.row_of(letter, 0) + offset + 1024) : 0;
  hint::keep(entry ^ first ^ second);
}

/// Finds where each member's rows for each expert begin, and writes the experts' `counts` unless that is null. Returns,
/// in every thread, whether they all fit. If not, it has stopped the communicator.
CCL_DEVICE bool count_arrivals(const moe_slice& slice, int32_t* counts) {
  moe_arrivals& arrivals = slice.scratch.arrivals;
  const cclMoeHandle& layer = slice.layer;
  char* const first_letter = slice.letter_from(0);
  if (threadIdx.x == blockDim.x - 1) {
    arrivals.entries = slice.notes().entries =
        scan(&moe_slice::head_of(first_letter).entries, slice.members, layer.letterBytes, arrivals.earlier, 1);
  }
  bool overflows = false;
  spread(layer.localExperts, [&](uint32_t expert) {
    const uint32_t total = scan(moe_slice::counts_of(first_letter) + expert, slice.members, layer.letterBytes,
                                arrivals.earlier_of_expert + expert, layer.localExperts);
    if (counts != nullptr) counts[expert] = static_cast<int32_t>(total);
    if (!CCL_UNLIKELY(total > static_cast<uint32_t>(layer.config.capacity))) return;
    overflows = true;
    stop(slice.exchange.comm, ncclInvalidArgument,
         "MoE dispatch found that expert {} has {} tokens, but a capacity of {}",
         layer.exchange.team.rank * layer.localExperts + expert, total, layer.config.capacity);
  });
  fetch_letters(slice);
  if (!ncclCoopCta{}.sync_or(overflows)) return true;
  if (threadIdx.x == 0) slice.notes().entries = 0;  // A combine may follow, and there are no origins for it.
  return false;
}

/// Where entry `i` comes from and goes to.
CCL_DEVICE cclMoeOrigin origin_of(const moe_slice& slice, uint32_t i) {
  const moe_arrivals& arrivals = slice.scratch.arrivals;
  const cclMoeHandle& layer = slice.layer;
  uint32_t member = 0;
  for (uint32_t end = slice.members; end - member > 1;) {
    const uint32_t middle = (member + end) / 2;
    (arrivals.earlier[middle] <= i ? member : end) = middle;
  }
  char* letter = slice.letter_from(member);
  const uint32_t number = i - arrivals.earlier[member];
  const cclMoeEntry entry = slice.entries_of(letter)[number];
  const cclMoeHead head = moe_slice::head_of(letter);
  const uint32_t position = arrivals.earlier_of_expert[member * layer.localExperts + entry.expert] + entry.position;
  return {entry.expert * static_cast<uint32_t>(layer.config.capacity) + position,
          head.firstReturn + number,
          static_cast<uint16_t>(member),
          entry.row,
          entry.token,
          static_cast<uint16_t>(head.tokens)};
}

/// It also notes the sources and the origins. `scales` is for a layer with fp8.
CCL_DEVICE void pack_rows(const moe_slice& slice, char* rows, uint32_t element_bytes, float* scales) {
  const cclMoeHandle& layer = slice.layer;
  const uint32_t entries = slice.scratch.arrivals.entries;
  spread_backwards(slice.members, [&](uint32_t member) {
    const cclMoeHead head = moe_slice::head_of(slice.letter_from(member));
    cclMoeSource& source = slice.sources()[member];
    source.entries = head.entries;
    source.firstReturn = head.firstReturn;
    source.firstEntry = slice.scratch.arrivals.earlier[member];
  });
  const auto arrived = [&](const cclMoeOrigin& origin) -> const char* {
    const char* letter = slice.letter_from(origin.member);
    if (moe_slice::head_of(slice.letter_from(origin.member)).rowsAtHome != 0)
      letter = slice.exchange.inbox_of(origin.member) + origin.member * layer.letterBytes;
    return slice.row_of(letter, origin.row);
  };
  const auto find_row = [&](uint32_t i) {
    const cclMoeOrigin origin = origin_of(slice, i);
    const row_move move = {arrived(origin),
                           {rows + (size_t{origin.packedRow} * slice.hidden + slice.first_column) * element_bytes}};
    slice.origins()[i] = origin;
    return move;
  };
  visit_all(slice.scratch.rows, entries, find_row,
            [&](const row_move* moves, uint32_t some) { slice.packed.copy<false>(moves, some); });
  if (!layer.config.fp8) return;

  __syncthreads();
  const auto groups = [](uint32_t columns) { return (columns + CCL_MOE_GROUP - 1) / CCL_MOE_GROUP; };
  const auto find_scales = [&](uint32_t i) {
    const cclMoeOrigin origin = slice.origins()[i];
    float* to = scales + size_t{origin.packedRow} * groups(slice.hidden) + groups(slice.first_column);
    return row_move{arrived(origin) + layer.columns, {reinterpret_cast<char*>(to)}};
  };
  const row_walk walk(groups(slice.columns));
  visit_all(slice.scratch.rows, entries, find_scales, [&](const row_move* moves, uint32_t some) {
    walk.copy<float, 4>(
        moves, some, [](const char* from) { return *reinterpret_cast<const float*>(from); },
        [](char* to, float scale) { *reinterpret_cast<float*>(to) = scale; });
  });
}

}  // namespace ccl::fused::parts
