/*
 * Writes checked puts and replies to the device. Their bytes may land in any order, but a context's landings end one
 * after another, and a signal rises only at the end of its own. That is what makes every signal strong.
 */
#include <stdlib.h>
#include <string.h>

#include "gin/proxy.h"

static void copy_to_device(struct ccl_proxy* proxy, struct gin_landing* landing) {
  landing->state = GIN_COPYING;
  gin_succeeds(proxy, gin_staging_copy(proxy->staging, landing->target, landing->buffer->bytes, landing->header.bytes,
                                       &landing->mark));
}

static bool is_same_porter(uint32_t a, uint32_t b) {
  return ((a ^ b) & (CCL_PORTER_PRESENT | -CCL_PORTER_TENURE)) == 0;
}

/* The stores pair with the fenced loads of gin_porter::look. No porter has the state 0. */
static void write_parcel(const struct gin_lane* lane, uint32_t place, uint32_t state,
                         const struct cclGinParcel* parcel) {
  uint32_t halves[sizeof *parcel / sizeof(uint32_t)];
  memcpy(halves, parcel, sizeof halves);
  const uint32_t slot = CCL_PORTER_LANDED(place) % CCL_GIN_PARCELS;
  for (size_t i = 0; i < sizeof halves / sizeof halves[0]; i++) {
    __atomic_store_n(&lane->port->parcels[slot][i / 2][i % 2], (uint64_t)state << 32 | halves[i], __ATOMIC_RELEASE);
  }
}

/* The porter raises the signal itself, so everything ahead of the landing must be its to land first. */
static bool hand_to_porter(struct gin_lane* lane, struct gin_landing* landing) {
  if (!lane->port || lane->parcels != lane->landing_count || lane->parcels == CCL_GIN_PARCELS) return false;
  const uint32_t porter = __atomic_load_n(&lane->port->porter, __ATOMIC_ACQUIRE);
  if (lane->parcels == 0) lane->porter = porter;
  if (!(porter & CCL_PORTER_PRESENT) || !is_same_porter(porter, lane->porter)) return false;

  const struct gin_put* put = &landing->header.put;
  const struct cclGinParcel parcel = {(uintptr_t)landing->target, put->value, put->increase,
                                      put->signal_kind == CCL_GIN_INDEXED_SIGNAL ? put->signal + 1 : 0,
                                      (uint32_t)landing->header.bytes};
  const uint32_t state = CCL_PORTER_ADVANCE(lane->porter, (uint32_t)lane->parcels);
  write_parcel(lane, state, state, &parcel);
  lane->parcels++;
  landing->state = GIN_WITH_PORTER;
  return true;
}

/* Notes the parcels that the porter has landed and, if it has left, takes the others back. */
static void follow_porter(struct ccl_proxy* proxy, struct gin_lane* lane) {
  const uint32_t porter = lane->port ? __atomic_load_n(&lane->port->porter, __ATOMIC_ACQUIRE) : lane->porter - 1;
  const bool has_left = !is_same_porter(porter, lane->porter);
  int landed = (uint8_t)(CCL_PORTER_LANDED(porter) - CCL_PORTER_LANDED(lane->porter));
  for (struct gin_landing* landing = STAILQ_FIRST(&lane->landings); lane->parcels > 0 && (landed > 0 || has_left);
       landing = STAILQ_NEXT(landing, link)) {
    if (landing->state != GIN_WITH_PORTER) continue;
    if (landed-- > 0) {
      landing->state = GIN_LANDED;
      if (!landing->window_signal) landing->header.put.increase = 0;
    } else {
      if (lane->port) write_parcel(lane, lane->porter, 0, &(struct cclGinParcel){0});
      copy_to_device(proxy, landing);
    }
    lane->porter = CCL_PORTER_ADVANCE(lane->porter, 1);
    lane->parcels--;
  }
}

void gin_landing_start(struct ccl_proxy* proxy, struct gin_lane* lane, struct gin_landing* landing) {
  const size_t bytes = landing->header.bytes;
  const bool is_inline = landing->data_bytes == 0;
  if (lane->parcels > 0) gin_landings_advance(proxy, lane);
  if (bytes == 0) {
    landing->state = GIN_LANDED;
  } else if (landing->offer) {
    landing->state = GIN_FETCHING;
    ccl_network_fetch(proxy->network, landing->offer, landing->buffer->bytes, bytes, landing);
  } else {
    memcpy(landing->buffer->bytes, is_inline ? (const void*)&landing->header.put.value : landing->data, bytes);
    if (!is_inline || !hand_to_porter(lane, landing)) copy_to_device(proxy, landing);
  }
  landing->era = proxy->era;
  proxy->under_way[landing->era]++;
  STAILQ_INSERT_TAIL(&lane->landings, landing, link);
  lane->landing_count++;
  if (bytes == 0) gin_landings_advance(proxy, lane);
}

void gin_landing_fetched(void* owner, void* token, bool whole) {
  struct ccl_proxy* proxy = owner;
  struct gin_landing* landing = token;
  if (proxy->quitting || proxy->comm->stopped) return;
  if (whole) {
    copy_to_device(proxy, landing);
  } else {
    gin_halt(proxy, ncclRemoteError, "rank %d is lost: its GIN connection failed while rank %d received from it",
             landing->header.sender, proxy->comm->rank);
  }
}

/* The proxy is the only writer of a window's signal word, so it can read, add and write. Returns whether that is over.
 */
static bool add_to_word(struct ccl_proxy* proxy, struct gin_landing* landing) {
  struct gin_staging* staging = proxy->staging;
  if (landing->state == GIN_LANDED) {
    if (proxy->adder) return false;
    proxy->adder = landing;
    landing->state = GIN_READING_SIGNAL;
    gin_succeeds(proxy, gin_staging_copy(staging, &staging->words->scratch, landing->window_signal, sizeof(uint64_t),
                                         &landing->mark));
  }
  if (!gin_staging_passed(staging, landing->mark)) return false;
  if (landing->state == GIN_READING_SIGNAL) {
    landing->state = GIN_WRITING_SIGNAL;
    gin_succeeds(proxy, gin_staging_store(staging, landing->window_signal,
                                          staging->words->scratch + landing->header.put.increase, &landing->mark));
    return false;
  }
  proxy->adder = NULL;
  return true;
}

static bool conclude(struct ccl_proxy* proxy, struct gin_lane* lane, struct gin_landing* landing) {
  if (landing->state == GIN_COPYING && gin_staging_passed(proxy->staging, landing->mark)) landing->state = GIN_LANDED;
  if (landing->state < GIN_LANDED || proxy->comm->stopped) return false;
  const struct gin_message* header = &landing->header;
  if (header->kind == GIN_REPLY) {
    gin_fate_of(lane, header->get.ticket)->undone--;
    landing->peer->gets_asked--;
    landing->peer->heard_at = proxy->now;
  } else if (header->put.signal_kind == CCL_GIN_INDEXED_SIGNAL && header->put.increase != 0) {
    gin_lane_raise(lane, header->put.signal, header->put.increase);
  }
  return !landing->window_signal || add_to_word(proxy, landing);
}

bool gin_landings_advance(struct ccl_proxy* proxy, struct gin_lane* lane) {
  if (lane->parcels > 0) follow_porter(proxy, lane);
  bool moved = false;
  for (struct gin_landing* landing; (landing = STAILQ_FIRST(&lane->landings)) && conclude(proxy, lane, landing);
       moved = true) {
    STAILQ_REMOVE_HEAD(&lane->landings, link);
    lane->landing_count--;
    proxy->under_way[landing->era]--;
    gin_staging_give_back(landing->buffer);
    gin_peer_applied(proxy, landing->peer, &landing->header);
    free(landing);
  }
  return moved;
}

void gin_landings_free(struct gin_landings* landings) {
  for (struct gin_landing* landing; (landing = STAILQ_FIRST(landings));) {
    STAILQ_REMOVE_HEAD(landings, link);
    free(landing);
  }
}
