#include "common.h"

static_assert(sizeof(__half) == 2, "nccl.h brings the narrow floats");
#ifdef CUDART_VERSION
static_assert(sizeof(__nv_bfloat16) == 2 && sizeof(__nv_fp8_e4m3) == 1, "nccl.h brings the narrow floats");
#endif

__global__ void sum(ncclDevComm comm, ncclWindow_t window, float* output, int count) {
  if (count == 0) return;
  ncclLsaBarrierSession<ncclCoopCta> session{ncclCoopCta(), comm, ncclTeamLsa(comm), comm.lsaBarrier, blockIdx.x};
  session.sync(ncclCoopCta(), cuda::memory_order_acq_rel);
  const int share = DIVUP(count, NCCL_DEVICE_CTA_COUNT);
  for (int i = blockIdx.x * share + threadIdx.x; i < count && i < (blockIdx.x + 1) * share; i += blockDim.x) {
    output[i] = 0;
    for (int peer = 0; peer < comm.nRanks; ++peer) {
      output[i] += static_cast<float*>(ncclGetLsaPointer(window, 0, peer))[i];
    }
  }
  session.sync(ncclCoopCta(), cuda::memory_order_acq_rel);
}

void launch_sum(const Rank& rank, int count) {
  sum<<<NCCL_DEVICE_CTA_COUNT, NCCL_DEVICE_THREADS_PER_CTA, 0, rank.stream>>>(rank.dev_comm, rank.window, rank.plain,
                                                                              count);
  CUDACHECK(GPU(GetLastError)());
}

// Here a weak name passes through the kernel compiler.
ncclResult_t exchange(const Rank& rank) {
  require(ncclAlltoAll != nullptr, "finding ncclAlltoAll");
  return ncclAlltoAll(rank.plain, rank.shared, kBlock, ncclFloat, rank.comm, rank.stream);
}
