#include <ccl_device/fused/moe.hpp>

#include "collectives/fused_kernels.h"
#include "collectives/kernel.hpp"

namespace {

__device__ ccl::fused::transfer timing_of(const ccl_moe_work& work) {
  return work.halves == cclMoeSendAndReceive ? ccl::fused::transfer::on_receive : ccl::fused::transfer::on_send;
}

__device__ void await_launch(const ccl_moe_work& work) {
  ccl::arch::await_previous_kernel();
  if (work.admits_next) ccl::arch::admit_next_kernel();
}

template <class T>
__global__ void __launch_bounds__(CCL_MOST_THREADS, 1)
    dispatch(const ncclDevComm comm, const cclMoeHandle layer, const ccl_moe_work work) {
  const ccl::fused::moe_session<T> session(ncclCoopCta{}, comm, layer, blockIdx.x);
  await_launch(work);
  if ((work.halves & cclMoeSend) != 0)
    session.dispatch_send(static_cast<const T*>(work.sent.address), work.expert_ids, work.count, timing_of(work));
  if ((work.halves & cclMoeReceive) != 0) session.dispatch_receive({work.received, work.scales, work.counts});
}

template <class T>
__global__ void __launch_bounds__(CCL_MOST_THREADS, 1)
    combine(const ncclDevComm comm, const cclMoeHandle layer, const ccl_moe_work work) {
  const ccl::fused::moe_session<T> session(ncclCoopCta{}, comm, layer, blockIdx.x);
  await_launch(work);
  if ((work.halves & cclMoeSend) != 0)
    session.combine_send(ccl::library::anywhere<const T>(work.sent), timing_of(work));
  if ((work.halves & cclMoeReceive) != 0)
    session.combine_receive(work.weights, static_cast<T*>(work.received), work.count);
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
