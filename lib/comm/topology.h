/* Finding out which ranks reach each other's memory. */
#pragma once

#include "comm/comm.h"

/* Collective. Fills in the communicator's process, LSA team and sharers. */
ncclResult_t ccl_topology_discover(ncclComm_t comm, const char* call);
