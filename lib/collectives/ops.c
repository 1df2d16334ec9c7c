/* The ops that users create. No two in a process have the same handle, so one that is stale or foreign is refused. */
#include <ccl_host/collectives.h>
#include <stdlib.h>
#include <string.h>

#include "base/names.h"
#include "collectives/collectives.h"

/* The caller holds the lock. */
static ncclResult_t find(struct ccl_collectives* collectives, ncclRedOp_t handle, struct ccl_op** op) {
  LIST_FOREACH(*op, &collectives->ops, link) {
    if ((*op)->handle == handle) return ncclSuccess;
  }
  return ccl_fail(ncclInvalidArgument, "op %d was not created on this communicator, or has been destroyed",
                  (int)handle);
}

ncclResult_t ccl_op_resolve(struct ccl_collectives* collectives, struct ccl_work* work) {
  if ((unsigned)work->op < ncclNumOps) return ncclSuccess;
  struct ccl_op* op;
  pthread_mutex_lock(&collectives->lock);
  ncclResult_t result = find(collectives, work->op, &op);
  if (result == ncclSuccess && op->type != work->type) {
    result = ccl_fail(ncclInvalidArgument, "op %d was created for the type %s, not %s", (int)work->op,
                      ccl_type_name(op->type), ccl_type_name(work->type));
  }
  if (result == ncclSuccess) {
    work->op = ncclNumOps;
    work->scalar_address = op->scalar_address;
    work->scalar = op->scalar;
  }
  pthread_mutex_unlock(&collectives->lock);
  return result;
}

static ncclResult_t add(ncclComm_t comm, struct ccl_op made, ncclRedOp_t* handle) {
  static atomic_uint created;
  if (made.scalar_address) CCL_TRY(ccl_check_memory(comm, "scalar", made.scalar_address, 1, made.type));
  struct ccl_op* op = malloc(sizeof *op);
  if (!op) return ccl_fail_memory("an op");
  *op = made;
  *handle = op->handle = ncclNumOps + 1 + created++ % (ncclMaxRedOp - ncclNumOps - 1);
  pthread_mutex_lock(&comm->collectives->lock);
  LIST_INSERT_HEAD(&comm->collectives->ops, op, link);
  pthread_mutex_unlock(&comm->collectives->lock);
  return ncclSuccess;
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  if (!op || !scalar) return ccl_fail_null(op ? "scalar" : "op");
  CCL_TRY(ccl_check_type(type));
  struct ccl_op made = {.type = type};
  if (residence == ncclScalarDevice) {
    made.scalar_address = scalar;
  } else if (residence == ncclScalarHostImmediate) {
    memcpy(&made.scalar, scalar, ccl_type_size(type));
  } else {
    return ccl_fail(ncclInvalidArgument, "residence is %d, which is no ncclScalarResidence_t", (int)residence);
  }
  CCL_TRY(ccl_comm_acquire_ready(comm));
  const ncclResult_t result = add(comm, made, op);
  ccl_comm_release(comm);
  return result;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t handle, ncclComm_t comm) {
  CCL_TRY(ccl_comm_acquire_ready(comm));
  struct ccl_op* op;
  pthread_mutex_lock(&comm->collectives->lock);
  const ncclResult_t result = find(comm->collectives, handle, &op);
  if (result == ncclSuccess) LIST_REMOVE(op, link);
  pthread_mutex_unlock(&comm->collectives->lock);
  ccl_comm_release(comm);
  free(op);
  return result;
}
