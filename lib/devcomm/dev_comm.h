/* devComms. Those that make and end them run with the communicator's device current. */
#pragma once

#include "comm/comm.h"
#include "devcomm/plan.h"

/* Collective: see ccl_bootstrap_gather for `call` and `mine`. `plan` and `dev_comm` are used only if `mine` is a
 * success. */
ncclResult_t ccl_dev_comm_create(ncclComm_t comm, const char* call, ncclResult_t mine, const struct ccl_plan* plan,
                                 ncclDevComm_t* dev_comm);

/* Refuses a devComm that is not a live one of `comm`. */
ncclResult_t ccl_dev_comm_check(ncclComm_t comm, const ncclDevComm_t* dev_comm);

/* For a communicator that is going away. Its windows are left to it. */
void ccl_dev_comms_retire_all(ncclComm_t comm);
