/* The record that a failed device wait leaves behind. */
#pragma once

#include <ccl_host/types.h>

CCL_BEGIN_C

typedef enum { cclPrimitiveNone = 0, cclPrimitiveLsaBarrier = 1, cclPrimitiveLLA2A = 2 } cclPrimitive_t;

#define CCL_FAILURE_MAX_RANKS 64

typedef struct CCL_ABI cclFailure {
  /** cclPrimitiveNone, with every other field 0, if no wait has failed. */
  cclPrimitive_t primitive;
  /** ncclTimeout if the budget ran out; ncclRemoteError if the communicator was stopped. */
  ncclResult_t result;
  /** The barrier's index, or the mailbox's block. */
  uint32_t index;
  /** The barrier's round, or the mailbox's epoch. The first is 1. */
  uint32_t round;
  /** The mailbox slot that stayed empty. Only the caller knows who writes it, so `nMissing` is 0. */
  int slot;
  /** How many ranks were not heard from, and the lowest of their world ranks, ascending. */
  int nMissing;
  int missing[CCL_FAILURE_MAX_RANKS];
} cclFailure_t;

/** Writes one sentence about `failure` into `text`, cut to `size` bytes with the terminator, and returns `text`. */
CCL_EXPORT const char* cclFailureDescribe(const cclFailure_t* failure, char* text, size_t size);

CCL_END_C
