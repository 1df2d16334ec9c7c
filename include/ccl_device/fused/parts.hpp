// What the fused operations share.
#pragma once

#include <ccl_device/floats.hpp>
#include <ccl_device/hint.hpp>
#include <ccl_device/numeric_ops.hpp>

namespace ccl::fused {

/// The scale by which values of up to `peak` fill fp8 e4m3: each is stored times `1 / scale`, which is always finite.
CCL_DEVICE float fp8_scale(float peak) { return max{}(peak / 448.0F, 0x1p-126F); }

namespace parts {

/// A thread's elements in one step.
constexpr int kRun = 8;
using run = floats<kRun>;

/// Calls `use(i, load(i))` for every `step`-th i from `first` up to `end`, with `Batch` loads in flight together.
/// For that, `load` must not use what it loads.
template <int Batch, class Load, class Use>
CCL_DEVICE void in_batches(uint32_t first, uint32_t end, uint32_t step, Load load, Use use) {
  CCL_NO_UNROLL
  for (; first < end; first += Batch * step) {
    decltype(load(first)) loaded[Batch] = {};
    CCL_UNROLL
    for (uint32_t b = 0; b < Batch; ++b) {
      if (first + b * step < end) loaded[b] = load(first + b * step);
    }
    CCL_UNROLL
    for (uint32_t b = 0; b < Batch; ++b) {
      if (first + b * step < end) use(first + b * step, loaded[b]);
    }
  }
}

template <class Op>
CCL_DEVICE run each(run left, const run& right, Op op) {
  CCL_UNROLL
  for (int i = 0; i < kRun; ++i) left.at[i] = op(left.at[i], right.at[i]);
  return left;
}

CCL_DEVICE run times(run values, float factor) {
  CCL_UNROLL
  for (float& value : values.at) value = prod{}(value, factor);
  return values;
}

/// The largest magnitude, NaN apart.
CCL_DEVICE float peak_of(const run& values) {
  float peak = 0;
  CCL_UNROLL
  for (const float value : values.at) peak = fmaxf(peak, fabsf(value));
  return peak;
}

}  // namespace parts
}  // namespace ccl::fused
