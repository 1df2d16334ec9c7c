/* The conversation with each peer: order, acknowledgements, farewells and losses. */
#include <stdlib.h>
#include <string.h>

#include "gin/proxy.h"

enum {
  /* A signal is often answered, and its acknowledgement then rides along. */
  ANSWER_NS = 20 * 1000,
  /* A silent peer may have left, and its farewell not have come. The bootstrap knows, and is asked this often. */
  SILENT_AFTER_NS = 250 * 1000 * 1000,
  ASK_NS = 50 * 1000 * 1000,
  /*
   * So may one whose connection breaks; or the bootstrap will report its death. Asks are counted, and not time, in
   * which this thread may not have run. They outlast the hub's move to another rank.
   */
  ASKS_BEFORE_LOSS = 20
};

static void make_busy(struct ccl_proxy* proxy, struct gin_peer* peer) {
  if (!peer->is_listed) LIST_INSERT_HEAD(&proxy->busy_peers, peer, link);
  peer->is_listed = true;
}

static bool owes_answer(const struct gin_peer* peer) {
  return peer->numbered != peer->acknowledged || peer->gets_asked > 0 || peer->contact == GIN_CALLED;
}

struct gin_peer* gin_peer_of(struct ccl_proxy* proxy, int rank) {
  struct gin_peer** peer = &proxy->peers[rank];
  if (!*peer && (*peer = gin_allocate(proxy, sizeof **peer))) (*peer)->rank = rank;
  return *peer;
}

void gin_peer_number(struct ccl_proxy* proxy, struct gin_peer* peer, struct gin_message* header,
                     struct gin_receipt receipt) {
  if (!owes_answer(peer)) peer->heard_at = proxy->now;
  header->sequence = peer->numbered++;
  peer->receipts[header->sequence % GIN_CREDITS] = receipt;
  make_busy(proxy, peer);
}

static void sign(const struct ccl_proxy* proxy, struct gin_peer* peer, struct gin_message* header) {
  memcpy(header->secret, proxy->secret, sizeof header->secret);
  header->sender = proxy->comm->rank;
  header->acknowledged = peer->told = peer->applied;
}

static void empty_outbox(struct ccl_proxy* proxy, struct gin_peer* peer) {
  const int count = peer->outbox_count;
  if (count == 0) return;
  peer->outbox_count = 0;
  struct gin_message header = peer->outbox[count - 1];
  sign(proxy, peer, &header);
  if (count > 1) header.kind = GIN_BUNDLE;
  ccl_network_send(proxy->network, peer->rank, &header, peer->outbox, count > 1 ? (size_t)count * sizeof header : 0,
                   NULL);
}

void gin_peer_send(struct ccl_proxy* proxy, struct gin_peer* peer, struct gin_message* header,
                   struct gin_buffer* buffer) {
  if (peer->has_left && header->kind != GIN_BYE && header->kind != GIN_BYE_ANSWER) {
    gin_staging_give_back(buffer);
    return;
  }
  sign(proxy, peer, header);
  if (buffer) {
    ccl_network_send(proxy->network, peer->rank, header, buffer->bytes, header->bytes, buffer);
    return;
  }
  peer->arrivals_sent += header->kind == GIN_ARRIVAL;
  peer->outbox[peer->outbox_count++] = *header;
  make_busy(proxy, peer);
  if (peer->outbox_count == GIN_BUNDLE_MESSAGES) empty_outbox(proxy, peer);
}

bool gin_peer_call(struct ccl_proxy* proxy, struct gin_peer* peer) {
  if (peer->contact == GIN_UNHEARD) {
    if (!owes_answer(peer)) peer->heard_at = proxy->now;
    peer->contact = GIN_CALLED;
    gin_peer_send(proxy, peer, &(struct gin_message){.kind = GIN_HELLO}, NULL);
  }
  return peer->contact == GIN_HEARD || peer->has_left;
}

void gin_peer_applied(struct ccl_proxy* proxy, struct gin_peer* peer, const struct gin_message* header) {
  const bool may_wait = header->kind == GIN_GET || (header->kind == GIN_PUT && header->put.signal_kind != 0);
  if (peer->applied == peer->told) peer->tell_at = proxy->now + ANSWER_NS;
  peer->is_applied[header->sequence % GIN_CREDITS] = true;
  while (peer->is_applied[peer->applied % GIN_CREDITS]) peer->is_applied[peer->applied++ % GIN_CREDITS] = false;
  if (!may_wait || peer->applied - peer->told >= GIN_CREDITS / 4) peer->tell_at = proxy->now;
  make_busy(proxy, peer);
}

/* An old count, which a newer one has overtaken, changes nothing. */
static void take_acknowledgement(struct ccl_proxy* proxy, struct gin_peer* peer, uint32_t count) {
  if (count - peer->acknowledged > peer->numbered - peer->acknowledged) return;
  for (; peer->acknowledged != count; peer->acknowledged++) {
    const struct gin_receipt* receipt = &peer->receipts[peer->acknowledged % GIN_CREDITS];
    if (receipt->lane) {
      gin_fate_of(receipt->lane, receipt->ticket)->undelivered--;
    } else {
      proxy->under_way[receipt->era]--;
    }
    peer->heard_at = proxy->now;
  }
}

static bool hold(struct ccl_proxy* proxy, struct gin_peer* peer, const struct gin_message* header, const void* data,
                 size_t bytes, void* offer) {
  struct gin_landing** place = &peer->early[header->sequence % GIN_CREDITS];
  if (header->sequence - peer->begun >= GIN_CREDITS - (peer->begun - peer->applied) || *place ||
      bytes > (offer ? GIN_PIECE_BYTES : GIN_EAGER_BYTES)) {
    gin_halt(proxy, ncclInternalError, "rank %d sent rank %d a message that is out of turn or too long", peer->rank,
             proxy->comm->rank);
    return false;
  }
  struct gin_landing* landing = gin_allocate(proxy, sizeof *landing + (offer ? 0 : bytes));
  if (!landing) return false;
  landing->header = *header;
  landing->peer = peer;
  landing->data_bytes = bytes;
  landing->offer = offer;
  if (!offer && bytes > 0) memcpy(landing->data, data, bytes);
  *place = landing;
  make_busy(proxy, peer);
  return true;
}

/* This news may overtake the bootstrap's, so it must give the same result. */
static void take_stop(struct ccl_proxy* proxy, const void* data) {
  struct ccl_error news;
  if (!ccl_error_decode(data, sizeof news, &news) || news.result != ncclInvalidUsage) news.result = ncclRemoteError;
  if (!proxy->comm->stopped) ccl_bootstrap_stop(proxy->comm->bootstrap, &news, news.result);
}

static bool take(struct ccl_proxy* proxy, struct gin_peer* peer, const struct gin_message* header, const void* data,
                 size_t bytes, void* offer) {
  switch (header->kind) {
    case GIN_PUT:
    case GIN_GET:
    case GIN_REPLY: return hold(proxy, peer, header, data, bytes, offer);
    case GIN_ARRIVAL:
      peer->arrivals_received++;
      gin_arrival_note(proxy, header);
      break;
    case GIN_BYE:
      peer->has_left = peer->is_owed_farewell = true;
      peer->arrivals_due = header->sequence;
      make_busy(proxy, peer);
      break;
    case GIN_STOP:
      if (!data || bytes != sizeof(struct ccl_error)) return gin_refuse(proxy, header);
      take_stop(proxy, data);
      break;
    case GIN_BYE_ANSWER: peer->knows_we_leave = true; break;
    case GIN_HELLO: gin_peer_send(proxy, peer, &(struct gin_message){.kind = GIN_ACK}, NULL); break;
    case GIN_ACK: break;
    default: return gin_refuse(proxy, header);
  }
  return false;
}

static void take_bundle(struct ccl_proxy* proxy, struct gin_peer* peer, const struct gin_message* header,
                        const char* data, size_t bytes) {
  struct gin_message part;
  if (!data || bytes == 0 || bytes % sizeof part != 0 || bytes > GIN_BUNDLE_MESSAGES * sizeof part) {
    gin_refuse(proxy, header);
    return;
  }
  for (size_t at = 0; at < bytes && !proxy->comm->stopped; at += sizeof part) {
    memcpy(&part, data + at, sizeof part);
    part.sender = header->sender;
    take(proxy, peer, &part, NULL, 0, NULL);
  }
}

static bool on_received(void* owner, const struct gin_message* header, const void* data, size_t bytes, void* offer) {
  struct ccl_proxy* proxy = owner;
  const bool stranger = ((header->secret[0] ^ proxy->secret[0]) | (header->secret[1] ^ proxy->secret[1])) != 0;
  if (stranger || proxy->quitting || proxy->comm->stopped || header->sender < 0 ||
      header->sender >= proxy->comm->nranks) {
    return false;
  }
  struct gin_peer* peer = gin_peer_of(proxy, header->sender);
  if (!peer) return false;
  peer->contact = GIN_HEARD;
  take_acknowledgement(proxy, peer, header->acknowledged);
  if (header->kind != GIN_BUNDLE) return take(proxy, peer, header, data, bytes, offer);
  take_bundle(proxy, peer, header, data, bytes);
  return false;
}

static void on_sent(void* proxy, void* buffer) {
  (void)proxy;
  gin_staging_give_back(buffer);
}

static void on_failed(void* owner, int rank, const char* cause) {
  struct ccl_proxy* proxy = owner;
  struct gin_peer* peer = proxy->peers[rank];
  peer->failure = cause;
  make_busy(proxy, peer);
}

struct ccl_network_handlers gin_peers_handlers(struct ccl_proxy* proxy) {
  return (struct ccl_network_handlers){on_received, on_sent, gin_landing_fetched, on_failed, proxy};
}

bool gin_peers_receive(struct ccl_proxy* proxy) {
  bool moved = false;
  struct gin_peer* peer;
  LIST_FOREACH(peer, &proxy->busy_peers, link) {
    for (struct gin_landing** next; *(next = &peer->early[peer->begun % GIN_CREDITS]); peer->begun++) {
      if (!gin_inbound_begin(proxy, *next)) break;
      *next = NULL;
      moved = true;
    }
  }
  return moved;
}

/* Nobody is left to read what was put to it, so those puts count as delivered. */
static void see_off(struct ccl_proxy* proxy, struct gin_peer* peer) {
  if (peer->gets_asked > 0) {
    gin_halt(proxy, ncclRemoteError, "rank %d has destroyed the communicator while rank %d gets from it", peer->rank,
             proxy->comm->rank);
  }
  take_acknowledgement(proxy, peer, peer->numbered);
  peer->told = peer->applied;
  if (peer->is_owed_farewell && peer->arrivals_received == peer->arrivals_due) {
    peer->is_owed_farewell = false;
    gin_peer_send(proxy, peer, &(struct gin_message){.kind = GIN_BYE_ANSWER}, NULL);
  }
}

static void ask_after(struct ccl_proxy* proxy, struct gin_peer* peer) {
  const bool is_silent = peer->has_left
                             ? ccl_network_is_sending(proxy->network, peer->rank)
                             : peer->failure || (owes_answer(peer) && proxy->now - peer->heard_at > SILENT_AFTER_NS);
  if (!is_silent || proxy->now - peer->asked_at < ASK_NS) return;
  peer->asked_at = proxy->now;
  if (peer->failure) peer->asks_since_failure++;
  if (!ccl_bootstrap_has_left(proxy->comm->bootstrap, peer->rank)) return;
  peer->has_left = true;
  /* Shared memory does not notice that its reader is gone, and the sends would keep their buffers for ever. */
  ccl_network_hang_up(proxy->network, peer->rank);
}

/* A peer may be silent only because a third rank holds up its buffers, so the bootstrap gets to name that one first. */
static void watch(struct ccl_proxy* proxy, const struct gin_peer* peer) {
  const ncclComm_t comm = proxy->comm;
  if (peer->asks_since_failure > ASKS_BEFORE_LOSS) {
    gin_halt(proxy, ncclRemoteError, "rank %d is lost: rank %d's GIN connection to it has failed (%s)", peer->rank,
             comm->rank, peer->failure);
  } else if (owes_answer(peer) && (proxy->now - peer->heard_at) / 1000000 > proxy->patience_ms) {
    gin_halt(
        proxy, ncclRemoteError,
        "rank %d is lost: it has not answered rank %d's GIN transfers for %d ms (CCL_TIMEOUT_MS); it is cut off or "
        "frozen, or a blocking free or copy in its process holds its proxy up",
        peer->rank, comm->rank, comm->timeout_ms);
  }
}

void gin_peers_attend(struct ccl_proxy* proxy) {
  for (struct gin_peer *peer = LIST_FIRST(&proxy->busy_peers), *next; peer; peer = next) {
    next = LIST_NEXT(peer, link);
    ask_after(proxy, peer);
    if (peer->has_left) {
      see_off(proxy, peer);
    } else {
      if (peer->told != peer->applied && proxy->now >= peer->tell_at) {
        gin_peer_send(proxy, peer, &(struct gin_message){.kind = GIN_ACK}, NULL);
      }
      watch(proxy, peer);
    }
    empty_outbox(proxy, peer);
    const bool awaited = peer->has_left ? (peer->is_owed_farewell && !peer->failure) ||
                                              ccl_network_is_sending(proxy->network, peer->rank)
                                        : peer->failure || owes_answer(peer);
    if (awaited || peer->told != peer->applied || peer->early[peer->begun % GIN_CREDITS]) continue;
    LIST_REMOVE(peer, link);
    peer->is_listed = false;
  }
}

void gin_peers_take_leave(struct ccl_proxy* proxy) {
  for (int rank = 0; rank < proxy->comm->nranks; rank++) {
    struct gin_peer* peer = proxy->peers[rank];
    if (!peer || (peer->has_left && !peer->is_owed_farewell)) continue;
    gin_peer_send(proxy, peer, &(struct gin_message){.kind = GIN_BYE, .sequence = peer->arrivals_sent}, NULL);
    empty_outbox(proxy, peer);
  }
}

void gin_peers_tell_stop(struct ccl_proxy* proxy) {
  for (int rank = 0; rank < proxy->comm->nranks; rank++) {
    struct gin_peer* peer = proxy->peers[rank];
    if (!peer || peer->has_left) continue;
    struct gin_message header = {.kind = GIN_STOP};
    sign(proxy, peer, &header);
    ccl_network_send(proxy->network, rank, &header, &proxy->comm->stop_news, sizeof(struct ccl_error), NULL);
  }
}

bool gin_peers_have_answered(const struct ccl_proxy* proxy) {
  for (int rank = 0; rank < proxy->comm->nranks; rank++) {
    const struct gin_peer* peer = proxy->peers[rank];
    if (peer && !peer->knows_we_leave && !peer->has_left && !peer->failure) return false;
  }
  return ccl_network_is_drained(proxy->network);
}

void gin_peers_discard(struct ccl_proxy* proxy) {
  for (int rank = 0; rank < proxy->comm->nranks; rank++) {
    for (int i = 0; proxy->peers[rank] && i < GIN_CREDITS; i++) {
      struct gin_landing* landing = proxy->peers[rank]->early[i];
      if (landing && landing->offer) ccl_network_decline(proxy->network, landing->offer);
      free(landing);
    }
  }
}
