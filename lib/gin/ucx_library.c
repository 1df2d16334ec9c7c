#include "gin/ucx_library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

struct ccl_ucx ucx;
_Thread_local bool ccl_ucx_is_quiet;

static struct ccl_error outcome;

static ucs_log_func_rc_t redirect_log(const char* file, unsigned line, const char* function, ucs_log_level_t level,
                                      const ucs_log_component_config_t* component, const char* format,
                                      va_list arguments) {
  (void)file, (void)line, (void)function, (void)component;
  if (!ccl_ucx_is_quiet || level == UCS_LOG_LEVEL_FATAL || level > UCS_LOG_LEVEL_WARN) return UCS_LOG_FUNC_RC_CONTINUE;
  char text[256];
  vsnprintf(text, sizeof text, format, arguments); /* NOLINT(clang-diagnostic-format-nonliteral) */
  ccl_info("UCX: %s", text);
  return UCS_LOG_FUNC_RC_STOP;
}

/* Names are looked up as the linker would, so that a tracing tool can stand in between. */
#define LOOK_UP(name) &&(*(void**)&ucx.name = dlsym(RTLD_DEFAULT, #name))

/* UCX takes these signals over as it loads. The program gets them back, unless it has asked for UCX's backtraces. */
static void* open_library(void) {
  static const int signals[] = {SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGSEGV};
  enum { COUNT = sizeof signals / sizeof signals[0] };
  struct sigaction actions[COUNT];
  for (int i = 0; i < COUNT; i++) sigaction(signals[i], NULL, &actions[i]);
  void* library = dlopen("libucp.so.0", RTLD_NOW | RTLD_GLOBAL);
  for (int i = 0; i < COUNT && !getenv("UCX_HANDLE_ERRORS"); i++) sigaction(signals[i], &actions[i], NULL);
  return library;
}

static void load(void) {
  if (open_library() CCL_UCX_FUNCTIONS(LOOK_UP)) {
    ucx.ucs_log_push_handler(redirect_log);
  } else {
    outcome = ccl_error_make(ncclSystemError,
                             "GIN between LSA teams needs UCX (libucx0, which libucx-dev installs): %s", dlerror());
  }
}

ncclResult_t ccl_ucx_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return ccl_error_raise(&outcome);
}
