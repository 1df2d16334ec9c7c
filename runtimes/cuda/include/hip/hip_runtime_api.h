/* HIP's host API over the CUDA runtime, for CUDA 12 and 13. Valid C11 and C++.
 * Only the calls of cuda_driver.h need libccl_host; the rest needs the CUDA runtime alone. */
#pragma once

#ifndef __HIP_PLATFORM_NVIDIA__
#define __HIP_PLATFORM_NVIDIA__ 1
#endif

#include "cuda_driver.h"
#include "cuda_names.h"

typedef enum hipDeviceAttribute_t {
  hipDeviceAttributeClockRate = cudaDevAttrClockRate,
  hipDeviceAttributeComputeCapabilityMajor = cudaDevAttrComputeCapabilityMajor,
  hipDeviceAttributeComputeCapabilityMinor = cudaDevAttrComputeCapabilityMinor,
  hipDeviceAttributeL2CacheSize = cudaDevAttrL2CacheSize,
  hipDeviceAttributeManagedMemory = cudaDevAttrManagedMemory,
  hipDeviceAttributeMaxSharedMemoryPerBlock = cudaDevAttrMaxSharedMemoryPerBlock,
  hipDeviceAttributeMaxThreadsPerBlock = cudaDevAttrMaxThreadsPerBlock,
  hipDeviceAttributeMaxThreadsPerMultiProcessor = cudaDevAttrMaxThreadsPerMultiProcessor,
  hipDeviceAttributeMemoryPoolsSupported = cudaDevAttrMemoryPoolsSupported,
  hipDeviceAttributeMultiprocessorCount = cudaDevAttrMultiProcessorCount,
  hipDeviceAttributePciBusId = cudaDevAttrPciBusId,
  hipDeviceAttributePciDeviceId = cudaDevAttrPciDeviceId,
  hipDeviceAttributePciDomainID = cudaDevAttrPciDomainId,
  hipDeviceAttributeWarpSize = cudaDevAttrWarpSize,
  hipDeviceAttributeVirtualMemoryManagementSupported = 102 /* The driver's number: the runtime has none. */
} hipDeviceAttribute_t;

static inline hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  if (attribute != hipDeviceAttributeVirtualMemoryManagementSupported) {
    return cudaDeviceGetAttribute(value, (enum cudaDeviceAttr)attribute, device);
  }
  union {
    void* address;
    int (*call)(int*, int, int);
  } entry;
  const hipError_t error = ccl_cuda_driver_entry("cuDeviceGetAttribute", &entry.address);
  return error != hipSuccess ? error : (hipError_t)entry.call(value, (int)attribute, device);
}

static inline hipError_t hipHostMalloc(void** pointer, size_t bytes, unsigned int flags) {
  return cudaHostAlloc(pointer, bytes, flags);
}

static inline hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status,
                                                 unsigned long long* id) {
#if CUDART_VERSION >= 13000
  return cudaStreamGetCaptureInfo(stream, status, id, NULL, NULL, NULL, NULL);
#else
  return cudaStreamGetCaptureInfo(stream, status, id, NULL, NULL, NULL);
#endif
}

/* CUDA reports neither a failing node nor a log, so both come back empty. */
static inline hipError_t hipGraphInstantiate(hipGraphExec_t* executable, hipGraph_t graph, hipGraphNode_t* error_node,
                                             char* log, size_t log_bytes) {
  if (error_node) *error_node = NULL;
  if (log && log_bytes > 0) log[0] = '\0';
  return cudaGraphInstantiateWithFlags(executable, graph, 0);
}

#ifdef __cplusplus
extern "C++" {
template <class T>
inline hipError_t hipHostMalloc(T** pointer, size_t bytes, unsigned int flags = hipHostMallocDefault) {
  return cudaHostAlloc(pointer, bytes, flags);
}
}
#endif
