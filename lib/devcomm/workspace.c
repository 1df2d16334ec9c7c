#include "devcomm/workspace.h"

#include "base/system.h"
#include "devcomm/team.h"
#include "devcomm/thresholds.h"

enum { MOST_BYTES = 1 << 30, FLAGGED_LINE_BYTES = 16, MOST_ROW_FLOATS = 1 << (CCL_ROW_WIDTH_BITS - 1) };

/* One of `parts`, in whole cache lines, and at least one. */
static uint32_t part_of(size_t bytes, int parts) {
  const size_t lines = bytes / (size_t)parts / CCL_LINE_BYTES;
  return (uint32_t)(lines > 0 ? lines : 1) * CCL_LINE_BYTES;
}

void ccl_workspace_ask(ncclComm_t comm, ncclTeam_t team, int count, size_t bytes, cclWorkspaceHandle_t* handle,
                       ncclDevResourceRequirements_t* node) {
  const uint32_t members = (uint32_t)team.nRanks;
  *handle = (cclWorkspaceHandle_t){.count = count, .team = team};
  handle->usesGin = ccl_team_uses_gin(comm, team);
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

ncclResult_t cclWorkspaceCreateRequirement(ncclComm_t comm, ncclTeam_t team, int count, size_t bytes,
                                           cclWorkspaceHandle_t* handle, ncclDevResourceRequirements_t* node) {
  if (!handle || !node) return ccl_fail_null(handle ? "node" : "handle");
  if (bytes > MOST_BYTES) return ccl_fail(ncclInvalidArgument, "bytes is %zu, past the limit of %d", bytes, MOST_BYTES);
  CCL_TRY(ccl_comm_acquire_ready(comm));
  const ncclResult_t result = ccl_team_check(comm, team, count);
  if (result == ncclSuccess)
    ccl_workspace_ask(comm, team, count, bytes ? bytes : CCL_DEFAULT_WORKSPACE_BYTES, handle, node);
  ccl_comm_release(comm);
  return result;
}

ncclResult_t cclWorkspaceReserveRows(size_t floats, cclWorkspaceHandle_t* handle, ncclDevResourceRequirements_t* node) {
  if (!handle || !node) return ccl_fail_null(handle ? "node" : "handle");
  if (node->outBufferHandle != &handle->bufHandle) {
    return ccl_fail(ncclInvalidArgument, "`handle` and `node` do not come from one cclWorkspaceCreateRequirement");
  }
  if (floats < 1 || floats > MOST_ROW_FLOATS) {
    return ccl_fail(ncclInvalidArgument, "floats is %zu, but must be from 1 to %d", floats, MOST_ROW_FLOATS);
  }
  handle->rowFloats = (uint32_t)ccl_round_up(floats, CCL_LINE_BYTES / sizeof(float));
  node->bufferSize =
      (size_t)handle->count * (handle->bytes + handle->rowFloats * sizeof(float) + sizeof(struct cclCrewBox));
  return ncclSuccess;
}
