#include "api/end.h"

#include "base/device.h"
#include "collectives/collectives.h"
#include "comm/resources.h"
#include "devcomm/dev_comm.h"
#include "gin/gin.h"

static ncclResult_t retire(void* comm) {
  ccl_dev_comms_retire_all(comm);
  ccl_comm_retire(comm);
  return ncclSuccess;
}

ncclResult_t ccl_comm_end(ncclComm_t comm, bool abort) {
  if (!comm) return ncclSuccess;
  CCL_TRY(ccl_comm_withdraw(comm, abort));
  /* The peers hear of it first: a call under way, or the proxy, may be stuck behind one of their kernels. */
  if (abort && comm->ready) ccl_bootstrap_abort(comm->bootstrap);
  ccl_comm_await_users(comm);
  ccl_collectives_close(comm);
  ccl_comm_heed_kernels(comm);
  ccl_gin_leave(comm);
  ccl_bootstrap_close(comm->bootstrap);
  ccl_gin_close(comm);
  return comm->entered ? ccl_on_device(comm->device, retire, comm) : retire(comm);
}
