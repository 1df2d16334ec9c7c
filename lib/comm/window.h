/* Windows. All but ccl_window_find run with the communicator's device current. */
#pragma once

#include "comm/comm.h"
#include "memory/region.h"

struct ccl_window {
  struct ccl_retiree retiree;
  ncclWindow_t handle;
  int slot;
  /* Whether it is the library's own, and so not for a user to deregister. */
  bool internal;
  /* The host's copy of what `handle` points to. */
  struct ncclWindow_vidmem record;
  /* What keeps each member's part alive; NULL for a user's own memory in this process. */
  struct ccl_region* regions[CCL_MAX_LSA_RANKS];
};

/* Collective: see ccl_bootstrap_gather for `call` and `mine`. */
ncclResult_t ccl_window_register(ncclComm_t comm, const char* call, ncclResult_t mine, void* buffer, size_t size,
                                 struct ccl_window** window);

/* Collective. An internal window over new memory, which is zero on every rank before any rank returns. */
ncclResult_t ccl_window_allocate(ncclComm_t comm, const char* call, ncclResult_t mine, size_t size,
                                 struct ccl_window** window);

/* Local. The caller holds the communicator's lock for these two. */
ncclResult_t ccl_window_find(ncclComm_t comm, ncclWindow_t handle, struct ccl_window** window);
ncclResult_t ccl_window_deregister(ncclComm_t comm, struct ccl_window* window);

void ccl_windows_retire_all(ncclComm_t comm);
