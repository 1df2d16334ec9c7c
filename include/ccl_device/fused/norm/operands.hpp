// The operands of RMSNorm.
#pragma once

#include <ccl_device/any_ptr.hpp>
#include <ccl_device/numeric.hpp>

namespace ccl::fused {

constexpr size_t kMostHidden = 32768;

/// Arrays in global memory, with `hidden` elements a row. `residual_out` may be `residual_in`. The inputs and `eps`
/// have the same values on all members.
template <class T>
struct CCL_ABI rms_norm {
  const T* residual_in;
  const T* weight;
  any_ptr<T> residual_out;
  size_t hidden;
  float eps;
};

/// An output that is stored divided by a scale. With `per_row`, each row's is fitted to its largest value and written
/// to `scales[row]`. Otherwise `scales[0]` is read, which is the same on all members.
struct CCL_ABI fp8_output {
  any_ptr<fp8_e4m3> values;
  float* scales;
  bool per_row;
};

/// Either kind of output, for a kernel that learns which only when it runs.
template <class T>
struct CCL_ABI norm_output {
  bool is_fp8;
  any_ptr<T> plain;
  fp8_output fp8 = {};

  // NOLINTBEGIN(google-explicit-constructor)
  CCL_HOST_DEVICE norm_output(any_ptr<T> values) : is_fp8(false), plain(values) {}
  CCL_HOST_DEVICE norm_output(fp8_output values) : is_fp8(true), fp8(values) {}
  // NOLINTEND(google-explicit-constructor)
};

}  // namespace ccl::fused
