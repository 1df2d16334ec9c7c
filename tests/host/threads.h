/* Ranks for a host test, a thread each, spread over the devices in turn. */
#pragma once

#include <ccl_host/dev_comm.h>
#include <nccl.h>
#include <pthread.h>

struct rank {
  int rank;
  int size;
  int device;
  ncclUniqueId id;
  /* NULL under run_threads. If the body frees it, it sets it to NULL. */
  ncclComm_t comm;
  void* context;
  pthread_barrier_t* barrier;
};

/* Runs `body` for each rank, with its device current and a fresh unique id. */
void run_threads(int size, void (*body)(struct rank*), void* context);

/* The same within a communicator. */
void run_ranks(int size, void (*body)(struct rank*), void* context);

/* Waits for the other threads, without ccl. */
void meet(const struct rank* self);

/* Checks that the communicator can still register a window, and that its peers' bytes are behind it. */
void expect_usable(ncclComm_t comm);

/* Writes and reads device memory, and waits for no other stream. */
void put_word(void* to, int value);
int get_word(const void* from);

/* The word at an offset of an LSA peer's part of a window. */
int peer_word(ncclWindow_t window, size_t offset, int lsa_rank);

/* Waits a minute at most for the async error to be none of ncclSuccess and ncclInProgress, or only the latter. */
ncclResult_t await_error(ncclComm_t comm);
ncclResult_t await_result(ncclComm_t comm);

int device_count(void);
