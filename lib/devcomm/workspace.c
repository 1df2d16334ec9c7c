#include "devcomm/workspace.h"

#include "devcomm/thresholds.h"

enum { MOST_BYTES = 1 << 30, FLAGGED_LINE_BYTES = 16 };

/* One of `parts`, in whole cache lines, and at least one. */
static uint32_t part_of(size_t bytes, int parts) {
  const size_t lines = bytes / (size_t)parts / CCL_LINE_BYTES;
  return (uint32_t)(lines > 0 ? lines : 1) * CCL_LINE_BYTES;
}

static int first_member(ncclComm_t comm, ncclTeam_t team) { return comm->rank - team.rank * team.stride; }
static int64_t last_member(ncclComm_t comm, ncclTeam_t team) {
  return first_member(comm, team) + (int64_t)(team.nRanks - 1) * team.stride;
}

void ccl_workspace_ask(ncclComm_t comm, ncclTeam_t team, int count, size_t bytes, cclWorkspaceHandle_t* handle,
                       ncclDevResourceRequirements_t* node) {
  const uint32_t members = (uint32_t)team.nRanks;
  *handle = (cclWorkspaceHandle_t){.count = count, .team = team};
  handle->usesGin = first_member(comm, team) / comm->lsa_size != last_member(comm, team) / comm->lsa_size;
  if (handle->usesGin) {
    handle->slotBytes = part_of(bytes, 4 * team.nRanks);
    handle->bytes = CCL_LINE_BYTES + 4 * members * handle->slotBytes;
  } else {
    /* Two banks have lines and a staged input for each member, and one output. Powers of two fill a block's threads. */
    const uint32_t slots = 2 * (2 * members + 1);
    handle->slotBytes = UINT32_C(1) << (31 - __builtin_clz(part_of(bytes, (int)slots)));
    handle->lines = handle->slotBytes / FLAGGED_LINE_BYTES;
    handle->bytes = CCL_WORKSPACE_LINES_AT(members) + slots * handle->slotBytes;
  }
  ccl_thresholds_fill(comm, handle);
  *node = (ncclDevResourceRequirements_t){.bufferSize = (size_t)count * handle->bytes,
                                          .bufferAlign = CCL_LINE_BYTES,
                                          .outBufferHandle = &handle->bufHandle,
                                          .ginSignalCount = handle->usesGin ? count * team.nRanks : 0,
                                          .outGinSignalStart = &handle->signals};
}

static ncclResult_t check_team(ncclComm_t comm, ncclTeam_t team) {
  if (team.nRanks >= 1 && team.stride >= 1 && team.rank >= 0 && team.rank < team.nRanks &&
      (int64_t)team.rank * team.stride <= comm->rank && last_member(comm, team) < comm->nranks) {
    return ncclSuccess;
  }
  return ccl_fail(ncclInvalidArgument,
                  "a team of %d ranks with a stride of %d, in which rank %d is member %d, does not fit into a "
                  "communicator of %d",
                  team.nRanks, team.stride, comm->rank, team.rank, comm->nranks);
}

ncclResult_t cclWorkspaceCreateRequirement(ncclComm_t comm, ncclTeam_t team, int count, size_t bytes,
                                           cclWorkspaceHandle_t* handle, ncclDevResourceRequirements_t* node) {
  if (!handle || !node) return ccl_fail_null(handle ? "node" : "handle");
  if (count < 0 || count > INT_MAX / CCL_MAX_RANKS) {
    return ccl_fail(ncclInvalidArgument, "count is %d, but must be from 0 to %d", count, INT_MAX / CCL_MAX_RANKS);
  }
  if (bytes > MOST_BYTES) return ccl_fail(ncclInvalidArgument, "bytes is %zu, past the limit of %d", bytes, MOST_BYTES);
  CCL_TRY(ccl_comm_acquire_ready(comm));
  const ncclResult_t result = check_team(comm, team);
  if (result == ncclSuccess)
    ccl_workspace_ask(comm, team, count, bytes ? bytes : CCL_DEFAULT_WORKSPACE_BYTES, handle, node);
  ccl_comm_release(comm);
  return result;
}
