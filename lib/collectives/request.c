/* Judges the arguments of a data call. */
#include "base/device.h"
#include "base/names.h"
#include "collectives/collectives.h"

/* Far above any memory, and low enough that no index overflows. */
#define MOST_BYTES (UINT64_C(1) << 56)

ncclResult_t ccl_check_type(ncclDataType_t type) {
  if ((unsigned)type < ncclNumTypes) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument, "the type is %d, which is no ncclDataType_t", (int)type);
}

static bool is_reachable(const char* address) {
  hipPointerAttribute_t attributes;
  return ccl_hip_ok(hipPointerGetAttributes(&attributes, address)) && attributes.type != hipMemoryTypeUnregistered;
}

struct buffer {
  const char* name;
  char* address;
  size_t bytes;
};

/* A buffer may span several VMM allocations, so one that runs on into a neighbour has to pass. */
static ncclResult_t check_reach(void* argument) {
  const struct buffer* buffer = argument;
  hipDeviceptr_t base;
  size_t size;
  if (ccl_hip_ok(hipMemGetAddressRange(&base, &size, (hipDeviceptr_t)buffer->address)) &&
      buffer->bytes <= size - ((uintptr_t)buffer->address - (uintptr_t)base)) {
    return ncclSuccess;
  }
  if (!is_reachable(buffer->address)) {
    return ccl_fail(ncclInvalidArgument, "`%s`, at %p, is not device memory, nor pinned host memory", buffer->name,
                    (void*)buffer->address);
  }
  if (is_reachable(buffer->address + buffer->bytes - 1)) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument, "`%s` needs %zu bytes at %p, which run past the end of its memory", buffer->name,
                  buffer->bytes, (void*)buffer->address);
}

static ncclResult_t check_array(ncclComm_t comm, const char* name, struct ccl_array* array, size_t count,
                                ncclDataType_t type, bool is_used) {
  const size_t size = ccl_type_size(type);
  struct ccl_span span;
  if (ccl_directory_around(&comm->directory, array->address, count * size, &span)) {
    array->window = span.window;
    array->offset = (uintptr_t)array->address - (uintptr_t)span.base;
  }
  if (!is_used || count == 0) return ncclSuccess;
  if (!array->address) return ccl_fail_null(name);
  if ((uintptr_t)array->address % size != 0) {
    return ccl_fail(ncclInvalidArgument, "`%s`, at %p, is not aligned to its type, %s", name, array->address,
                    ccl_type_name(type));
  }
  if (array->window) return ncclSuccess;
  return ccl_on_device(comm->device, check_reach, &(struct buffer){name, array->address, count * size});
}

ncclResult_t ccl_check_memory(ncclComm_t comm, const char* name, const void* address, size_t count,
                              ncclDataType_t type) {
  return check_array(comm, name, &(struct ccl_array){.address = (void*)address}, count, type, true);
}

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
  CCL_TRY(check_array(comm, "send", &work->send, work->count * sent, work->type, sends));
  CCL_TRY(check_array(comm, "recv", &work->recv, work->count * received, work->type, receives));
  return sends && receives ? check_overlap(comm->rank, work, sent, received) : ncclSuccess;
}

static ncclResult_t check_state(ncclComm_t comm) {
  if (comm->finalized) return ccl_fail(ncclInvalidUsage, "the communicator has been through ncclCommFinalize");
  CCL_TRY(ccl_error_raise(&comm->collectives->obstacle));
  ccl_comm_heed_kernels(comm);
  if (!comm->stopped) return ncclSuccess;
  return ccl_fail(comm->stop_cause.result, "the communicator is stopped: %s", comm->stop_cause.text);
}

ncclResult_t ccl_request_check(struct ccl_request* request) {
  ncclComm_t comm = request->comm;
  struct ccl_work* work = &request->work;
  CCL_TRY(ccl_check_type(work->type));
  CCL_TRY(ccl_op_resolve(comm->collectives, work));
  if (work->root < 0 || work->root >= comm->nranks) {
    return ccl_fail(ncclInvalidArgument, "the %s is %d, but must be from 0 to %d",
                    ccl_is_transfer(request) ? "peer" : "root", work->root, comm->nranks - 1);
  }
  CCL_TRY(check_arrays(comm, work));
  pthread_mutex_lock(&comm->collectives->lock);
  const ncclResult_t verdict = ccl_order_check_stream(&comm->collectives->order, request->stream);
  pthread_mutex_unlock(&comm->collectives->lock);
  CCL_TRY(verdict);
  return check_state(comm);
}
