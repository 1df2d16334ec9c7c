#include "support/library_state.h"

#include "collectives/collectives.h"

const ncclDevComm_t* library_dev_comm(ncclComm_t comm) { return &comm->collectives->dev_comm; }
const cclWorkspaceHandle_t* library_workspace(ncclComm_t comm) { return &comm->collectives->workspace; }
