// Kernels whose machine code test_amd_code.py reads. They are never run.
#include <nccl_device.h>

template <cuda::memory_order Order>
__device__ __forceinline__ void meet(const ncclDevComm& comm, uint4* data) {
  ncclLsaBarrierSession<ncclCoopCta> session(ncclCoopCta(), comm, ncclTeamTagLsa(), blockIdx.x);
  data[threadIdx.x] = {blockIdx.x, threadIdx.x, 1, 2};  // The first 16-byte store: the test finds it by its width.
  session.sync(ncclCoopCta(), Order);
}

extern "C" __global__ void barrier_acq_rel(ncclDevComm comm, uint4* data) {
  meet<cuda::memory_order_acq_rel>(comm, data);
}

extern "C" __global__ void barrier_relaxed(ncclDevComm comm, uint4* data) {
  meet<cuda::memory_order_relaxed>(comm, data);
}

extern "C" __global__ void barrier_timed(ncclDevComm comm, uint4* data, ncclResult_t* result, uint64_t cycles) {
  ncclLsaBarrierSession<ncclCoopCta> session(ncclCoopCta(), comm, ncclTeamTagLsa(), blockIdx.x);
  data[threadIdx.x] = {blockIdx.x, threadIdx.x, 1, 2};
  *result = session.sync(ncclCoopCta(), cuda::memory_order_acq_rel, cycles);
}

#ifdef WITH_DATA_KERNELS

// A signal and then a wait have the shape of a barrier's round.
extern "C" __global__ void pair_exchange(ncclDevComm comm, uint4* data, cclPairHandle handle, int peer) {
  const ccl::pair link{comm, ncclTeamLsa(comm), handle, blockIdx.x, peer};
  data[threadIdx.x] = {blockIdx.x, threadIdx.x, 1, 2};
  ccl::signal(ncclCoopCta(), link);
  ccl::wait(ncclCoopCta(), link);
}

extern "C" __global__ void pair_timed(ncclDevComm comm, uint4* data, cclPairHandle handle, int peer,
                                      ncclResult_t* result, uint64_t cycles) {
  const ccl::pair link{comm, ncclTeamLsa(comm), handle, blockIdx.x, peer};
  data[threadIdx.x] = {blockIdx.x, threadIdx.x, 1, 2};
  ccl::signal(ncclCoopCta(), link);
  *result = ccl::wait(ncclCoopCta(), link, cycles);
}

extern "C" __global__ __launch_bounds__(512) void gin_put(ncclDevComm comm, ncclSymPtr<float> to,
                                                          ncclSymPtr<float> from, size_t count, int peer) {
  const ncclGin gin{comm, 0};
  gin.put(ncclTeamWorld(comm), peer, to, from, count, ncclGin_SignalInc{blockIdx.x}, ncclGin_None{}, ncclCoopCta());
  gin.flush(ncclCoopCta());
}

extern "C" __global__ void gin_wait_signal(ncclDevComm comm, uint64_t least, ncclResult_t* result, uint64_t cycles) {
  *result = ncclGin{comm, 0}.waitSignal(ncclCoopCta(), blockIdx.x, least, 64, cuda::memory_order_acquire, cycles);
}

extern "C" __global__ void gin_barrier(ncclDevComm comm, ncclResult_t* result, uint64_t cycles) {
  ncclGinBarrierSession<ncclCoopCta> session(ncclCoopCta(), ncclGin{comm, 0}, ncclTeamTagWorld(), blockIdx.x);
  *result = session.sync(ncclCoopCta(), cuda::memory_order_acq_rel, ncclGinFenceLevel::Put, cycles);
}

extern "C" __global__ void world_barrier(ncclDevComm comm) {
  ncclBarrier(ncclCoopCta(), ncclTeamTagWorld(), ncclGin{comm, 0}, blockIdx.x);
}

extern "C" __global__ void grid_barrier(ncclDevComm comm, uint4* data, cclGridBarrierHandle handle,
                                        ncclResult_t* result, uint64_t cycles) {
  data[threadIdx.x] = {blockIdx.x, threadIdx.x, 1, 2};
  *result = ccl::grid_barrier{comm, handle}.sync(ncclCoopCta(), cycles);
}

extern "C" __global__ __launch_bounds__(512) void copy_float(ncclDevComm comm, const float* from, ncclWindow_t to,
                                                             size_t count) {
  ncclLsaCopy(ncclCoopCta(), from, ncclSymPtr<float>(to, 0), count, comm);
}

extern "C" __global__ __launch_bounds__(512) void reduce_float(ncclDevComm comm, ncclWindow_t from, float* to,
                                                               size_t count) {
  ncclLsaReduceSum(ncclCoopCta(), ncclSymPtr<float>(from, 0), to, count, comm);
}

extern "C" __global__ __launch_bounds__(512) void reduce_half(ncclDevComm comm, ncclWindow_t from, __half* to,
                                                              size_t count) {
  ncclLsaReduceSum(ncclCoopCta(), ncclSymPtr<__half>(from, 0), to, count, comm);
}

// The algorithm is chosen as it runs, so this holds all three.
extern "C" __global__ __launch_bounds__(512) void all_reduce_float(ncclDevComm comm, cclWorkspaceHandle workspace,
                                                                   ncclSymPtr<float> data, size_t count) {
  const ccl::dda::session session{comm, workspace, blockIdx.x};
  ccl::dda::all_reduce(ncclCoopCta(), session, data, data, ccl::dda::share(count, blockIdx.x, gridDim.x));
}

#endif
