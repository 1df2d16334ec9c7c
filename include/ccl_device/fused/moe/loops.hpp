// A block's loops over short lists, and over rows that lie scattered.
#pragma once

#include <ccl_device/fused/parts.hpp>

namespace ccl::fused::parts {

/// Calls `step(i)` for each i below `count`, on the block's threads in turn.
template <class Step>
CCL_DEVICE void spread(uint32_t count, Step step) {
  CCL_NO_UNROLL
  for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) step(i);
}

/// The same from the last thread down, which runs beside a short `spread`.
template <class Step>
CCL_DEVICE void spread_backwards(uint32_t count, Step step) {
  CCL_NO_UNROLL
  for (uint32_t i = blockDim.x - 1 - threadIdx.x; i < count; i += blockDim.x) step(i);
}

/// Adds up `count` words in global memory, 1 or more, that lie `stride` bytes apart. Every `step`-th of `sums` gets the
/// sum of the words before one. A short batch repeats its last word, which keeps it free of branches.
CCL_DEVICE uint32_t scan(const uint32_t* words, uint32_t count, size_t stride, uint32_t* sums, uint32_t step) {
  constexpr int kBatch = 8;
  const char* next = reinterpret_cast<const char*>(words);
  uint32_t total = 0, at = 0, loaded[kBatch] = {};
  CCL_NO_UNROLL
  for (int after = static_cast<int>(count) - 1; after >= 0; after -= kBatch) {
    CCL_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      loaded[i] = hint::load_now(reinterpret_cast<const uint32_t*>(next));
      next += i < after ? stride : 0;
    }
    CCL_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      sums[at] = total;
      if (i < after) at += step, total += loaded[i];
    }
  }
  return total + loaded[kBatch - 1];
}

/// Rows are copied in these.
using unit = packed_floats<float, 4>;

struct alignas(16) row_move {
  /// Null for a row that is left out.
  const char* from;
  union {
    char* to;
    float weight;
  };
};

/// Every `step`-th of `count` moves from `first` on, and then rows that are left out. With no branch among them, they
/// are read together.
template <uint32_t Batch>
CCL_DEVICE void read_moves(row_move (&batch)[Batch], const row_move* moves, uint32_t first, uint32_t step,
                           uint32_t count) {
  CCL_UNROLL
  for (uint32_t b = 0; b < Batch; ++b) {
    batch[b] = moves[min{}(first + b * step, count - 1)];
    if (first + b * step >= count) batch[b].from = nullptr;
  }
}

/// The rows at hand, in shared memory. Looking them up once keeps all else out of the loops that move them.
struct row_table {
  static constexpr uint32_t kRows = 512;
  row_move at[kRows];
};

/// A list of `rows` that passes through a table, `room` at a time.
class row_list {
 public:
  CCL_DEVICE row_list(row_table& table, uint32_t rows, uint32_t room = row_table::kRows)
      : table_(table), rows_(rows), room_(room) {}

  /// Calls `use(moves, first, count)` for the rows from `first` up to `end`, which follow those of the call before.
  /// `find(row)` gives a row's move. The table must be free at the first call.
  template <class Find, class Use>
  CCL_DEVICE void visit(uint32_t first, uint32_t end, Find find, Use use) {
    CCL_NO_UNROLL
    for (; first < end; first = held_end_) {
      if (end > held_end_) {
        if (held_end_ > 0) __syncthreads();
        held_first_ = first;
        held_end_ = min{}(rows_, first + room_);
        spread(held_end_ - first, [&](uint32_t i) { table_.at[i] = find(first + i); });
        __syncthreads();
      }
      use(table_.at + (first - held_first_), first, min{}(end, held_end_) - first);
    }
  }

 private:
  row_table& table_;
  const uint32_t rows_, room_;
  uint32_t held_first_ = 0, held_end_ = 0;
};

/// A whole list at once: calls `use(moves, count)` for some of its `rows` at a time.
template <class Find, class Use>
CCL_DEVICE void visit_all(row_table& table, uint32_t rows, Find find, Use use) {
  row_list(table, rows).visit(0, rows, find, [&](const row_move* moves, uint32_t /*first*/, uint32_t count) {
    use(moves, count);
  });
}

/// How a block's threads cover rows of `width` pieces. A thread keeps its column, unless a row is wider than the block.
struct row_walk {
  uint32_t width, across, down;
  /// The thread's first. One that has none has the column `width`.
  uint32_t row, column;

  CCL_DEVICE explicit row_walk(uint32_t pieces)
      : width(pieces),
        across(min{}(pieces - 1, blockDim.x - 1) + 1),
        down(blockDim.x / across),
        row(threadIdx.x / across),
        column(row < down ? threadIdx.x % across : pieces) {}

  /// Copies `count` rows, with `Batch` loads in flight.
  template <class Piece, int Batch, class Load, class Store>
  CCL_DEVICE void copy(const row_move* moves, uint32_t count, Load load, Store store) const {
    CCL_NO_UNROLL
    for (uint32_t i = column; i < width; i += across) {
      CCL_NO_UNROLL
      for (uint32_t first = row; first < count; first += Batch * down) {
        row_move batch[Batch];
        Piece pieces[Batch];
        read_moves(batch, moves, first, down, count);
        CCL_UNROLL
        for (uint32_t b = 0; b < Batch; ++b)
          pieces[b] = batch[b].from != nullptr ? load(batch[b].from + i * sizeof(Piece)) : Piece{};
        CCL_UNROLL
        for (uint32_t b = 0; b < Batch; ++b) {
          if (batch[b].from != nullptr) store(batch[b].to + i * sizeof(Piece), pieces[b]);
        }
      }
    }
  }

  /// Of units. With `Once`, nothing else will read the sources.
  template <bool Once, int Batch = 4>
  CCL_DEVICE void copy(const row_move* moves, uint32_t count) const {
    const auto load = [](const char* from) {
      const auto* floats = hint::global(reinterpret_cast<const float*>(from));
      return Once ? unit::load_once(floats) : unit::load(floats);
    };
    copy<unit, Batch>(moves, count, load,
                      [](char* to, const unit& value) { value.store(hint::global(reinterpret_cast<float*>(to))); });
  }
};

}  // namespace ccl::fused::parts
