/* Doing the library's own work on a device without disturbing the user's. */
#pragma once

#include <ccl_host/types.h>

CCL_BEGIN_C

enum { CCL_MAX_DEVICES = 256 };

ncclResult_t ccl_current_device(int* device);

/*
 * Runs `work` with `device` current, and so that a stream capture elsewhere in the process survives it.
 *
 * The caller's own device is the same afterwards. If it is one that ccl does not use, the work runs on a new thread:
 * switching there and back would create a context on device 0 for every caller that has not chosen a device.
 */
ncclResult_t ccl_on_device(int device, ncclResult_t (*work)(void*), void* argument);

/* The same on the caller's current device. */
ncclResult_t ccl_on_current_device(ncclResult_t (*work)(void*), void* argument);

/* A stream on the current device. It is non-blocking, so work on it passes kernels that spin on a peer. */
ncclResult_t ccl_stream_create(hipStream_t* stream);

/* The one such stream that set-up calls share, which lives while anyone holds it. Each takes a queue from the user. */
ncclResult_t ccl_stream_hold(hipStream_t* stream);
void ccl_stream_drop(void);

struct ccl_copy {
  void* to;
  /* NULL fills with zeros. */
  const void* from;
  size_t bytes;
};

/* Makes the copies on that stream, one after another, and returns when all have landed. */
ncclResult_t ccl_copy_in_order(const struct ccl_copy* copies, int count);

static inline ncclResult_t ccl_copy(void* to, const void* from, size_t bytes) {
  const struct ccl_copy copy = {to, from, bytes};
  return ccl_copy_in_order(&copy, 1);
}

#define CCL_PINNED_FLAGS (hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent)

/* Zeroed host memory, at one address for the host and every device, that a running kernel sees change. */
ncclResult_t ccl_pinned_alloc(void** memory, size_t bytes);

CCL_END_C
