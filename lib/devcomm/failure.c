/* A failed wait in words. */
#include <ccl_host/failure.h>
#include <stdio.h>

static int describe_wait(const cclFailure_t* failure, char* text, size_t size) {
  const char* end = failure->result == ncclTimeout ? "timed out" : "ended with the communicator's stop";
  const uint32_t index = failure->index;
  switch (failure->primitive) {
    case cclPrimitiveLLA2A:
      return snprintf(text, size, "mailbox %u %s in epoch %u, waiting for slot %d", index, end, failure->round,
                      failure->slot);
    case cclPrimitiveGinSignal:
    case cclPrimitiveGinCounter:
      if (index == CCL_FAILURE_WINDOW_SIGNAL) {
        return snprintf(text, size, "the wait for a GIN signal in a window to reach %u %s", failure->round, end);
      }
      return snprintf(text, size, "the wait for GIN %s %u of context %d to reach %u %s",
                      failure->primitive == cclPrimitiveGinSignal ? "signal" : "counter", index, failure->slot,
                      failure->round, end);
    case cclPrimitiveGinFlush: return snprintf(text, size, "a flush or fence of GIN context %u %s", index, end);
    case cclPrimitiveGinQueue:
      return snprintf(text, size, "the wait for room in the queue of GIN context %u %s", index, end);
    case cclPrimitivePair: return snprintf(text, size, "pair %u %s in round %u", index, end, failure->round);
    case cclPrimitiveExchange: return snprintf(text, size, "exchange %u %s in round %u", index, end, failure->round);
    case cclPrimitiveCollective:
      return snprintf(text, size, "the collective on workspace index %u %s in round %u", index, end, failure->round);
    case cclPrimitiveGridBarrier:
      return snprintf(text, size, "grid barrier %u %s in round %u", index, end, failure->round);
    default:
      return snprintf(text, size, "%s barrier %u %s in round %u",
                      failure->primitive == cclPrimitiveGinBarrier ? "GIN" : "LSA", index, end, failure->round);
  }
}

const char* cclFailureDescribe(const cclFailure_t* failure, char* text, size_t size) {
  if (!text || size == 0) return "";
  if (!failure || failure->primitive == cclPrimitiveNone) {
    snprintf(text, size, "no wait has failed");
    return text;
  }
  size_t used = (size_t)describe_wait(failure, text, size);
  for (int i = 0; i < failure->nMissing && i < CCL_FAILURE_MAX_RANKS && used < size; i++) {
    const char* lead = i > 0 ? "," : failure->nMissing > 1 ? ", waiting for ranks" : ", waiting for rank";
    used += (size_t)snprintf(text + used, size - used, "%s %d", lead, failure->missing[i]);
  }
  if (failure->nMissing > CCL_FAILURE_MAX_RANKS && used < size) {
    snprintf(text + used, size - used, " and %d more", failure->nMissing - CCL_FAILURE_MAX_RANKS);
  }
  return text;
}
