// The all-reduce and norm of a block's only row, or of its part of a crew's, which stays in registers throughout.
#pragma once

#include <ccl_device/dda/crew.hpp>
#include <ccl_device/dda/rows.hpp>
#include <ccl_device/fused/norm/steps.hpp>

namespace ccl::fused::parts {

/// A thread's runs of a whole row.
constexpr int kRowRuns = 2;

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
  CCL_DEVICE row_normalizer(const rms_norm<T>& layer, const norm_output<T>& output, size_t row)
      : layer_(layer),
        output_(output),
        writers_(norm_arrays(layer, output), row + 1),
        row_(row),
        is_whole_(has_whole_runs(layer, output, writers_.at)),
        end_(static_cast<uint32_t>(layer.hidden)) {}

  template <class Session, class Src>
  CCL_DEVICE ncclResult_t reduce_and_run(const Session& on, Src input) {
    const auto meanwhile = [&]() CCL_INLINED { is_whole_ ? load<true>() : load<false>(); };
    const ncclResult_t result = dda::all_reduce_row(ncclCoopCta{}, on, input, layer_.hidden, row_, x_, meanwhile);
    return result != ncclSuccess ? result : finish([](measures* /*of_tiles*/) {
      __syncthreads();
      return ncclSuccess;
    });
  }

  /// Each block of the crew takes `tiles`.
  template <class Src>
  CCL_DEVICE ncclResult_t reduce_and_run(const dda::session& on, Src input, dda::crew& crew, uint32_t tiles) {
    const auto within_row = [&](uint32_t tile) { return tile * kTile < layer_.hidden ? tile * kTile : end_; };
    begin_ = within_row(crew.rank() * tiles);
    end_ = within_row((crew.rank() + 1) * tiles);
    const auto meanwhile = [&]() CCL_INLINED {
      crew.get_ready();
      is_whole_ ? load<true>() : load<false>();
    };
    const ncclResult_t result =
        dda::all_reduce_row_part(ncclCoopCta{}, on, input, layer_.hidden, row_, {begin_, end_}, x_[0], meanwhile);
    return result != ncclSuccess ? result
                                 : finish([&](measures* of_tiles) { return crew.all_gather(of_tiles, tiles); });
  }

 private:
  /// Calls `step(k, column, count)` for this thread's runs in the block's tiles.
  template <bool Whole, class Step>
  CCL_DEVICE void for_runs(Step step) const {
    const steps_for<Whole> steps = {layer_, output_, writers_.at};
    CCL_UNROLL
    for (int k = 0; k < Runs; ++k) {
      const uint32_t run = threadIdx.x + k * blockDim.x, column = begin_ + run * kRun;
      if (run / kLanes < tiles_in(end_ - begin_)) step(k, column, steps.count_at(column));
    }
  }

  template <bool Whole>
  CCL_DEVICE void load() {
    for_runs<Whole>([&](int k, uint32_t column, int count) {
      if (count == 0) return;
      residuals_[k] = steps_for<Whole>::load(layer_.residual_in + row_ * layer_.hidden + column, count);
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
      steps.write_residual(row_, column, x_[k]);
      steps.measure(x_[k], weights_[k], count, of_tiles + column / kTile);
    });
    const ncclResult_t result = gather(of_tiles);
    if (result != ncclSuccess) return result;
    const factors by = steps.find_factors(of_tiles, row_, threadIdx.x == 0 && begin_ == 0);
    for_runs<Whole>([&](int k, uint32_t column, int /*count*/) { steps.write(row_, column, x_[k], weights_[k], by); });
    return ncclSuccess;
  }

  const rms_norm<T>& layer_;
  const norm_output<T>& output_;
  const local_writers writers_;
  const size_t row_;
  const bool is_whole_;
  /// The block's columns.
  uint32_t begin_ = 0, end_;
  run x_[Runs];
  packed residuals_[Runs] = {}, weights_[Runs] = {};
};

}  // namespace ccl::fused::parts
