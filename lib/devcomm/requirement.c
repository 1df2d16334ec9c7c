/* The calls that turn a wish for barriers or mailboxes into a request for a buffer. */
#include <ccl_host/dev_comm.h>
#include <ccl_host/layout.h>

#include "comm/comm.h"
#include "devcomm/gin_plan.h"

ncclResult_t ncclLsaBarrierCreateRequirement(ncclTeam_t team, int nBarriers, ncclLsaBarrierHandle_t* handle,
                                             ncclDevResourceRequirements_t* node) {
  if (!handle || !node) return ccl_fail_null(handle ? "node" : "handle");
  CCL_TRY(ccl_plan_check_count("nBarriers", nBarriers));
  if (team.nRanks < 1 || team.nRanks > CCL_MAX_LSA_RANKS) {
    return ccl_fail(ncclInvalidArgument, "the team has %d ranks, but an LSA barrier joins 1 to %d", team.nRanks,
                    CCL_MAX_LSA_RANKS);
  }
  *handle = (ncclLsaBarrierHandle_t){.nBarriers = nBarriers, .nRanks = team.nRanks};
  *node = (ncclDevResourceRequirements_t){.bufferSize = (size_t)nBarriers * CCL_BARRIER_BYTES(team.nRanks),
                                          .bufferAlign = CCL_LINE_BYTES,
                                          .outBufferHandle = &handle->bufHandle};
  return ncclSuccess;
}

ncclResult_t ncclGinBarrierCreateRequirement(ncclComm_t comm, ncclTeam_t team, int nBarriers,
                                             ncclGinBarrierHandle_t* handle, ncclDevResourceRequirements_t* node) {
  if (!handle || !node) return ccl_fail_null(handle ? "node" : "handle");
  CCL_TRY(ccl_plan_check_count("nBarriers", nBarriers));
  CCL_TRY(ccl_comm_acquire_ready(comm));
  const int nranks = comm->nranks;
  const int lsa_size = comm->lsa_size;
  ccl_comm_release(comm);
  if (team.nRanks < 1 || team.stride < 1 || (int64_t)(team.nRanks - 1) * team.stride >= nranks) {
    return ccl_fail(ncclInvalidArgument,
                    "a team of %d ranks with a stride of %d does not fit into a communicator of %d", team.nRanks,
                    team.stride, nranks);
  }
  ccl_plan_ask_gin_barriers(team.nRanks, lsa_size, nBarriers, handle, node);
  return ncclSuccess;
}

ncclResult_t ncclLLA2ACreateRequirement(int nBlocks, int nSlots, ncclLLA2AHandle_t* handle,
                                        ncclDevResourceRequirements_t* node) {
  if (!handle || !node) return ccl_fail_null(handle ? "node" : "handle");
  size_t bytes;
  if (nBlocks < 0 || nSlots < 0 || __builtin_mul_overflow((size_t)nBlocks, CCL_MAILBOX_BYTES(nSlots), &bytes)) {
    return ccl_fail(ncclInvalidArgument, "nBlocks is %d and nSlots %d; they must not be negative, nor overflow a size",
                    nBlocks, nSlots);
  }
  *handle = (ncclLLA2AHandle_t){.nBlocks = nBlocks, .nSlots = nSlots};
  *node = (ncclDevResourceRequirements_t){
      .bufferSize = bytes, .bufferAlign = CCL_LINE_BYTES, .outBufferHandle = &handle->bufHandle};
  return ncclSuccess;
}

int ncclLLA2ACalcSlots(int maxElts, int maxEltSize) {
  const int64_t slots = maxElts * (((int64_t)maxEltSize + 7) / 8);
  if (maxElts >= 0 && maxEltSize >= 0 && slots <= INT_MAX) return (int)slots;
  return ccl_fail(-1, "%d values of %d bytes make no valid number of slots", maxElts, maxEltSize);
}
