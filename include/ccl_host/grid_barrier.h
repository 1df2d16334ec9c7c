/* The memory behind `ccl::grid_barrier`, and the largest grid that can use one. */
#pragma once

#include <ccl_host/dev_comm.h>

CCL_BEGIN_C

typedef struct CCL_ABI cclGridBarrierHandle {
  ncclTeam_t team;

  /* The rest is private: the barriers between the members, and how far into their buffer the gates begin. */
  ncclGinBarrierHandle_t members;
  size_t gates;
} cclGridBarrierHandle_t;

/**
 * Local. Overwrites `node` with a request for `count` grid barriers over `team`; one is enough unless kernels use them
 * at the same time. Link the node into the requirements. `handle` becomes valid in ncclDevCommCreate, and must not move
 * until then. A team that leaves the LSA team needs a ginConnectionType.
 */
CCL_EXPORT ncclResult_t cclGridBarrierCreateRequirement(ncclComm_t comm, ncclTeam_t team, int count,
                                                        cclGridBarrierHandle_t* handle,
                                                        ncclDevResourceRequirements_t* node);

/** Private: the library's half of cclGridBarrierMaxBlocks. `asked` is the result of the query for the occupancy. */
CCL_EXPORT ncclResult_t cclGridBarrierFitBlocks(ncclComm_t comm, hipError_t asked, int perMultiprocessor, int* blocks);

/**
 * Local; `comm`'s device must be current. Gives the most blocks of `kernel` that are resident together, with `threads`
 * threads and `sharedBytes` of dynamic shared memory each. Ranks of `comm` that share a process and a device get equal
 * parts of it. Any other kernel that stays on the device meanwhile takes from this room.
 *
 * It is inline because only the program's own runtime knows its kernels.
 */
static inline ncclResult_t cclGridBarrierMaxBlocks(ncclComm_t comm, const void* kernel, int threads, size_t sharedBytes,
                                                   int* blocks) {
  int each = 0;
  const hipError_t asked = hipOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads, sharedBytes);
  if (asked != hipSuccess) (void)hipGetLastError();
  return cclGridBarrierFitBlocks(comm, asked, each, blocks);
}

CCL_END_C

#ifdef __cplusplus
template <class... Parameters>
static ncclResult_t cclGridBarrierMaxBlocks(ncclComm_t comm, void (*kernel)(Parameters...), int threads,
                                            size_t sharedBytes, int* blocks) {
  return cclGridBarrierMaxBlocks(comm, reinterpret_cast<const void*>(kernel), threads, sharedBytes, blocks);
}
#endif
