/* Private to the bootstrap: a rank's connection to its hub, and the thread that reads it. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "bootstrap/bootstrap.h"
#include "bootstrap/hub.h"

/* How a step ended. */
struct ccl_verdict {
  STAILQ_ENTRY(ccl_verdict) next;
  uint32_t step;
  struct ccl_error error;
  size_t length;
  char* records;
};

struct ccl_bootstrap {
  struct ccl_hello self;
  struct ccl_bootstrap_owner owner;
  /* The interface by which this rank reaches the others. */
  union ccl_address local;
  /* Every rank listens, in case it has to take the hub over. At a unique id's hub these are -1 and NULL. */
  int listener;
  union ccl_address* addresses;
  struct ccl_hub* hub;
  pthread_t reader;
  bool reading;
  atomic_bool cancel;
  /* The ranks that the hub has said are gone. */
  atomic_bool has_left[CCL_MAX_RANKS];

  /* Only the reader uses this. */
  int64_t next_pulse;

  /* Only the thread that makes the collective calls uses these two. */
  uint32_t step;
  bool foresaw;

  /* Guards `fd` and the writes to it. The reader alone replaces it. */
  pthread_mutex_t send_lock;
  int fd;
  bool leaving;

  /* Guards the rest. */
  pthread_mutex_t lock;
  pthread_cond_t changed;
  STAILQ_HEAD(, ccl_verdict) verdicts;
  /* Once set, why no further step can succeed. */
  struct ccl_error end;
  bool reader_done;
};

ncclResult_t ccl_member_new(int rank, int nranks, const struct ccl_bootstrap_owner* owner,
                            struct ccl_bootstrap** member);

/* Joins the hub at `address`, unless `cancel` is raised meanwhile, and starts reading. */
ncclResult_t ccl_member_connect(struct ccl_bootstrap* member, const union ccl_address* address,
                                const atomic_bool* cancel);

/* From any thread. A message that belongs to no step has 0. */
void ccl_member_send(struct ccl_bootstrap* member, enum ccl_message_type type, uint32_t step, const void* body,
                     size_t length);
