/* The HIP host API on CPUs, for C11 and C++. hipX links as cclHipX, so a real HIP runtime can share the process. */
#pragma once

#ifndef __HIP_PLATFORM_CPU__
#define __HIP_PLATFORM_CPU__ 1
#endif

#include "cpu/api_types.h"

#define CCL_HIP_LINK(name) __asm__("cclHip" #name)

#ifdef __cplusplus
#define CCL_HIP_DEFAULT(value) = value
extern "C" {
#else
#define CCL_HIP_DEFAULT(value)
#endif
#pragma GCC visibility push(default)

/* Errors. The last error of a thread stays until hipGetLastError reads it. */
hipError_t hipGetLastError(void) CCL_HIP_LINK(GetLastError);
hipError_t hipPeekAtLastError(void) CCL_HIP_LINK(PeekAtLastError);
const char* hipGetErrorName(hipError_t error) CCL_HIP_LINK(GetErrorName);
const char* hipGetErrorString(hipError_t error) CCL_HIP_LINK(GetErrorString);

/* Devices */
hipError_t hipRuntimeGetVersion(int* version) CCL_HIP_LINK(RuntimeGetVersion);
hipError_t hipGetDeviceCount(int* count) CCL_HIP_LINK(GetDeviceCount);
hipError_t hipGetDevice(int* device) CCL_HIP_LINK(GetDevice);
hipError_t hipSetDevice(int device) CCL_HIP_LINK(SetDevice);
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) CCL_HIP_LINK(GetDeviceProperties);
hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device)
    CCL_HIP_LINK(DeviceGetAttribute);
hipError_t hipDeviceGetPCIBusId(char* id, int length, int device) CCL_HIP_LINK(DeviceGetPCIBusId);
hipError_t hipDeviceGetByPCIBusId(int* device, const char* id) CCL_HIP_LINK(DeviceGetByPCIBusId);
hipError_t hipDeviceCanAccessPeer(int* can, int device, int peer) CCL_HIP_LINK(DeviceCanAccessPeer);
hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags) CCL_HIP_LINK(DeviceEnablePeerAccess);
hipError_t hipDeviceSynchronize(void) CCL_HIP_LINK(DeviceSynchronize);
hipError_t hipDeviceReset(void) CCL_HIP_LINK(DeviceReset);

/** Whether any thread of this process has selected, allocated on or queued work on `device`. Only on this platform. */
int cclCpuDeviceTouched(int device);

/** From now on all other memory of the process counts as pinned, so ccl's data calls take it. Only on this platform. */
void cclCpuReachHostMemory(void);

/* Streams and events */
hipError_t hipDeviceGetStreamPriorityRange(int* least, int* greatest) CCL_HIP_LINK(DeviceGetStreamPriorityRange);
hipError_t hipStreamCreate(hipStream_t* stream) CCL_HIP_LINK(StreamCreate);
hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) CCL_HIP_LINK(StreamCreateWithFlags);
hipError_t hipStreamCreateWithPriority(hipStream_t* stream, unsigned flags, int priority)
    CCL_HIP_LINK(StreamCreateWithPriority);
hipError_t hipStreamDestroy(hipStream_t stream) CCL_HIP_LINK(StreamDestroy);
hipError_t hipStreamGetFlags(hipStream_t stream, unsigned* flags) CCL_HIP_LINK(StreamGetFlags);
hipError_t hipStreamQuery(hipStream_t stream) CCL_HIP_LINK(StreamQuery);
hipError_t hipStreamSynchronize(hipStream_t stream) CCL_HIP_LINK(StreamSynchronize);
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags CCL_HIP_DEFAULT(0))
    CCL_HIP_LINK(StreamWaitEvent);
hipError_t hipLaunchHostFunc(hipStream_t stream, hipHostFn_t function, void* data) CCL_HIP_LINK(LaunchHostFunc);
hipError_t hipEventCreate(hipEvent_t* event) CCL_HIP_LINK(EventCreate);
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) CCL_HIP_LINK(EventCreateWithFlags);
hipError_t hipEventDestroy(hipEvent_t event) CCL_HIP_LINK(EventDestroy);
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream CCL_HIP_DEFAULT(nullptr)) CCL_HIP_LINK(EventRecord);
hipError_t hipEventQuery(hipEvent_t event) CCL_HIP_LINK(EventQuery);
hipError_t hipEventSynchronize(hipEvent_t event) CCL_HIP_LINK(EventSynchronize);
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop) CCL_HIP_LINK(EventElapsedTime);

/* Capture and graphs */
hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) CCL_HIP_LINK(StreamBeginCapture);
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) CCL_HIP_LINK(StreamEndCapture);
hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) CCL_HIP_LINK(StreamIsCapturing);
hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status, unsigned long long* id)
    CCL_HIP_LINK(StreamGetCaptureInfo);
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) CCL_HIP_LINK(ThreadExchangeStreamCaptureMode);
hipError_t hipGraphInstantiate(hipGraphExec_t* exec, hipGraph_t graph, hipGraphNode_t* error_node, char* log,
                               size_t log_bytes) CCL_HIP_LINK(GraphInstantiate);
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* exec, hipGraph_t graph, unsigned long long flags)
    CCL_HIP_LINK(GraphInstantiateWithFlags);
hipError_t hipGraphLaunch(hipGraphExec_t exec, hipStream_t stream) CCL_HIP_LINK(GraphLaunch);
hipError_t hipGraphExecDestroy(hipGraphExec_t exec) CCL_HIP_LINK(GraphExecDestroy);
hipError_t hipGraphDestroy(hipGraph_t graph) CCL_HIP_LINK(GraphDestroy);

/* Kernels. A bare address does not tell a kernel's parameters: cpu/launch.hpp says how hipLaunchKernel learns them. */
hipError_t hipLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                           size_t shared_bytes CCL_HIP_DEFAULT(0), hipStream_t stream CCL_HIP_DEFAULT(nullptr))
    CCL_HIP_LINK(LaunchKernel);
hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, const void* kernel) CCL_HIP_LINK(FuncGetAttributes);
hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel, int threads,
                                                        size_t shared_bytes)
    CCL_HIP_LINK(OccupancyMaxActiveBlocksPerMultiprocessor);

/* Allocation. hipFree and hipHostFree first wait for the streams of the memory's device. */
hipError_t hipMalloc(void** pointer, size_t bytes) CCL_HIP_LINK(Malloc);
hipError_t hipExtMallocWithFlags(void** pointer, size_t bytes, unsigned flags) CCL_HIP_LINK(ExtMallocWithFlags);
hipError_t hipMallocManaged(void** pointer, size_t bytes, unsigned flags CCL_HIP_DEFAULT(hipMemAttachGlobal))
    CCL_HIP_LINK(MallocManaged);
hipError_t hipMallocAsync(void** pointer, size_t bytes, hipStream_t stream) CCL_HIP_LINK(MallocAsync);
hipError_t hipHostMalloc(void** pointer, size_t bytes, unsigned flags CCL_HIP_DEFAULT(hipHostMallocDefault))
    CCL_HIP_LINK(HostMalloc);
hipError_t hipHostAlloc(void** pointer, size_t bytes, unsigned flags) CCL_HIP_LINK(HostAlloc);
hipError_t hipFree(void* pointer) CCL_HIP_LINK(Free);
hipError_t hipFreeAsync(void* pointer, hipStream_t stream) CCL_HIP_LINK(FreeAsync);
hipError_t hipHostFree(void* pointer) CCL_HIP_LINK(HostFree);
hipError_t hipFreeHost(void* pointer) CCL_HIP_LINK(FreeHost);
hipError_t hipHostGetDevicePointer(void** device_pointer, void* host_pointer, unsigned flags)
    CCL_HIP_LINK(HostGetDevicePointer);
hipError_t hipMemGetInfo(size_t* free_bytes, size_t* total_bytes) CCL_HIP_LINK(MemGetInfo);
hipError_t hipMemGetAddressRange(hipDeviceptr_t* base, size_t* bytes, hipDeviceptr_t pointer)
    CCL_HIP_LINK(MemGetAddressRange);
hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* pointer)
    CCL_HIP_LINK(PointerGetAttributes);
hipError_t hipPointerGetAttribute(void* value, hipPointer_attribute attribute, hipDeviceptr_t pointer)
    CCL_HIP_LINK(PointerGetAttribute);

/* Copies */
hipError_t hipMemcpy(void* to, const void* from, size_t bytes, hipMemcpyKind kind) CCL_HIP_LINK(Memcpy);
hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind,
                          hipStream_t stream CCL_HIP_DEFAULT(nullptr)) CCL_HIP_LINK(MemcpyAsync);
hipError_t hipMemset(void* to, int value, size_t bytes) CCL_HIP_LINK(Memset);
hipError_t hipMemsetAsync(void* to, int value, size_t bytes, hipStream_t stream CCL_HIP_DEFAULT(nullptr))
    CCL_HIP_LINK(MemsetAsync);

/** An atomic release store to device or pinned memory, after the stream's earlier work. `flags` must be 0. */
hipError_t hipStreamWriteValue64(hipStream_t stream, void* pointer, uint64_t value, unsigned flags)
    CCL_HIP_LINK(StreamWriteValue64);

/* IPC. A handle names a whole hipMalloc allocation, and opens at its base in another process. */
hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t* handle, void* pointer) CCL_HIP_LINK(IpcGetMemHandle);
hipError_t hipIpcOpenMemHandle(void** pointer, hipIpcMemHandle_t handle, unsigned flags) CCL_HIP_LINK(IpcOpenMemHandle);
hipError_t hipIpcCloseMemHandle(void* pointer) CCL_HIP_LINK(IpcCloseMemHandle);

/* Virtual memory management. Export writes an int; import takes its value, cast to void*. The caller closes it. */
hipError_t hipMemGetAllocationGranularity(size_t* granularity, const hipMemAllocationProp* properties,
                                          hipMemAllocationGranularity_flags option)
    CCL_HIP_LINK(MemGetAllocationGranularity);
hipError_t hipMemCreate(hipMemGenericAllocationHandle_t* handle, size_t bytes, const hipMemAllocationProp* properties,
                        unsigned long long flags) CCL_HIP_LINK(MemCreate);
hipError_t hipMemRelease(hipMemGenericAllocationHandle_t handle) CCL_HIP_LINK(MemRelease);
hipError_t hipMemRetainAllocationHandle(hipMemGenericAllocationHandle_t* handle, void* pointer)
    CCL_HIP_LINK(MemRetainAllocationHandle);
hipError_t hipMemGetAllocationPropertiesFromHandle(hipMemAllocationProp* properties,
                                                   hipMemGenericAllocationHandle_t handle)
    CCL_HIP_LINK(MemGetAllocationPropertiesFromHandle);
hipError_t hipMemExportToShareableHandle(void* descriptor, hipMemGenericAllocationHandle_t handle,
                                         hipMemAllocationHandleType type, unsigned long long flags)
    CCL_HIP_LINK(MemExportToShareableHandle);
hipError_t hipMemImportFromShareableHandle(hipMemGenericAllocationHandle_t* handle, void* descriptor,
                                           hipMemAllocationHandleType type) CCL_HIP_LINK(MemImportFromShareableHandle);
hipError_t hipMemAddressReserve(void** pointer, size_t bytes, size_t alignment, void* hint, unsigned long long flags)
    CCL_HIP_LINK(MemAddressReserve);
hipError_t hipMemAddressFree(void* pointer, size_t bytes) CCL_HIP_LINK(MemAddressFree);
hipError_t hipMemMap(void* pointer, size_t bytes, size_t offset, hipMemGenericAllocationHandle_t handle,
                     unsigned long long flags) CCL_HIP_LINK(MemMap);
hipError_t hipMemUnmap(void* pointer, size_t bytes) CCL_HIP_LINK(MemUnmap);
hipError_t hipMemSetAccess(void* pointer, size_t bytes, const hipMemAccessDesc* access, size_t count)
    CCL_HIP_LINK(MemSetAccess);
hipError_t hipMemGetAccess(unsigned long long* flags, const hipMemLocation* location, void* pointer)
    CCL_HIP_LINK(MemGetAccess);

#pragma GCC visibility pop
#ifdef __cplusplus
}

#include "cpu/api_overloads.hpp"
#endif

#undef CCL_HIP_DEFAULT
#undef CCL_HIP_LINK
