// Inside the runtime a failure is an exception; api() turns it into the result of a HIP call.
#pragma once

#include <pthread.h>

#include <hip/hip_runtime_api.h>

namespace ccl::cpu {

struct Failure {
  hipError_t code;
};

inline void require(bool condition, hipError_t otherwise = hipErrorInvalidValue) {
  if (!condition) throw Failure{otherwise};
}

/// Makes `text`, which must live for ever, what hipGetErrorString says about the latest hipErrorLaunchFailure.
void explain_launch_failure(const char* text);

/// In a catch block: the code for the exception, which also becomes the thread's last error.
hipError_t record_failure();

template <class Body>
hipError_t api(Body body) {
  try {
    body();
    return hipSuccess;
  } catch (...) {
    return record_failure();
  }
}

/// For queries: false from `body` is hipErrorNotReady, which is no failure.
template <class Body>
hipError_t query_api(Body body) {
  bool ready = true;
  const hipError_t result = api([&] { ready = body(); });
  return ready ? result : hipErrorNotReady;
}

/// The one T of the process. It is never destroyed, since kernels may still run while the process exits.
template <class T>
T& immortal() {
  // ThreadSanitizer sees the order that pthread_once makes even if this library was built without it. It does not see
  // that of a static's guard.
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  static T* instance;
  pthread_once(&once, [] { instance = new T; });
  return *instance;
}

}  // namespace ccl::cpu
