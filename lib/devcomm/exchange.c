/* The layout of an exchange. */
#include <ccl_host/exchange.h>

#include "base/system.h"
#include "devcomm/team.h"

#define MOST_BYTES ((size_t)1 << 36)

ncclResult_t cclExchangeCreateRequirement(ncclComm_t comm, ncclTeam_t team, int count, size_t inboxBytes,
                                          size_t outboxBytes, cclExchangeHandle_t* handle,
                                          ncclDevResourceRequirements_t* node) {
  if (!handle || !node) return ccl_fail_null(handle ? "node" : "handle");
  if (inboxBytes > MOST_BYTES || outboxBytes > MOST_BYTES) {
    return ccl_fail(ncclInvalidArgument, "inboxBytes is %zu and outboxBytes %zu, but each has a limit of %zu",
                    inboxBytes, outboxBytes, MOST_BYTES);
  }
  CCL_TRY(ccl_comm_acquire_ready(comm));
  const ncclResult_t result = ccl_team_check(comm, team, count);
  const bool uses_gin = result == ncclSuccess && ccl_team_uses_gin(comm, team);
  ccl_comm_release(comm);
  CCL_TRY(result);

  *handle = (cclExchangeHandle_t){.count = count,
                                  .team = team,
                                  .usesGin = uses_gin,
                                  .inboxBytes = ccl_round_up(inboxBytes, CCL_LINE_BYTES),
                                  .outboxBytes = uses_gin ? ccl_round_up(outboxBytes, CCL_LINE_BYTES) : 0};
  handle->bytes = CCL_EXCHANGE_INBOX_AT((size_t)team.nRanks) + 2 * (handle->inboxBytes + handle->outboxBytes);
  *node = (ncclDevResourceRequirements_t){.bufferSize = (size_t)count * handle->bytes,
                                          .bufferAlign = CCL_LINE_BYTES,
                                          .outBufferHandle = &handle->bufHandle,
                                          .ginSignalCount = uses_gin ? count * team.nRanks : 0,
                                          .outGinSignalStart = &handle->signals};
  return ncclSuccess;
}
