#include <ccl_device/window.hpp>

#include "collectives/kernels.h"

namespace {

__global__ void greet(ncclWindow_t window, int lsa_rank) {
  auto* words = static_cast<uint32_t*>(ncclGetLsaPointer(window, 0, static_cast<int>(threadIdx.x)));
  ccl::arch::store_relaxed(words + lsa_rank, static_cast<uint32_t>(lsa_rank + 1));
}

}  // namespace

hipError_t ccl_launch_greeting(ncclWindow_t window, int lsa_rank, int lsa_size, hipStream_t stream) {
  void* arguments[] = {&window, &lsa_rank};
  return hipLaunchKernel(reinterpret_cast<const void*>(greet), dim3(1), dim3(lsa_size), arguments, 0, stream);
}
