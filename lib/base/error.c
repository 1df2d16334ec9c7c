#include "base/error.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"

enum { TEXT_BYTES = sizeof(((struct ccl_error*)0)->text) };

static _Thread_local char thread_text[TEXT_BYTES];
static char process_text[TEXT_BYTES];
static pthread_mutex_t process_text_lock = PTHREAD_MUTEX_INITIALIZER;

#define FORMAT_INTO(text, format)                   \
  do {                                              \
    va_list arguments;                              \
    va_start(arguments, format);                    \
    vsnprintf(text, TEXT_BYTES, format, arguments); \
    va_end(arguments);                              \
  } while (0)

static void log_line(enum ccl_log_level level, const char* text) {
  if (ccl_log_level() < level) return;
  fprintf(stderr, "ccl %s [pid %d] %s\n", level == CCL_LOG_WARN ? "WARN" : "INFO", (int)getpid(), text);
}

static void remember(const char* text) {
  snprintf(thread_text, TEXT_BYTES, "%s", text);
  pthread_mutex_lock(&process_text_lock);
  memcpy(process_text, thread_text, TEXT_BYTES);
  pthread_mutex_unlock(&process_text_lock);
}

void ccl_describe(const char* format, ...) {
  char text[TEXT_BYTES]; /* The arguments may include the last message. */
  FORMAT_INTO(text, format);
  remember(text);
  log_line(CCL_LOG_WARN, text);
}

void ccl_describe_errno(const char* format, ...) {
  const int cause = errno;
  char text[TEXT_BYTES];
  char meaning[128];
  FORMAT_INTO(text, format);
  ccl_describe("%s: %s%s", text, strerror_r(cause, meaning, sizeof meaning),
               cause == EMFILE ? "; raise ulimit -n" : "");
}

bool ccl_hip_ok(hipError_t error) {
  if (error != hipSuccess) (void)hipGetLastError();
  return error == hipSuccess;
}

ncclResult_t ccl_hip_result(hipError_t error, const char* call) {
  if (ccl_hip_ok(error)) return ncclSuccess;
  return ccl_fail(ncclUnhandledCudaError, "%.*s failed: %s", (int)strcspn(call, "("), call, hipGetErrorString(error));
}

struct ccl_error ccl_error_capture(ncclResult_t result) {
  return ccl_error_make(result, "%s", result == ncclSuccess ? "" : thread_text);
}

struct ccl_error ccl_error_make(ncclResult_t result, const char* format, ...) {
  struct ccl_error error = {.result = result};
  FORMAT_INTO(error.text, format);
  return error;
}

ncclResult_t ccl_fail_for_user(ncclResult_t result, const char* reason) {
  if (!reason) return ccl_fail_null("reason");
  if (ccl_is_failure(result)) return ccl_fail(result, "%s", reason);
  return ccl_fail(ncclInvalidArgument, "to fail a call needs a result that is an error, not %d", (int)result);
}

bool ccl_error_decode(const void* body, size_t length, struct ccl_error* error) {
  if (length != sizeof *error) return false;
  memcpy(error, body, length);
  error->text[sizeof error->text - 1] = '\0';
  return error->result == ncclSuccess || ccl_is_failure(error->result);
}

ncclResult_t ccl_error_raise(const struct ccl_error* error) {
  if (error->result != ncclSuccess) remember(error->text);
  return error->result;
}

void ccl_warn(const char* format, ...) {
  char text[TEXT_BYTES];
  FORMAT_INTO(text, format);
  log_line(CCL_LOG_WARN, text);
}

void ccl_info(const char* format, ...) {
  char text[TEXT_BYTES];
  FORMAT_INTO(text, format);
  log_line(CCL_LOG_INFO, text);
}

const char* ncclGetLastError(ncclComm_t comm) {
  static _Thread_local char borrowed[TEXT_BYTES];
  (void)comm;
  if (thread_text[0] != '\0') return thread_text;
  pthread_mutex_lock(&process_text_lock);
  memcpy(borrowed, process_text, TEXT_BYTES);
  pthread_mutex_unlock(&process_text_lock);
  return borrowed;
}

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess: return "success";
    case ncclUnhandledCudaError: return "a call to the GPU runtime failed";
    case ncclSystemError: return "a call to the operating system failed";
    case ncclInternalError: return "internal error";
    case ncclInvalidArgument: return "an argument or setting is wrong";
    case ncclInvalidUsage: return "the calls do not fit together";
    case ncclRemoteError: return "a rank has aborted, died or left";
    case ncclInProgress: return "still under way";
    case ncclTimeout: return "timeout";
    default: return "not a result of ccl";
  }
}
