// Ranges of elements, and how ranks and blocks split them.
#pragma once

#include <ccl_device/config.hpp>
#include <cstddef>

namespace ccl::dda {

/// The elements from `begin` up to, but not including, `end`. A count n converts to the range [0, n).
struct CCL_ABI range {
  size_t begin, end;

  CCL_HOST_DEVICE constexpr range(size_t count) : begin(0), end(count) {}  // NOLINT(google-explicit-constructor)
  CCL_HOST_DEVICE constexpr range(size_t first, size_t last) : begin(first), end(last) {}

  [[nodiscard]] CCL_HOST_DEVICE constexpr size_t size() const { return end - begin; }
};

/// The share of `whole` that falls to `part` of `parts`, for 0 <= part < parts.
///
/// Shares are disjoint, in order, and cover `whole`; the last ones may be short or empty. Each starts a multiple of
/// `granule` elements in. The default keeps shares of any type on their own cache lines; pass a row's length to keep
/// rows whole.
CCL_HOST_DEVICE constexpr range share(range whole, size_t part, size_t parts, size_t granule = 128) {
  const size_t size = whole.size();
  const size_t each = ((size + granule - 1) / granule + parts - 1) / parts * granule;
  const size_t first = part * each < size ? part * each : size;
  const size_t last = first + each < size ? first + each : size;
  return {whole.begin + first, whole.begin + last};
}

}  // namespace ccl::dda
