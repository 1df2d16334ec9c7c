// The checks that defining CCL_CHECKED turns on. A failed one prints the value and its limit, and traps.
#pragma once

#include <ccl_device/arch/clock.hpp>
#include <cstdio>

namespace ccl::detail {

#ifdef CCL_CHECKED
constexpr bool kChecked = true;
#else
constexpr bool kChecked = false;
#endif

/// Requires 0 <= value < limit.
CCL_DEVICE void check_below([[maybe_unused]] const char* what, [[maybe_unused]] long long value,
                            [[maybe_unused]] long long limit) {
  if constexpr (kChecked) {
    if (value >= 0 && value < limit) return;
    printf("ccl: block %u, thread %u: %s is %lld, but must be at least 0 and below %lld\n",
           static_cast<unsigned>(blockIdx.x), static_cast<unsigned>(threadIdx.x), what, value, limit);
    arch::trap();
  }
}

}  // namespace ccl::detail
