#include "api/batch.h"

#include <stdlib.h>

#include "base/device.h"

static _Thread_local struct ccl_request* kept;
static _Thread_local size_t kept_count;
static _Thread_local size_t kept_capacity;

/* A request, and those after it. */
struct tail {
  struct ccl_request* first;
  size_t count;
};

static ncclResult_t enqueue(void* argument) {
  const struct tail* tail = argument;
  return ccl_is_transfer(tail->first) ? ccl_enqueue_transfers(tail->first, tail->count)
                                      : ccl_enqueue_collective(tail->first);
}

static ncclResult_t check_and_enqueue(void* request) {
  CCL_TRY(ccl_request_check(request));
  return enqueue(&(struct tail){request, 1});
}

static ncclResult_t keep(struct ccl_request* request) {
  CCL_TRY(ccl_request_check(request));
  const struct ccl_order* order = &request->comm->collectives->order;
  for (size_t i = 0; order->is_listed && i < kept_count; i++) {
    const struct ccl_request* other = &kept[i];
    if (other->comm == request->comm || other->stream != request->stream) continue;
    CCL_TRY(ccl_comm_acquire(other->comm));
    const ncclResult_t apart =
        ccl_order_check_apart(order, request->stream, &other->comm->collectives->order, other->stream);
    ccl_comm_release(other->comm);
    CCL_TRY(apart);
  }
  if (kept_count == kept_capacity) {
    struct ccl_request* grown = reallocarray(kept, 2 * kept_capacity + 16, sizeof *kept);
    if (!grown) return ccl_fail_memory("a group's calls");
    kept = grown;
    kept_capacity = 2 * kept_capacity + 16;
  }
  kept[kept_count++] = *request;
  return ncclSuccess;
}

static ncclResult_t in_name_of(const char* name, ncclResult_t result) {
  if (result == ncclSuccess) return result;
  const struct ccl_error error = ccl_error_make(result, "%s: %s", name, ccl_error_capture(result).text);
  return ccl_error_raise(&error);
}

ncclResult_t ccl_batch_submit(struct ccl_request request, bool keeps) {
  ncclResult_t result = ccl_comm_acquire_ready(request.comm);
  if (result == ncclSuccess) {
    result = keeps ? keep(&request) : ccl_on_device(request.comm->device, check_and_enqueue, &request);
    ccl_comm_release(request.comm);
  }
  return in_name_of(request.name, result);
}

bool ccl_batch_uses(ncclComm_t comm) {
  for (size_t i = 0; i < kept_count; i++) {
    if (kept[i].comm == comm) return true;
  }
  return false;
}

/* The first send or receive of a communicator takes the others along. Requests that are done lose their `comm`. */
static ncclResult_t enqueue_kept(bool transfers) {
  for (size_t i = 0; i < kept_count; i++) {
    ncclComm_t comm = kept[i].comm;
    if (!comm || ccl_is_transfer(&kept[i]) != transfers) continue;
    CCL_TRY(in_name_of(kept[i].name, ccl_comm_acquire(comm)));
    const ncclResult_t result = ccl_on_device(comm->device, enqueue, &(struct tail){&kept[i], kept_count - i});
    ccl_comm_release(comm);
    CCL_TRY(in_name_of(kept[i].name, result));
    kept[i].comm = NULL;
    for (size_t later = i; transfers && later < kept_count; later++) {
      if (kept[later].comm == comm) kept[later].comm = NULL;
    }
  }
  return ncclSuccess;
}

/* Calls that were enqueued would pair with the next ones of the ranks that were left out, so those ranks stop. */
static ncclResult_t abandon_rest(ncclResult_t result) {
  const bool has_begun = ccl_batch_uses(NULL);
  if (!has_begun) return result;
  const struct ccl_error error = ccl_error_capture(result);
  const struct ccl_error cause = ccl_error_make(result, "only a part of a group could be enqueued: %s", error.text);
  for (size_t i = 0; i < kept_count; i++) {
    if (!kept[i].comm || ccl_comm_acquire(kept[i].comm) != ncclSuccess) continue;
    ccl_bootstrap_stop(kept[i].comm->bootstrap, &cause, ncclRemoteError);
    ccl_comm_release(kept[i].comm);
  }
  return ccl_error_raise(&error);
}

/* Ranks may mix the two sorts of call in different ways, so all of them take the collectives first. */
ncclResult_t ccl_batch_end(bool enqueues) {
  ncclResult_t result = enqueues ? enqueue_kept(false) : ncclSuccess;
  if (enqueues && result == ncclSuccess) result = enqueue_kept(true);
  if (result != ncclSuccess) result = abandon_rest(result);
  free(kept);
  kept = NULL;
  kept_count = kept_capacity = 0;
  return result;
}
