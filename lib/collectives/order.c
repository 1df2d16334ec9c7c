#include "collectives/order.h"

#include <pthread.h>

#include "base/device.h"

/* The lock also guards what a listed order says of its latest call. */
static LIST_HEAD(, ccl_order) sharers = LIST_HEAD_INITIALIZER(sharers);
static pthread_mutex_t sharers_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock(const struct ccl_order* order) {
  if (order->is_listed) pthread_mutex_lock(&sharers_lock);
}

static void unlock(const struct ccl_order* order) {
  if (order->is_listed) pthread_mutex_unlock(&sharers_lock);
}

ncclResult_t ccl_order_open(struct ccl_order* order, bool shares_device) {
  CCL_TRY(CCL_HIP(hipEventCreateWithFlags(&order->issued, hipEventDisableTiming)));
  CCL_TRY(CCL_HIP(hipEventCreateWithFlags(&order->captured, hipEventDisableTiming)));
  CCL_TRY(CCL_HIP(hipEventCreateWithFlags(&order->probe, hipEventDisableTiming)));
  order->is_listed = shares_device;
  lock(order);
  if (order->is_listed) LIST_INSERT_HEAD(&sharers, order, link);
  unlock(order);
  return ncclSuccess;
}

void ccl_order_close(struct ccl_order* order) {
  lock(order);
  if (order->is_listed) LIST_REMOVE(order, link);
  unlock(order);
  if (order->issued) ccl_hip_ok(hipEventDestroy(order->issued));
  if (order->captured) ccl_hip_ok(hipEventDestroy(order->captured));
  if (order->probe) ccl_hip_ok(hipEventDestroy(order->probe));
}

static bool collide(const struct ccl_order* order, hipStream_t stream, const struct ccl_order* other,
                    hipStream_t other_stream) {
#ifdef hipStreamPerThread
  if (stream == hipStreamPerThread) return false;
#endif
  return stream == other_stream && order != other && order->family == other->family && order->device == other->device;
}

ncclResult_t ccl_order_check_apart(const struct ccl_order* order, hipStream_t stream, const struct ccl_order* other,
                                   hipStream_t other_stream) {
  if (!collide(order, stream, other, other_stream)) return ncclSuccess;
  return ccl_fail(ncclInvalidUsage,
                  "ranks %d and %d share a device and a stream, so one's call would wait behind the other's for ever; "
                  "give each rank its own stream",
                  other->rank, order->rank);
}

static bool is_pending(const struct ccl_order* other, unsigned long long capture) {
  if (other->capture != capture) return false;
  return capture != 0 || other->is_launching || !ccl_hip_ok(hipEventQuery(other->issued));
}

struct probe {
  const struct ccl_order* order;
  hipStream_t stream;
};

/* Only a stream of an event's device can record it. To ask a stream for its device would end a capture on CUDA. */
static ncclResult_t record_probe(void* argument) {
  const struct probe* probe = argument;
  const ncclResult_t result = CCL_HIP(hipEventRecord(probe->order->probe, probe->stream));
  if (result == ncclSuccess) return result;
  const struct ccl_error error =
      ccl_error_make(ncclInvalidArgument, "the stream is not a usable one of rank %d's device, %d: %s",
                     probe->order->rank, probe->order->device, ccl_error_capture(result).text);
  return ccl_error_raise(&error);
}

ncclResult_t ccl_order_check_stream(const struct ccl_order* order, hipStream_t stream) {
  if (stream && stream != order->stream)
    return ccl_on_device(order->device, record_probe, &(struct probe){order, stream});
  if (stream || !order->is_listed) return ncclSuccess;
  return ccl_fail(ncclInvalidUsage,
                  "rank %d shares its device with another rank of this process, and so cannot use the null stream; "
                  "give each rank its own stream",
                  order->rank);
}

static ncclResult_t check_sharers(const struct ccl_order* order, hipStream_t stream, unsigned long long capture) {
  const struct ccl_order* other;
  LIST_FOREACH(other, &sharers, link) {
    if (collide(order, stream, other, other->stream) && is_pending(other, capture)) {
      return ccl_order_check_apart(order, stream, other, other->stream);
    }
  }
  return ncclSuccess;
}

static ncclResult_t follow(const struct ccl_order* order, hipStream_t stream, unsigned long long capture) {
  if (capture == 0) return CCL_HIP(hipStreamWaitEvent(stream, order->issued, 0));
  /* A second edge would undo the overlap of one call with the next. */
  if (capture != order->capture || stream == order->stream) return ncclSuccess;
  return CCL_HIP(hipStreamWaitEvent(stream, order->captured, 0));
}

ncclResult_t ccl_order_enter(struct ccl_order* order, hipStream_t stream) {
  hipStreamCaptureStatus status;
  unsigned long long capture = 0;
  CCL_TRY(CCL_HIP(hipStreamGetCaptureInfo(stream, &status, &capture)));
  capture = status == hipStreamCaptureStatusNone ? 0 : capture + 1;
  CCL_TRY(follow(order, stream, capture));

  lock(order);
  const ncclResult_t result = order->is_listed ? check_sharers(order, stream, capture) : ncclSuccess;
  if (result == ncclSuccess) {
    order->stream = stream;
    order->capture = capture;
    order->is_launching = true;
  }
  unlock(order);
  return result;
}

ncclResult_t ccl_order_leave(struct ccl_order* order, ncclResult_t launched) {
  const hipEvent_t event = order->capture ? order->captured : order->issued;
  const ncclResult_t result = launched == ncclSuccess ? CCL_HIP(hipEventRecord(event, order->stream)) : launched;
  lock(order);
  order->is_launching = false;
  unlock(order);
  return result;
}
