/*
 * A hub: the thread that serves the members' connections. It sleeps between their messages and its beats.
 *
 * A connection is a stranger until it has sent a HELLO with the secret. Strangers are told nothing, cannot delay a
 * member, and are dropped at any other header, or oldest first when there are many.
 */
#pragma once

#include "bootstrap/wire.h"

struct ccl_hub;

/*
 * Starts the hub of a unique id, which takes over `listener` on success. It learns the rank count from its first
 * member, and ends by itself when all have come and gone, or when it has waited for the rest as long as that member
 * would.
 */
ncclResult_t ccl_hub_start_meeting(int listener, const struct ccl_secret* secret);

/*
 * Starts a communicator's hub, hosted by the rank that `host` describes. `remaining` is NULL for all ranks, or a
 * HANDOVER's body. The listener stays the caller's.
 */
ncclResult_t ccl_hub_start(int listener, const struct ccl_hello* host, const char* remaining, struct ccl_hub** hub);

/* Hands the members over to the next hub, and frees this one. */
void ccl_hub_close(struct ccl_hub* hub);
