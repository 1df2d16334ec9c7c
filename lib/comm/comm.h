/* A communicator's state, and the registry that tells a live handle from anything else. */
#pragma once

#include <ccl_host/comm.h>
#include <ccl_host/layout.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "base/settings.h"
#include "bootstrap/bootstrap.h"
#include "comm/directory.h"
#include "memory/retire.h"
#include "memory/table.h"

struct ccl_window;
struct ccl_dev_comm;
struct ccl_proxy;
struct ccl_collectives;

struct ncclComm {
  struct ccl_retiree retiree;

  /* Guarded by the registry. */
  LIST_ENTRY(ncclComm) link;
  int users;

  /* Fixed once `ready` is set; the first three from the start, unless it is a split's child. */
  int rank;
  int nranks;
  int device;
  bool blocking;
  int timeout_ms;
  uint64_t process;
  int lsa_rank;
  int lsa_size;
  /* Whether another member of the LSA team is in another process. */
  bool lsa_spans_processes;
  /* How many of its ranks are in this process and on this device, if more than one; otherwise 0. */
  int sharers;
  struct ccl_bootstrap* bootstrap;
  /* Whether it counts among the device's users, and holds the library's stream there. */
  bool entered;
  /* One device allocation: the state, the windows' records, and the table's entries. */
  struct cclCommState* state;
  char* records;
  size_t record_bytes;
  /* The values, alike on all ranks, of the settings from CCL_SETTING_FIRST_SHARED on. */
  int64_t settings[CCL_SETTING_COUNT];
  struct ccl_collectives* collectives;
  atomic_bool ready;

  atomic_bool finalized;
  atomic_bool aborting;
  atomic_bool stopped;
  /* Fixed once `stopped` is set. The news is what peers are to hear; after this rank's own abort there is none. */
  struct ccl_error stop_cause;
  struct ccl_error stop_news;
  _Atomic(struct cclStopSlot*) stop_slot;

  /* Only collective calls use these two, and so they are alike on all ranks. */
  uint32_t last_window;
  uint32_t last_gin_service;
  _Atomic(struct ccl_proxy*) proxy;
  struct ccl_directory directory;

  /* Guards this paragraph and the writes of a stop, for moments only. Collective calls take turns by number. */
  pthread_mutex_t status_lock;
  pthread_cond_t turn_over;
  uint64_t turns_issued;
  uint64_t turns_served;
  struct ccl_error async_error;
  /* Whether the async error is only the result of a non-blocking call, which the next one replaces. */
  bool async_error_is_result;
  /* While a split makes this communicator ready: the one that it comes from. */
  ncclComm_t parent;

  /* Guards the rest. */
  pthread_mutex_t lock;
  struct ccl_window* windows[CCL_WINDOW_SLOTS];
  int next_slot;
  struct ccl_table table;
  struct ccl_table_view table_view;
  LIST_HEAD(, ccl_dev_comm) dev_comms;
};

/* A registered communicator that is not yet ready. */
ncclResult_t ccl_comm_new(int rank, int nranks, int device, bool blocking, ncclComm_t* comm);

/* Frees what ccl_comm_new made, after ccl_comm_await_users. */
void ccl_comm_delete(ncclComm_t comm);

/* Checks a user's handle, without dereferencing a bad one. It then stays valid until ccl_comm_release. */
ncclResult_t ccl_comm_acquire(ncclComm_t comm);

/* The same, for calls that need a finished init. */
ncclResult_t ccl_comm_acquire_ready(ncclComm_t comm);

/* The same for the communicator whose records hold `window`. */
ncclResult_t ccl_comm_acquire_owner(ncclWindow_t window, ncclComm_t* comm);

void ccl_comm_release(ncclComm_t comm);

/* Makes the handle invalid, and stops this rank if `abort`. */
ncclResult_t ccl_comm_withdraw(ncclComm_t comm, bool abort);

/* After that: waits for the calls that are using it. */
void ccl_comm_await_users(ncclComm_t comm);

/* Refuses a communicator that has been finalized. */
ncclResult_t ccl_comm_check_open(ncclComm_t comm);

/* Ends every device wait, for good, and sets the async error. It waits for nothing. Peers get `elsewhere`. */
void ccl_comm_stop(ncclComm_t comm, const struct ccl_error* cause, ncclResult_t elsewhere);

/* If a kernel has raised the stop word, stops the communicator on every rank, with the kernel's reason. */
void ccl_comm_heed_kernels(ncclComm_t comm);

/* Collective calls run one at a time, in the order of these numbers. */
uint64_t ccl_comm_take_turn(ncclComm_t comm);
void ccl_comm_await_turn(ncclComm_t comm, uint64_t turn);

/* `outcome` becomes the async error of a communicator that does not block. */
void ccl_comm_end_turn(ncclComm_t comm, const struct ccl_error* outcome);
