#include "bootstrap/wire.h"

#include <errno.h>
#include "base/system.h"

void ccl_wire_send(int fd, enum ccl_message_type type, uint32_t step, const void* body, size_t length) {
  const struct ccl_header header = {CCL_WIRE_MAGIC, type, step, (uint32_t)length};
  const struct ccl_patience patience = {ccl_now_ms() + CCL_SEND_PATIENCE_MS, NULL};
  if (ccl_send_all(fd, &header, sizeof header, length > 0, patience) &&
      ccl_send_all(fd, body, length, false, patience)) {
    return;
  }
  /* The other side's last words, if it has closed, are still there to be read. */
  if (errno != EPIPE && errno != ECONNRESET) shutdown(fd, SHUT_RDWR);
}

struct ccl_error ccl_wire_death(int rank) {
  return ccl_error_make(ncclRemoteError,
                        "rank %d is lost: its process ended, or its connection broke, before ncclCommDestroy", rank);
}

struct ccl_error ccl_wire_abort(int rank) {
  return ccl_error_make(ncclRemoteError, "rank %d called ncclCommAbort", rank);
}

struct ccl_error ccl_wire_silence(int rank, int ms) {
  return ccl_error_make(ncclRemoteError, "rank %d is lost: it was silent for %d ms (CCL_TIMEOUT_MS), frozen or cut off",
                        rank, ms);
}
