/*
 * The bootstrap's messages. Each rank has one connection, to a hub; ranks share a byte order.
 *
 * A collective step is a RECORD or a FAILED from every member, which the hub answers with RECORDS or FAILED. The first
 * FAILED decides a step at once, so a member that fails need not wait for the answer.
 *
 * The header and ccl_hello never change, so that any two versions can tell each other that they differ.
 */
#pragma once

#include "base/error.h"
#include "bootstrap/socket.h"

enum {
  CCL_WIRE_MAGIC = 0x316c6363,
  /* Rises with any change to the messages, to the records of a set-up call, or to what peers keep in shared memory. */
  CCL_WIRE_VERSION = 3,
  CCL_MAX_RECORD_BYTES = 512,
  CCL_CALL_NAME_BYTES = 32,
  /* How long a full socket may refuse a message. Members and hubs read all the time. */
  CCL_SEND_PATIENCE_MS = 10000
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
  CCL_LEFT       /* To the hub: an int32_t rank. The hub sends it back if that rank has said BYE. */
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

/* The news that `rank` has died, and that it has aborted. */
struct ccl_error ccl_wire_death(int rank);
struct ccl_error ccl_wire_abort(int rank);

/* Whether a received body is a well-formed ccl_error. If so, copies it to `error`. */
bool ccl_wire_error(const void* body, size_t length, struct ccl_error* error);

/* The same for the body of a FAILED or a STOP, which is never a success. */
static inline bool ccl_wire_failure(const void* body, size_t length, struct ccl_error* error) {
  return ccl_wire_error(body, length, error) && error->result != ncclSuccess;
}
