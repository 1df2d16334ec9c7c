/* What programs written for NCCL do around its headers. test_headers.py compiles this as C, C++, CUDA and HIP. */
#ifdef MACROS_FIRST
#define WARP_SIZE 32
#define DIVUP(x, y) (((x) + (y)-1) / (y))
#define NCCLCHECK(call) (void)(call)
#define CUDACHECK(call) (void)(call)
#define NCCL_WEAK __attribute__((weak))
#define NCCL_DEVICE_CTA_COUNT 16
#define NCCL_DEVICE_THREADS_PER_CTA 512
#endif

#include <nccl_device.h>
#include <rccl/rccl.h>

#include "nccl.h"

#if !defined(MACROS_FIRST) &&                                                                                  \
    (defined(WARP_SIZE) || defined(DIVUP) || defined(NCCLCHECK) || defined(CUDACHECK) || defined(NCCL_WEAK) || \
     defined(NCCL_DEVICE_CTA_COUNT) || defined(NCCL_DEVICE_THREADS_PER_CTA))
#error "the headers define a macro that belongs to programs"
#endif

#ifndef CCL_MAJOR
#error "this is the real NCCL's header"
#endif
#if NCCL_MAJOR != 2 || NCCL_MINOR != 30 || NCCL_PATCH != 7 || NCCL_VERSION_CODE != NCCL_VERSION(2, 30, 7)
#error "the version is not 2.30.7"
#endif
#if NCCL_VERSION(2, 8, 4) != 2804 || NCCL_VERSION(2, 9, 0) != 20900 || NCCL_VERSION(2, 28, 7) != 22807 || \
    NCCL_VERSION(3, 0, 1) != 30001
#error "NCCL_VERSION does not change its scale after 2.8"
#endif

/* Each of these clashes with a function, type or namespace of its name, and a use is ambiguous if one is pulled in. */
int multimemLoadSum, multimemStore, vectorAdd, barrier, timer, Barrier;
int use_own_names(void) { return multimemLoadSum + multimemStore + vectorAdd + barrier + timer + Barrier; }

/* nccl.h brings <limits.h> and <stdint.h>. */
uint64_t largest_int = INT_MAX;
const char* version_suffix = "" NCCL_SUFFIX;

#pragma weak ncclCommWindowRegister
#pragma weak ncclCommWindowDeregister
#pragma weak ncclDevCommCreate
#pragma weak ncclDevCommDestroy
#pragma weak ncclCommQueryProperties

#ifdef __cplusplus
extern "C"
#endif
    const char*
    ncclGetLastError(ncclComm_t comm);

const char* call_host_functions(ncclComm_t comm, ncclWindow_t window, ncclDevComm_t* dev_comm) {
  ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;
  ncclDevCommRequirements_t requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclCommSplit(comm, 0, 0, &comm, &config);
  ncclCommQueryProperties(comm, &properties);
  ncclCommWindowRegister(comm, dev_comm, 1, &window, NCCL_WIN_COLL_SYMMETRIC);
  ncclDevCommCreate(comm, &requirements, dev_comm);
  ncclDevCommDestroy(comm, dev_comm);
  ncclCommWindowDeregister(comm, window);
  return ncclGetLastError(comm);
}

#if defined(__cplusplus) && defined(__HIP_PLATFORM_NVIDIA__)
/* On cuda, nccl.h brings the toolkit's runtime and its narrow types. */
cudaError_t use_toolkit(cudaStream_t, __half, __nv_bfloat16, __nv_fp8_e4m3);
#endif

#ifdef WITH_KERNEL
__global__ void all_reduce(ncclDevComm comm, ncclWindow_t input, float* output, size_t count) {
  ncclLsaBarrierSession<ncclCoopCta> session{ncclCoopCta(), comm, ncclTeamTagLsa(), blockIdx.x};
  session.sync(ncclCoopCta(), cuda::memory_order_acquire);
  ncclLsaReduceSum(ncclCoopCta(), ncclSymPtr<float>(input), output, count, comm);
  session.sync(ncclCoopCta(), cuda::memory_order_release);
}
#endif
