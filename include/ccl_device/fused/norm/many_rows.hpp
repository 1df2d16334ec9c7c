// The norm of rows, as an epilogue of dda::all_reduce_rows. The block takes as many at a time as its registers hold.
#pragma once

#include <ccl_device/dda/rows.hpp>
#include <ccl_device/fused/norm/steps.hpp>

namespace ccl::fused::parts {

template <bool Whole, class T, class Sums, class Writer>
class rows_normalizer {
  using packed = packed_floats<T, kRun>;
  /// The tiles that 32 lanes keep from their loads to their stores. Those of a longer row are loaded twice.
  static constexpr uint32_t kHeld = Whole ? 2 : 1;

 public:
  CCL_DEVICE rows_normalizer(const rms_norm<T>& layer, const norm_output<T>& output, const Sums& sums,
                             const Writer* writers)
      : steps_{layer, output, writers}, sums_(sums), tiles_(steps_.tiles()) {}

  CCL_DEVICE void run_on(dda::range rows, measures* of_tiles, factors* of_rows) {
    const uint32_t held = kHeld * groups(), at_once = tiles_ < held ? held / tiles_ : 1;
    CCL_NO_UNROLL
    for (first_ = rows.begin; first_ < rows.end; first_ += at_once) {
      rows_ = rows.end - first_ < at_once ? static_cast<uint32_t>(rows.end - first_) : at_once;
      // The last tiles to be measured are the first to be written.
      uint32_t first = 0;
      CCL_NO_UNROLL
      for (;; first += held) {
        load(first);
        for_held(first,
                 [&](uint32_t h, uint32_t tile) { steps_.measure(x_[h], weights_[h], count_of(h), of_tiles + tile); });
        if (first + held >= rows_ * tiles_) break;
      }
      __syncthreads();
      CCL_NO_UNROLL
      for (uint32_t row = group(); row < rows_; row += groups()) {
        const factors found = steps_.find_factors(of_tiles + row * tiles_, first_ + row, lane() == 0);
        if (lane() == 0) of_rows[row] = found;
      }
      __syncthreads();
      CCL_NO_UNROLL
      for (;; load(first -= held)) {
        write(first, of_rows);
        if (first == 0) break;
      }
    }
  }

 private:
  /// A lane's run of a tile.
  struct spot {
    uint32_t row, column;
  };

  CCL_DEVICE int count_of(uint32_t h) const { return steps_.count_at(spots_[h].column); }
  CCL_DEVICE size_t row_of(uint32_t h) const { return first_ + spots_[h].row; }

  /// Calls `step(h, tile)` for each tile that this group holds, of those from `first` on.
  template <class Step>
  CCL_DEVICE void for_held(uint32_t first, Step step) const {
    CCL_UNROLL
    for (uint32_t h = 0; h < kHeld; ++h) {
      const uint32_t tile = first + h * groups() + group();
      if (tile < rows_ * tiles_) step(h, tile);
    }
  }

  CCL_DEVICE void load(uint32_t first) {
    packed residuals[kHeld] = {};
    typename Sums::pending begun[kHeld] = {};
    CCL_UNROLL
    for (uint32_t h = 0; h < kHeld; ++h) x_[h] = {}, weights_[h] = {}, spots_[h] = {};
    for_held(first, [&](uint32_t h, uint32_t tile) {
      spots_[h] = {tile / tiles_, tile % tiles_ * kTile + lane() * kRun};
      const int count = count_of(h);
      if (count == 0) return;
      if (Whole) begun[h] = sums_.begin_load(row_of(h), spots_[h].column);
      residuals[h] = steps_.load(steps_.layer.residual_in + row_of(h) * steps_.hidden() + spots_[h].column, count);
    });
    for_held(first, [&](uint32_t h, uint32_t /*tile*/) {
      if (count_of(h) == 0) return;
      const run sums = Whole ? sums_.end_load(begun[h]) : sums_.load(row_of(h), spots_[h].column, count_of(h));
      x_[h] = each(sums, residuals[h].unpack(), sum{});
    });
    // Only now is there room for these in the registers.
    for_held(first, [&](uint32_t h, uint32_t /*tile*/) {
      if (count_of(h) > 0) weights_[h] = steps_.load(steps_.layer.weight + spots_[h].column, count_of(h));
    });
  }

  CCL_DEVICE void write(uint32_t first, const factors* of_rows) const {
    for_held(first, [&](uint32_t h, uint32_t /*tile*/) {
      steps_.write_residual(row_of(h), spots_[h].column, x_[h]);
      steps_.write(row_of(h), spots_[h].column, x_[h], weights_[h], of_rows[spots_[h].row]);
    });
  }

  const norm_steps<Whole, T, Writer> steps_;
  const Sums& sums_;
  /// In a row.
  const uint32_t tiles_;

  /// The rows at hand.
  size_t first_ = 0;
  uint32_t rows_ = 0;

  /// The tiles at hand.
  spot spots_[kHeld];
  run x_[kHeld];
  packed weights_[kHeld];
};

template <class T, class Sums, class Writer>
CCL_DEVICE void normalize_rows(const rms_norm<T>& layer, const norm_output<T>& output, const Sums& sums,
                               dda::range rows, const Writer* writers) {
  __shared__ measures of_tiles[kMostTiles];
  __shared__ factors of_rows[kMostTiles];
  if (sums.has_whole_runs() && has_whole_runs(layer, output, writers)) {
    rows_normalizer<true, T, Sums, Writer>(layer, output, sums, writers).run_on(rows, of_tiles, of_rows);
  } else {
    rows_normalizer<false, T, Sums, Writer>(layer, output, sums, writers).run_on(rows, of_tiles, of_rows);
  }
  __syncthreads();
}

template <class Session, class Src, class T>
CCL_DEVICE ncclResult_t reduce_and_normalize_rows(const Session& on, Src input, const rms_norm<T>& layer,
                                                  const norm_output<T>& output, dda::range rows) {
  const auto epilogue = [&](const auto& sums, dda::range some, const auto* writers) {
    normalize_rows(layer, output, sums, some, writers);
  };
  return dda::all_reduce_rows(ncclCoopCta{}, on, input, layer.hidden, rows, norm_arrays(layer, output).at, epilogue);
}

}  // namespace ccl::fused::parts
