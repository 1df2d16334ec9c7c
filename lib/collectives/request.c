/* Judges the arguments of a data call. */
#include "base/names.h"
#include "collectives/collectives.h"

/* Far above any memory, and low enough that no index overflows. */
#define MOST_BYTES (UINT64_C(1) << 56)

/* In place, the shorter buffer is the caller's block of the longer. nccl-tests also times an all-to-all onto itself. */
static ncclResult_t check_overlap(int rank, const struct ccl_work* work, size_t sent, size_t received) {
  const size_t block = work->count * ccl_type_size(work->type);
  const uintptr_t send = (uintptr_t)work->send.address, recv = (uintptr_t)work->recv.address;
  if (send + sent * block <= recv || recv + received * block <= send) return ncclSuccess;
  const size_t own = (size_t)rank * block;
  if (send + (sent > received ? own : 0) == recv + (received > sent ? own : 0)) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument, "`send`, at %p, and `recv`, at %p, overlap; in place, %s", work->send.address,
                  work->recv.address,
                  sent == received ? "they must be equal" : "the shorter must be the caller's own block of the longer");
}

static ncclResult_t check_arrays(ncclComm_t comm, struct ccl_work* work) {
  const cclKind_t kind = work->kind;
  const size_t ranks = (size_t)comm->nranks;
  const size_t sent = kind == cclReduceScatterKind || kind == cclScatterKind || kind == cclAllToAllKind ? ranks : 1;
  const size_t received = kind == cclAllGatherKind || kind == cclGatherKind || kind == cclAllToAllKind ? ranks : 1;
  if (work->count > MOST_BYTES / ccl_type_size(work->type) / (sent > received ? sent : received)) {
    return ccl_fail(ncclInvalidArgument, "the count is %zu, and no memory holds that many bytes", work->count);
  }
  const bool is_root = work->root == comm->rank;
  const bool sends = kind != cclRecvKind && (is_root || (kind != cclBroadcastKind && kind != cclScatterKind));
  const bool receives = kind != cclSendKind && (is_root || (kind != cclReduceKind && kind != cclGatherKind));
  CCL_TRY(ccl_check_array(comm, "send", &work->send, work->count * sent, work->type, sends));
  CCL_TRY(ccl_check_array(comm, "recv", &work->recv, work->count * received, work->type, receives));
  return sends && receives ? check_overlap(comm->rank, work, sent, received) : ncclSuccess;
}

static ncclResult_t check_state(ncclComm_t comm) {
  CCL_TRY(ccl_comm_check_open(comm));
  CCL_TRY(ccl_error_raise(&comm->collectives->obstacle));
  ccl_comm_heed_kernels(comm);
  if (!comm->stopped) return ncclSuccess;
  const struct ccl_error stopped = ccl_bootstrap_stopped(&comm->stop_cause);
  return ccl_error_raise(&stopped);
}

static ncclResult_t check_work(struct ccl_request* request) {
  ncclComm_t comm = request->comm;
  struct ccl_work* work = &request->work;
  CCL_TRY(ccl_check_type(work->type));
  CCL_TRY(ccl_op_resolve(comm->collectives, work));
  if (work->root < 0 || work->root >= comm->nranks) {
    return ccl_fail(ncclInvalidArgument, "the %s is %d, but must be from 0 to %d",
                    ccl_is_transfer(request) ? "peer" : "root", work->root, comm->nranks - 1);
  }
  return check_arrays(comm, work);
}

ncclResult_t ccl_request_check(struct ccl_request* request) {
  ncclComm_t comm = request->comm;
  CCL_TRY(request->fused ? request->fused->check(request) : check_work(request));
  pthread_mutex_lock(&comm->collectives->lock);
  const ncclResult_t verdict = ccl_order_check_stream(&comm->collectives->order, request->stream);
  pthread_mutex_unlock(&comm->collectives->lock);
  CCL_TRY(verdict);
  return check_state(comm);
}
