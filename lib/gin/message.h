/*
 * What proxies send each other: the header of an active message, whose data is a put's bytes. Ranks share a byte
 * order. A change raises CCL_WIRE_VERSION.
 *
 * The network keeps no order. So puts, gets and replies are numbered for each pair of ranks, and take effect in that
 * order. The other kinds mean the same whenever they come.
 */
#pragma once

#include <stdint.h>

enum gin_message_kind {
  GIN_PUT = 1,
  /* Asks for a reply with `bytes` from `window`. */
  GIN_GET,
  /* A put that answers a get. */
  GIN_REPLY,
  GIN_ARRIVAL,
  /* Carries nothing but `acknowledged`. */
  GIN_ACK,
  /* Asks for one, so that both ends make their connection. */
  GIN_HELLO,
  /* The sender is destroying its communicator. `sequence` says how many arrivals it has sent. */
  GIN_BYE,
  /* They have all come. */
  GIN_BYE_ANSWER,
  /* The sender is leaving a stopped communicator. Its data are the struct ccl_error that says why. */
  GIN_STOP,
  /* Its data are several messages that have none of their own. On TCP each send costs a system call. */
  GIN_BUNDLE
};

enum {
  /* How many numbered messages, and how many gets, a rank may have under way to one peer. */
  GIN_CREDITS = 256,
  GIN_GET_CREDITS = 64,
  /* Larger puts and gets are cut into pieces. */
  GIN_PIECE_BYTES = 512 << 10,
  /* Larger pieces stay with their sender until the target has room for them. */
  GIN_EAGER_BYTES = 8 << 10,
  GIN_BUNDLE_MESSAGES = 32
};

struct gin_put {
  /* The bytes of a put of up to CCL_GIN_INLINE_BYTES, which has no data. */
  uint64_t value;
  /* As in struct cclGinLetter. */
  uint32_t signal_kind;
  uint32_t signal;
  uint64_t signal_offset;
  uint64_t increase;
};

/* A reply repeats it. */
struct gin_get {
  uint64_t ticket;
  uint64_t reply_offset;
  uint32_t reply_window;
};

/* As in struct cclGinArrival. */
struct gin_arrival {
  uint64_t barrier;
  uint32_t round;
  int32_t members;
  int32_t member;
  int32_t stride;
};

struct gin_message {
  uint64_t secret[2];
  uint16_t kind;
  uint16_t context;
  int32_t sender;
  /* The first is 0. */
  uint32_t sequence;
  /* How many of the receiver's numbered messages have taken effect at the sender. */
  uint32_t acknowledged;
  /* These two ids are the same on every rank, and are never used again. */
  uint32_t dev_comm;
  uint32_t window;
  uint64_t offset;
  uint64_t bytes;
  /* With those of the later pieces, so that a transfer that would leave its window fails before its first byte. */
  uint64_t rest;
  union {
    struct gin_put put;
    struct gin_get get;
    struct gin_arrival arrival;
  };
};
