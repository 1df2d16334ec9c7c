#include "memory/region.h"

#include <stdlib.h>
#include <string.h>

#include "base/device.h"
#include "base/platform.h"
#include "base/settings.h"
#include "base/system.h"

/* The GPUs' page. Whole pages keep a neighbour's bytes out of what peers map. */
#define PAGE_BYTES ((size_t)2 << 20)

static LIST_HEAD(, ccl_region) regions = LIST_HEAD_INITIALIZER(regions);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static ncclResult_t new_region(enum ccl_region_use use, int segment_count, struct ccl_region** created) {
  int device;
  CCL_TRY(ccl_current_device(&device));
  struct ccl_region* region = calloc(1, sizeof *region + (size_t)segment_count * sizeof region->segments[0]);
  if (!region) return ccl_fail_memory("the record of an allocation");
  region->references = 1;
  region->use = use;
  region->device = device;
  region->segment_count = segment_count;
  *created = region;
  return ncclSuccess;
}

/* Lists a new region if making it succeeded, and otherwise frees its record. */
static ncclResult_t publish(ncclResult_t result, struct ccl_region* region, struct ccl_region** published) {
  if (result != ncclSuccess) {
    free(region);
    return result;
  }
  pthread_mutex_lock(&lock);
  LIST_INSERT_HEAD(&regions, region, link);
  pthread_mutex_unlock(&lock);
  *published = region;
  return ncclSuccess;
}

void ccl_segments_release(const struct ccl_segment* segments, int count) {
  for (int i = 0; i < count; i++) ccl_hip_ok(hipMemRelease(segments[i].handle));
}

static ncclResult_t grant(void* base, size_t size, hipMemLocationType type, int id) {
  const hipMemAccessDesc access = {.location = {.type = type, .id = id}, .flags = hipMemAccessFlagsProtReadWrite};
  return CCL_HIP(hipMemSetAccess(base, size, &access, 1));
}

ncclResult_t ccl_grant_access(void* base, size_t size) {
  int device;
  CCL_TRY(ccl_current_device(&device));
  return grant(base, size, hipMemLocationTypeDevice, device);
}

static void unmap_segments(const struct ccl_region* region, int mapped) {
  char* at = region->base;
  for (int i = 0; i < mapped; at += region->segments[i++].size) ccl_hip_ok(hipMemUnmap(at, region->segments[i].size));
  ccl_hip_ok(hipMemAddressFree(region->base, region->size));
}

static ncclResult_t map_segments(struct ccl_region* region) {
  for (int i = 0; i < region->segment_count; i++) region->size += region->segments[i].size;
  CCL_TRY(CCL_HIP(hipMemAddressReserve((void**)&region->base, region->size, 0, NULL, 0)));
  ncclResult_t result = ncclSuccess;
  int mapped = 0;
  for (char* at = region->base; mapped < region->segment_count; at += region->segments[mapped++].size) {
    result = CCL_HIP(hipMemMap(at, region->segments[mapped].size, 0, region->segments[mapped].handle, 0));
    if (result != ncclSuccess) break;
  }
  if (result == ncclSuccess) result = ccl_grant_access(region->base, region->size);
  if (result == ncclSuccess && region->use == CCL_USE_CUMEM_HOST) {
    result = grant(region->base, region->size, CCL_LOCATION_HOST, 0);
  }
  if (result != ncclSuccess) unmap_segments(region, mapped);
  return result;
}

/* Gives NULL if the virtual memory API may be used, and otherwise why not. */
static ncclResult_t vmm_obstacle(const char** obstacle) {
  int enabled;
  int device;
  int supported = 0;
  CCL_TRY(ccl_setting_value(CCL_SETTING_CUMEM_ENABLE, &enabled));
  CCL_TRY(ccl_current_device(&device));
  ccl_hip_ok(hipDeviceGetAttribute(&supported, hipDeviceAttributeVirtualMemoryManagementSupported, device));
  *obstacle = !enabled                             ? "NCCL_CUMEM_ENABLE=0 turns it off"
              : !CCL_RUNTIME_HAS_VMM || !supported ? "this runtime or device lacks it"
                                                   : NULL;
  return ncclSuccess;
}

ncclResult_t ccl_require_vmm(void) {
  const char* obstacle;
  CCL_TRY(vmm_obstacle(&obstacle));
  return obstacle ? ccl_fail(ncclInternalError, "this call needs the virtual memory API, but %s", obstacle)
                  : ncclSuccess;
}

static ncclResult_t round_size(size_t* size, size_t step) {
  if (*size > SIZE_MAX / 2) return ccl_fail(ncclInvalidArgument, "%zu bytes is more than any device has", *size);
  *size = ccl_round_up(*size, step);
  return ncclSuccess;
}

static ncclResult_t round_to_granularity(size_t* size, const hipMemAllocationProp* properties) {
  size_t granularity;
  CCL_TRY(CCL_HIP(hipMemGetAllocationGranularity(&granularity, properties, hipMemAllocationGranularityRecommended)));
  return round_size(size, granularity);
}

static ncclResult_t allocation_result(hipError_t error, const struct ccl_region* region, size_t size) {
  if (ccl_hip_ok(error)) return ncclSuccess;
  return ccl_fail(ncclUnhandledCudaError, "cannot allocate %zu bytes for device %d: %s", size, region->device,
                  hipGetErrorString(error));
}

static ncclResult_t create_and_map(struct ccl_region* region, size_t size, int handle_type) {
  hipMemAllocationProp properties = {.type = hipMemAllocationTypePinned};
  properties.requestedHandleType = (hipMemAllocationHandleType)handle_type;
  properties.location.type = region->use == CCL_USE_CUMEM_HOST ? CCL_LOCATION_HOST : hipMemLocationTypeDevice;
  properties.location.id = region->use == CCL_USE_CUMEM_HOST ? 0 : region->device;
  CCL_TRY(round_to_granularity(&size, &properties));
  CCL_TRY(allocation_result(hipMemCreate(&region->segments[0].handle, size, &properties, 0), region, size));
  region->segments[0].size = size;
  const ncclResult_t result = map_segments(region);
  if (result != ncclSuccess) ccl_segments_release(region->segments, 1);
  return result;
}

ncclResult_t ccl_region_alloc_vmm(enum ccl_region_use use, size_t size, int handle_type, struct ccl_region** created) {
  struct ccl_region* region;
  CCL_TRY(new_region(use, 1, &region));
  return publish(create_and_map(region, size, handle_type), region, created);
}

ncclResult_t ccl_region_alloc(enum ccl_region_use use, size_t size, struct ccl_region** created) {
  const char* obstacle;
  CCL_TRY(vmm_obstacle(&obstacle));
  if (CCL_SHARE_THROUGH_VMM && !obstacle) {
    return ccl_region_alloc_vmm(use, size, hipMemHandleTypePosixFileDescriptor, created);
  }
  struct ccl_region* region;
  CCL_TRY(round_size(&size, PAGE_BYTES));
  CCL_TRY(new_region(use, 0, &region));
  region->size = size;
  return publish(allocation_result(ccl_malloc_for_peers((void**)&region->base, size), region, size), region, created);
}

void ccl_region_forbid_from(struct ccl_region* region, size_t used) {
  region->forbidden = region->size - used;
  ccl_set_forbidden(region->base + used, region->forbidden, true);
}

ncclResult_t ccl_region_map(hipMemGenericAllocationHandle_t handle, size_t size, struct ccl_region** created) {
  hipMemAllocationProp properties = {.type = hipMemAllocationTypePinned};
  CCL_TRY(CCL_HIP(hipMemGetAllocationPropertiesFromHandle(&properties, handle)));
  CCL_TRY(round_to_granularity(&size, &properties));
  struct ccl_region* region;
  CCL_TRY(new_region(CCL_USE_CUMEM_ADDR, 1, &region));
  region->segments[0] = (struct ccl_segment){handle, size};
  return publish(map_segments(region), region, created);
}

static struct ccl_region* hold_import(struct ccl_allocation_id origin, int device) {
  struct ccl_region* region;
  pthread_mutex_lock(&lock);
  LIST_FOREACH(region, &regions, link) {
    if (region->use != CCL_USE_IMPORT || region->device != device) continue;
    if (region->origin.process == origin.process && region->origin.buffer == origin.buffer) break;
  }
  if (region) region->references++;
  pthread_mutex_unlock(&lock);
  return region;
}

static ncclResult_t open_import(struct ccl_region* region, const hipIpcMemHandle_t* ipc, size_t size,
                                const struct ccl_segment* segments) {
  if (region->segment_count > 0) {
    memcpy(region->segments, segments, (size_t)region->segment_count * sizeof *segments);
    return map_segments(region);
  }
  region->size = size;
  return CCL_HIP(hipIpcOpenMemHandle((void**)&region->base, *ipc, hipIpcMemLazyEnablePeerAccess));
}

ncclResult_t ccl_region_import(struct ccl_allocation_id origin, const hipIpcMemHandle_t* ipc, size_t size,
                               const struct ccl_segment* segments, int segment_count, struct ccl_region** imported) {
  static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER; /* Ranks on one device want the same at once. */
  struct ccl_region* region = NULL;
  bool consumed = false;
  pthread_mutex_lock(&one_at_a_time);
  ncclResult_t result = new_region(CCL_USE_IMPORT, segment_count, &region);
  if (result == ncclSuccess && (*imported = hold_import(origin, region->device))) {
    free(region);
  } else if (result == ncclSuccess) {
    region->origin = origin;
    result = publish(open_import(region, ipc, size, segments), region, imported);
    consumed = result == ncclSuccess;
  }
  pthread_mutex_unlock(&one_at_a_time);
  if (!consumed) ccl_segments_release(segments, segment_count);
  return result;
}

/* The caller holds the lock. */
static struct ccl_region* find(const void* address) {
  struct ccl_region* region;
  LIST_FOREACH(region, &regions, link) {
    if ((uintptr_t)address - (uintptr_t)region->base < region->size) break;
  }
  return region;
}

struct ccl_region* ccl_region_hold(const void* address) {
  pthread_mutex_lock(&lock);
  struct ccl_region* region = find(address);
  if (region) region->references++;
  pthread_mutex_unlock(&lock);
  return region;
}

bool ccl_region_retain(const void* address) {
  pthread_mutex_lock(&lock);
  struct ccl_region* region = find(address);
  if (region) region->references++, region->retains++;
  pthread_mutex_unlock(&lock);
  return region != NULL;
}

/* A region's own retiree is its allocator's. */
struct release {
  struct ccl_retiree retiree;
  struct ccl_region* region;
};

static void finish_release(struct ccl_retiree* retiree) {
  struct release* release = CCL_CONTAINER(retiree, struct release, retiree);
  ccl_region_drop(release->region);
  free(release);
}

ncclResult_t ccl_region_release(const void* address, int* device) {
  struct release* release = malloc(sizeof *release);
  if (!release) return ccl_fail_memory("a release");
  pthread_mutex_lock(&lock);
  struct ccl_region* region = find(address);
  const bool is_retained = region && region->retains > 0;
  if (is_retained) region->retains--;
  const size_t bytes = is_retained && region->references == 1 ? region->size : 0;
  pthread_mutex_unlock(&lock);
  if (!is_retained) {
    free(release);
    return ccl_fail(ncclInvalidArgument, "%p was not retained by cclMemRetain, or is released already", address);
  }
  *release = (struct release){{.release = finish_release}, region};
  *device = region->device;
  ccl_retire(*device, &release->retiree, bytes);
  return ncclSuccess;
}

struct ccl_region* ccl_region_take_back(const void* base, enum ccl_region_use use) {
  struct ccl_region* region;
  pthread_mutex_lock(&lock);
  LIST_FOREACH(region, &regions, link) {
    if (region->base == base && region->use == use && !region->taken_back) break;
  }
  if (region) region->taken_back = true;
  pthread_mutex_unlock(&lock);
  return region;
}

void ccl_region_drop(struct ccl_region* region) {
  if (!region) return;
  pthread_mutex_lock(&lock);
  const bool last = --region->references == 0;
  if (last) LIST_REMOVE(region, link);
  pthread_mutex_unlock(&lock);
  if (!last) return;

  ccl_set_forbidden(region->base + region->size - region->forbidden, region->forbidden, false);
  if (region->segment_count > 0) {
    unmap_segments(region, region->segment_count);
    if (region->use != CCL_USE_CUMEM_ADDR) ccl_segments_release(region->segments, region->segment_count);
  } else {
    ccl_hip_ok(region->use == CCL_USE_IMPORT ? hipIpcCloseMemHandle(region->base) : hipFree(region->base));
  }
  free(region);
}

static void release_region(struct ccl_retiree* retiree) {
  ccl_region_drop(CCL_CONTAINER(retiree, struct ccl_region, retiree));
}

void ccl_region_retire(struct ccl_region* region) {
  region->retiree.release = release_region;
  ccl_retire(region->device, &region->retiree, region->size);
}
