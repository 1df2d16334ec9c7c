// All-reduce, residual and RMSNorm: the end of a tensor-parallel layer.
//
//   x = (sum of input over the members) + residual_in, in fp32      residual_out = x
//   output = x * (1 / sqrt(mean of x * x over the row + eps)) * weight
#pragma once

#include <ccl_device/dda/rows.hpp>
#include <ccl_device/fused/parts.hpp>
#include <ccl_device/tile_reduce.hpp>

namespace ccl::fused {

constexpr size_t kMostHidden = 32768;

/// Arrays in global memory, with `hidden` elements a row. `residual_out` may be `residual_in`.
template <class T>
struct CCL_ABI rms_norm {
  const T* residual_in;
  const T* weight;
  T* residual_out;
  size_t hidden;
  float eps;
};

/// An output that is stored divided by a scale. With `per_row`, each row's is fitted to its largest value and written
/// to `scales[row]`. Otherwise `scales[0]` is read.
struct CCL_ABI fp8_output {
  fp8_e4m3* values;
  float* scales;
  bool per_row;
};

namespace parts {

/// The norm of some rows. 32 lanes take a *tile* of 256 elements, whatever the size of the block or the wave, so the
/// order of a row's additions depends on its length alone. With `Whole`, every run is whole and aligned.
template <bool Whole, class T, class Output>
class normalizer {
  static constexpr bool kQuantizes = std::is_same_v<Output, fp8_output>;
  static constexpr uint32_t kLanes = 32, kTile = kLanes * kRun, kMostTiles = kMostHidden / kTile;
  static constexpr int kBatch = Whole ? 4 : 1;

 public:
  CCL_DEVICE normalizer(const rms_norm<T>& layer, Output output)
      : layer_(layer),
        output_(output),
        hidden_(static_cast<uint32_t>(layer.hidden)),
        tiles_((hidden_ + kTile - 1) / kTile) {}

  CCL_DEVICE void run_on(const float* sums, dda::range rows) {
    // First for each tile, and then for each row in the place of its first tile.
    __shared__ float squares[kMostTiles], peaks[kMostTiles];
    const uint32_t at_once = kMostTiles / tiles_;
    for (sums_ = sums, first_ = rows.begin; first_ < rows.end; first_ += at_once, sums_ += at_once * hidden_) {
      const uint32_t count = rows.end - first_ < at_once ? static_cast<uint32_t>(rows.end - first_) : at_once;
      measure(count, squares, peaks);
      __syncthreads();
      find_factors(count, squares, peaks);
      __syncthreads();
      write(count, squares, peaks);
      __syncthreads();
    }
  }

 private:
  /// A lane's run of a tile. One past the row's end has no elements, and the place of the row's first.
  struct spot {
    uint32_t row, column;
    int count;
  };
  struct operands {
    run x, weight;
  };

  CCL_DEVICE static uint32_t lane() { return threadIdx.x % kLanes; }
  CCL_DEVICE static uint32_t group() { return threadIdx.x / kLanes; }
  CCL_DEVICE static uint32_t groups() { return blockDim.x / kLanes; }

  CCL_DEVICE bool fits_scales() const {
    if constexpr (kQuantizes) {
      return output_.per_row;
    } else {
      return false;
    }
  }

  CCL_DEVICE spot spot_of(uint32_t tile) const {
    const uint32_t column = tile % tiles_ * kTile + lane() * kRun;
    if (column >= hidden_) return {tile / tiles_, 0, 0};
    return {tile / tiles_, column, static_cast<int>(hidden_ - column < kRun ? hidden_ - column : kRun)};
  }

  CCL_DEVICE size_t index_of(spot here) const { return (first_ + here.row) * hidden_ + here.column; }

  template <class Element>
  CCL_DEVICE static run load(const Element* from, spot here) {
    return Whole ? load_floats<kRun>(from) : load_floats<kRun>(from, here.count);
  }

  template <class Element>
  CCL_DEVICE void store(Element* array, spot here, const run& values) const {
    return Whole ? store_floats(array + index_of(here), values)
                 : store_floats(array + index_of(here), values, here.count);
  }

  template <class Use>
  CCL_DEVICE void for_each_tile(uint32_t rows, Use use) const {
    const auto load_operands = [&](uint32_t tile) {
      const spot here = spot_of(tile);
      return operands{each(load(sums_ + (here.row * hidden_ + here.column), here),
                           load(layer_.residual_in + index_of(here), here), sum{}),
                      load(layer_.weight + here.column, here)};
    };
    in_batches<kBatch>(group(), rows * tiles_, groups(), load_operands, use);
  }

  CCL_DEVICE void measure(uint32_t rows, float* squares, float* peaks) const {
    for_each_tile(rows, [&](uint32_t tile, const operands& loaded) {
      const bool counts = spot_of(tile).count > 0;
      float total = 0;
      CCL_UNROLL
      for (const float x : loaded.x.at) total = sum{}(total, prod{}(x, x));
      total = tile_reduce(ncclCoopTile<kLanes>{}, counts ? total : 0);
      if (lane() == 0) squares[tile] = total;
      if (!fits_scales()) return;
      const float peak = counts ? peak_of(each(loaded.x, loaded.weight, prod{})) : 0;
      const float highest = tile_reduce(ncclCoopTile<kLanes>{}, peak, max{});
      if (lane() == 0) peaks[tile] = highest;
    });
  }

  /// Replaces each row's first square with its factor, and its first peak with 1 / its scale.
  CCL_DEVICE void find_factors(uint32_t rows, float* squares, float* peaks) const {
    for (uint32_t row = group(); row < rows; row += groups()) {
      float total = 0, peak = 0;
      for (uint32_t tile = lane(); tile < tiles_; tile += kLanes) {
        total = sum{}(total, squares[row * tiles_ + tile]);
        if (fits_scales()) peak = fmaxf(peak, peaks[row * tiles_ + tile]);
      }
      total = tile_reduce(ncclCoopTile<kLanes>{}, total);
      if (fits_scales()) peak = tile_reduce(ncclCoopTile<kLanes>{}, peak, max{});
      if (lane() != 0) continue;
      const float factor = 1 / sqrtf(sum{}(total / static_cast<float>(hidden_), layer_.eps));
      squares[row * tiles_] = factor;
      if constexpr (kQuantizes) {
        const float scale = fits_scales() ? fp8_scale(prod{}(peak, factor)) : output_.scales[0];
        if (fits_scales()) output_.scales[first_ + row] = scale;
        peaks[row * tiles_] = 1 / scale;
      }
    }
  }

  CCL_DEVICE void write(uint32_t rows, const float* factors, [[maybe_unused]] const float* inverse_scales) const {
    for_each_tile(rows, [&](uint32_t tile, const operands& loaded) {
      const spot here = spot_of(tile);
      if (here.count == 0) return;
      store(layer_.residual_out, here, loaded.x);
      const run result = each(times(loaded.x, factors[here.row * tiles_]), loaded.weight, prod{});
      if constexpr (kQuantizes) {
        store(output_.values, here, times(result, inverse_scales[here.row * tiles_]));
      } else {
        store(output_, here, result);
      }
    });
  }

  const rms_norm<T>& layer_;
  const Output output_;
  const uint32_t hidden_;
  /// In a row.
  const uint32_t tiles_;
  /// Of the rows at hand.
  const float* sums_ = nullptr;
  size_t first_ = 0;
};

template <class T>
CCL_DEVICE T* values_of(T* output) {
  return output;
}
CCL_DEVICE fp8_e4m3* values_of(fp8_output output) { return output.values; }

}  // namespace parts

/// The local half of all_reduce_rms_norm, as an epilogue of dda::all_reduce_rows. `hidden` is from 1 to kMostHidden.
template <class T, class Output>
CCL_DEVICE void add_and_normalize(ncclCoopCta /*block*/, const float* sums, dda::range rows, const rms_norm<T>& layer,
                                  Output output) {
  using parts::kRun;
  if (layer.hidden % kRun == 0 && is_aligned_for<kRun>(layer.residual_in) && is_aligned_for<kRun>(layer.weight) &&
      is_aligned_for<kRun>(layer.residual_out) && is_aligned_for<kRun>(parts::values_of(output))) {
    parts::normalizer<true, T, Output>(layer, output).run_on(sums, rows);
  } else {
    parts::normalizer<false, T, Output>(layer, output).run_on(sums, rows);
  }
}

/// The whole operation on `rows`. `input` is what dda::all_reduce takes, and `output` a pointer, which may be the
/// input's, or an fp8_output. Any alignment will do; it is quickest with 16 bytes, and `hidden` a multiple of 8.
///
/// Callers:  a block of a multiple of 32 threads. The rest, and ordering, are as for dda::all_reduce_rows.
/// Bits:     a row's depend on that row alone: not on the other rows, the block, the algorithm, the rank or the
/// backend. Failure:  as for dda::all_reduce_rows. A block of another size, or a `hidden` above kMostHidden, stops the
///           communicator with ncclInvalidArgument.
template <class Session, class Src, class T, class Output>
CCL_DEVICE ncclResult_t all_reduce_rms_norm(ncclCoopCta block, const Session& on, Src input, const rms_norm<T>& layer,
                                            Output output, dda::range rows) {
  if (layer.hidden > kMostHidden || block.size() % 32 != 0) {
    stop(on.comm, ncclInvalidArgument,
         "RMSNorm has a hidden size of {} and {} threads, but takes at most {}, and a multiple of 32", layer.hidden,
         block.size(), kMostHidden);
    return ncclRemoteError;
  }
  return dda::all_reduce_rows(block, on, input, layer.hidden, rows, [&](const float* sums, dda::range some) {
    add_and_normalize(block, sums, some, layer, output);
  });
}

}  // namespace ccl::fused
