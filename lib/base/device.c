#include "base/device.h"

#include <string.h>

#include "base/error.h"
#include "base/system.h"

static pthread_mutex_t streams_lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
  hipStream_t stream;
  int holders;
} streams[CCL_MAX_DEVICES];

ncclResult_t ccl_current_device(int* device) {
  CCL_TRY(CCL_HIP(hipGetDevice(device)));
  if (*device < CCL_MAX_DEVICES) return ncclSuccess;
  return ccl_fail(ncclInvalidUsage, "device %d is past the limit of %d devices a process", *device, CCL_MAX_DEVICES);
}

ncclResult_t ccl_on_current_device(ncclResult_t (*work)(void*), void* argument) {
  hipStreamCaptureMode mode = hipStreamCaptureModeRelaxed;
  const bool exchanged = ccl_hip_ok(hipThreadExchangeStreamCaptureMode(&mode));
  const ncclResult_t result = work(argument);
  if (exchanged) ccl_hip_ok(hipThreadExchangeStreamCaptureMode(&mode));
  return result;
}

struct errand {
  int device;
  ncclResult_t (*work)(void*);
  void* argument;
  struct ccl_error outcome;
};

static void* run_errand(void* argument) {
  struct errand* errand = argument;
  ncclResult_t result = CCL_HIP(hipSetDevice(errand->device));
  if (result == ncclSuccess) result = ccl_on_current_device(errand->work, errand->argument);
  errand->outcome = ccl_error_capture(result);
  return NULL;
}

static bool is_in_use(int device) {
  pthread_mutex_lock(&streams_lock);
  const bool held = device < CCL_MAX_DEVICES && streams[device].holders > 0;
  pthread_mutex_unlock(&streams_lock);
  return held;
}

ncclResult_t ccl_on_device(int device, ncclResult_t (*work)(void*), void* argument) {
  int current;
  CCL_TRY(CCL_HIP(hipGetDevice(&current)));
  if (current == device) return ccl_on_current_device(work, argument);
  if (is_in_use(current)) {
    CCL_TRY(CCL_HIP(hipSetDevice(device)));
    const ncclResult_t result = ccl_on_current_device(work, argument);
    ccl_hip_ok(hipSetDevice(current));
    return result;
  }

  struct errand errand = {.device = device, .work = work, .argument = argument};
  pthread_t thread;
  CCL_TRY(ccl_thread_start(&thread, run_errand, &errand));
  pthread_join(thread, NULL);
  return ccl_error_raise(&errand.outcome);
}

/* On AMD each priority has its own hardware queues, so the highest never sits behind a user's kernel. */
ncclResult_t ccl_stream_create(hipStream_t* stream) {
  int lowest;
  int highest;
  CCL_TRY(CCL_HIP(hipDeviceGetStreamPriorityRange(&lowest, &highest)));
  return CCL_HIP(hipStreamCreateWithPriority(stream, hipStreamNonBlocking, highest));
}

ncclResult_t ccl_stream_hold(hipStream_t* stream) {
  int device;
  CCL_TRY(ccl_current_device(&device));
  pthread_mutex_lock(&streams_lock);
  const ncclResult_t result = streams[device].holders == 0 ? ccl_stream_create(&streams[device].stream) : ncclSuccess;
  if (result == ncclSuccess) streams[device].holders++;
  *stream = streams[device].stream;
  pthread_mutex_unlock(&streams_lock);
  return result;
}

void ccl_stream_drop(void) {
  int device;
  if (!ccl_hip_ok(hipGetDevice(&device))) return;
  pthread_mutex_lock(&streams_lock);
  if (--streams[device].holders == 0) ccl_hip_ok(hipStreamDestroy(streams[device].stream));
  pthread_mutex_unlock(&streams_lock);
}

ncclResult_t ccl_copy_in_order(const struct ccl_copy* copies, int count) {
  hipStream_t stream;
  CCL_TRY(ccl_stream_hold(&stream));
  ncclResult_t result = ncclSuccess;
  for (const struct ccl_copy* copy = copies; copy < copies + count && result == ncclSuccess; copy++) {
    result = copy->from ? CCL_HIP(hipMemcpyAsync(copy->to, copy->from, copy->bytes, hipMemcpyDefault, stream))
                        : CCL_HIP(hipMemsetAsync(copy->to, 0, copy->bytes, stream));
  }
  /* Also after a failure: the earlier copies still read the caller's memory. */
  const ncclResult_t landed = CCL_HIP(hipStreamSynchronize(stream));
  ccl_stream_drop();
  return result != ncclSuccess ? result : landed;
}

ncclResult_t ccl_pinned_alloc(void** memory, size_t bytes) {
  CCL_TRY(CCL_HIP(hipHostMalloc(memory, bytes, CCL_PINNED_FLAGS)));
  memset(*memory, 0, bytes);
  return ncclSuccess;
}
