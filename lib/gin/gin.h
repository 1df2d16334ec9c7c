/*
 * The proxy: one thread for each communicator with several LSA teams, which carries kernels' requests to other ranks.
 * It starts with the first devComm that has GIN.
 */
#pragma once

#include <ccl_host/dev_comm.h>

#include "comm/comm.h"

/* What the proxy does for one devComm. */
struct gin_service;

/*
 * Collective, with the communicator's device current: see ccl_bootstrap_gather for `call`. Serves the ports of
 * `dev_comm`, whose far barriers take `far_bytes`, on every rank before any returns.
 *
 * By then the ranks within `reach` are connected, and if one cannot be, the communicator is stopped. Others connect at
 * their first message, which must not meet a rank that is leaving: UCX can abort a process at either end of a TCP
 * connection that is cut while it is being made.
 */
ncclResult_t ccl_gin_attach(ncclComm_t comm, const char* call, const ncclDevComm_t* dev_comm, size_t far_bytes,
                            ncclGinConnectionType_t reach, struct gin_service** service);

/* The rest are local, and do nothing without a proxy. */

/* Closes the ports. On return the proxy no longer touches them. */
void ccl_gin_detach(ncclComm_t comm, struct gin_service* service);

/*
 * Waits until what kernels have queued so far is delivered, and what the proxy has begun to write or read is over.
 * If nothing moves for CCL_TIMEOUT_MS, the communicator is stopped, which ends the wait too.
 * A window goes between two such calls: the first is for puts from it, and the second for those into it.
 */
void ccl_gin_settle(ncclComm_t comm);

/* Settles, closes all ports, takes leave of the peers and ends the proxy's thread. It needs the bootstrap. */
void ccl_gin_leave(ncclComm_t comm);

/* Then closes the network, and frees. Close the bootstrap first: a peer that finds the network gone asks it why. */
void ccl_gin_close(ncclComm_t comm);
