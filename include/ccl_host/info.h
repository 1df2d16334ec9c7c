/* What a bug report needs to know. */
#pragma once

#include <ccl_host/types.h>
#include <stdio.h>

CCL_BEGIN_C

/**
 * Local. Writes, for people to read, what `ccl-info` prints: the version, the backend, the devices and which reach
 * which, UCX's transports, and the settings in force. It loads UCX.
 *
 * What cannot be found out is told in the report, and the rest still follows. The result is then the first failure that
 * would also keep a communicator from starting: no device, a malformed setting, or no such network interface.
 */
CCL_EXPORT ncclResult_t cclPrintInfo(FILE* out);

CCL_END_C
