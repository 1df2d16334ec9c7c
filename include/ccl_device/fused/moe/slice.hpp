// A block's part of a layer: its columns of every row, and its notes. Blocks share nothing, so each is a whole layer
// with short rows. That spreads one token over the grid, and keeps it balanced however the tokens are routed.
#pragma once

#include <ccl_host/moe.h>

#include <ccl_device/exchange.hpp>
#include <ccl_device/fused/moe/loops.hpp>

namespace ccl::fused::parts {

/// A block's counters, in shared memory.
struct moe_tallies {
  /// For each expert and then each member: which of some tokens go there, a bit each, and how many earlier ones do.
  uint32_t masks[2 * CCL_MOE_MAX_EXPERTS];
  uint32_t counts[2 * CCL_MOE_MAX_EXPERTS];
  /// For each member: its entries, and those of the members before it.
  uint32_t entries[CCL_MOE_MAX_EXPERTS];
  uint32_t earlier[CCL_MOE_MAX_EXPERTS];
};

CCL_DEVICE moe_tallies& shared_tallies() {
  __shared__ moe_tallies tallies;
  return tallies;
}

struct moe_slice {
  const cclMoeHandle& layer;
  exchange_session<ncclCoopCta> exchange;
  const uint32_t members, hidden, top_k;
  const uint32_t first_column, columns;

  CCL_DEVICE moe_slice(const ncclDevComm& comm, const cclMoeHandle& handle, uint32_t index, purpose what)
      : layer(handle),
        exchange(ncclCoopCta{}, comm, handle.exchange, index, what),
        members(handle.exchange.team.nRanks),
        hidden(handle.config.hidden),
        top_k(handle.config.topK),
        first_column(index * handle.columns),
        columns(hidden - first_column < handle.columns ? hidden - first_column : handle.columns),
        notes_(static_cast<char*>(ncclGetResourceBufferLocalPointer(comm, handle.exchange.bufHandle)) + handle.notesAt +
               index * handle.notesBytes) {}

  CCL_DEVICE cclMoeNotes& notes() const { return *reinterpret_cast<cclMoeNotes*>(notes_); }
  CCL_DEVICE cclMoeSource* sources() const { return reinterpret_cast<cclMoeSource*>(&notes() + 1); }
  CCL_DEVICE cclMoeChoice* choices() const { return reinterpret_cast<cclMoeChoice*>(notes_ + layer.choicesAt); }
  CCL_DEVICE cclMoeOrigin* origins() const { return reinterpret_cast<cclMoeOrigin*>(notes_ + layer.originsAt); }

  /// This rank's letter to a member, and a member's to this rank.
  CCL_DEVICE char* letter_to(uint32_t member) const {
    return exchange.place(static_cast<int>(member), layer.exchange.team.rank * layer.letterBytes,
                          member * layer.letterBytes);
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

  /// This block's columns of a row of a user's array.
  template <class T>
  CCL_DEVICE T* part_of(T* array, uint32_t row) const {
    return array + size_t{row} * hidden + first_column;
  }

 private:
  char* const notes_;
};

}  // namespace ccl::fused::parts
