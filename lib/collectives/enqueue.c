/* Launches a call in its communicator's order. */
#include "collectives/collectives.h"

ncclResult_t ccl_end_launch(ncclComm_t comm, ncclResult_t launched) {
  const ncclResult_t result = ccl_order_leave(&comm->collectives->order, launched);
  if (result == launched) return result;
  /* The caller takes the call for refused, and its peers would pair the kernel with their next one. */
  const struct ccl_error cause =
      ccl_error_make(result, "rank %d launched a call, and then could not keep its order: %s", comm->rank,
                     ccl_error_capture(result).text);
  ccl_bootstrap_stop(comm->bootstrap, &cause, ncclRemoteError);
  return ccl_error_raise(&cause);
}

ncclResult_t ccl_enqueue_collective(const struct ccl_request* request) {
  struct ccl_collectives* collectives = request->comm->collectives;
  pthread_mutex_lock(&collectives->lock);
  ncclResult_t result = ccl_order_enter(&collectives->order, request->stream);
  if (result == ncclSuccess) {
    result = ccl_end_launch(request->comm,
                            (request->fused ? request->fused->launch : ccl_plain_launch)(collectives, request));
  }
  pthread_mutex_unlock(&collectives->lock);
  return result;
}
