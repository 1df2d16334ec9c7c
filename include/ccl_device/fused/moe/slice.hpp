// A block's part of a layer: its columns of every row, and its notes. Blocks share nothing, so each is a whole layer
// with short rows. That spreads one token over the grid, and keeps it balanced however the tokens are routed.
#pragma once

#include <ccl_host/moe.h>

#include <ccl_device/exchange.hpp>
#include <ccl_device/fused/parts.hpp>

namespace ccl::fused::parts {

/// Rows are copied in these.
using unit = uint4;

/// A block's counters, in shared memory.
struct moe_tallies {
  /// For each expert and then each member: which of 32 tokens go there, and how many earlier ones do.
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
  /// For each slot, the row of the inbox in which its expert's output comes back, or -1.
  CCL_DEVICE int32_t* returns() const { return reinterpret_cast<int32_t*>(notes_ + layer.returnsAt); }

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
  CCL_DEVICE char* row_of(char* letter, uint32_t row) const {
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

/// Calls `step(i)` for each i below `count`, on the block's threads in turn.
template <class Step>
CCL_DEVICE void spread(uint32_t count, Step step) {
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) step(i);
}

/// Copies `count` Units from `from(row)` to `to(row)`, for each row below `rows`.
template <class Unit, class From, class To>
CCL_DEVICE void copy_rows(uint32_t rows, uint32_t count, From from, To to) {
  struct move {
    Unit value;
    Unit* to;
  };
  const auto load = [&](uint32_t i) {
    return move{reinterpret_cast<const Unit*>(from(i / count))[i % count],
                reinterpret_cast<Unit*>(to(i / count)) + i % count};
  };
  in_batches<4>(threadIdx.x, rows * count, blockDim.x, load, [](uint32_t, const move& next) { *next.to = next.value; });
}

/// Fills `earlier` from `entries`.
CCL_DEVICE void count_earlier_entries(moe_tallies& tallies, uint32_t members) {
  spread(members, [&](uint32_t member) {
    uint32_t earlier = 0;
    for (uint32_t other = 0; other < member; ++other) earlier += tallies.entries[other];
    tallies.earlier[member] = earlier;
  });
  __syncthreads();
}

}  // namespace ccl::fused::parts
