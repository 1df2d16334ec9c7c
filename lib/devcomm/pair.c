/* The call that turns a wish for pairs into a request for a buffer. */
#include <ccl_host/pair.h>

#include "base/error.h"
#include "devcomm/plan.h"

ncclResult_t cclPairCreateRequirement(ncclTeam_t team, int count, cclPairHandle_t* handle,
                                      ncclDevResourceRequirements_t* node) {
  if (!handle || !node) return ccl_fail_null(handle ? "node" : "handle");
  CCL_TRY(ccl_plan_check_count("count", count));
  if (team.nRanks < 1 || team.nRanks > CCL_MAX_LSA_RANKS) {
    return ccl_fail(ncclInvalidArgument, "the team has %d ranks, but pairs need a team of 1 to %d", team.nRanks,
                    CCL_MAX_LSA_RANKS);
  }
  *handle = (cclPairHandle_t){.count = count, .nRanks = team.nRanks};
  *node = (ncclDevResourceRequirements_t){.bufferSize = (size_t)count * CCL_PAIRS_BYTES(team.nRanks),
                                          .bufferAlign = CCL_LINE_BYTES,
                                          .outBufferHandle = &handle->bufHandle};
  return ncclSuccess;
}
