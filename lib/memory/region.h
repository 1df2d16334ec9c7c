/*
 * Regions: the memory that the library has allocated or mapped in this process, counted by reference.
 * Allocating and mapping use the current device.
 */
#pragma once

#include <sys/queue.h>

#include "memory/retire.h"

/* Who may free a region by its address. */
enum ccl_region_use {
  CCL_USE_LIBRARY,
  CCL_USE_IMPORT,
  CCL_USE_MEM_ALLOC,
  CCL_USE_CUMEM,
  CCL_USE_CUMEM_ADDR,
  CCL_USE_CUMEM_HOST
};

/* One physical allocation of the virtual memory API. */
struct ccl_segment {
  hipMemGenericAllocationHandle_t handle;
  size_t size;
};

/* Names an allocation for ever, as an address does not. */
struct ccl_allocation_id {
  uint64_t process;
  uint64_t buffer;
};

struct ccl_region {
  struct ccl_retiree retiree;
  LIST_ENTRY(ccl_region) link;
  int references;
  enum ccl_region_use use;
  /* Whether the user has freed it. */
  bool taken_back;
  /* How many of its references are from cclMemRetain. */
  int retains;
  int device;
  char* base;
  size_t size;
  /* The bytes at its end that ASan guards. */
  size_t forbidden;
  struct ccl_allocation_id origin;
  /* With no segments, the memory is from hipMalloc or, for an import, hipIpcOpenMemHandle. */
  int segment_count;
  struct ccl_segment segments[];
};

/* Succeeds if the virtual memory API may be used, and otherwise fails with ncclInternalError. */
ncclResult_t ccl_require_vmm(void);

/* Memory that peers can map, and on which system-scope ordering holds. */
ncclResult_t ccl_region_alloc(enum ccl_region_use use, size_t size, struct ccl_region** region);

/* Memory from the virtual memory API, on the host for CCL_USE_CUMEM_HOST. `handle_type` says how it can be shared. */
ncclResult_t ccl_region_alloc_vmm(enum ccl_region_use use, size_t size, int handle_type, struct ccl_region** region);

/* A region is whole pages. This lets ASan report a touch beyond the `used` bytes that were asked for. */
void ccl_region_forbid_from(struct ccl_region* region, size_t used);

/* Maps a handle that stays the caller's. */
ncclResult_t ccl_region_map(hipMemGenericAllocationHandle_t handle, size_t size, struct ccl_region** region);

/*
 * Maps another process's allocation, or finds the mapping that this device has. It is opened by `ipc` if there are no
 * segments. Their handles are consumed either way.
 */
ncclResult_t ccl_region_import(struct ccl_allocation_id origin, const hipIpcMemHandle_t* ipc, size_t size,
                               const struct ccl_segment* segments, int segment_count, struct ccl_region** region);

/* A new reference to the region that holds `address`; NULL if the memory is the user's own. */
struct ccl_region* ccl_region_hold(const void* address);

/* Adds a reference that is the user's; false if the memory is the user's own. */
bool ccl_region_retain(const void* address);

/* Drops one of those once the kernels of the region's device have ended, and names that device. */
ncclResult_t ccl_region_release(const void* address, int* device);

/* Takes over the reference that was handed to the user with `base`; NULL if there is none of that use. */
struct ccl_region* ccl_region_take_back(const void* base, enum ccl_region_use use);

/* Drops a reference; NULL is ignored. The last one frees: the holder's kernels must have ended. */
void ccl_region_drop(struct ccl_region* region);

/* Drops the allocator's reference once the kernels of the region's device have ended. */
void ccl_region_retire(struct ccl_region* region);

void ccl_segments_release(const struct ccl_segment* segments, int count);

/* Lets the current device read and write a range that is mapped through the virtual memory API. */
ncclResult_t ccl_grant_access(void* base, size_t size);
