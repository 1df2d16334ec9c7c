/* The HIP calls that CUDA has only in its driver: stores by a stream, pointer identity and virtual memory. Shapes and
 * values are ROCm's. libccl_host defines them (`hipMemMap` links as `cclHipMemMap`), so no program links -lcuda.
 * Their errors are returned but not kept for hipGetLastError. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "cuda_names.h"

typedef void* hipDeviceptr_t;
typedef struct ihipMemGenericAllocationHandle* hipMemGenericAllocationHandle_t;

typedef enum hipPointer_attribute {
  HIP_POINTER_ATTRIBUTE_BUFFER_ID = 7,         /* unsigned long long */
  HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,    /* int */
  HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11, /* void* */
  HIP_POINTER_ATTRIBUTE_RANGE_SIZE = 12,       /* size_t */
  HIP_POINTER_ATTRIBUTE_MEMPOOL_HANDLE = 17    /* hipMemPool_t */
} hipPointer_attribute;

typedef enum hipMemAllocationType {
  hipMemAllocationTypeInvalid = 0,
  hipMemAllocationTypePinned = 1
} hipMemAllocationType;

typedef enum hipMemAllocationHandleType {
  hipMemHandleTypeNone = 0,
  hipMemHandleTypePosixFileDescriptor = 1
} hipMemAllocationHandleType;

typedef enum hipMemAllocationGranularity_flags {
  hipMemAllocationGranularityMinimum = 0,
  hipMemAllocationGranularityRecommended = 1
} hipMemAllocationGranularity_flags;

typedef enum hipMemAccessFlags {
  hipMemAccessFlagsProtNone = 0,
  hipMemAccessFlagsProtRead = 1,
  hipMemAccessFlagsProtReadWrite = 3
} hipMemAccessFlags;

typedef enum hipMemLocationType {
  hipMemLocationTypeInvalid = 0,
  hipMemLocationTypeDevice = 1,
  hipMemLocationTypeHost = 2 /* Served from the host's NUMA node 0; needs a driver for CUDA 12.2 or later. */
} hipMemLocationType;

typedef struct hipMemLocation {
  hipMemLocationType type;
  int id;
} hipMemLocation;

typedef struct hipMemAccessDesc {
  hipMemLocation location;
  hipMemAccessFlags flags;
} hipMemAccessDesc;

typedef struct hipMemAllocationProp {
  hipMemAllocationType type;
  hipMemAllocationHandleType requestedHandleType;
  hipMemLocation location;
  void* win32HandleMetaData;
  struct {
    unsigned char compressionType;
    unsigned char gpuDirectRDMACapable;
    unsigned short usage;
  } allocFlags;
} hipMemAllocationProp;

/* Finds the driver's function `name`, in the form that it has in CUDA 12. Gives hipErrorNotSupported if there is none.
 */
static inline hipError_t ccl_cuda_driver_entry(const char* name, void** address) {
  enum cudaDriverEntryPointQueryResult found = cudaDriverEntryPointSymbolNotFound;
#if CUDART_VERSION >= 13000
  const hipError_t error = cudaGetDriverEntryPointByVersion(name, address, 12000, cudaEnableDefault, &found);
#else
  const hipError_t error = cudaGetDriverEntryPoint(name, address, cudaEnableDefault, &found);
#endif
  return error == hipSuccess && found != cudaDriverEntryPointSuccess ? hipErrorNotSupported : error;
}

#define CCL_HIP_LINK_AS(name) __asm__(#name) __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

hipError_t hipStreamWriteValue64(hipStream_t stream, void* pointer, uint64_t value, unsigned int flags)
    CCL_HIP_LINK_AS(cclHipStreamWriteValue64);

hipError_t hipPointerGetAttribute(void* data, hipPointer_attribute attribute, hipDeviceptr_t pointer)
    CCL_HIP_LINK_AS(cclHipPointerGetAttribute);
hipError_t hipMemGetAddressRange(hipDeviceptr_t* base, size_t* bytes, hipDeviceptr_t pointer)
    CCL_HIP_LINK_AS(cclHipMemGetAddressRange);

hipError_t hipMemGetAllocationGranularity(size_t* granularity, const hipMemAllocationProp* prop,
                                          hipMemAllocationGranularity_flags option)
    CCL_HIP_LINK_AS(cclHipMemGetAllocationGranularity);
hipError_t hipMemCreate(hipMemGenericAllocationHandle_t* handle, size_t bytes, const hipMemAllocationProp* prop,
                        unsigned long long flags) CCL_HIP_LINK_AS(cclHipMemCreate);
hipError_t hipMemRelease(hipMemGenericAllocationHandle_t handle) CCL_HIP_LINK_AS(cclHipMemRelease);
hipError_t hipMemRetainAllocationHandle(hipMemGenericAllocationHandle_t* handle, void* pointer)
    CCL_HIP_LINK_AS(cclHipMemRetainAllocationHandle);
hipError_t hipMemGetAllocationPropertiesFromHandle(hipMemAllocationProp* prop, hipMemGenericAllocationHandle_t handle)
    CCL_HIP_LINK_AS(cclHipMemGetAllocationPropertiesFromHandle);

hipError_t hipMemAddressReserve(void** pointer, size_t bytes, size_t alignment, void* hint, unsigned long long flags)
    CCL_HIP_LINK_AS(cclHipMemAddressReserve);
hipError_t hipMemAddressFree(void* pointer, size_t bytes) CCL_HIP_LINK_AS(cclHipMemAddressFree);
hipError_t hipMemMap(void* pointer, size_t bytes, size_t offset, hipMemGenericAllocationHandle_t handle,
                     unsigned long long flags) CCL_HIP_LINK_AS(cclHipMemMap);
hipError_t hipMemUnmap(void* pointer, size_t bytes) CCL_HIP_LINK_AS(cclHipMemUnmap);
hipError_t hipMemSetAccess(void* pointer, size_t bytes, const hipMemAccessDesc* access, size_t count)
    CCL_HIP_LINK_AS(cclHipMemSetAccess);
hipError_t hipMemGetAccess(unsigned long long* flags, const hipMemLocation* location, void* pointer)
    CCL_HIP_LINK_AS(cclHipMemGetAccess);

/* `descriptor` is an int*. The caller closes what it gets. */
hipError_t hipMemExportToShareableHandle(void* descriptor, hipMemGenericAllocationHandle_t handle,
                                         hipMemAllocationHandleType type, unsigned long long flags)
    CCL_HIP_LINK_AS(cclHipMemExportToShareableHandle);
/* `descriptor` is the descriptor's value. It stays the caller's. */
hipError_t hipMemImportFromShareableHandle(hipMemGenericAllocationHandle_t* handle, void* descriptor,
                                           hipMemAllocationHandleType type)
    CCL_HIP_LINK_AS(cclHipMemImportFromShareableHandle);

#ifdef __cplusplus
}
#endif

#undef CCL_HIP_LINK_AS
