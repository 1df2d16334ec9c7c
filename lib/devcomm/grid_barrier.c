/* The request for grid barriers, and the room that their grids have. */
#include <ccl_host/grid_barrier.h>

#include "base/device.h"
#include "comm/comm.h"
#include "devcomm/plan.h"

/* All ranks must come to the same answer, so it does not depend on where the caller stands. */
static bool stays_in_lsa_team(ncclTeam_t team, int lsa_size, int nranks) {
  return lsa_size == nranks || team.nRanks == 1 || lsa_size % ((int64_t)team.nRanks * team.stride) == 0;
}

ncclResult_t cclGridBarrierCreateRequirement(ncclComm_t comm, ncclTeam_t team, int count,
                                             cclGridBarrierHandle_t* handle, ncclDevResourceRequirements_t* node) {
  if (!handle || !node) return ccl_fail_null(handle ? "node" : "handle");
  CCL_TRY(ccl_plan_check_count("count", count));
  CCL_TRY(ccl_comm_acquire_ready(comm));
  const int rank = comm->rank;
  const int nranks = comm->nranks;
  const int lsa_size = comm->lsa_size;
  ccl_comm_release(comm);
  const int64_t first = rank - (int64_t)team.rank * team.stride;
  const int64_t last = first + ((int64_t)team.nRanks - 1) * team.stride;
  if (team.rank < 0 || team.rank >= team.nRanks || team.stride < 1 || first < 0 || last >= nranks) {
    return ccl_fail(ncclInvalidArgument, "rank %d of %d cannot be member %d of a team of %d ranks with a stride of %d",
                    rank, nranks, team.rank, team.nRanks, team.stride);
  }

  CCL_TRY(ncclGinBarrierCreateRequirement(comm, team, count, &handle->members, node));
  /* Such barriers never turn to the proxy. Without their mark, they need no GIN. */
  if (stays_in_lsa_team(team, lsa_size, nranks)) node->ginSignalCount = 0;
  handle->team = team;
  handle->gates = node->bufferSize;
  node->bufferSize += (size_t)count * CCL_LINE_BYTES;
  return ncclSuccess;
}

ncclResult_t cclGridBarrierFitBlocks(ncclComm_t comm, hipError_t asked, int perMultiprocessor, int* blocks) {
  if (!blocks) return ccl_fail_null("blocks");
  CCL_TRY(ccl_comm_acquire_ready(comm));
  const int device = comm->device;
  const int sharers = comm->sharers > 0 ? comm->sharers : 1;
  ccl_comm_release(comm);

  int current;
  CCL_TRY(ccl_current_device(&current));
  if (current != device) {
    return ccl_fail(ncclInvalidUsage, "device %d is current, but the communicator is on device %d; select that first",
                    current, device);
  }
  if (asked != hipSuccess) {
    return ccl_fail(ncclInvalidArgument, "cannot tell how many blocks of the kernel fit: %s", hipGetErrorString(asked));
  }
  int multiprocessors;
  CCL_TRY(CCL_HIP(hipDeviceGetAttribute(&multiprocessors, hipDeviceAttributeMultiprocessorCount, device)));
  const int room = perMultiprocessor * multiprocessors;
  if (room < sharers) {
    return ccl_fail(ncclInvalidArgument,
                    "device %d holds %d blocks of the kernel, but needs %d; use fewer threads or less shared memory",
                    device, room, sharers);
  }
  *blocks = room / sharers;
  return ncclSuccess;
}
