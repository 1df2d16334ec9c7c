/* Checks each numbered message, in its turn, before any of it takes effect. */
#include <stdlib.h>

#include "gin/proxy.h"

bool gin_refuse(struct ccl_proxy* proxy, const struct gin_message* header) {
  gin_halt(proxy, ncclInternalError, "rank %d sent rank %d a malformed GIN message", header->sender, proxy->comm->rank);
  return false;
}

static bool begin_get(struct ccl_proxy* proxy, struct gin_landing* get) {
  if (get->offer || get->header.bytes == 0 || get->peer->gets_owed++ == GIN_GET_CREDITS) {
    return gin_refuse(proxy, &get->header);
  }
  STAILQ_INSERT_TAIL(&proxy->gets, get, link);
  gin_peer_applied(proxy, get->peer, &get->header);
  return true;
}

static bool answers_a_get(const struct gin_lane* lane, const struct gin_message* reply) {
  if (reply->get.ticket < lane->done || reply->get.ticket >= lane->taken) return false;
  const struct gin_fate* fate = gin_fate_of(lane, reply->get.ticket);
  return fate->peer == reply->sender && fate->unanswered > 0;
}

static bool check_signal(struct ccl_proxy* proxy, const struct gin_lane* lane, struct gin_landing* landing) {
  const struct gin_put* put = &landing->header.put;
  const int sender = landing->header.sender;
  switch (put->signal_kind) {
    case CCL_GIN_NO_SIGNAL: return true;
    case CCL_GIN_INDEXED_SIGNAL:
      if (!lane->service || put->signal < lane->service->shape.signals) return true;
      gin_halt(proxy, ncclInvalidArgument, "rank %d's put to rank %d names the signal %u, but there are %u", sender,
               proxy->comm->rank, put->signal, lane->service->shape.signals);
      return false;
    case CCL_GIN_WINDOW_SIGNAL: {
      char* word = gin_locate(proxy, sender, "signal", put->signal, put->signal_offset, sizeof(uint64_t));
      if ((uintptr_t)word % sizeof(uint64_t) == 0) return (landing->window_signal = (uint64_t*)word) != NULL;
      gin_halt(proxy, ncclInvalidArgument, "rank %d's signal at offset %llu of a window is not aligned to 8 bytes",
               sender, (unsigned long long)put->signal_offset);
      return false;
    }
    default: return gin_refuse(proxy, &landing->header);
  }
}

static bool is_known(struct ccl_proxy* proxy, uint32_t window) {
  struct ccl_span span;
  return ccl_directory_find(&proxy->comm->directory, window, &span);
}

/* A rank may destroy a devComm and its windows while puts that it never waited for are still on their way. */
static bool comes_too_late(struct ccl_proxy* proxy, const struct gin_lane* lane, const struct gin_message* put) {
  return !lane->port && ((put->bytes > 0 && !is_known(proxy, put->window)) ||
                         (put->put.signal_kind == CCL_GIN_WINDOW_SIGNAL && !is_known(proxy, put->put.signal)));
}

static bool drop(struct ccl_proxy* proxy, struct gin_landing* landing) {
  if (landing->offer) ccl_network_decline(proxy->network, landing->offer);
  gin_peer_applied(proxy, landing->peer, &landing->header);
  free(landing);
  return true;
}

bool gin_inbound_begin(struct ccl_proxy* proxy, struct gin_landing* landing) {
  const struct gin_message* header = &landing->header;
  if (proxy->comm->stopped) return false;
  if (header->bytes > GIN_PIECE_BYTES || header->bytes > header->rest) return gin_refuse(proxy, header);
  if (header->kind == GIN_GET) return begin_get(proxy, landing);

  struct gin_service* service = gin_service_find(proxy, header->dev_comm);
  const bool is_put = header->kind == GIN_PUT;
  const bool is_inline = is_put && landing->data_bytes == 0 && !landing->offer && header->bytes <= CCL_GIN_INLINE_BYTES;
  if (header->dev_comm > proxy->last_service || (service && header->context >= service->lane_count - 1) ||
      (!is_inline && (landing->data_bytes != header->bytes || header->bytes == 0))) {
    return gin_refuse(proxy, header);
  }
  struct gin_lane* lane = service ? &service->lanes[header->context] : &proxy->orphans;
  if (is_put && comes_too_late(proxy, lane, header)) return drop(proxy, landing);
  if (is_put ? !check_signal(proxy, lane, landing) : !answers_a_get(lane, header) && !gin_refuse(proxy, header))
    return false;

  if (header->bytes > 0) {
    landing->target =
        gin_locate(proxy, header->sender, is_put ? "put" : "reply", header->window, header->offset, header->rest);
    landing->buffer = landing->target ? gin_staging_take(proxy->staging, GIN_INWARD, header->bytes) : NULL;
    if (!landing->buffer) return false;
  }
  if (!is_put) gin_fate_of(lane, header->get.ticket)->unanswered--;
  gin_landing_start(proxy, lane, landing);
  return true;
}
