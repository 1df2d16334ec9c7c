/*
 * Keeps a communicator's calls in their order across streams: each waits for one event, and then records it. In a
 * capture that only adds edges between the calls of that capture.
 *
 * It also refuses a stream on which the call would wait for ever, behind one of another rank that is waiting for it.
 */
#pragma once

#include <sys/queue.h>

#include "base/error.h"

struct ccl_order {
  hipEvent_t issued;
  hipEvent_t captured;
  /* Nothing waits for this one. */
  hipEvent_t probe;

  /* Ranks of one communicator have the same family. Only those that share a device in a process are listed. */
  uint64_t family;
  int device;
  int rank;
  bool is_listed;
  LIST_ENTRY(ccl_order) link;

  /* Of the latest call. After ccl_order_leave the stream may be gone, and is only compared. `capture` is 0 outside one.
   */
  hipStream_t stream;
  unsigned long long capture;
  bool is_launching;
};

/* With the device current. `order` is zero but for its family, device and rank. It must be closed even if this fails.
 */
ncclResult_t ccl_order_open(struct ccl_order* order, bool shares_device);
void ccl_order_close(struct ccl_order* order);

/* Around each launch, one thread at a time. If entering succeeds, leaving must follow, with the launch's result. */
ncclResult_t ccl_order_enter(struct ccl_order* order, hipStream_t stream);
ncclResult_t ccl_order_leave(struct ccl_order* order, ncclResult_t launched);

/* One thread at a time. Refuses another device's stream, and the null stream for a rank that shares its device. */
ncclResult_t ccl_order_check_stream(const struct ccl_order* order, hipStream_t stream);

/* Fails if two ranks may not both have a call pending on these streams. */
ncclResult_t ccl_order_check_apart(const struct ccl_order* order, hipStream_t stream, const struct ccl_order* other,
                                   hipStream_t other_stream);
