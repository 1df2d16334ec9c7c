/*
 * Passing VMM segments, as descriptors, between the processes of a host. Each registration has its own datagram
 * sockets in the abstract namespace, so there is no file to leave behind and no stale message to meet.
 */
#pragma once

#include "memory/share.h"

/* Where a rank takes deliveries. It travels between ranks, and a parcel without its token is dropped. */
struct ccl_mailbox {
  char name[16];
  uint32_t name_length;
  uint64_t token;
};

struct ccl_party {
  struct ccl_share share;
  struct ccl_mailbox mailbox;
};

struct ccl_exchange {
  const struct ccl_party* parties;
  int count;
  int self;
  int socket;
  int timeout_ms;
  /* Asked on every turn. A failure ends the exchange. */
  ncclResult_t (*keep_waiting)(void* context);
  void* context;
};

ncclResult_t ccl_mailbox_open(struct ccl_mailbox* mailbox, int* socket);

/*
 * Sends this party's segments to the parties in other processes, and imports theirs. On success `segments[p]` is a
 * malloc'd array for each such party that has VMM memory, and stays NULL for the others.
 */
ncclResult_t ccl_exchange_segments(const struct ccl_exchange* exchange, struct ccl_segment** segments);
