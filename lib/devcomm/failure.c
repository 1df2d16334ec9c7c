/* A failed wait in words. */
#include <ccl_host/failure.h>
#include <stdio.h>

const char* cclFailureDescribe(const cclFailure_t* failure, char* text, size_t size) {
  if (!text || size == 0) return "";
  if (!failure || failure->primitive == cclPrimitiveNone) {
    snprintf(text, size, "no wait has failed");
    return text;
  }
  const char* end = failure->result == ncclTimeout ? "timed out" : "ended with the communicator's stop";
  if (failure->primitive == cclPrimitiveLLA2A) {
    snprintf(text, size, "mailbox %u %s in epoch %u, waiting for slot %d", failure->index, end, failure->round,
             failure->slot);
    return text;
  }
  size_t used = (size_t)snprintf(text, size, "LSA barrier %u %s in round %u", failure->index, end, failure->round);
  for (int i = 0; i < failure->nMissing && i < CCL_FAILURE_MAX_RANKS && used < size; i++) {
    const char* lead = i > 0 ? "," : failure->nMissing > 1 ? ", waiting for ranks" : ", waiting for rank";
    used += (size_t)snprintf(text + used, size - used, "%s %d", lead, failure->missing[i]);
  }
  return text;
}
