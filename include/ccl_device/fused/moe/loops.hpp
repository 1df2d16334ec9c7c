// A block's loops over short lists, and over rows that lie scattered.
#pragma once

#include <ccl_device/fused/parts.hpp>

namespace ccl::fused::parts {

/// Rows are copied in these.
using unit = packed_floats<float, 4>;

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
