/* Describing a buffer to peers, and reaching the buffer that a peer has described. All on the current device. */
#pragma once

#include "memory/region.h"

/* The most physical allocations that one buffer may span. */
enum { CCL_MAX_SEGMENTS = 16384 };

/* A buffer, and the whole allocations around it. It travels between ranks. */
struct ccl_share {
  struct ccl_allocation_id id;
  uint64_t address;
  uint64_t size;
  uint64_t allocation_base;
  uint64_t allocation_size;
  int32_t device;
  /* 0 for hipMalloc memory, which other processes open through `ipc`. VMM segments travel as descriptors. */
  int32_t segment_count;
  hipIpcMemHandle_t ipc;
};

/* Fails, naming the cause, unless the buffer is of a kind that peers can map. `exported` is for other processes. */
ncclResult_t ccl_share_describe(void* buffer, size_t size, uint64_t process, bool exported, struct ccl_share* share);

/* A new descriptor for the segment that begins at `base`, and that segment's size. */
ncclResult_t ccl_share_export_segment(void* base, int* fd, size_t* size);

/*
 * Makes a peer's buffer reachable, and gives its address here. `*region`, unless NULL, is a reference that keeps it so.
 * For VMM memory of another process, `segments` has its imported handles, which are consumed.
 */
ncclResult_t ccl_share_attach(const struct ccl_share* share, uint64_t process, const struct ccl_segment* segments,
                              char** address, struct ccl_region** region);
