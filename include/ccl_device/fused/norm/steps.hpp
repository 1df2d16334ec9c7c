// The arithmetic of RMSNorm. 32 lanes take a *tile* of 256 elements, whatever the size of the block
// or the wave, so the order of a row's additions depends on its length alone.
#pragma once

#include <ccl_device/dda/row_access.hpp>
#include <ccl_device/fused/norm/operands.hpp>
#include <ccl_device/fused/parts.hpp>
#include <ccl_device/tile_reduce.hpp>

namespace ccl::fused::parts {

constexpr uint32_t kLanes = 32, kTile = kLanes * kRun, kMostTiles = kMostHidden / kTile;

CCL_HOST_DEVICE uint32_t tiles_in(uint32_t elements) { return (elements + kTile - 1) / kTile; }
CCL_DEVICE uint32_t lane() { return threadIdx.x % kLanes; }
CCL_DEVICE uint32_t group() { return threadIdx.x / kLanes; }
CCL_DEVICE uint32_t groups() { return blockDim.x / kLanes; }

/// The outputs, as dda::all_reduce_rows takes them.
enum { kResidual, kValues, kScales, kOutputs };

struct norm_arrays {
  dda::row_output at[kOutputs];

  template <class T>
  CCL_DEVICE norm_arrays(const rms_norm<T>& layer, const norm_output<T>& output)
      : at{{layer.residual_out, layer.hidden},
           output.is_fp8 ? dda::row_output(output.fp8.values, layer.hidden)
                         : dda::row_output(output.plain, layer.hidden),
           {output.fp8.scales, output.fp8.per_row ? size_t{1} : 0}} {}
};

struct local_writers {
  dda::local_writer at[kOutputs];

  CCL_DEVICE local_writers(const norm_arrays& arrays, size_t end) {
    CCL_UNROLL
    for (int i = 0; i < kOutputs; ++i) at[i] = dda::write_locally(arrays.at[i], end);
  }
};

/// Of a tile or a row: the sum of x * x, and the largest magnitude of x * weight.
struct measures {
  float squares, peak;
};

/// What a row's x * weight is multiplied by.
struct factors {
  float norm, inverse_scale;
};

/// The steps of a row. With `Whole`, every run is whole and aligned. `count` is that of a run's elements in the row.
template <bool Whole, class T, class Writer>
struct norm_steps {
  using packed = packed_floats<T, kRun>;

  const rms_norm<T>& layer;
  const norm_output<T>& output;
  const Writer* writers;

  CCL_DEVICE uint32_t hidden() const { return static_cast<uint32_t>(layer.hidden); }
  CCL_DEVICE uint32_t tiles() const { return tiles_in(hidden()); }

  CCL_DEVICE int count_at(uint32_t column) const {
    return column >= hidden() ? 0 : Whole || hidden() - column >= kRun ? kRun : static_cast<int>(hidden() - column);
  }

  CCL_DEVICE static packed load(const T* from, int count) {
    return Whole ? packed::load(from) : packed::load(from, count);
  }

  template <class Element>
  CCL_DEVICE void store(int array, size_t row, uint32_t column, const run& values) const {
    const int count = count_at(column);
    if (count == 0) return;
    if constexpr (Whole) {
      writers[array].template store<Element>(row, column, values);
    } else {
      writers[array].template store<Element>(row, column, values, count);
    }
  }

  /// All 32 lanes call it.
  CCL_DEVICE void measure(const run& x, const packed& weight, int count, measures* tile) const {
    float squares = 0;
    CCL_UNROLL
    for (const float value : x.at) squares = sum{}(squares, prod{}(value, value));
    squares = tile_reduce(ncclCoopTile<kLanes>{}, count > 0 ? squares : 0);
    if (lane() == 0) tile->squares = squares;
    if (!output.fp8.per_row) return;
    const float peak =
        tile_reduce(ncclCoopTile<kLanes>{}, count > 0 ? peak_of(each(x, weight.unpack(), prod{})) : 0, max{});
    if (lane() == 0) tile->peak = peak;
  }

  /// All 32 lanes call it, and get the result. If the row's scale is fitted, a lane that `publishes` stores it.
  CCL_DEVICE factors find_factors(const measures* of_tiles, size_t row, bool publishes) const {
    measures total = {};
    CCL_NO_UNROLL
    for (uint32_t tile = lane(); tile < tiles(); tile += kLanes) {
      total.squares = sum{}(total.squares, of_tiles[tile].squares);
      if (output.fp8.per_row) total.peak = fmaxf(total.peak, of_tiles[tile].peak);
    }
    const float squares = tile_reduce(ncclCoopTile<kLanes>{}, total.squares);
    const float norm = 1 / sqrtf(sum{}(squares / static_cast<float>(hidden()), layer.eps));
    if (!output.is_fp8) return {norm, 1};
    if (!output.fp8.per_row) return {norm, 1 / output.fp8.scales[0]};
    const float scale = fp8_scale(prod{}(tile_reduce(ncclCoopTile<kLanes>{}, total.peak, max{}), norm));
    if (publishes) writers[kScales].store_one(row, 0, scale);
    return {norm, 1 / scale};
  }

  CCL_DEVICE void write_residual(size_t row, uint32_t column, const run& x) const {
    store<T>(kResidual, row, column, x);
  }

  CCL_DEVICE void write(size_t row, uint32_t column, const run& x, const packed& weight, factors by) const {
    const run result = each(times(x, by.norm), weight.unpack(), prod{});
    if (output.is_fp8) {
      store<fp8_e4m3>(kValues, row, column, times(result, by.inverse_scale));
    } else {
      store<T>(kValues, row, column, result);
    }
  }
};

template <class T, class Writer>
CCL_DEVICE bool has_whole_runs(const rms_norm<T>& layer, const norm_output<T>& output, const Writer* writers) {
  return layer.hidden % kRun == 0 && is_aligned_for<kRun>(layer.residual_in) && is_aligned_for<kRun>(layer.weight) &&
         writers[kResidual].template has_whole_runs<T>() &&
         (output.is_fp8 ? writers[kValues].template has_whole_runs<fp8_e4m3>()
                        : writers[kValues].template has_whole_runs<T>());
}

}  // namespace ccl::fused::parts
