#include <ccl_device/wait.hpp>

#include "gin/overlap_kernel.h"

namespace {

__global__ void wait_for_copy(cclCommState* state, uint32_t awaited, uint32_t milliseconds, uint32_t* report) {
  using namespace ccl::arch;
  store_fenced(report, uint32_t{GIN_WAITER_STARTED});
  const uint64_t start = read_clock(time_unit::nanoseconds);
  const uint64_t limit = ccl::milliseconds(milliseconds).count;
  bool came = false;
  while (!(came = load_relaxed(&state->overlapProof) == awaited) &&
         in_units(read_clock(time_unit::nanoseconds) - start, time_unit::nanoseconds, state) < limit) {
    ccl::arch::pause();
  }
  store_fenced(report, came ? uint32_t{GIN_WAITER_SATISFIED} : uint32_t{GIN_WAITER_GAVE_UP});
}

}  // namespace

hipError_t gin_launch_waiter(cclCommState* state, uint32_t awaited, uint32_t milliseconds, uint32_t* report,
                             hipStream_t stream) {
  void* arguments[] = {&state, &awaited, &milliseconds, &report};
  return hipLaunchKernel(reinterpret_cast<const void*>(wait_for_copy), dim3(1), dim3(1), arguments, 0, stream);
}
