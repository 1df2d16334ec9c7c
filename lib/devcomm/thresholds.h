/* The sizes at which collectives change their algorithm. */
#pragma once

#include <ccl_host/workspace.h>

#include "comm/comm.h"

/* Fills in the thresholds of a handle that has its team, from the table and the communicator's settings. */
void ccl_thresholds_fill(ncclComm_t comm, cclWorkspaceHandle_t* handle);
