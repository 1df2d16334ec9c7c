/* The data calls of a thread: carried out at once, or kept for the end of its group. */
#pragma once

#include "collectives/collectives.h"

ncclResult_t ccl_batch_submit(struct ccl_request request, bool keeps);

bool ccl_batch_uses(ncclComm_t comm);

/* Enqueues the calls that were kept, or else drops them. */
ncclResult_t ccl_batch_end(bool enqueues);
