/*
 * Active messages between the ranks of a communicator. They arrive once, in any order, or the connection fails.
 * One thread at a time uses a network, but for ccl_network_wake. Handlers run inside its calls.
 */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "gin/message.h"

struct ccl_network;

struct ccl_network_handlers {
  /*
   * A header has come. Its `bytes` of data are at `data` until the call returns; or, if that is NULL, they are still
   * with the sender. Returning true then keeps `offer` for ccl_network_fetch or ccl_network_decline.
   */
  bool (*received)(void* owner, const struct gin_message* header, const void* data, size_t bytes, void* offer);
  /* A send's data is free again, whether or not it got through. */
  void (*sent)(void* owner, void* token);
  void (*fetched)(void* owner, void* token, bool whole);
  void (*failed)(void* owner, int rank, const char* cause);
  void* owner;
};

/* Fails with ncclInvalidArgument, and says what to install, if this build has no network. */
ncclResult_t ccl_network_require(void);
bool ccl_network_exists(void);

/* Writes one line: the library's version, and the transports that a network on `interface` would choose from. */
ncclResult_t ccl_network_print(const char* interface, FILE* out);

/* `interface` is the one to use for TCP, unless the user's settings for the transport say otherwise. */
ncclResult_t ccl_network_open(const char* interface, int nranks, const struct ccl_network_handlers* handlers,
                              struct ccl_network** network);

/* What peers need to reach this rank. It lives as long as the network. */
const void* ccl_network_address(const struct ccl_network* network, size_t* bytes);

/* Takes over a malloc'd array of all ranks' addresses, `step` bytes apart. Connections open at their first use. */
void ccl_network_introduce(struct ccl_network* network, char* addresses, size_t step);

/* Copies `header`. With a `token`, `sent` follows, perhaps before this returns; with NULL, the data are copied too. */
void ccl_network_send(struct ccl_network* network, int rank, const struct gin_message* header, const void* data,
                      size_t bytes, void* token);

/* `fetched` follows, perhaps before this returns. */
void ccl_network_fetch(struct ccl_network* network, void* offer, void* into, size_t bytes, void* token);
void ccl_network_decline(struct ccl_network* network, void* offer);

/* Returns whether anything happened. */
bool ccl_network_progress(struct ccl_network* network);

/* Whether every send has left this rank; and whether one to `rank` has not. */
bool ccl_network_is_drained(const struct ccl_network* network);
bool ccl_network_is_sending(const struct ccl_network* network, int rank);

/* Cuts the connection to `rank`, for good and with no call of `failed`. Its sends end, with their handlers. */
void ccl_network_hang_up(struct ccl_network* network, int rank);

/* Sleeps until there may be progress to make, or a wake. Returns true if `nanoseconds`, unless negative, pass first. */
bool ccl_network_sleep(struct ccl_network* network, int64_t nanoseconds);
void ccl_network_wake(struct ccl_network* network);

/* Cuts all connections. Sends and fetches that are under way end, with their handlers. Only a close may follow. */
void ccl_network_disconnect(struct ccl_network* network);

/*
 * Frees a network that is unused or disconnected; NULL is ignored. It takes no new caller: UCX 1.13 aborts if it is
 * closed while it answers one.
 */
void ccl_network_close(struct ccl_network* network);
