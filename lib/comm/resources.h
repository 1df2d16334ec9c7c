/* What a communicator holds on its device. Both calls run with that device current. */
#pragma once

#include "comm/comm.h"

/* Allocates the stop word, the state and the room for windows, once the LSA team is known. */
ncclResult_t ccl_comm_open_resources(ncclComm_t comm);

/* Retires all that, however much of it exists, with the windows and the communicator itself. */
void ccl_comm_retire(ncclComm_t comm);
