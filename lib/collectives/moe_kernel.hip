#include <ccl_device/fused/moe.hpp>

#include "collectives/fused_kernels.h"
#include "collectives/kernel.hpp"

namespace {

/// A word from each 64 bytes, which brings a kernel's argument into the constant cache.
template <class Argument>
__device__ uint32_t sample_of(const Argument& argument) {
  const auto* words = reinterpret_cast<const uint32_t*>(&argument);
  uint32_t sample = words[sizeof argument / sizeof *words - 1];
  CCL_UNROLL
  for (size_t i = 0; i < sizeof argument / sizeof *words; i += 16) sample ^= words[i];
  return sample;
}

__device__ void await_launch(const ncclDevComm& comm, const cclMoeHandle& layer, const ccl_moe_work& work) {
  ccl::arch::keep(sample_of(comm) ^ sample_of(layer) ^ sample_of(work));
  __syncthreads();  // This keeps ptxas from moving the wait ahead of that, and of the session's arithmetic.
  ccl::arch::await_previous_kernel();
  if (work.admits_next) ccl::arch::admit_next_kernel();
}

template <class T>
__global__ void __launch_bounds__(CCL_MOST_THREADS, 1)
    dispatch(const ncclDevComm comm, const cclMoeHandle layer, const ccl_moe_work work) {
  if (work.halves == 0) return;
  const ccl::fused::moe_session<T> session(ncclCoopCta{}, comm, layer, blockIdx.x);
  await_launch(comm, layer, work);
  session.dispatch(static_cast<const T*>(work.sent.address), work.expert_ids, work.count,
                   {work.received, work.scales, work.counts}, work.halves);
}

template <class T>
__global__ void __launch_bounds__(CCL_MOST_THREADS, 1)
    combine(const ncclDevComm comm, const cclMoeHandle layer, const ccl_moe_work work) {
  if (work.halves == 0) return;
  const ccl::fused::moe_session<T> session(ncclCoopCta{}, comm, layer, blockIdx.x);
  await_launch(comm, layer, work);
  session.combine(ccl::library::anywhere<const T>(work.sent), work.weights, static_cast<T*>(work.received), work.count,
                  work.halves);
}

template <class T>
const void* kernel_for(bool combines) {
  return combines ? reinterpret_cast<const void*>(combine<T>) : reinterpret_cast<const void*>(dispatch<T>);
}

}  // namespace

const void* ccl_moe_kernel(ncclDataType_t type, bool combines) {
  switch (type) {
    case ncclFloat32: return kernel_for<float>(combines);
    case ncclFloat16: return kernel_for<__half>(combines);
    case ncclBfloat16: return kernel_for<ccl::bfloat16>(combines);
    default: return nullptr;
  }
}
