/* RCCL's entry points for direct data access: its rules, in front of the usual collectives. */
#include <ccl_host/collectives.h>
#include <ccl_host/dda.h>

#include "api/call.h"
#include "base/names.h"

enum { ELIGIBLE_RANKS = 8, LEAST_BYTES = 16 };

struct shape {
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op;
  /* Whether the input has `count` elements for each rank. */
  bool has_blocks;
};

static bool is_supported(struct shape shape) {
  return shape.op == ncclSum && (shape.type == ncclFloat32 || shape.type == ncclFloat16 || shape.type == ncclBfloat16);
}

static bool fits(ncclComm_t comm, struct shape shape) {
  const size_t limit = (size_t)comm->settings[CCL_SETTING_DDA_SCRATCH_BYTES];
  return shape.count <= limit / ccl_type_size(shape.type) / (shape.has_blocks ? (size_t)comm->nranks : 1);
}

static bool is_eligible(ncclComm_t comm, const void* send, const void* recv, struct shape shape) {
  (void)send, (void)recv; /* RCCL's calls take them, but any buffer serves here. */
  if (!comm || !is_supported(shape) || ccl_comm_acquire_ready(comm) != ncclSuccess) return false;
  ccl_comm_heed_kernels(comm);
  const int least_ranks = comm->settings[CCL_SETTING_DDA_NRANKS_RELAX] ? 2 : ELIGIBLE_RANKS;
  const bool eligible = !comm->stopped && comm->settings[CCL_SETTING_DDA_ENABLE] && comm->lsa_size == comm->nranks &&
                        comm->nranks >= least_ranks && comm->nranks <= ELIGIBLE_RANKS && fits(comm, shape) &&
                        shape.count * ccl_type_size(shape.type) >= LEAST_BYTES;
  ccl_comm_release(comm);
  return eligible;
}

static ncclResult_t check(const char* name, ncclComm_t comm, struct shape shape) {
  if (!is_supported(shape)) {
    return ccl_fail(ncclInvalidArgument,
                    "%s takes the types float32, float16 and bfloat16 and the op ncclSum, not %s and %s", name,
                    ccl_type_name(shape.type), ccl_op_name(shape.op));
  }
  CCL_TRY(ccl_comm_acquire_ready(comm));
  ncclResult_t result = ncclSuccess;
  if (!comm->settings[CCL_SETTING_DDA_ENABLE]) {
    result = ccl_fail(ncclInvalidUsage, "%s is turned off by RCCL_DDA_ENABLE=0", name);
  } else if (!fits(comm, shape)) {
    result = ccl_fail(ncclInvalidArgument, "%s: a count of %zu passes the limit of %lld bytes (CCL_DDA_SCRATCH_BYTES)",
                      name, shape.count, (long long)comm->settings[CCL_SETTING_DDA_SCRATCH_BYTES]);
  }
  ccl_comm_release(comm);
  return result;
}

bool ncclAllReduceDdaIpcEligible(ncclComm_t comm, const void* send, void* recv, size_t count, ncclDataType_t type,
                                 ncclRedOp_t op) {
  return is_eligible(comm, send, recv, (struct shape){count, type, op, false});
}

ncclResult_t ncclAllReduceDdaIpc(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                 ncclComm_t comm, hipStream_t stream) {
  CCL_TRY(ccl_group_note(check(__func__, comm, (struct shape){count, type, op, false})));
  return ncclAllReduce(send, recv, count, type, op, comm, stream);
}

bool ncclReduceScatterDdaIpcEligible(ncclComm_t comm, const void* send, void* recv, size_t count, ncclDataType_t type,
                                     ncclRedOp_t op) {
  return is_eligible(comm, send, recv, (struct shape){count, type, op, true});
}

ncclResult_t ncclReduceScatterDdaIpc(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                     ncclComm_t comm, hipStream_t stream) {
  CCL_TRY(ccl_group_note(check(__func__, comm, (struct shape){count, type, op, true})));
  return ncclReduceScatter(send, recv, count, type, op, comm, stream);
}

bool ncclAllGatherDdaIpcEligible(ncclComm_t comm, const void* send, void* recv, size_t count, ncclDataType_t type) {
  return is_eligible(comm, send, recv, (struct shape){count, type, ncclSum, false});
}

ncclResult_t ncclAllGatherDdaIpc(const void* send, void* recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                                 hipStream_t stream) {
  CCL_TRY(ccl_group_note(check(__func__, comm, (struct shape){count, type, ncclSum, false})));
  return ncclAllGather(send, recv, count, type, comm, stream);
}

bool ncclAllToAllDdaIpcEligible(ncclComm_t comm, const void* send, void* recv, size_t count, ncclDataType_t type) {
  return is_eligible(comm, send, recv, (struct shape){count, type, ncclSum, true});
}

ncclResult_t ncclAllToAllDdaIpc(const void* send, void* recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                                hipStream_t stream) {
  CCL_TRY(ccl_group_note(check(__func__, comm, (struct shape){count, type, ncclSum, true})));
  return ncclAlltoAll(send, recv, count, type, comm, stream);
}
