/* The end of a communicator, through all its layers. */
#pragma once

#include "comm/comm.h"

/* Destroys or aborts a communicator in any state. NULL succeeds. */
ncclResult_t ccl_comm_end(ncclComm_t comm, bool abort);
