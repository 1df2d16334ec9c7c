#include "error.hpp"

#include <atomic>
#include <new>
#include <system_error>
#include <utility>

#include "settings.hpp"

namespace ccl::cpu {
namespace {

struct Description {
  hipError_t code;
  const char* name;
  const char* text;
};

#define CCL_DESCRIBE(code, text) \
  { code, #code, text }
constexpr Description kDescriptions[] = {
    CCL_DESCRIBE(hipSuccess, "no error"),
    CCL_DESCRIBE(hipErrorInvalidValue, "invalid argument"),
    CCL_DESCRIBE(hipErrorOutOfMemory, "out of memory"),
    CCL_DESCRIBE(hipErrorNotInitialized, "the runtime could not start"),
    CCL_DESCRIBE(hipErrorInvalidConfiguration, "invalid grid, block or shared memory size"),
    CCL_DESCRIBE(hipErrorInvalidDevicePointer, "invalid device pointer"),
    CCL_DESCRIBE(hipErrorInvalidMemcpyDirection, "invalid copy direction"),
    CCL_DESCRIBE(hipErrorInvalidDeviceFunction,
                 "unknown kernel: compile with cclc++, or pass the kernel without a cast"),
    CCL_DESCRIBE(hipErrorNoDevice, "no device"),
    CCL_DESCRIBE(hipErrorInvalidDevice, "invalid device ordinal"),
    CCL_DESCRIBE(hipErrorInvalidContext, "a process cannot open its own IPC handle"),
    CCL_DESCRIBE(hipErrorOperatingSystem, "the system refused a thread or a descriptor: see ulimit -u and -n"),
    CCL_DESCRIBE(hipErrorInvalidHandle, "invalid handle"),
    CCL_DESCRIBE(hipErrorIllegalState, "the stream's capture state does not allow this call"),
    CCL_DESCRIBE(hipErrorNotFound, "no allocation holds this address"),
    CCL_DESCRIBE(hipErrorNotReady, "not ready"),
    CCL_DESCRIBE(hipErrorLaunchOutOfResources, "too many resources requested for a launch"),
    CCL_DESCRIBE(hipErrorPeerAccessAlreadyEnabled, "peer access is already enabled"),
    CCL_DESCRIBE(hipErrorLaunchFailure, "a kernel failed"),
    CCL_DESCRIBE(hipErrorNotSupported, "operation not supported"),
    CCL_DESCRIBE(hipErrorStreamCaptureUnsupported, "this call is not allowed while a stream is capturing"),
    CCL_DESCRIBE(hipErrorStreamCaptureInvalidated, "an earlier error has invalidated the capture"),
    CCL_DESCRIBE(hipErrorStreamCaptureMerge, "this wait would merge two captures"),
    CCL_DESCRIBE(hipErrorStreamCaptureUnmatched, "the capture did not begin on this stream"),
    CCL_DESCRIBE(hipErrorStreamCaptureUnjoined, "a stream has not rejoined the one where the capture began"),
    CCL_DESCRIBE(hipErrorStreamCaptureIsolation, "a capturing stream cannot wait for work outside its capture"),
    CCL_DESCRIBE(hipErrorStreamCaptureImplicit, "the null stream cannot be used while a blocking stream is capturing"),
    CCL_DESCRIBE(hipErrorCapturedEvent, "the event was last recorded in a capture"),
    CCL_DESCRIBE(hipErrorStreamCaptureWrongThread, "the capture began on another thread"),
};
constexpr Description kUnknown = CCL_DESCRIBE(hipErrorUnknown, "unknown error");
#undef CCL_DESCRIBE

const Description& describe(hipError_t code) {
  for (const Description& description : kDescriptions) {
    if (description.code == code) return description;
  }
  return kUnknown;
}

thread_local hipError_t last_error = hipSuccess;
std::atomic<const char*> launch_failure{nullptr};

}  // namespace

void explain_launch_failure(const char* text) { launch_failure = text; }

hipError_t record_failure() {
  try {
    throw;
  } catch (const Failure& failure) {
    return last_error = failure.code;
  } catch (const std::bad_alloc&) {
    return last_error = hipErrorOutOfMemory;
  } catch (const std::system_error&) {
    return last_error = hipErrorOperatingSystem;
  }
}

}  // namespace ccl::cpu

using namespace ccl::cpu;

hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }
hipError_t hipPeekAtLastError() { return last_error; }
const char* hipGetErrorName(hipError_t error) { return describe(error).name; }

const char* hipGetErrorString(hipError_t error) {
  const char* cause = nullptr;
  if (error == hipErrorNotInitialized) cause = settings_problem();
  if (error == hipErrorLaunchFailure) cause = launch_failure;
  return cause != nullptr ? cause : describe(error).text;
}
