/* The layout of a workspace for collectives. */
#pragma once

#include <ccl_host/workspace.h>

#include "comm/comm.h"

enum { CCL_DEFAULT_WORKSPACE_BYTES = 384 << 10 };

/* cclWorkspaceCreateRequirement, for arguments that are right and a communicator that knows its teams. */
void ccl_workspace_ask(ncclComm_t comm, ncclTeam_t team, int count, size_t bytes, cclWorkspaceHandle_t* handle,
                       ncclDevResourceRequirements_t* node);
