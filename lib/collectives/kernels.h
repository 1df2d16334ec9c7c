/* The launchers of the library's kernels. */
#pragma once

#include <ccl_host/types.h>

CCL_BEGIN_C

/* Stores `lsa_rank + 1` into 32-bit word `lsa_rank` of every member's part of the window. */
hipError_t ccl_launch_greeting(ncclWindow_t window, int lsa_rank, int lsa_size, hipStream_t stream);

CCL_END_C
