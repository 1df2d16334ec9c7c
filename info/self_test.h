/* A barrier and a fused all-reduce between ranks that are threads. */
#pragma once

#include <ccl_host/types.h>

CCL_BEGIN_C

/* Prints a line for each, and returns whether both were right. A call that fails ends the process with status 1. */
bool self_test(void);

CCL_END_C
