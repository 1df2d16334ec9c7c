/*
 * A rank's side of the bootstrap: collective steps for set-up calls, and news of stops.
 *
 * Ranks first meet at the hub of the unique id, and split off from there to a hub in rank 0's process. When the rank
 * that hosts the hub leaves, another takes over, so that the rest still learn of a death or an abort. Traffic carries
 * a secret but is not encrypted.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"

struct ccl_bootstrap;

struct ccl_bootstrap_owner {
  int timeout_ms;
  /* Raising it ends the calls under way. */
  const atomic_bool* aborting;
  /* NULL, or called from any thread at a stop. `elsewhere` is the result that the other ranks get. */
  void (*on_stop)(void* context, const struct ccl_error* cause, ncclResult_t elsewhere);
  /* NULL, or called from the bootstrap's thread a few times a second. */
  void (*on_tick)(void* context);
  void* context;
};

/* Connects to a unique id's hub, which judges `rank` and `nranks`. The result serves one ccl_bootstrap_split. */
ncclResult_t ccl_bootstrap_meet(const ncclUniqueId* id, int rank, int nranks, const struct ccl_bootstrap_owner* owner,
                                struct ccl_bootstrap** meeting);

/*
 * One collective step, named after the API call that it belongs to. Every rank gives `bytes` (at most 512), and on
 * success `*all` is a malloc'd array of every rank's. `all` may be NULL.
 *
 * `mine` is this rank's outcome so far. If any rank's is a failure, all ranks get that failure and its message.
 */
ncclResult_t ccl_bootstrap_gather(struct ccl_bootstrap* bootstrap, const char* call, ncclResult_t mine,
                                  const void* record, size_t bytes, void* all);

static inline ncclResult_t ccl_bootstrap_agree(struct ccl_bootstrap* bootstrap, const char* call, ncclResult_t mine) {
  return ccl_bootstrap_gather(bootstrap, call, mine, NULL, 0, NULL);
}

/* As many steps as records of up to `longest` bytes take. In `*all` each is padded with zeros to that length. */
ncclResult_t ccl_bootstrap_gather_long(struct ccl_bootstrap* bootstrap, const char* call, const void* record,
                                       size_t bytes, size_t longest, char** all);

/* From any thread: stops this rank with `cause`, and the others with its text and the result `elsewhere`. */
void ccl_bootstrap_stop(struct ccl_bootstrap* bootstrap, const struct ccl_error* cause, ncclResult_t elsewhere);

/* What a call gives after a stop for `cause`. */
static inline struct ccl_error ccl_bootstrap_stopped(const struct ccl_error* cause) {
  return ccl_error_make(cause->result, "the communicator is stopped: %s", cause->text);
}

/* The cause that the others hear if this rank aborts. */
struct ccl_error ccl_bootstrap_aborted(const struct ccl_bootstrap* bootstrap);

/* Tells the others at once what ccl_bootstrap_close would of an owner that is aborting. */
void ccl_bootstrap_abort(struct ccl_bootstrap* bootstrap);

/* How long it can take, with this timeout, until a rank that is frozen or cut off has been named to the others. */
int64_t ccl_bootstrap_naming_ms(int timeout_ms);

/* From any thread: whether `rank` is known to have left cleanly. If not, it asks, and a later call may know. */
bool ccl_bootstrap_has_left(struct ccl_bootstrap* bootstrap, int rank);

/* Writes the name, of up to IF_NAMESIZE bytes, of the interface by which this rank reaches the others. */
ncclResult_t ccl_bootstrap_interface(const struct ccl_bootstrap* bootstrap, char* name);

/* Fails if the next step is known to fail, so that a rank that waits for a peer by other means can give up. */
ncclResult_t ccl_bootstrap_foresee(struct ccl_bootstrap* bootstrap);

/* Collective, like ccl_bootstrap_gather. `*child` joins the ranks of one colour; a negative colour gives NULL. */
ncclResult_t ccl_bootstrap_split(struct ccl_bootstrap* parent, const char* call, ncclResult_t mine, int color, int key,
                                 const struct ccl_bootstrap_owner* owner, struct ccl_bootstrap** child);

int ccl_bootstrap_rank(const struct ccl_bootstrap* bootstrap);
int ccl_bootstrap_size(const struct ccl_bootstrap* bootstrap);

/* Leaves and frees; NULL is ignored. If the owner is aborting, the others are stopped. It waits for no rank's call. */
void ccl_bootstrap_close(struct ccl_bootstrap* bootstrap);
