/* What a communicator keeps from its users, for tests that move its rounds on. */
#pragma once

#include <ccl_host/workspace.h>

CCL_BEGIN_C

/* The devComm and the workspace of the host's collectives. */
const ncclDevComm_t* library_dev_comm(ncclComm_t comm);
const cclWorkspaceHandle_t* library_workspace(ncclComm_t comm);

CCL_END_C
