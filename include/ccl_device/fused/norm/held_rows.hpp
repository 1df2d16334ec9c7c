// The all-reduce and norm of a block's few rows, or of its part of a crew's row, which stay in registers throughout.
#pragma once

#include <ccl_device/dda/crew.hpp>
#include <ccl_device/dda/rows.hpp>
#include <ccl_device/fused/norm/steps.hpp>

namespace ccl::fused::parts {

/// A thread's runs of whole rows.
constexpr int kRowRuns = 2;

/// Whether a block can hold so many rows, given the room: tiles must not straddle them.
CCL_HOST_DEVICE bool can_hold(size_t rows, size_t hidden) {
  return rows == 1 || (rows - 1 < kMostTiles && hidden % kTile == 0);
}

/// The tiles that each block of a crew takes.
CCL_HOST_DEVICE uint32_t tiles_of_each(size_t hidden, uint32_t blocks) {
  return (tiles_in(static_cast<uint32_t>(hidden)) + blocks - 1) / blocks;
}

template <class T, int Runs>
class row_normalizer {
  using packed = packed_floats<T, kRun>;
  template <bool Whole>
  using steps_for = norm_steps<Whole, T, dda::local_writer>;

 public:
  CCL_DEVICE row_normalizer(const rms_norm<T>& layer, const norm_output<T>& output, dda::range rows)
      : layer_(layer),
        output_(output),
        writers_(norm_arrays(layer, output), rows.end),
        rows_(rows),
        is_whole_(has_whole_runs(layer, output, writers_.at)) {}

  template <class Session, class Src>
  CCL_DEVICE ncclResult_t reduce_and_run(const Session& on, Src input) {
    place(0, static_cast<uint32_t>(rows_.size()) * row_tiles(), rows_.size() > 1);
    const auto meanwhile = [&]() CCL_INLINED { is_whole_ ? load<true>() : load<false>(); };
    const ncclResult_t result =
        dda::all_reduce_joined_rows(ncclCoopCta{}, on, input, layer_.hidden, rows_, x_, meanwhile);
    return result != ncclSuccess ? result : finish([](measures* /*of_tiles*/) {
      __syncthreads();
      return ncclSuccess;
    });
  }

  /// For one row.
  template <class Src>
  CCL_DEVICE ncclResult_t reduce_and_run(const dda::session& on, Src input, dda::crew& crew) {
    const uint32_t tiles = tiles_of_each(layer_.hidden, crew.size());
    const dda::range columns = dda::share(layer_.hidden, crew.rank(), crew.size(), kTile);
    place(static_cast<uint32_t>(columns.begin), tiles_in(static_cast<uint32_t>(columns.size())), false);
    const auto meanwhile = [&]() CCL_INLINED {
      crew.get_ready();
      is_whole_ ? load<true>() : load<false>();
    };
    const ncclResult_t result =
        dda::all_reduce_row_part(ncclCoopCta{}, on, input, layer_.hidden, rows_.begin, columns, x_[0], meanwhile);
    return result != ncclSuccess ? result
                                 : finish([&](measures* of_tiles) { return crew.all_gather(of_tiles, tiles); });
  }

 private:
  /// One of a thread's runs. Its row counts from the first of the block.
  struct spot {
    bool exists;
    uint32_t row, column;
  };

  CCL_DEVICE uint32_t row_tiles() const { return tiles_in(static_cast<uint32_t>(layer_.hidden)); }
  CCL_DEVICE size_t row_of(int k) const { return rows_.begin + spots_[k].row; }

  /// The block has `tiles`, from `first_column` on.
  CCL_DEVICE void place(uint32_t first_column, uint32_t tiles, bool may_wrap) {
    CCL_UNROLL
    for (int k = 0; k < Runs; ++k) {
      const uint32_t tile = group() + k * groups(), row = may_wrap ? tile / row_tiles() : 0;
      spots_[k] = {tile < tiles, row, first_column + (tile - row * row_tiles()) * kTile + lane() * kRun};
      if (may_wrap) hint::ready(spots_[k].row, spots_[k].column);
    }
  }

  /// Calls `step(k, column, count)` for this thread's runs in the block's tiles.
  template <bool Whole, class Step>
  CCL_DEVICE void for_runs(Step step) const {
    const steps_for<Whole> steps = {layer_, output_, writers_.at};
    CCL_UNROLL
    for (int k = 0; k < Runs; ++k) {
      if (spots_[k].exists) step(k, spots_[k].column, steps.count_at(spots_[k].column));
    }
  }

  template <bool Whole>
  CCL_DEVICE void load() {
    for_runs<Whole>([&](int k, uint32_t column, int count) {
      if (count == 0) return;
      residuals_[k] = steps_for<Whole>::load(layer_.residual_in + row_of(k) * layer_.hidden + column, count);
      weights_[k] = steps_for<Whole>::load(layer_.weight + column, count);
    });
  }

  /// `gather(of_tiles)` shows every thread the measures of all tiles.
  template <class Gather>
  CCL_DEVICE ncclResult_t finish(Gather gather) {
    __shared__ measures of_tiles[kMostTiles];
    const ncclResult_t result = is_whole_ ? finish<true>(of_tiles, gather) : finish<false>(of_tiles, gather);
    __syncthreads();
    return result;
  }

  template <bool Whole, class Gather>
  CCL_DEVICE ncclResult_t finish(measures* of_tiles, Gather gather) {
    const steps_for<Whole> steps = {layer_, output_, writers_.at};
    for_runs<Whole>([&](int k, uint32_t column, int count) {
      x_[k] = each(x_[k], residuals_[k].unpack(), sum{});
      steps.write_residual(row_of(k), column, x_[k]);
      steps.measure(x_[k], weights_[k], count, of_tiles + spots_[k].row * row_tiles() + column / kTile);
    });
    const ncclResult_t result = gather(of_tiles);
    if (result != ncclSuccess) return result;
    factors by = {};
    for_runs<Whole>([&](int k, uint32_t column, int /*count*/) {
      if (k == 0 || spots_[k].row != spots_[k - 1].row)
        by = steps.find_factors(of_tiles + spots_[k].row * row_tiles(), row_of(k), column == 0);
      steps.write(row_of(k), column, x_[k], weights_[k], by);
    });
    return ncclSuccess;
  }

  const rms_norm<T>& layer_;
  const norm_output<T>& output_;
  const local_writers writers_;
  const dda::range rows_;
  const bool is_whole_;
  spot spots_[Runs] = {};
  run x_[Runs];
  packed residuals_[Runs] = {}, weights_[Runs] = {};
};

}  // namespace ccl::fused::parts
