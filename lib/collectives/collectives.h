/* The host's data calls: what a communicator keeps for them, and the way from a call to a kernel. */
#pragma once

#include "collectives/fused_kernels.h"
#include "collectives/operand.h"
#include "collectives/order.h"
#include "comm/comm.h"

/* An op from ncclRedOpCreatePreMulSum. */
struct ccl_op {
  LIST_ENTRY(ccl_op) link;
  ncclRedOp_t handle;
  ncclDataType_t type;
  const void* scalar_address;
  uint64_t scalar;
};

struct ccl_collectives {
  /* If it is a failure, GIN could not start between the LSA teams, and every call is refused with it. */
  struct ccl_error obstacle;
  ncclDevComm_t dev_comm;
  cclWorkspaceHandle_t workspace;
  struct ccl_ports ports;
  /* How many blocks every rank may launch; and how many if the next kernel is to start early, or 0 if it cannot. */
  int blocks;
  int early_blocks;

  /* Guards the rest. */
  pthread_mutex_t lock;
  struct ccl_order order;
  /* Whether the latest collective lets the next kernel start early. */
  bool admitted_next;
  LIST_HEAD(, ccl_op) ops;
};

/* A data call. A send or a receive has its peer as the work's root. */
struct ccl_request {
  const char* name;
  ncclComm_t comm;
  hipStream_t stream;
  /* NULL for a call with a `work`. */
  const struct ccl_fused_call* fused;
  union {
    struct ccl_work work;
    struct ccl_norm_work norm;
    struct ccl_moe_work moe;
  };
};

/* What a fused call does for itself: judge its arguments, and launch under the lock. */
struct ccl_fused_call {
  ncclResult_t (*check)(struct ccl_request* request);
  ncclResult_t (*launch)(struct ccl_collectives* collectives, const struct ccl_request* request);
};

extern const struct ccl_fused_call ccl_norm_call, ccl_moe_call;

static inline bool ccl_is_transfer(const struct ccl_request* request) {
  return !request->fused && request->work.kind >= cclSendKind;
}

/* Under the lock: returns whether a launch of `blocks` may start early, and says whether it lets the next one. */
static inline bool ccl_plan_overlap(struct ccl_collectives* collectives, int blocks, bool* admits_next) {
  *admits_next = blocks <= collectives->early_blocks;
  const bool overlaps = collectives->early_blocks > 0 && (*admits_next || !collectives->admitted_next);
  collectives->admitted_next = *admits_next;
  return overlaps;
}

/* setup.c */

/* Collective, with the communicator's device current. */
ncclResult_t ccl_collectives_open(ncclComm_t comm, const char* call);

/* With the device current: waits for the calls that were issued outside graphs. */
ncclResult_t ccl_collectives_drain(ncclComm_t comm);

/* For a withdrawn communicator in any state. Unless it is stopped, this drains first. */
void ccl_collectives_close(ncclComm_t comm);

/* The rest are for an acquired communicator. Those that enqueue need its device to be current. */

/* request.c */

/* Refuses a bad call, and otherwise finds its windows and its op's scalar. */
ncclResult_t ccl_request_check(struct ccl_request* request);

/* ops.c */
ncclResult_t ccl_op_resolve(struct ccl_collectives* collectives, struct ccl_work* work);

/* plain.c */
const void* ccl_kernel_of(const struct ccl_work* work, bool through_gin);
enum ccl_algorithm ccl_choose_algorithm(const cclWorkspaceHandle_t* workspace, cclKind_t kind, size_t bytes);
/* For a block that sends so many words by flag-in-data. The caller caps it. */
size_t ccl_threads_for_words(size_t words, size_t ranks);
/* Under the lock. */
ncclResult_t ccl_plain_launch(struct ccl_collectives* collectives, const struct ccl_request* request);

/* moe.c: for a layer of cclMoeCreate, whose `config` has not been checked. */
int ccl_moe_blocks(const struct ccl_collectives* collectives, const cclMoeConfig_t* config);

/* enqueue.c */
ncclResult_t ccl_enqueue_collective(const struct ccl_request* request);
/* ccl_order_leave, which stops the communicator if it fails after a launch. */
ncclResult_t ccl_end_launch(ncclComm_t comm, ncclResult_t launched);

/* transfers.c: those of `requests` that are sends and receives on the first one's communicator, all together. */
ncclResult_t ccl_enqueue_transfers(const struct ccl_request* requests, size_t count);
