/* Collective calls as values, so that a group can record them and threads can carry them out. */
#pragma once

#include "collectives/collectives.h"
#include "devcomm/plan.h"

struct ccl_call {
  STAILQ_ENTRY(ccl_call) next;
  const char* name;
  ncclComm_t comm;
  /* Runs with the communicator's device current. If `mine` is a failure, it only tells the other ranks. */
  ncclResult_t (*run)(const struct ccl_call* call, ncclResult_t mine);
  /* What was wrong with the arguments, if anything. */
  struct ccl_error objection;
  /* For an init: where the user has the handle, which a blocking init that fails takes back. */
  bool is_init;
  ncclComm_t* handle;
  /* Freed after the call. */
  struct ccl_plan* plan;
  union {
    ncclUniqueId id;
    struct {
      int color;
      int key;
      bool blocking;
      ncclComm_t* out;
    } split;
    struct {
      void* buffer;
      size_t size;
      ncclWindow_t* out;
    } window;
    ncclDevComm_t* dev_comm;
  };
};

/*
 * Carries out a call, or records it in the open group. `checked` is the verdict on its arguments: a call that is
 * refused still takes its place among the collective calls, so that the other ranks learn why.
 */
ncclResult_t ccl_submit(struct ccl_call* call, ncclResult_t checked);

/* ncclDevCommCreate under another name. The ranks also compare `layer`. */
ncclResult_t ccl_submit_dev_comm(const char* name, ncclComm_t comm, ncclResult_t checked,
                                 const ncclDevCommRequirements_t* requirements, struct ccl_plan_layer layer,
                                 ncclDevComm_t* dev_comm);

/* The same for a data call, which no other rank hears of if it is refused. */
ncclResult_t ccl_submit_request(struct ccl_request request);

/* Returns `result`. If that is a failure, an open group ends with it too. */
ncclResult_t ccl_group_note(ncclResult_t result);

/* If the open group has calls on `comm`, arranges to destroy it after them, and returns true. */
bool ccl_destroy_after_group(ncclComm_t comm);
