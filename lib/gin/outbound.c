/* From kernels' letters, and peers' gets, to messages. */
#include <stdlib.h>
#include <string.h>

#include "gin/proxy.h"

/* How many letters of one context go before the others get their turn. */
enum { LETTERS_PER_TURN = 32 };

/* Reads letter `ticket`, if all of it has come. The loads pair with the fenced stores of gin_queue::write. */
static bool read_letter(const struct gin_lane* lane, uint64_t ticket, struct cclGinLetter* letter) {
  const uint64_t top = UINT64_C(1) << 63;
  const uint64_t depth = lane->depth;
  const uint64_t* from = (const uint64_t*)(lane->port + 1) + (ticket & (depth - 1)) * CCL_GIN_LETTER_WORDS;
  uint64_t words[CCL_GIN_LETTER_WORDS];
  for (int i = 0; i < CCL_GIN_LETTER_WORDS; i++) {
    words[i] = __atomic_load_n(from + i, __ATOMIC_ACQUIRE);
    if ((words[i] & top) != CCL_GIN_LAP_BIT(ticket, depth)) return false;
    words[i] = (words[i] & ~top) | (words[0] >> i & 1) << 63;
  }
  memcpy(letter, words, sizeof words);
  return true;
}

uint64_t gin_outbound_posted(const struct gin_lane* lane) {
  uint64_t posted = lane->taken;
  struct cclGinLetter letter;
  while (lane->port && read_letter(lane, posted, &letter)) posted++;
  return posted;
}

/* Starts the copy from the device. gin_outbound_flush sends the piece afterwards. */
static bool stage(struct ccl_proxy* proxy, struct gin_peer* peer, const struct gin_message* header, const char* source,
                  struct gin_receipt receipt) {
  struct gin_buffer* buffer = gin_staging_take(proxy->staging, GIN_OUTWARD, header->bytes);
  struct gin_piece* piece = buffer ? gin_allocate(proxy, sizeof *piece) : NULL;
  if (!piece) return false;
  *piece = (struct gin_piece){.header = *header, .peer = peer, .buffer = buffer, .receipt = receipt};
  gin_peer_number(proxy, peer, &piece->header, receipt);
  STAILQ_INSERT_TAIL(&proxy->pieces, piece, link);
  return gin_succeeds(proxy, gin_staging_copy(proxy->staging, buffer->bytes, source, header->bytes, &piece->mark));
}

/* Sends the next piece of the lane's letter on its way, unless it has to wait for credit or for a buffer. */
static bool cut_piece(struct ccl_proxy* proxy, struct gin_lane* lane) {
  const struct cclGinLetter* letter = &lane->letter;
  struct gin_peer* peer = gin_peer_of(proxy, letter->peer);
  const bool is_get = letter->kind == CCL_GIN_GET;
  if (!peer || !gin_peer_has_credit(peer) || (is_get && peer->gets_asked == GIN_GET_CREDITS)) return false;
  char* local = NULL;
  if (letter->kind != CCL_GIN_PUT_INLINE) {
    local =
        gin_locate(proxy, proxy->comm->rank, is_get ? "get" : "put", letter->localWindow, letter->local, letter->bytes);
    if (!local) return false;
  }

  const struct gin_receipt receipt = {.lane = lane, .ticket = lane->taken - 1};
  const uint64_t rest = letter->bytes - lane->cut_bytes;
  const bool is_last = rest <= GIN_PIECE_BYTES;
  struct gin_message header = {.kind = is_get ? GIN_GET : GIN_PUT,
                               .context = lane->context,
                               .dev_comm = lane->service->id,
                               .window = letter->remoteWindow,
                               .offset = letter->remoteOffset + lane->cut_bytes,
                               .bytes = is_last ? rest : GIN_PIECE_BYTES,
                               .rest = rest};
  if (is_get) {
    header.get = (struct gin_get){receipt.ticket, letter->local + lane->cut_bytes, letter->localWindow};
  } else if (is_last) {
    header.put =
        (struct gin_put){letter->local, letter->signalKind, letter->signal, letter->signalOffset, letter->increase};
  }
  if (letter->kind == CCL_GIN_PUT) {
    if (!stage(proxy, peer, &header, local + lane->cut_bytes, receipt)) return false;
  } else {
    gin_peer_number(proxy, peer, &header, receipt);
    peer->gets_asked += is_get;
    gin_peer_send(proxy, peer, &header, NULL);
  }

  struct gin_fate* fate = gin_fate_of(lane, receipt.ticket);
  fate->undone += local != NULL;
  fate->undelivered++;
  fate->unanswered += is_get;
  lane->cut_bytes += header.bytes;
  lane->cutting = !is_last;
  return true;
}

static bool take_letter(struct ccl_proxy* proxy, struct gin_lane* lane) {
  struct cclGinLetter* letter = &lane->letter;
  if (!lane->port || lane->taken - lane->delivered == lane->depth || !read_letter(lane, lane->taken, letter)) {
    return false;
  }
  struct gin_fate* fate = gin_fate_of(lane, lane->taken++);
  if (letter->kind == CCL_GIN_ARRIVE) {
    struct cclGinArrival arrival;
    memcpy(&arrival, letter, sizeof arrival);
    *fate = (struct gin_fate){.peer = -1};
    gin_arrival_announce(proxy, lane->service, &arrival);
    return true;
  }
  *fate = (struct gin_fate){.counter = letter->counter, .peer = letter->peer};
  lane->cutting = true;
  lane->cut_bytes = 0;

  const ncclComm_t comm = proxy->comm;
  if (letter->peer < 0 || letter->peer >= comm->nranks) {
    gin_halt(proxy, ncclInvalidArgument, "a kernel of rank %d names the GIN peer %d, but there are %d ranks",
             comm->rank, letter->peer, comm->nranks);
  } else if (letter->counter > lane->service->shape.counters) {
    gin_halt(proxy, ncclInvalidArgument, "a kernel of rank %d names the GIN counter %u, but there are %u", comm->rank,
             letter->counter - 1, lane->service->shape.counters);
  }
  return !comm->stopped;
}

static void tell_awaited(int32_t* word, const struct gin_lane* lane, uint64_t ticket) {
  const int32_t rank = ticket < lane->taken ? gin_fate_of(lane, ticket)->peer : -1;
  if (__atomic_load_n(word, __ATOMIC_RELAXED) != rank) __atomic_store_n(word, rank, __ATOMIC_RELAXED);
}

/* Tells kernels how far their letters have come. The stores pair with the fenced loads of gin_queue::refresh. */
static bool report(struct gin_lane* lane) {
  const uint64_t before = lane->done + lane->delivered;
  for (const struct gin_fate* fate;
       lane->done < lane->taken - lane->cutting && (fate = gin_fate_of(lane, lane->done))->undone == 0; lane->done++) {
    if (fate->counter != 0) gin_lane_raise(lane, lane->service->shape.signals + fate->counter - 1, 1);
  }
  while (lane->delivered < lane->done && gin_fate_of(lane, lane->delivered)->undelivered == 0) lane->delivered++;
  const bool moved = lane->done + lane->delivered != before;
  if (!lane->port) return moved;
  tell_awaited(&lane->port->doneAwaits, lane, lane->done);
  tell_awaited(&lane->port->deliveredAwaits, lane, lane->delivered);
  if (moved) {
    __atomic_store_n(&lane->port->done, lane->done, __ATOMIC_RELEASE);
    __atomic_store_n(&lane->port->delivered, lane->delivered, __ATOMIC_RELEASE);
  }
  return moved;
}

bool gin_outbound_serve(struct ccl_proxy* proxy, struct gin_lane* lane) {
  int steps = 0;
  while (steps < LETTERS_PER_TURN && !proxy->comm->stopped && (lane->cutting || take_letter(proxy, lane)) &&
         (!lane->cutting || cut_piece(proxy, lane))) {
    steps++;
  }
  return (lane->delivered < lane->taken && report(lane)) || steps > 0;
}

static bool answer(struct ccl_proxy* proxy, const struct gin_landing* get) {
  if (!gin_peer_has_credit(get->peer)) return false;
  const struct gin_message* asked = &get->header;
  const char* source = gin_locate(proxy, asked->sender, "get", asked->window, asked->offset, asked->rest);
  struct gin_message reply = *asked;
  reply.kind = GIN_REPLY;
  reply.window = asked->get.reply_window;
  reply.offset = asked->get.reply_offset;
  if (!source || !stage(proxy, get->peer, &reply, source, (struct gin_receipt){.era = proxy->era})) return false;
  proxy->under_way[proxy->era]++;
  get->peer->gets_owed--;
  return true;
}

bool gin_outbound_flush(struct ccl_proxy* proxy) {
  bool moved = false;
  for (struct gin_landing* get; (get = STAILQ_FIRST(&proxy->gets)) && answer(proxy, get); moved = true) {
    STAILQ_REMOVE_HEAD(&proxy->gets, link);
    free(get);
  }
  for (struct gin_piece* piece; (piece = STAILQ_FIRST(&proxy->pieces)) && !proxy->comm->stopped &&
                                gin_staging_passed(proxy->staging, piece->mark);
       moved = true) {
    STAILQ_REMOVE_HEAD(&proxy->pieces, link);
    if (piece->receipt.lane) gin_fate_of(piece->receipt.lane, piece->receipt.ticket)->undone--;
    gin_peer_send(proxy, piece->peer, &piece->header, piece->buffer);
    free(piece);
  }
  return moved;
}
