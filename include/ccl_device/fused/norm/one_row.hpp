// The all-reduce and norm of a block's only row, which stays in registers throughout.
#pragma once

#include <ccl_device/dda/rows.hpp>
#include <ccl_device/fused/norm/steps.hpp>

namespace ccl::fused::parts {

/// A thread's runs.
constexpr int kRowRuns = 2;

template <class T>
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
        is_whole_(has_whole_runs(layer, output, writers_.at)) {}

  template <class Session, class Src>
  CCL_DEVICE ncclResult_t reduce_and_run(const Session& on, Src input) {
    const auto meanwhile = [&]() CCL_INLINED { is_whole_ ? load<true>() : load<false>(); };
    const ncclResult_t result = dda::all_reduce_row(ncclCoopCta{}, on, input, layer_.hidden, row_, x_, meanwhile);
    if (result != ncclSuccess) return result;
    __shared__ measures of_tiles[kMostTiles];
    is_whole_ ? finish<true>(of_tiles) : finish<false>(of_tiles);
    __syncthreads();
    return ncclSuccess;
  }

 private:
  /// Calls `step(k, column, count)` for this thread's runs in the row's tiles.
  template <bool Whole, class Step>
  CCL_DEVICE void for_runs(Step step) const {
    const steps_for<Whole> steps = {layer_, output_, writers_.at};
    CCL_UNROLL
    for (int k = 0; k < kRowRuns; ++k) {
      const uint32_t column = (threadIdx.x + k * blockDim.x) * kRun;
      if (column / kTile < steps.tiles()) step(k, column, steps.count_at(column));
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

  template <bool Whole>
  CCL_DEVICE void finish(measures* of_tiles) {
    const steps_for<Whole> steps = {layer_, output_, writers_.at};
    for_runs<Whole>([&](int k, uint32_t column, int count) {
      x_[k] = each(x_[k], residuals_[k].unpack(), sum{});
      steps.write_residual(row_, column, x_[k]);
      steps.measure(x_[k], weights_[k], count, of_tiles + column / kTile);
    });
    __syncthreads();
    const factors by = steps.find_factors(of_tiles, row_, threadIdx.x == 0);
    for_runs<Whole>([&](int k, uint32_t column, int /*count*/) { steps.write(row_, column, x_[k], weights_[k], by); });
  }

  const rms_norm<T>& layer_;
  const norm_output<T>& output_;
  const local_writers writers_;
  const size_t row_;
  const bool is_whole_;
  run x_[kRowRuns];
  packed residuals_[kRowRuns] = {}, weights_[kRowRuns] = {};
};

}  // namespace ccl::fused::parts
