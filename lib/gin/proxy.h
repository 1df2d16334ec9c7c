/*
 * Private to lib/gin: the proxy's state. Only its thread touches it, and other threads send that one errands.
 *
 * A letter from a kernel becomes messages in outbound.c, which peer.c numbers. At the target peer.c puts them back in
 * order, inbound.c checks them, and landing.c writes their bytes and then raises their signals.
 * Calls that return a bool for no other reason say whether they made progress.
 */
#pragma once

#include <ccl_host/gin_layout.h>
#include <semaphore.h>

#include "gin/gin.h"
#include "gin/network.h"
#include "gin/staging.h"

/* A numbered message, from its receipt until it has taken effect. */
struct gin_landing {
  STAILQ_ENTRY(gin_landing) link;
  struct gin_message header;
  struct gin_peer* peer;
  enum { GIN_FETCHING, GIN_COPYING, GIN_WITH_PORTER, GIN_LANDED, GIN_READING_SIGNAL, GIN_WRITING_SIGNAL } state;
  /* Its bytes are in the header, in `data`, or on offer. */
  size_t data_bytes;
  void* offer;
  struct gin_buffer* buffer;
  char* target;
  uint64_t* window_signal;
  uint64_t mark;
  int era;
  char data[];
};

STAILQ_HEAD(gin_landings, gin_landing);

/* What a letter still waits for. */
struct gin_fate {
  uint32_t undone;
  uint32_t undelivered;
  /* The pieces of a get whose replies have not begun to land. */
  uint32_t unanswered;
  uint32_t counter;
  int peer;
};

/* One context of a devComm, in both directions. */
struct gin_lane {
  struct gin_service* service;
  uint16_t context;
  uint64_t depth;
  /* NULL once the devComm is destroyed. */
  struct cclGinPort* port;

  /* Counts of letters, and the fates of those between `delivered` and `taken`. */
  uint64_t taken;
  uint64_t done;
  uint64_t delivered;
  uint64_t to_settle;
  struct gin_fate* fates;
  /* The latest letter, while it is being cut into pieces. */
  bool cutting;
  struct cclGinLetter letter;
  uint64_t cut_bytes;

  /* They end in this order. */
  struct gin_landings landings;
  int landing_count;
  /* How many are with the porter, and the state in which it takes the first. */
  int parcels;
  uint32_t porter;
};

struct gin_service {
  LIST_ENTRY(gin_service) link;
  uint32_t id;
  bool closed;
  struct cclGinShape shape;
  size_t far_bytes;
  /* With the one for arrivals, which is the last. */
  int lane_count;
  struct gin_lane lanes[];
};

/* Who is told when a numbered message is acknowledged: a letter or, with no lane, an era. */
struct gin_receipt {
  struct gin_lane* lane;
  uint64_t ticket;
  int era;
};

/* Made at the first contact. */
struct gin_peer {
  LIST_ENTRY(gin_peer) link;
  bool is_listed;
  int rank;
  /* Once it has spoken, neither leaves without a farewell. */
  enum { GIN_UNHEARD, GIN_CALLED, GIN_HEARD } contact;

  uint32_t numbered;
  uint32_t acknowledged;
  struct gin_receipt receipts[GIN_CREDITS];
  int gets_asked;
  /* When it last showed life, or began to owe an answer. */
  int64_t heard_at;

  /* Of its messages: how many have begun, have taken effect, and are known by it to have. */
  uint32_t begun;
  uint32_t applied;
  uint32_t told;
  int64_t tell_at;
  struct gin_landing* early[GIN_CREDITS];
  bool is_applied[GIN_CREDITS];
  int gets_owed;

  /* Messages without data, which leave together at the end of a turn. */
  struct gin_message outbox[GIN_BUNDLE_MESSAGES];
  int outbox_count;

  /* A farewell is answered once the arrivals that were sent before it have come. */
  uint32_t arrivals_sent;
  uint32_t arrivals_received;
  uint32_t arrivals_due;
  bool has_left;
  bool is_owed_farewell;
  bool knows_we_leave;

  const char* failure;
  int asks_since_failure;
  int64_t asked_at;
};

/* A piece of a put or a reply, while it is copied from the device. */
struct gin_piece {
  STAILQ_ENTRY(gin_piece) link;
  struct gin_message header;
  struct gin_peer* peer;
  struct gin_buffer* buffer;
  struct gin_receipt receipt;
  uint64_t mark;
};

struct ccl_proxy {
  ncclComm_t comm;
  uint64_t secret[2];
  struct ccl_network* network;
  struct gin_staging* staging;
  pthread_t thread;
  bool has_thread;
  bool quitting;

  /* Nanoseconds on the monotonic clock. */
  int64_t now;
  int64_t moved_at;
  /* How long a peer may owe an answer. */
  int64_t patience_ms;

  uint32_t last_service;
  LIST_HEAD(, gin_service) services;
  /* For puts whose devComm is gone. */
  struct gin_lane orphans;
  struct gin_peer** peers;
  /* Those with something to do, or to wait for. */
  LIST_HEAD(, gin_peer) busy_peers;
  STAILQ_HEAD(, gin_piece) pieces;
  struct gin_landings gets;
  /* The one landing that may be adding to a window's word. */
  struct gin_landing* adder;

  /* Landings and replies that are under way, by the era that they began in. Settling ends an era. */
  int era;
  int under_way[2];

  pthread_mutex_t errand_lock;
  _Atomic(bool (*)(struct ccl_proxy*, void*)) errand;
  void* errand_argument;
  sem_t errand_done;
};

/* proxy.c */

void* gin_proxy_run(void* proxy);

/* From another thread: has the proxy call `step` in each turn until it returns true. */
void gin_proxy_errand(struct ccl_proxy* proxy, bool (*step)(struct ccl_proxy*, void*), void* argument);

/* Stops the communicator on every rank. */
void gin_halt(struct ccl_proxy* proxy, ncclResult_t result, const char* format, ...) CCL_PRINTF(3);

/* Halts, with the thread's last message, unless `result` is a success. Returns whether it is. */
bool gin_succeeds(struct ccl_proxy* proxy, ncclResult_t result);

/* calloc, or a halt and NULL. */
void* gin_allocate(struct ccl_proxy* proxy, size_t bytes);

/* Where a range lies in this rank's part of a window; or a halt that blames `rank`'s `request`, and NULL. */
char* gin_locate(struct ccl_proxy* proxy, int rank, const char* request, uint32_t window, uint64_t offset,
                 uint64_t bytes);

/* service.c */

struct gin_service* gin_service_new(const ncclDevComm_t* dev_comm, size_t far_bytes);
struct gin_service* gin_service_find(const struct ccl_proxy* proxy, uint32_t id);
void gin_service_close(struct gin_service* service);
bool gin_service_is_idle(const struct gin_service* service);
void gin_service_free(struct gin_service* service);

/* Adds to the proxied part of a signal, or, from the number of signals on, of a counter. */
void gin_lane_raise(const struct gin_lane* lane, uint32_t tally, uint64_t increase);

/* peer.c */

struct gin_peer* gin_peer_of(struct ccl_proxy* proxy, int rank);

/* Greets a peer that has not been heard or greeted yet. Returns whether it has been heard, or has left. */
bool gin_peer_call(struct ccl_proxy* proxy, struct gin_peer* peer);

static inline bool gin_peer_has_credit(const struct gin_peer* peer) {
  return peer->numbered - peer->acknowledged < GIN_CREDITS;
}
void gin_peer_number(struct ccl_proxy* proxy, struct gin_peer* peer, struct gin_message* header,
                     struct gin_receipt receipt);

/* The data are in `buffer`, which is given back afterwards; or it is NULL. */
void gin_peer_send(struct ccl_proxy* proxy, struct gin_peer* peer, struct gin_message* header,
                   struct gin_buffer* buffer);

/* Notes that a numbered message has taken effect. */
void gin_peer_applied(struct ccl_proxy* proxy, struct gin_peer* peer, const struct gin_message* header);

bool gin_peers_receive(struct ccl_proxy* proxy);
void gin_peers_attend(struct ccl_proxy* proxy);
struct ccl_network_handlers gin_peers_handlers(struct ccl_proxy* proxy);

void gin_peers_take_leave(struct ccl_proxy* proxy);
bool gin_peers_have_answered(const struct ccl_proxy* proxy);

/* If the bootstrap's hub is what was lost, peers would otherwise blame this rank for leaving. */
void gin_peers_tell_stop(struct ccl_proxy* proxy);

/* Frees the messages that have not begun. The network must still be open. */
void gin_peers_discard(struct ccl_proxy* proxy);

/* outbound.c */

/* How many letters the kernels have posted, with no gap. */
uint64_t gin_outbound_posted(const struct gin_lane* lane);
bool gin_outbound_serve(struct ccl_proxy* proxy, struct gin_lane* lane);

/* Answers gets, and sends the pieces whose copies are over. */
bool gin_outbound_flush(struct ccl_proxy* proxy);

static inline struct gin_fate* gin_fate_of(const struct gin_lane* lane, uint64_t ticket) {
  return &lane->fates[ticket & (lane->depth - 1)];
}

/* inbound.c */

/* Halts, and says that the message is malformed. Returns false. */
bool gin_refuse(struct ccl_proxy* proxy, const struct gin_message* header);

/* Takes the landing over, unless it has to wait for a buffer or has halted the communicator. */
bool gin_inbound_begin(struct ccl_proxy* proxy, struct gin_landing* landing);

/* landing.c */

void gin_landing_start(struct ccl_proxy* proxy, struct gin_lane* lane, struct gin_landing* landing);
void gin_landing_fetched(void* proxy, void* landing, bool whole);
bool gin_landings_advance(struct ccl_proxy* proxy, struct gin_lane* lane);
void gin_landings_free(struct gin_landings* landings);

/* arrival.c */

void gin_arrival_announce(struct ccl_proxy* proxy, const struct gin_service* service,
                          const struct cclGinArrival* arrival);
void gin_arrival_note(struct ccl_proxy* proxy, const struct gin_message* header);

/* overlap.c */

/* With the device current: fails unless one of the proxy's copies can end while a kernel waits for it. */
ncclResult_t gin_prove_overlap(ncclComm_t comm, struct gin_staging* staging);
