// A block's part of a layer: its columns of every row, and its notes. Blocks share nothing, so each is a whole layer
// with short rows. That spreads one token over the grid, and keeps it balanced however the tokens are routed.
#pragma once

#include <ccl_host/moe.h>

#include <ccl_device/exchange.hpp>
#include <ccl_device/fused/parts.hpp>

namespace ccl::fused::parts {

/// Rows are copied in these.
using unit = packed_floats<float, 4>;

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

/// The rows at hand, in shared memory. Looking them up once keeps all else out of the loops that move them.
struct row_table {
  static constexpr uint32_t kRows = 512;

  struct alignas(16) entry {
    /// Null for a row that is left out.
    const char* from;
    union {
      char* to;
      float weight;
    };
  } at[kRows];
};

CCL_DEVICE row_table& shared_rows() {
  __shared__ row_table rows;
  return rows;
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

/// Calls `step(i)` for each i below `count`, on the block's threads in turn.
template <class Step>
CCL_DEVICE void spread(uint32_t count, Step step) {
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) step(i);
}

/// The same from the last thread down, which runs beside a short `spread`.
template <class Step>
CCL_DEVICE void spread_backwards(uint32_t count, Step step) {
  for (uint32_t i = blockDim.x - 1 - threadIdx.x; i < count; i += blockDim.x) step(i);
}

/// Copies `count` Units of each row below `rows`, whose two places `find(row)` gives, once. It synchronizes the block.
template <class Unit, class Find, class Load, class Store>
CCL_DEVICE void copy_rows(uint32_t rows, uint32_t count, Find find, Load load, Store store) {
  row_table& table = shared_rows();
  // A thread keeps its column, unless a row is wider than the block.
  const uint32_t across = count < blockDim.x ? count : blockDim.x, down = blockDim.x / across;
  CCL_NO_UNROLL
  for (uint32_t first = 0; first < rows; first += row_table::kRows) {
    const uint32_t some = rows - first < row_table::kRows ? rows - first : row_table::kRows;
    spread(some, [&](uint32_t i) { table.at[i] = find(first + i); });
    __syncthreads();
    CCL_NO_UNROLL
    for (uint32_t i = threadIdx.x % across; i < count && threadIdx.x < across * down; i += across) {
      const auto fetch = [&](uint32_t row) {
        const char* from = table.at[row].from;
        return from != nullptr ? load(from + i * sizeof(Unit)) : Unit{};
      };
      in_batches<4>(threadIdx.x / across, some, down, fetch, [&](uint32_t row, const Unit& value) {
        if (table.at[row].from != nullptr) store(table.at[row].to + i * sizeof(Unit), value);
      });
    }
    __syncthreads();
  }
}

/// Whole units. With `Once`, nothing else will read the sources.
template <bool Once, class Find>
CCL_DEVICE void copy_rows(uint32_t rows, size_t bytes, Find find) {
  const auto load = [](const char* from) {
    return Once ? unit::load_once(reinterpret_cast<const float*>(from))
                : unit::load(reinterpret_cast<const float*>(from));
  };
  copy_rows<unit>(rows, static_cast<uint32_t>(bytes / sizeof(unit)), find, load,
                  [](char* to, const unit& value) { value.store(reinterpret_cast<float*>(to)); });
}

/// The sum of `term(i)` for i below `count`.
template <class Term>
CCL_DEVICE uint32_t add_up(uint32_t count, Term term) {
  uint32_t total = 0;
  in_batches<8>(0, count, 1, term, [&](uint32_t /*i*/, uint32_t next) { total += next; });
  return total;
}

}  // namespace ccl::fused::parts
