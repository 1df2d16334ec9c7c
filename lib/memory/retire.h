/*
 * Deferred release. A free waits for every kernel on the device, and meanwhile blocks the launches of all threads: one
 * kernel that spins on a peer yet to be launched makes that a deadlock. So tear-down only retires things. They are
 * released where ranks are known not to be launching, and only after the kernels that may use them have ended.
 */
#pragma once

#include <ccl_host/types.h>

struct ccl_retiree {
  struct ccl_retiree* next;
  /* Runs with the device current. It frees the retiree too. */
  void (*release)(struct ccl_retiree*);
};

/* Never waits and never fails. `bytes` is roughly how much device memory the retiree keeps alive. */
void ccl_retire(int device, struct ccl_retiree* retiree, size_t bytes);

/* The rest are about the current device. */

/*
 * Releases what has been retired, unless ranks that share the device with others of their communicator, in this
 * process, might be launching just now. `idle_sharers` of those are known not to be. A large backlog goes regardless.
 */
void ccl_release_retired(int idle_sharers);

/* The same regardless, for when memory has run out. */
void ccl_release_retired_now(void);

/* The same only if no communicator uses the device, and so none would do it later. */
void ccl_release_retired_if_unused(void);

/* A communicator begins or ends to use the device. The last to leave releases everything. */
void ccl_device_enter(int device);
void ccl_device_leave(int device);

/* Adds to the count of ranks that share `device` with another of their communicator. */
void ccl_device_count_sharers(int device, int change);
