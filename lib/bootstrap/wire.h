/*
 * The bootstrap's messages. Each rank has one connection, to a hub; ranks share a byte order.
 *
 * A collective step is a RECORD or a FAILED from every member, which the hub answers with RECORDS or FAILED. The first
 * FAILED decides a step at once, so a member that fails need not wait for the answer.
 *
 * Members send pulses, which the hub returns, so that each learns when the other has fallen silent. Neither counts the
 * time for which it did not run itself: a job that is suspended as a whole goes on afterwards.
 *
 * The header and ccl_hello never change, so that any two versions can tell each other that they differ.
 */
#pragma once

#include "base/error.h"
#include "bootstrap/socket.h"

enum {
  CCL_WIRE_MAGIC = 0x316c6363,
  /* Rises with any change to the messages, to the records of a set-up call, or to what peers keep in shared memory. */
  CCL_WIRE_VERSION = 6,
  CCL_MAX_RECORD_BYTES = 512,
  CCL_CALL_NAME_BYTES = 32,
  /* How long a full socket may refuse a message. Members and hubs read all the time. */
  CCL_SEND_PATIENCE_MS = 10000,
  /* How often a member's reader wakes. */
  CCL_TICK_MS = 250
};

enum ccl_message_type {
  CCL_HELLO = 1, /* To the hub, first: struct ccl_hello. */
  CCL_WELCOME,   /* From the hub, first: struct ccl_error, which is a success unless the member is turned away. */
  CCL_RECORD,    /* To the hub: struct ccl_record, cut after its data. */
  CCL_RECORDS,   /* From the hub: every member's data, in rank order. */
  CCL_FAILED,    /* Either way: struct ccl_error. */
  CCL_STOP,      /* Either way: struct ccl_error. The communicator is stopped. */
  CCL_BYE,       /* To the hub, last. A connection that ends without it is a death. */
  CCL_HANDOVER,  /* From the hub, last: a byte for each rank, 1 if it remains. The highest of those is the next hub. */
  CCL_LEFT,      /* To the hub: an int32_t rank. The hub sends it back if that rank has said BYE. */
  CCL_PULSE      /* Either way, with no body. */
};

struct ccl_header {
  uint32_t magic;
  uint32_t type;
  uint32_t step;
  uint32_t length;
};

struct ccl_secret {
  unsigned char bytes[16];
};

struct ccl_hello {
  struct ccl_secret secret;
  uint32_t version;
  int32_t rank;
  int32_t nranks;
  int32_t timeout_ms;
};

struct ccl_record {
  char call[CCL_CALL_NAME_BYTES];
  char data[CCL_MAX_RECORD_BYTES];
};

/* Sends one message. A failure needs no handling: the connection is shut down, and its reader finds it ended. */
void ccl_wire_send(int fd, enum ccl_message_type type, uint32_t step, const void* body, size_t length);

/* For a CCL_TIMEOUT_MS: how long a connection may be silent, and the time between its pulses. */
static inline int ccl_silence_ms(int timeout_ms) { return timeout_ms > 8 * CCL_TICK_MS ? timeout_ms : 8 * CCL_TICK_MS; }
static inline int ccl_pulse_ms(int timeout_ms) { return timeout_ms / 32 > CCL_TICK_MS ? timeout_ms / 32 : CCL_TICK_MS; }

/* The news that `rank` has died, that it has aborted, and that it has been silent for `ms`. */
struct ccl_error ccl_wire_death(int rank);
struct ccl_error ccl_wire_abort(int rank);
struct ccl_error ccl_wire_silence(int rank, int ms);

/* ccl_error_decode for the body of a FAILED or a STOP, which is never a success. */
static inline bool ccl_wire_failure(const void* body, size_t length, struct ccl_error* error) {
  return ccl_error_decode(body, length, error) && error->result != ncclSuccess;
}
