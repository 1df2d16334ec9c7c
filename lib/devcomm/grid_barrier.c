/* The request for grid barriers, and the room that their grids have. */
#include <ccl_host/grid_barrier.h>
#include <ccl_host/layout.h>

#include "base/device.h"
#include "devcomm/plan.h"
#include "devcomm/team.h"

ncclResult_t cclGridBarrierCreateRequirement(ncclComm_t comm, ncclTeam_t team, int count,
                                             cclGridBarrierHandle_t* handle, ncclDevResourceRequirements_t* node) {
  if (!handle || !node) return ccl_fail_null(handle ? "node" : "handle");
  CCL_TRY(ccl_plan_check_count("count", count));
  CCL_TRY(ccl_comm_acquire_ready(comm));
  const ncclResult_t fits = ccl_team_check_fit(comm, team);
  const bool uses_gin = fits == ncclSuccess && ccl_team_uses_gin(comm, team);
  ccl_comm_release(comm);
  CCL_TRY(fits);

  CCL_TRY(ncclGinBarrierCreateRequirement(comm, team, count, &handle->members, node));
  /* Such barriers never turn to the proxy. Without their mark, they need no GIN. */
  if (!uses_gin) node->ginSignalCount = 0;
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
