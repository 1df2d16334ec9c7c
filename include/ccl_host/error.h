/* Versions and error messages. */
#pragma once

#include <ccl_host/types.h>

CCL_BEGIN_C

/** Gives NCCL_VERSION_CODE: the release of NCCL whose interface this library follows. */
CCL_EXPORT ncclResult_t ncclGetVersion(int* version) CCL_LINK_AS(GetVersion);

/** A few fixed words for a result. Never NULL. */
CCL_EXPORT const char* ncclGetErrorString(ncclResult_t result) CCL_LINK_AS(GetErrorString);

/**
 * Describes the latest failure: its rank, its cause and, where there is one, the remedy. "" if there was none.
 *
 * That is the calling thread's latest failed call, or the async error that it last read with ncclCommGetAsyncError.
 * A thread that has had neither gets the latest failure of the process. `comm` is not looked at, and may be NULL.
 * The text belongs to the calling thread, and is valid until its next call into the library.
 */
CCL_EXPORT const char* ncclGetLastError(ncclComm_t comm) CCL_LINK_AS(GetLastError);

CCL_END_C
