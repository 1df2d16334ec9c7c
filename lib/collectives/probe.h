/* The proof, at init, that every LSA peer's stores arrive. A runtime can grant peer access over a link that drops them.
 */
#pragma once

#include "comm/comm.h"

/* Collective, with the communicator's device current: see ccl_bootstrap_gather for `call` and `mine`. */
ncclResult_t ccl_probe_peers(ncclComm_t comm, const char* call, ncclResult_t mine);
