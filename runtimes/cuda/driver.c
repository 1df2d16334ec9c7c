/* The calls of hip/cuda_driver.h. The driver is reached through the CUDA runtime, so the library loads without one. */
#include <cuda.h>
#include <hip/hip_runtime_api.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* The driver and the runtime number their errors alike, and ROCm copies the driver's enums: casts translate them. */
#define SAME(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #ours " must equal " #theirs)
SAME(hipSuccess, CUDA_SUCCESS);
SAME(hipErrorInvalidValue, CUDA_ERROR_INVALID_VALUE);
SAME(hipErrorOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
SAME(hipErrorNotInitialized, CUDA_ERROR_NOT_INITIALIZED);
SAME(hipErrorDeinitialized, CUDA_ERROR_DEINITIALIZED);
SAME(hipErrorInvalidDevice, CUDA_ERROR_INVALID_DEVICE);
SAME(hipErrorInvalidContext, CUDA_ERROR_INVALID_CONTEXT);
SAME(hipErrorOperatingSystem, CUDA_ERROR_OPERATING_SYSTEM);
SAME(hipErrorInvalidHandle, CUDA_ERROR_INVALID_HANDLE);
SAME(hipErrorNotFound, CUDA_ERROR_NOT_FOUND);
SAME(hipErrorNotSupported, CUDA_ERROR_NOT_SUPPORTED);
SAME(hipErrorUnknown, CUDA_ERROR_UNKNOWN);
SAME(HIP_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_BUFFER_ID);
SAME(HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME(HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
SAME(HIP_POINTER_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_RANGE_SIZE);
SAME(HIP_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE);
SAME(hipMemAllocationTypePinned, CU_MEM_ALLOCATION_TYPE_PINNED);
SAME(hipMemHandleTypePosixFileDescriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
SAME(hipMemAllocationGranularityRecommended, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
SAME(hipMemAccessFlagsProtRead, CU_MEM_ACCESS_FLAGS_PROT_READ);
SAME(hipMemAccessFlagsProtReadWrite, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
SAME(hipMemLocationTypeDevice, CU_MEM_LOCATION_TYPE_DEVICE);
SAME(hipDeviceAttributeVirtualMemoryManagementSupported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);

/* CU_MEM_LOCATION_TYPE_HOST_NUMA, which toolkits before 12.2 do not name. */
#define HOST_NUMA ((CUmemLocationType)3)

#define DRIVER_CALLS(X)                     \
  X(cuMemAddressFree)                       \
  X(cuMemAddressReserve)                    \
  X(cuMemCreate)                            \
  X(cuMemExportToShareableHandle)           \
  X(cuMemGetAccess)                         \
  X(cuMemGetAddressRange)                   \
  X(cuMemGetAllocationGranularity)          \
  X(cuMemGetAllocationPropertiesFromHandle) \
  X(cuMemImportFromShareableHandle)         \
  X(cuMemMap)                               \
  X(cuMemRelease)                           \
  X(cuMemRetainAllocationHandle)            \
  X(cuMemSetAccess)                         \
  X(cuMemUnmap)                             \
  X(cuPointerGetAttribute)                  \
  X(cuStreamWriteValue64)

#define DECLARE(name)       \
  union {                   \
    void* address;          \
    __typeof__(name)* call; \
  } name;
static struct { DRIVER_CALLS(DECLARE) } driver;
static hipError_t load_error;

static void load_driver(void) {
  int devices = 0;
  load_error = cudaGetDeviceCount(&devices); /* Initializes the driver, and touches no device. */
#define LOAD(name) \
  if (load_error == hipSuccess) load_error = ccl_cuda_driver_entry(#name, &driver.name.address);
  DRIVER_CALLS(LOAD)
}

static bool driver_is_loaded(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_driver);
  return load_error == hipSuccess;
}

/* HIP calls work on a thread that never chose a device; some driver calls need its context to be bound first. */
static bool bind_context(void) {
  int device = 0;
  return cudaGetDevice(&device) == cudaSuccess && cudaSetDevice(device) == cudaSuccess;
}

#define RETURN_DRIVER_CALL(name, ...)                                                                   \
  do {                                                                                                  \
    if (!driver_is_loaded()) return load_error;                                                         \
    CUresult result = driver.name.call(__VA_ARGS__);                                                    \
    if (result == CUDA_ERROR_INVALID_CONTEXT && bind_context()) result = driver.name.call(__VA_ARGS__); \
    return (hipError_t)result;                                                                          \
  } while (0)

static CUdeviceptr to_address(const void* pointer) { return (CUdeviceptr)(uintptr_t)pointer; }

static CUmemGenericAllocationHandle to_handle(hipMemGenericAllocationHandle_t handle) { return (uintptr_t)handle; }

/* Addresses and handles are 64-bit integers in the driver and pointers in HIP; the driver writes them in place. */
_Static_assert(sizeof(CUdeviceptr) == sizeof(void*) && sizeof(CUmemGenericAllocationHandle) == sizeof(void*),
               "needs 64-bit pointers");

static CUmemLocation to_location(hipMemLocation location) {
  if (location.type == hipMemLocationTypeHost) return (CUmemLocation){.type = HOST_NUMA, .id = 0};
  return (CUmemLocation){.type = (CUmemLocationType)location.type, .id = location.id};
}

static hipMemLocation from_location(CUmemLocation location) {
  if (location.type == HOST_NUMA) return (hipMemLocation){.type = hipMemLocationTypeHost, .id = 0};
  return (hipMemLocation){.type = (hipMemLocationType)location.type, .id = location.id};
}

static CUmemAllocationProp to_prop(const hipMemAllocationProp* prop) {
  return (CUmemAllocationProp){
      .type = (CUmemAllocationType)prop->type,
      .requestedHandleTypes = (CUmemAllocationHandleType)prop->requestedHandleType,
      .location = to_location(prop->location),
      .allocFlags = {.compressionType = prop->allocFlags.compressionType,
                     .gpuDirectRDMACapable = prop->allocFlags.gpuDirectRDMACapable,
                     .usage = prop->allocFlags.usage},
  };
}

static hipMemAllocationProp from_prop(const CUmemAllocationProp* prop) {
  return (hipMemAllocationProp){
      .type = (hipMemAllocationType)prop->type,
      .requestedHandleType = (hipMemAllocationHandleType)prop->requestedHandleTypes,
      .location = from_location(prop->location),
      .allocFlags = {.compressionType = prop->allocFlags.compressionType,
                     .gpuDirectRDMACapable = prop->allocFlags.gpuDirectRDMACapable,
                     .usage = prop->allocFlags.usage},
  };
}

hipError_t hipStreamWriteValue64(hipStream_t stream, void* pointer, uint64_t value, unsigned int flags) {
  RETURN_DRIVER_CALL(cuStreamWriteValue64, stream, to_address(pointer), value, flags);
}

hipError_t hipPointerGetAttribute(void* data, hipPointer_attribute attribute, hipDeviceptr_t pointer) {
  RETURN_DRIVER_CALL(cuPointerGetAttribute, data, (CUpointer_attribute)attribute, to_address(pointer));
}

hipError_t hipMemGetAddressRange(hipDeviceptr_t* base, size_t* bytes, hipDeviceptr_t pointer) {
  RETURN_DRIVER_CALL(cuMemGetAddressRange, (CUdeviceptr*)base, bytes, to_address(pointer));
}

hipError_t hipMemGetAllocationGranularity(size_t* granularity, const hipMemAllocationProp* prop,
                                          hipMemAllocationGranularity_flags option) {
  if (!prop) return hipErrorInvalidValue;
  const CUmemAllocationProp native = to_prop(prop);
  RETURN_DRIVER_CALL(cuMemGetAllocationGranularity, granularity, &native, (CUmemAllocationGranularity_flags)option);
}

hipError_t hipMemCreate(hipMemGenericAllocationHandle_t* handle, size_t bytes, const hipMemAllocationProp* prop,
                        unsigned long long flags) {
  if (!prop) return hipErrorInvalidValue;
  const CUmemAllocationProp native = to_prop(prop);
  RETURN_DRIVER_CALL(cuMemCreate, (CUmemGenericAllocationHandle*)handle, bytes, &native, flags);
}

hipError_t hipMemRelease(hipMemGenericAllocationHandle_t handle) {
  RETURN_DRIVER_CALL(cuMemRelease, to_handle(handle));
}

hipError_t hipMemRetainAllocationHandle(hipMemGenericAllocationHandle_t* handle, void* pointer) {
  RETURN_DRIVER_CALL(cuMemRetainAllocationHandle, (CUmemGenericAllocationHandle*)handle, pointer);
}

static hipError_t get_native_prop(CUmemAllocationProp* native, hipMemGenericAllocationHandle_t handle) {
  RETURN_DRIVER_CALL(cuMemGetAllocationPropertiesFromHandle, native, to_handle(handle));
}

hipError_t hipMemGetAllocationPropertiesFromHandle(hipMemAllocationProp* prop, hipMemGenericAllocationHandle_t handle) {
  if (!prop) return hipErrorInvalidValue;
  CUmemAllocationProp native = {0};
  const hipError_t error = get_native_prop(&native, handle);
  if (error == hipSuccess) *prop = from_prop(&native);
  return error;
}

hipError_t hipMemAddressReserve(void** pointer, size_t bytes, size_t alignment, void* hint, unsigned long long flags) {
  RETURN_DRIVER_CALL(cuMemAddressReserve, (CUdeviceptr*)pointer, bytes, alignment, to_address(hint), flags);
}

hipError_t hipMemAddressFree(void* pointer, size_t bytes) {
  RETURN_DRIVER_CALL(cuMemAddressFree, to_address(pointer), bytes);
}

hipError_t hipMemMap(void* pointer, size_t bytes, size_t offset, hipMemGenericAllocationHandle_t handle,
                     unsigned long long flags) {
  RETURN_DRIVER_CALL(cuMemMap, to_address(pointer), bytes, offset, to_handle(handle), flags);
}

hipError_t hipMemUnmap(void* pointer, size_t bytes) { RETURN_DRIVER_CALL(cuMemUnmap, to_address(pointer), bytes); }

static hipError_t set_one_access(void* pointer, size_t bytes, hipMemAccessDesc access) {
  const CUmemAccessDesc native = {.location = to_location(access.location), .flags = (CUmemAccess_flags)access.flags};
  RETURN_DRIVER_CALL(cuMemSetAccess, to_address(pointer), bytes, &native, 1);
}

hipError_t hipMemSetAccess(void* pointer, size_t bytes, const hipMemAccessDesc* access, size_t count) {
  if (!access || count == 0) return hipErrorInvalidValue;
  hipError_t error = hipSuccess;
  for (size_t i = 0; i < count && error == hipSuccess; ++i) error = set_one_access(pointer, bytes, access[i]);
  return error;
}

hipError_t hipMemGetAccess(unsigned long long* flags, const hipMemLocation* location, void* pointer) {
  if (!location) return hipErrorInvalidValue;
  const CUmemLocation native = to_location(*location);
  RETURN_DRIVER_CALL(cuMemGetAccess, flags, &native, to_address(pointer));
}

hipError_t hipMemExportToShareableHandle(void* descriptor, hipMemGenericAllocationHandle_t handle,
                                         hipMemAllocationHandleType type, unsigned long long flags) {
  RETURN_DRIVER_CALL(cuMemExportToShareableHandle, descriptor, to_handle(handle), (CUmemAllocationHandleType)type,
                     flags);
}

hipError_t hipMemImportFromShareableHandle(hipMemGenericAllocationHandle_t* handle, void* descriptor,
                                           hipMemAllocationHandleType type) {
  RETURN_DRIVER_CALL(cuMemImportFromShareableHandle, (CUmemGenericAllocationHandle*)handle, descriptor,
                     (CUmemAllocationHandleType)type);
}
