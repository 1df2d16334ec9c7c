#include "comm/comm.h"

#include <stdlib.h>

static LIST_HEAD(, ncclComm) registry = LIST_HEAD_INITIALIZER(registry);
static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;

static void lock_registry(void) { pthread_mutex_lock(&registry_lock); }
static void unlock_registry(void) { pthread_mutex_unlock(&registry_lock); }

/* A forked child has neither the communicators' threads nor their sockets, so to it their handles are foreign. */
static void forget_in_child(void) {
  LIST_INIT(&registry);
  unlock_registry();
}

static void watch_forks(void) { pthread_atfork(lock_registry, unlock_registry, forget_in_child); }

ncclResult_t ccl_comm_new(int rank, int nranks, int device, bool blocking, ncclComm_t* created) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  ncclComm_t comm = calloc(1, sizeof *comm);
  if (!comm) return ccl_fail_memory("a communicator");
  comm->rank = rank;
  comm->nranks = nranks;
  comm->device = device;
  comm->blocking = blocking;
  comm->table.capacity = CCL_WINDOW_SLOTS;
  pthread_mutex_init(&comm->status_lock, NULL);
  pthread_cond_init(&comm->turn_over, NULL);
  pthread_mutex_init(&comm->lock, NULL);
  pthread_mutex_init(&comm->directory.lock, NULL);

  pthread_mutex_lock(&registry_lock);
  LIST_INSERT_HEAD(&registry, comm, link);
  pthread_mutex_unlock(&registry_lock);
  *created = comm;
  return ncclSuccess;
}

void ccl_comm_delete(ncclComm_t comm) {
  ccl_table_free(&comm->table);
  pthread_mutex_destroy(&comm->directory.lock);
  pthread_mutex_destroy(&comm->lock);
  pthread_cond_destroy(&comm->turn_over);
  pthread_mutex_destroy(&comm->status_lock);
  free(comm);
}

static ncclResult_t check_registered(ncclComm_t handle) {
  if (!handle) return ccl_fail_null("comm");
  ncclComm_t comm;
  LIST_FOREACH(comm, &registry, link) {
    if (comm == handle) return ncclSuccess;
  }
  return ccl_fail(ncclInvalidArgument,
                  "%p is not a communicator of ccl: it was destroyed, or is another library's or process's",
                  (void*)handle);
}

ncclResult_t ccl_comm_acquire(ncclComm_t comm) {
  pthread_mutex_lock(&registry_lock);
  const ncclResult_t result = check_registered(comm);
  if (result == ncclSuccess) comm->users++;
  pthread_mutex_unlock(&registry_lock);
  return result;
}

ncclResult_t ccl_comm_acquire_ready(ncclComm_t comm) {
  CCL_TRY(ccl_comm_acquire(comm));
  if (comm->ready) return ncclSuccess;
  ccl_comm_release(comm);
  return ccl_fail(ncclInvalidUsage,
                  "the communicator's init has failed or is not over; see ncclGroupEnd or ncclCommGetAsyncError");
}

ncclResult_t ccl_comm_acquire_owner(ncclWindow_t window, ncclComm_t* owner) {
  if (!window) return ccl_fail_null("win");
  ncclComm_t comm;
  pthread_mutex_lock(&registry_lock);
  LIST_FOREACH(comm, &registry, link) {
    if (comm->ready && (uintptr_t)window - (uintptr_t)comm->records < CCL_WINDOW_SLOTS * comm->record_bytes) break;
  }
  if (comm) comm->users++;
  pthread_mutex_unlock(&registry_lock);
  *owner = comm;
  return comm ? ncclSuccess
              : ccl_fail(ncclInvalidArgument, "%p is not a window of any of ccl's communicators", (void*)window);
}

void ccl_comm_release(ncclComm_t comm) {
  pthread_mutex_lock(&registry_lock);
  if (--comm->users == 0) pthread_cond_broadcast(&released);
  pthread_mutex_unlock(&registry_lock);
}

ncclResult_t ccl_comm_withdraw(ncclComm_t comm, bool abort) {
  pthread_mutex_lock(&registry_lock);
  const ncclResult_t result = check_registered(comm);
  if (result == ncclSuccess) {
    LIST_REMOVE(comm, link);
    if (abort) {
      const struct ccl_error cause = ccl_error_make(ncclRemoteError, "this rank called ncclCommAbort");
      comm->aborting = true;
      ccl_comm_stop(comm, &cause, ncclRemoteError);
    }
  }
  pthread_mutex_unlock(&registry_lock);
  return result;
}

void ccl_comm_await_users(ncclComm_t comm) {
  pthread_mutex_lock(&registry_lock);
  while (comm->users > 0) pthread_cond_wait(&released, &registry_lock);
  pthread_mutex_unlock(&registry_lock);
}

ncclResult_t ccl_comm_check_open(ncclComm_t comm) {
  return comm->finalized ? ccl_fail(ncclInvalidUsage, "the communicator has been through ncclCommFinalize")
                         : ncclSuccess;
}

void ccl_comm_stop(ncclComm_t comm, const struct ccl_error* cause, ncclResult_t elsewhere) {
  /* The error comes first, so that whoever sees a kernel end can learn why. */
  pthread_mutex_lock(&comm->status_lock);
  const bool first = !comm->stopped;
  if (first) {
    comm->stop_cause = *cause;
    if (!comm->aborting) comm->stop_news = ccl_error_make(elsewhere, "%s", cause->text);
    comm->async_error = ccl_bootstrap_stopped(cause);
    comm->async_error_is_result = false;
  }
  comm->stopped = true;
  pthread_mutex_unlock(&comm->status_lock);

  struct cclStopSlot* slot = comm->stop_slot;
  if (slot) __atomic_store_n(&slot->reason, CCL_STOPPED_BY_HOST, __ATOMIC_RELEASE);
  if (first && !comm->aborting) ccl_warn("a communicator is stopped: %s", cause->text);
}

uint64_t ccl_comm_take_turn(ncclComm_t comm) {
  pthread_mutex_lock(&comm->status_lock);
  /* A failure is kept while later calls are still under way, so that a poller cannot miss it. */
  if (comm->async_error_is_result && comm->turns_issued == comm->turns_served) comm->async_error.result = ncclSuccess;
  const uint64_t turn = comm->turns_issued++;
  pthread_mutex_unlock(&comm->status_lock);
  return turn;
}

void ccl_comm_await_turn(ncclComm_t comm, uint64_t turn) {
  pthread_mutex_lock(&comm->status_lock);
  while (comm->turns_served < turn) pthread_cond_wait(&comm->turn_over, &comm->status_lock);
  pthread_mutex_unlock(&comm->status_lock);
}

void ccl_comm_end_turn(ncclComm_t comm, const struct ccl_error* outcome) {
  pthread_mutex_lock(&comm->status_lock);
  if (!comm->blocking && outcome->result != ncclSuccess && comm->async_error.result == ncclSuccess) {
    comm->async_error = *outcome;
    comm->async_error_is_result = comm->ready;
  }
  comm->turns_served++;
  pthread_cond_broadcast(&comm->turn_over);
  pthread_mutex_unlock(&comm->status_lock);
}
