/* The calls that end a communicator. None waits for a peer to make the same call. */
#include "api/batch.h"
#include "api/call.h"
#include "api/end.h"

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (ccl_batch_uses(comm)) CCL_TRY(ncclCommFinalize(comm)); /* That gives the group something to destroy it after. */
  return ccl_destroy_after_group(comm) ? ncclSuccess : ccl_comm_end(comm, false);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) { return ccl_comm_end(comm, true); }

static ncclResult_t run_finalize(const struct ccl_call* call, ncclResult_t mine) {
  (void)mine;
  call->comm->finalized = true;
  return ccl_collectives_drain(call->comm);
}

/* It takes a turn, and so comes after the calls issued before it. */
ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  CCL_TRY(ccl_comm_acquire(comm));
  ccl_comm_release(comm);
  struct ccl_call call = {.name = "ncclCommFinalize", .comm = comm, .run = run_finalize};
  return ccl_submit(&call, ncclSuccess);
}
