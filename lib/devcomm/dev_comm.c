#include "devcomm/dev_comm.h"

#include <sched.h>
#include <stdlib.h>

#include "base/device.h"
#include "base/system.h"
#include "comm/window.h"
#include "gin/gin.h"

enum { PORTS_AT = (sizeof(struct cclFailureSlot) + CCL_LINE_BYTES - 1) / CCL_LINE_BYTES * CCL_LINE_BYTES };

struct ccl_dev_comm {
  struct ccl_retiree retiree;
  LIST_ENTRY(ccl_dev_comm) link;
  uint64_t id;
  struct ccl_window* window;
  /* The start of its pinned memory. If it has a service, the ports and the far barriers follow. */
  struct cclFailureSlot* failure;
  struct gin_service* service;
};

static void release(struct ccl_retiree* retiree) {
  struct ccl_dev_comm* record = CCL_CONTAINER(retiree, struct ccl_dev_comm, retiree);
  if (record->failure) ccl_hip_ok(hipHostFree(record->failure));
  free(record);
}

static void retire(ncclComm_t comm, struct ccl_dev_comm* record) {
  record->retiree.release = release;
  ccl_retire(comm->device, &record->retiree, 0);
}

void ccl_dev_comms_retire_all(ncclComm_t comm) {
  for (struct ccl_dev_comm* record; (record = LIST_FIRST(&comm->dev_comms));) {
    LIST_REMOVE(record, link);
    retire(comm, record);
  }
}

static ncclDevComm_t describe(ncclComm_t comm, const struct ccl_plan* plan, const struct ccl_dev_comm* record) {
  ncclDevComm_t dev_comm = {.rank = comm->rank,
                            .nRanks = comm->nranks,
                            .lsaRank = comm->lsa_rank,
                            .lsaSize = comm->lsa_size,
                            .resourceWindow = record->window->handle,
                            .lsaBarrier = plan->lsa_barrier,
                            .railGinBarrier = plan->rail_barrier,
                            .worldGinBarrier = plan->world_barrier,
                            .ginContextCount = (uint32_t)plan->summary.context_count,
                            .ginSignalCount = plan->summary.signal_count,
                            .ginCounterCount = plan->summary.counter_count,
                            .ccl = {.id = record->id,
                                    .resources = record->window->record.local,
                                    .state = comm->state,
                                    .stop = comm->stop_slot,
                                    .failure = record->failure,
                                    .gin = plan->gin,
                                    .timeoutMs = (uint32_t)comm->timeout_ms}};
  if (plan->has_proxy) {
    dev_comm.ccl.gin.ports = (char*)record->failure + PORTS_AT;
    dev_comm.ccl.gin.farBarriers = dev_comm.ccl.gin.ports + plan->ports_bytes;
  }
  return dev_comm;
}

/* The ranks of a group may share one list of requirements, and then all write the same values to it at once. */
static void write_outputs(const struct ccl_plan* plan) {
  for (const struct ccl_plan_node* node = plan->nodes; node < plan->nodes + plan->summary.buffer_count; node++) {
    if (node->out_handle) __atomic_store_n(node->out_handle, node->handle, __ATOMIC_RELAXED);
    if (node->out_signal) __atomic_store_n(node->out_signal, node->signal, __ATOMIC_RELAXED);
    if (node->out_counter) __atomic_store_n(node->out_counter, node->counter, __ATOMIC_RELAXED);
    if (node->out_far_offset) __atomic_store_n(node->out_far_offset, node->far_offset, __ATOMIC_RELAXED);
  }
}

/* For a record that has its window. A failure takes the window back. */
static ncclResult_t publish(ncclComm_t comm, const char* call, const struct ccl_plan* plan, struct ccl_dev_comm* record,
                            ncclDevComm_t* dev_comm) {
  static atomic_uint_fast64_t last_id;
  record->id = ++last_id;
  const ncclDevComm_t made = describe(comm, plan, record);
  const struct ccl_error outcome = ccl_error_capture(
      plan->has_proxy ? ccl_gin_attach(comm, call, &made, plan->far_bytes, plan->connect_now, &record->service)
                      : ncclSuccess);
  pthread_mutex_lock(&comm->lock);
  if (outcome.result == ncclSuccess) {
    LIST_INSERT_HEAD(&comm->dev_comms, record, link);
    write_outputs(plan);
    *dev_comm = made;
  } else {
    ccl_window_deregister(comm, record->window); /* If that fails too, the window goes with the communicator. */
  }
  pthread_mutex_unlock(&comm->lock);
  return ccl_error_raise(&outcome);
}

static ncclResult_t agree_on_plan(ncclComm_t comm, const char* call, ncclResult_t mine, const struct ccl_plan* plan) {
  struct ccl_plan_summary* all;
  CCL_TRY(ccl_bootstrap_gather(comm->bootstrap, call, mine, plan ? &plan->summary : NULL, sizeof *all, &all));
  const ncclResult_t result = ccl_plan_check_alike(all, comm->nranks);
  free(all);
  return result;
}

ncclResult_t ccl_dev_comm_create(ncclComm_t comm, const char* call, ncclResult_t mine, const struct ccl_plan* plan,
                                 ncclDevComm_t* dev_comm) {
  CCL_TRY(agree_on_plan(comm, call, mine, plan));
  struct ccl_dev_comm* record = calloc(1, sizeof *record);
  if (!record) return ccl_bootstrap_agree(comm->bootstrap, call, ccl_fail_memory("a devComm"));

  const size_t pinned_bytes = PORTS_AT + (plan->has_proxy ? plan->ports_bytes + plan->far_bytes : 0);
  ncclResult_t result = ccl_pinned_alloc((void**)&record->failure, pinned_bytes);
  result = ccl_window_allocate(comm, call, result, plan->summary.bytes, &record->window);
  if (result == ncclSuccess) result = publish(comm, call, plan, record, dev_comm);
  if (result != ncclSuccess) retire(comm, record);
  return result;
}

struct request {
  ncclComm_t comm;
  struct ccl_dev_comm* record;
  cclFailure_t* failure;
};

/* Runs `act` on the record of a user's devComm, under the communicator's lock. */
static ncclResult_t with_record(struct request request, const ncclDevComm_t* dev_comm,
                                ncclResult_t (*act)(struct request*)) {
  if (!dev_comm) return ccl_fail_null("devComm");
  ncclComm_t comm = request.comm;
  CCL_TRY(ccl_comm_acquire_ready(comm));
  pthread_mutex_lock(&comm->lock);
  LIST_FOREACH(request.record, &comm->dev_comms, link) {
    if (request.record->id == dev_comm->ccl.id) break;
  }
  const ncclResult_t result =
      request.record
          ? act(&request)
          : ccl_fail(ncclInvalidArgument, "this devComm is not one of this communicator's, or was destroyed");
  pthread_mutex_unlock(&comm->lock);
  ccl_comm_release(comm);
  return result;
}

static ncclResult_t do_nothing(struct request* request) {
  (void)request;
  return ncclSuccess;
}

ncclResult_t ccl_dev_comm_check(ncclComm_t comm, const ncclDevComm_t* dev_comm) {
  return with_record((struct request){.comm = comm}, dev_comm, do_nothing);
}

static ncclResult_t destroy_on_device(void* argument) {
  const struct request* request = argument;
  CCL_TRY(ccl_window_deregister(request->comm, request->record->window));
  ccl_gin_detach(request->comm, request->record->service);
  LIST_REMOVE(request->record, link);
  retire(request->comm, request->record);
  return ncclSuccess;
}

static ncclResult_t destroy(struct request* request) {
  return ccl_on_device(request->comm->device, destroy_on_device, request);
}

ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const ncclDevComm_t* devComm) {
  CCL_TRY(ccl_comm_acquire_ready(comm));
  ccl_gin_settle(comm);
  const ncclResult_t result = with_record((struct request){.comm = comm}, devComm, destroy);
  ccl_gin_settle(comm);
  ccl_comm_release(comm);
  return result;
}

/* The acquire loads pair with the fenced stores of the kernel's record_failure. */
static ncclResult_t read_failure(struct request* request) {
  enum { PATIENCE_MS = 5000, WORDS = sizeof(cclFailure_t) / sizeof(uint32_t) };
  const struct cclFailureSlot* slot = request->record->failure;
  union {
    cclFailure_t failure;
    uint32_t words[WORDS];
  } copy;
  for (const int64_t deadline = ccl_now_ms() + PATIENCE_MS; ccl_now_ms() < deadline; sched_yield()) {
    const uint32_t version = __atomic_load_n(&slot->version, __ATOMIC_ACQUIRE);
    for (int i = 0; i < WORDS; i++)
      copy.words[i] = __atomic_load_n((const uint32_t*)&slot->failure + i, __ATOMIC_ACQUIRE);
    if (version % 2 != 0 || __atomic_load_n(&slot->version, __ATOMIC_ACQUIRE) != version) continue;
    for (int i = copy.failure.nMissing; i < CCL_FAILURE_MAX_RANKS; i++) copy.failure.missing[i] = 0;
    *request->failure = copy.failure;
    return ncclSuccess;
  }
  return ccl_fail(ncclInternalError, "a kernel began to record a failure and did not finish; it has probably crashed");
}

ncclResult_t cclDevCommLastFailure(ncclComm_t comm, const ncclDevComm_t* devComm, cclFailure_t* failure) {
  if (!failure) return ccl_fail_null("failure");
  return with_record((struct request){.comm = comm, .failure = failure}, devComm, read_failure);
}
