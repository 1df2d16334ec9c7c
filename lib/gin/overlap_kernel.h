/* The kernel of the proof that copies pass a waiting kernel. */
#pragma once

#include <ccl_host/layout.h>

CCL_BEGIN_C

enum { GIN_WAITER_STARTED = 1, GIN_WAITER_SATISFIED, GIN_WAITER_GAVE_UP };

/* Waits, for at most `milliseconds`, until the state's `overlapProof` is `awaited`. `report` is in pinned memory. */
hipError_t gin_launch_waiter(struct cclCommState* state, uint32_t awaited, uint32_t milliseconds, uint32_t* report,
                             hipStream_t stream);

CCL_END_C
