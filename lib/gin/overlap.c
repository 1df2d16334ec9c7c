/* Where a copy queues behind a running kernel, a kernel that waits for the proxy would wait for ever. */
#include <sched.h>

#include "gin/overlap_kernel.h"
#include "gin/proxy.h"

/* A free in another thread holds a copy up too, but seldom three times running. */
enum { ATTEMPTS = 3, PATIENCE_MS = 1000 };

static ncclResult_t attempt(ncclComm_t comm, struct gin_staging* staging, hipStream_t stream, uint32_t number,
                            bool* proved) {
  uint32_t* report = (uint32_t*)staging->buffers[GIN_INWARD][0].bytes;
  *report = 0;
  CCL_TRY(CCL_HIP(gin_launch_waiter(comm->state, number, number * PATIENCE_MS, report, stream)));
  while (__atomic_load_n(report, __ATOMIC_ACQUIRE) == 0 && hipStreamQuery(stream) == hipErrorNotReady) sched_yield();
  ccl_hip_ok(hipGetLastError());

  /* A copy and then a store, as the proxy makes them. The kernel waits for the second. */
  uint64_t mark;
  CCL_TRY(gin_staging_copy(staging, &comm->state->overlapScratch, &staging->words->scratch, sizeof(uint64_t), &mark));
  CCL_TRY(gin_staging_store(staging, &comm->state->overlapProof, number, &mark));
  CCL_TRY(CCL_HIP(hipStreamSynchronize(stream)));
  *proved = *report == GIN_WAITER_SATISFIED;
  return CCL_HIP(hipStreamSynchronize(staging->stream));
}

ncclResult_t gin_prove_overlap(ncclComm_t comm, struct gin_staging* staging) {
  hipStream_t stream;
  CCL_TRY(CCL_HIP(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking)));
  bool proved = false;
  ncclResult_t result = gin_staging_store(staging, &comm->state->overlapProof, 0, &(uint64_t){0});
  if (result == ncclSuccess) result = CCL_HIP(hipStreamSynchronize(staging->stream));
  for (uint32_t number = 1; number <= ATTEMPTS && result == ncclSuccess && !proved; number++) {
    result = attempt(comm, staging, stream, number, &proved);
  }
  ccl_hip_ok(hipStreamDestroy(stream));
  if (result != ncclSuccess || proved) return result;
  return ccl_fail(ncclSystemError,
                  "on device %d a copy does not end while a kernel runs, so GIN's proxy cannot work; turn off whatever "
                  "serializes the device, such as CUDA_LAUNCH_BLOCKING, HIP_LAUNCH_BLOCKING or a profiler",
                  comm->device);
}
