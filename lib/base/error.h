/* Errors and logging. A failure is described once, where its cause is known; callers pass the result up. */
#pragma once

#include <ccl_host/error.h>

#define CCL_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* Returns from the calling function if `call` fails. */
#define CCL_TRY(call)                       \
  do {                                      \
    const ncclResult_t tried = (call);      \
    if (tried != ncclSuccess) return tried; \
  } while (0)

/* Makes a HIP call, and gives an ncclResult_t whose message quotes it. */
#define CCL_HIP(call) ccl_hip_result((call), #call)

/* A failure as a value, for carrying it to another thread or rank. */
struct ccl_error {
  ncclResult_t result;
  char text[508];
};

static inline bool ccl_is_failure(ncclResult_t result) {
  return result != ncclSuccess && (unsigned)result < ncclNumResults && result != ncclInProgress;
}

/* Sets the calling thread's last error, and logs it as a warning. */
void ccl_describe(const char* format, ...) CCL_PRINTF(1);

/* The same, as an expression that gives `result`. */
#define ccl_fail(result, ...) (ccl_describe(__VA_ARGS__), (result))

/* Fails with ncclSystemError, and appends the meaning of errno. */
void ccl_describe_errno(const char* format, ...) CCL_PRINTF(1);
#define ccl_fail_errno(...) (ccl_describe_errno(__VA_ARGS__), ncclSystemError)

#define ccl_fail_null(name) ccl_fail(ncclInvalidArgument, "the argument `%s` is NULL", name)
#define ccl_fail_memory(what) ccl_fail(ncclSystemError, "out of host memory for %s", what)

/* Fails with a result and a reason from the user, or because they are none. */
ncclResult_t ccl_fail_for_user(ncclResult_t result, const char* reason);

/* Also clears HIP's own last error, which the user's next check would otherwise find. */
ncclResult_t ccl_hip_result(hipError_t error, const char* call);

/* For HIP calls that may fail harmlessly, and for clean-up. Returns whether the call succeeded. */
bool ccl_hip_ok(hipError_t error);

/* Pairs `result` with the calling thread's last message. */
struct ccl_error ccl_error_capture(ncclResult_t result);

struct ccl_error ccl_error_make(ncclResult_t result, const char* format, ...) CCL_PRINTF(2);

/* Copies a received body of the right length to `error`, ends its text, and tells whether its result is valid. */
bool ccl_error_decode(const void* body, size_t length, struct ccl_error* error);

/* Makes `error`, if it is one, the calling thread's last error. Returns its result, and logs nothing. */
ncclResult_t ccl_error_raise(const struct ccl_error* error);

/* These print to stderr, and only if NCCL_DEBUG asks for it. */
void ccl_warn(const char* format, ...) CCL_PRINTF(1);
void ccl_info(const char* format, ...) CCL_PRINTF(1);
