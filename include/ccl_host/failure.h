/* The record that a failed device wait leaves behind. */
#pragma once

#include <ccl_host/types.h>

CCL_BEGIN_C

typedef enum {
  cclPrimitiveNone = 0,
  cclPrimitiveLsaBarrier = 1,
  cclPrimitiveLLA2A = 2,
  cclPrimitiveGinBarrier = 3,
  cclPrimitiveGinSignal = 4,
  cclPrimitiveGinCounter = 5,
  /** A flush, the wait for a request, or a barrier's fence. */
  cclPrimitiveGinFlush = 6,
  /** The wait for room in a full queue. Only a stop ends it early. */
  cclPrimitiveGinQueue = 7,
  cclPrimitivePair = 8,
  cclPrimitiveCollective = 9,
  cclPrimitiveGridBarrier = 10,
  cclPrimitiveExchange = 11
} cclPrimitive_t;

#define CCL_FAILURE_MAX_RANKS 64
/** The `index` of a signal that is a word of a window. */
#define CCL_FAILURE_WINDOW_SIGNAL UINT32_MAX

typedef struct CCL_ABI cclFailure {
  /** cclPrimitiveNone, with every other field 0, if no wait has failed. */
  cclPrimitive_t primitive;
  /** ncclTimeout if the budget ran out; ncclRemoteError if the communicator was stopped. */
  ncclResult_t result;
  /** The index of the barrier, signal, counter, pair, workspace or exchange; the mailbox's block; or the context of a
   * flush or a queue. */
  uint32_t index;
  /** The round or epoch, of which the first is 1. For a signal or a counter, the low bits of the awaited value. */
  uint32_t round;
  /** The mailbox slot that stayed empty, or the context of a signal or a counter. For these `nMissing` is 0. */
  int slot;
  /** How many ranks were not heard from, and the lowest of their world ranks, ascending. */
  int nMissing;
  int missing[CCL_FAILURE_MAX_RANKS];
} cclFailure_t;

/** Writes one sentence about `failure` into `text`, cut to `size` bytes with the terminator, and returns `text`. */
CCL_EXPORT const char* cclFailureDescribe(const cclFailure_t* failure, char* text, size_t size);

CCL_END_C
