/* Groups. Each communicator's calls form a lane, and the lanes run side by side, since they may wait for each other. */
#include <stdlib.h>

#include "api/batch.h"
#include "api/call.h"
#include "api/end.h"
#include "base/device.h"
#include "base/system.h"

struct lane {
  STAILQ_ENTRY(lane) next;
  ncclComm_t comm;
  STAILQ_HEAD(, ccl_call) calls;
  uint64_t turn;
  bool joinable;
  /* Whether ncclCommDestroy followed the calls. */
  bool destroy;
  pthread_t thread;
  /* A failure that all the calls must report in place of running. */
  struct ccl_error obstacle;
  struct ccl_error outcome;
};

STAILQ_HEAD(lanes, lane);

static _Thread_local int depth;
static _Thread_local struct lanes recorded;
static _Thread_local struct ccl_error first_objection;

static void keep_first(struct ccl_error* kept, ncclResult_t result) {
  if (kept->result == ncclSuccess && result != ncclSuccess) *kept = ccl_error_capture(result);
}

static ncclResult_t obstacle_to(const struct lane* lane, const struct ccl_call* call) {
  CCL_TRY(ccl_error_raise(&call->objection));
  CCL_TRY(ccl_error_raise(&lane->obstacle));
  return ccl_comm_check_open(lane->comm);
}

static ncclResult_t run_calls(void* argument) {
  struct lane* lane = argument;
  const struct ccl_call* call;
  STAILQ_FOREACH(call, &lane->calls, next) keep_first(&lane->outcome, call->run(call, obstacle_to(lane, call)));
  return ncclSuccess;
}

/* The lane holds the communicator and a turn, and gives up both. */
static void run_lane(struct lane* lane) {
  ncclComm_t comm = lane->comm;
  ccl_comm_await_turn(comm, lane->turn);
  if (lane->obstacle.result == ncclSuccess) {
    keep_first(&lane->obstacle, ccl_on_device(comm->device, run_calls, lane));
  }
  if (lane->obstacle.result != ncclSuccess) run_calls(lane); /* Telling the other ranks needs no device. */

  const struct ccl_call* first = STAILQ_FIRST(&lane->calls);
  const bool stillborn = first->is_init && !comm->ready && (comm->blocking || !first->handle);
  ccl_comm_end_turn(comm, &lane->outcome);
  ccl_comm_release(comm);
  if (stillborn && first->handle) *first->handle = NULL;
  if (stillborn || lane->destroy) ccl_comm_end(comm, false);
}

static void free_lane(struct lane* lane) {
  for (struct ccl_call* call; (call = STAILQ_FIRST(&lane->calls));) {
    STAILQ_REMOVE_HEAD(&lane->calls, next);
    free(call->plan);
    free(call);
  }
  free(lane);
}

static void* run_attended(void* lane) {
  ccl_hip_ok(hipSetDevice(((struct lane*)lane)->comm->device));
  run_lane(lane);
  return NULL;
}

static void* run_detached(void* lane) {
  run_attended(lane);
  free_lane(lane);
  return NULL;
}

/* Returns false if the lane has gone off by itself, to report through the async error. */
static bool start_lane(struct lane* lane, bool alone) {
  keep_first(&lane->outcome, ccl_comm_acquire(lane->comm));
  if (lane->outcome.result != ncclSuccess) return true;
  lane->turn = ccl_comm_take_turn(lane->comm);

  const bool blocking = lane->comm->blocking;
  if (!blocking || !alone) {
    const ncclResult_t started =
        blocking ? ccl_thread_start(&lane->thread, run_attended, lane) : ccl_thread_start(NULL, run_detached, lane);
    if (started == ncclSuccess && blocking) lane->joinable = true;
    if (started == ncclSuccess) return blocking;
    keep_first(&lane->obstacle, started);
  }
  run_lane(lane);
  return true;
}

static ncclResult_t run_group(void) {
  /* The data calls go first: they only enqueue, and a lane may wait for them. */
  keep_first(&first_objection, ccl_batch_end(first_objection.result == ncclSuccess));
  struct lanes attended = STAILQ_HEAD_INITIALIZER(attended);
  struct lane* lane = STAILQ_FIRST(&recorded);
  const bool alone = lane && !STAILQ_NEXT(lane, next);
  bool in_progress = false;
  while ((lane = STAILQ_FIRST(&recorded))) {
    STAILQ_REMOVE_HEAD(&recorded, next);
    if (start_lane(lane, alone)) {
      STAILQ_INSERT_TAIL(&attended, lane, next);
    } else {
      in_progress = true;
    }
  }
  struct ccl_error first_failure = {ncclSuccess, ""};
  while ((lane = STAILQ_FIRST(&attended))) {
    STAILQ_REMOVE_HEAD(&attended, next);
    if (lane->joinable) pthread_join(lane->thread, NULL);
    if (first_failure.result == ncclSuccess) first_failure = lane->outcome;
    free_lane(lane);
  }
  /* A lane's report of an objection also names the rank. */
  CCL_TRY(ccl_error_raise(&first_failure));
  CCL_TRY(ccl_error_raise(&first_objection));
  return in_progress ? ncclInProgress : ncclSuccess;
}

ncclResult_t ncclGroupStart(void) {
  if (depth++ > 0) return ncclSuccess;
  STAILQ_INIT(&recorded);
  first_objection.result = ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
  if (depth == 0) return ccl_fail(ncclInvalidUsage, "ncclGroupEnd was called with no ncclGroupStart on this thread");
  return --depth == 0 ? run_group() : ncclSuccess;
}

ncclResult_t ccl_group_note(ncclResult_t result) {
  if (depth > 0) keep_first(&first_objection, result);
  return result;
}

ncclResult_t ccl_submit_request(struct ccl_request request) {
  return ccl_group_note(ccl_batch_submit(request, depth > 0));
}

static struct lane* find_lane(ncclComm_t comm) {
  struct lane* lane;
  STAILQ_FOREACH(lane, &recorded, next) {
    if (lane->comm == comm) break;
  }
  return lane;
}

bool ccl_destroy_after_group(ncclComm_t comm) {
  struct lane* lane = find_lane(comm);
  if (lane) lane->destroy = true;
  return lane != NULL;
}

static bool record(const struct ccl_call* call) {
  struct ccl_call* copy = malloc(sizeof *copy);
  struct lane* lane = find_lane(call->comm);
  if (copy && !lane && (lane = calloc(1, sizeof *lane))) {
    lane->comm = call->comm;
    STAILQ_INIT(&lane->calls);
    STAILQ_INSERT_TAIL(&recorded, lane, next);
  }
  if (!copy || !lane) {
    free(copy);
    return false;
  }
  *copy = *call;
  STAILQ_INSERT_TAIL(&lane->calls, copy, next);
  return true;
}

/* With no memory to record it, the call fails on the spot, and the other ranks are told. */
static ncclResult_t fail_unrecorded(struct ccl_call* call) {
  struct lane lane = {.comm = call->comm, .obstacle = ccl_error_capture(ccl_fail_memory(call->name))};
  STAILQ_INIT(&lane.calls);
  STAILQ_INSERT_TAIL(&lane.calls, call, next);
  if (ccl_comm_acquire(call->comm) == ncclSuccess) {
    lane.turn = ccl_comm_take_turn(call->comm);
    run_lane(&lane);
  }
  free(call->plan);
  return ccl_error_raise(&lane.obstacle);
}

ncclResult_t ccl_submit(struct ccl_call* call, ncclResult_t checked) {
  call->objection = ccl_error_capture(checked);
  ncclGroupStart();
  if (!record(call)) checked = fail_unrecorded(call);
  keep_first(&first_objection, checked);
  const ncclResult_t result = ncclGroupEnd();
  return result == ncclSuccess ? checked : result;
}
