// A block's part of a layer: its columns of every row, and its notes. Blocks share nothing, so each is a whole layer
// with short rows. That spreads one token over the grid, and keeps it balanced however the tokens are routed.
#pragma once

#include <ccl_host/moe.h>

#include <ccl_device/exchange.hpp>
#include <ccl_device/fused/moe/loops.hpp>

namespace ccl::fused::parts {

/// At the sender of a dispatch.
struct moe_tallies {
  /// For each expert and then each member: which of some tokens go there, a bit each, and how many earlier ones do.
  uint32_t masks[2 * CCL_MOE_MAX_EXPERTS];
  uint16_t counts[2 * CCL_MOE_MAX_EXPERTS];
  /// For each member.
  uint32_t entries[CCL_MOE_MAX_EXPERTS];
  char* letters[CCL_MOE_MAX_EXPERTS];
  /// The expert of each slot at hand that has an entry.
  uint16_t entered[row_table::kRows];
};

/// At its receiver: how many entries come before each member's, for each expert and for any; and how many there are.
struct moe_arrivals {
  uint32_t earlier_of_expert[CCL_MOE_MAX_EXPERTS];
  uint32_t earlier[CCL_MOE_MAX_EXPERTS];
  uint32_t entries;
};

/// The rows of a part of a combine, among some of its entries.
struct moe_picks {
  static constexpr uint32_t kMost = 1280;
  row_move at[kMost];
  uint32_t count;
};

/// A block's shared memory.
struct moe_scratch {
  row_table rows;
  /// In a combine: each member's outputs, or null.
  const void* lent[CCL_MAX_LSA_RANKS];
  union {
    moe_tallies tallies;
    moe_arrivals arrivals;
    moe_picks picks;
  };
};

CCL_DEVICE moe_scratch* shared_scratch() {
  __shared__ moe_scratch scratch;
  return &scratch;
}

/// What a thread knows before it reads any memory. It keeps divisions off the way of a small call.
struct moe_plan {
  /// In a word of a mask.
  static constexpr uint32_t kBits = 32;

  const cclMoeHandle& layer;
  moe_scratch& scratch;
  const uint32_t members, hidden, top_k;
  uint32_t first_column, columns;
  /// So many tokens are routed at a time, with a thread for each slot. This thread's is one of its token's.
  uint32_t routed, token, slot;
  /// Over rows of the layer's type, and over those that experts get.
  row_walk wide, packed;
  /// In an inbox.
  size_t own_letter_at;

  /// For any index, block and handle, but of use only if they suit each other.
  CCL_DEVICE moe_plan(const ncclDevComm& comm, const cclMoeHandle& handle, uint32_t index, uint32_t element_bytes)
      : layer(handle),
        scratch(*hint::ready_shared(shared_scratch())),
        members(at_least_1(handle.exchange.team.nRanks)),
        hidden(handle.config.hidden),
        top_k(at_least_1(handle.config.topK)),
        first_column(index * handle.columns),
        columns(min{}(hidden - first_column, handle.columns)),
        routed(min{}(min{}(blockDim.x, row_table::kRows) / top_k,
                     2 * CCL_MOE_MAX_EXPERTS / (handle.config.experts + members) * kBits)),
        token(threadIdx.x / top_k),
        slot(threadIdx.x % top_k),
        wide(columns * element_bytes / sizeof(unit)),
        packed(handle.config.fp8 ? row_walk(columns / sizeof(unit)) : wide),
        own_letter_at(static_cast<uint32_t>(handle.exchange.team.rank) * handle.letterBytes),
        per_member_((1U << 31) / at_least_1(handle.localExperts) + 1),
        notes_(static_cast<char*>(ncclGetResourceBufferLocalPointer(comm, handle.exchange.bufHandle)) + handle.notesAt +
               index * handle.notesBytes) {
    hint::ready(first_column, columns, routed, token, slot, own_letter_at, per_member_, notes_);
    hint::ready(wide.across, wide.down, wide.row, wide.column, packed.across, packed.down, packed.row, packed.column);
  }

  CCL_DEVICE uint32_t member_of(uint32_t expert) const { return uint64_t{2 * expert} * per_member_ >> 32; }

  CCL_DEVICE cclMoeNotes& notes() const { return *table_at<cclMoeNotes>(0); }
  CCL_DEVICE cclMoeSource* sources() const { return table_at<cclMoeSource>(sizeof(cclMoeNotes)); }
  CCL_DEVICE cclMoeChoice* choices() const { return table_at<cclMoeChoice>(layer.choicesAt); }
  CCL_DEVICE cclMoeOrigin* origins() const { return table_at<cclMoeOrigin>(layer.originsAt); }

  /// This block's columns of a row of a user's array.
  template <class T>
  CCL_DEVICE T* part_of(T* array, uint32_t row) const {
    return array + size_t{row} * hidden + first_column;
  }

 private:
  CCL_DEVICE static uint32_t at_least_1(int count) { return count > 0 ? count : 1; }

  template <class T>
  CCL_DEVICE T* table_at(size_t offset) const {
    return hint::global(reinterpret_cast<T*>(notes_ + offset));
  }

  /// The inverse of `localExperts`, in 31 bits.
  uint32_t per_member_;
  char* notes_;
};

/// A plan, and a round of its exchange.
struct moe_slice : moe_plan {
  exchange_session<ncclCoopCta> exchange;

  CCL_DEVICE moe_slice(const moe_plan& plan, const ncclDevComm& comm, uint32_t index, purpose what)
      : moe_plan(plan), exchange(ncclCoopCta{}, comm, plan.layer.exchange, index, what) {}

  /// This rank's letter to a member, and a member's to this rank.
  CCL_DEVICE char* letter_to(uint32_t member) const {
    return hint::global(exchange.place(static_cast<int>(member), own_letter_at, member * layer.letterBytes));
  }
  CCL_DEVICE char* letter_from(uint32_t member) const { return exchange.inbox() + member * layer.letterBytes; }

  CCL_DEVICE static cclMoeHead& head_of(char* letter) { return *reinterpret_cast<cclMoeHead*>(letter); }
  CCL_DEVICE static uint32_t* counts_of(char* letter) { return reinterpret_cast<uint32_t*>(&head_of(letter) + 1); }
  CCL_DEVICE cclMoeEntry* entries_of(char* letter) const {
    return reinterpret_cast<cclMoeEntry*>(letter + layer.entriesAt);
  }
  template <class Byte>
  CCL_DEVICE Byte* row_of(Byte* letter, uint32_t row) const {
    return letter + layer.rowsAt + size_t{row} * layer.rowBytes;
  }
};

}  // namespace ccl::fused::parts
