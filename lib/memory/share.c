#include "memory/share.h"

#include "base/device.h"
#include "base/error.h"
#include "base/system.h"

static ncclResult_t refuse_kind(const void* buffer, const char* kind) {
  return ccl_fail(ncclInvalidArgument,
                  "the buffer at %p is %s, which peers cannot map; use ncclMemAlloc, hipMalloc or VMM memory", buffer,
                  kind);
}

static ncclResult_t check_kind(void* buffer, int device) {
  hipPointerAttribute_t attributes;
  const bool known = ccl_hip_ok(hipPointerGetAttributes(&attributes, buffer));
  if (known && attributes.type == hipMemoryTypeManaged) return refuse_kind(buffer, "managed memory");
  if (known && attributes.type == hipMemoryTypeHost) return refuse_kind(buffer, "host memory");
  if (!known || attributes.type != hipMemoryTypeDevice) return refuse_kind(buffer, "host memory, or not allocated");

  void* pool = NULL;
  if (ccl_hip_ok(hipPointerGetAttribute(&pool, HIP_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, buffer)) && pool) {
    return refuse_kind(buffer, "stream-pool memory (hipMallocAsync)");
  }
  if (attributes.device == device) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument, "the buffer at %p is on device %d, but the communicator is on device %d", buffer,
                  attributes.device, device);
}

static bool is_vmm(void* address) {
  hipMemGenericAllocationHandle_t handle;
  return ccl_hip_ok(hipMemRetainAllocationHandle(&handle, address)) && ccl_hip_ok(hipMemRelease(handle));
}

/* Adds the allocation that holds `address` to the share. */
static ncclResult_t cover(struct ccl_share* share, void* address) {
  hipDeviceptr_t base;
  size_t size;
  unsigned long long buffer_id = 0; /* ROCm writes only 32 bits. */
  CCL_TRY(CCL_HIP(hipMemGetAddressRange(&base, &size, address)));
  CCL_TRY(CCL_HIP(hipPointerGetAttribute(&buffer_id, HIP_POINTER_ATTRIBUTE_BUFFER_ID, address)));
  if (share->allocation_size == 0) share->allocation_base = (uintptr_t)base;
  share->allocation_size += size;
  share->id.buffer = ccl_hash(share->id.buffer, &buffer_id, sizeof buffer_id);
  return ncclSuccess;
}

ncclResult_t ccl_share_describe(void* buffer, size_t size, uint64_t process, bool exported, struct ccl_share* share) {
  int device;
  CCL_TRY(ccl_current_device(&device));
  CCL_TRY(check_kind(buffer, device));
  *share = (struct ccl_share){.id.process = process, .address = (uintptr_t)buffer, .size = size, .device = device};
  share->segment_count = is_vmm(buffer);
  CCL_TRY(cover(share, buffer));

  for (size_t covered; (covered = share->allocation_base + share->allocation_size - share->address) < size;) {
    char* next = (char*)buffer + covered;
    if (share->segment_count == 0 || !is_vmm(next)) {
      return ccl_fail(ncclInvalidArgument, "the buffer at %p has size %zu, but its allocation ends after %zu bytes",
                      buffer, size, covered);
    }
    if (++share->segment_count > CCL_MAX_SEGMENTS) {
      return ccl_fail(ncclInvalidArgument, "the buffer at %p spans more than %d VMM allocations", buffer,
                      CCL_MAX_SEGMENTS);
    }
    CCL_TRY(check_kind(next, device));
    CCL_TRY(cover(share, next));
  }
  if (!exported || share->segment_count > 0) return ncclSuccess;
  return CCL_HIP(hipIpcGetMemHandle(&share->ipc, (void*)(uintptr_t)share->allocation_base));
}

ncclResult_t ccl_share_export_segment(void* base, int* fd, size_t* size) {
  hipDeviceptr_t same_base;
  hipMemGenericAllocationHandle_t handle;
  CCL_TRY(CCL_HIP(hipMemGetAddressRange(&same_base, size, base)));
  CCL_TRY(CCL_HIP(hipMemRetainAllocationHandle(&handle, base)));
  const hipError_t error = hipMemExportToShareableHandle(fd, handle, hipMemHandleTypePosixFileDescriptor, 0);
  ccl_hip_ok(hipMemRelease(handle));
  if (ccl_hip_ok(error)) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument,
                  "the VMM memory at %p cannot be shared with another process (%s); create it with "
                  "hipMemHandleTypePosixFileDescriptor",
                  base, hipGetErrorString(error));
}

static ncclResult_t open_to_this_device(const struct ccl_share* share) {
  static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER; /* All the peers change one range's rights. */
  int device;
  CCL_TRY(ccl_current_device(&device));
  if (share->device == device) return ncclSuccess;
  if (share->segment_count == 0) {
    const hipError_t error = hipDeviceEnablePeerAccess(share->device, 0);
    if (ccl_hip_ok(error) || error == hipErrorPeerAccessAlreadyEnabled) return ncclSuccess;
    return ccl_hip_result(error, "hipDeviceEnablePeerAccess");
  }
  pthread_mutex_lock(&one_at_a_time);
  const ncclResult_t result = ccl_grant_access((void*)(uintptr_t)share->allocation_base, share->allocation_size);
  pthread_mutex_unlock(&one_at_a_time);
  return result;
}

ncclResult_t ccl_share_attach(const struct ccl_share* share, uint64_t process, const struct ccl_segment* segments,
                              char** address, struct ccl_region** region) {
  if (share->id.process == process) {
    *address = (char*)(uintptr_t)share->address;
    *region = ccl_region_hold(*address);
    return open_to_this_device(share);
  }
  CCL_TRY(ccl_region_import(share->id, &share->ipc, share->allocation_size, segments, share->segment_count, region));
  *address = (*region)->base + (share->address - share->allocation_base);
  return ncclSuccess;
}
