/*
 * What a proxy receives. An input is a script of messages, and of what this rank's kernels and host do meanwhile.
 *
 * The proxy touches only ranges that lie in a window and that a message with the secret has named. A message without
 * the secret changes nothing. A message or bundle of no known form stops the communicator, and no get is answered
 * more often than it was asked.
 */
#include <stdlib.h>
#include <string.h>

#include "fuzz/proxy_rig.h"

enum event { EAGER, OFFER, BUNDLE, FORGERY, BURST, LETTER, PORTER, STALL, WAIT, DEREGISTER, DETACH, EVENTS };
enum { AS_GET = 2, TO_LAST_RANK = 4, IN_PIECES = 8 };
enum { SECRET_BYTES = offsetof(struct gin_message, kind), CLOSING_TURNS = 8, PEER = 2 };

static struct scene {
  struct input script;
  struct gin_message latest;
  uint64_t letters[CONTEXTS];
  int turns_after_end;
} scene;

static bool is_plain(const struct gin_message* message) {
  return message->kind >= GIN_PUT && message->kind <= GIN_BYE_ANSWER;
}

static void allow(const struct gin_message* message) {
  if (message->kind < GIN_PUT || message->kind > GIN_REPLY) return;
  rig_allow(message->kind != GIN_GET, message->window, message->offset, message->bytes);
  if (message->kind == GIN_PUT && message->put.signal_kind == CCL_GIN_WINDOW_SIGNAL) {
    rig_allow(true, message->put.signal, message->put.signal_offset, sizeof(uint64_t));
  }
}

static void deliver(struct gin_message* header, const void* data, size_t bytes) {
  memcpy(header->secret, rig.comm.proxy->secret, SECRET_BYTES);
  bool has_form = is_plain(header);
  allow(header);
  if (header->kind == GIN_BUNDLE) {
    has_form = data && bytes > 0 && bytes % sizeof *header == 0 && bytes <= GIN_BUNDLE_MESSAGES * sizeof *header;
    for (size_t i = 0; data && i < bytes / sizeof *header; i++) {
      has_form &= is_plain((const struct gin_message*)data + i);
      allow((const struct gin_message*)data + i);
    }
  }
  rig_deliver(header, data, bytes);
  if (!has_form && header->sender >= 0 && header->sender < RANKS) CHECK(rig.comm.stopped);
}

/* The data have an allocation of their own, so that ASan sees a read past their end. */
static void deliver_eager(struct input data, size_t bytes) {
  char* copy = malloc(bytes + (bytes == 0));
  CHECK(copy);
  take(&data, copy, bytes);
  deliver(&scene.latest, copy, bytes);
  free(copy);
}

static void forge(unsigned bit) {
  static struct gin_peer before[RANKS];
  struct ccl_proxy* proxy = rig.comm.proxy;
  const bool was_stopped = rig.comm.stopped;
  bool was_known[RANKS];
  for (int rank = 0; rank < RANKS; rank++) {
    was_known[rank] = proxy->peers[rank];
    if (was_known[rank]) memcpy(&before[rank], proxy->peers[rank], sizeof before[rank]);
  }
  memcpy(scene.latest.secret, proxy->secret, SECRET_BYTES);
  scene.latest.secret[bit / 64 % 2] ^= UINT64_C(1) << bit % 64;
  rig_deliver(&scene.latest, "", 0);
  CHECK(rig.comm.stopped == was_stopped);
  for (int rank = 0; rank < RANKS; rank++) {
    const void* after = proxy->peers[rank];
    CHECK(was_known[rank] ? memcmp((const void*)&before[rank], after, sizeof before[rank]) == 0 : !after);
  }
}

/* A kernel's valid put or get, whose context, kind, peer and size come from the bits of `choice`. */
static void post_letter(uint8_t choice) {
  const int context = choice % CONTEXTS;
  const uint64_t ticket = scene.letters[context];
  if (ticket - rig_port(context)->delivered == DEPTH) return;
  const struct cclGinLetter letter = {.kind = choice & AS_GET ? CCL_GIN_GET : CCL_GIN_PUT,
                                      .peer = choice & TO_LAST_RANK ? RANKS - 1 : PEER,
                                      .localWindow = LARGE,
                                      .bytes = choice & IN_PIECES ? LARGE_BYTES : 16};
  if (letter.kind == CCL_GIN_PUT) rig_allow(false, LARGE, 0, letter.bytes);
  uint64_t* words = (uint64_t*)(rig_port(context) + 1) + ticket % DEPTH * CCL_GIN_LETTER_WORDS;
  memcpy(words, &letter, sizeof letter);
  for (int i = 0; i < CCL_GIN_LETTER_WORDS; i++) words[i] |= CCL_GIN_LAP_BIT(ticket, DEPTH);
  scene.letters[context]++;
}

/* A porter comes; or it leaves; or it lands the next parcel, if that is for it. */
static void move_porter(struct cclGinPort* port, bool leaves) {
  if (!(port->porter & CCL_PORTER_PRESENT) || leaves) {
    port->porter = (port->porter ^ CCL_PORTER_PRESENT) + (port->porter & CCL_PORTER_PRESENT ? 0 : CCL_PORTER_TENURE);
    return;
  }
  struct cclGinParcel parcel;
  uint32_t halves[sizeof parcel / sizeof(uint32_t)];
  for (size_t i = 0; i < sizeof halves / sizeof halves[0]; i++) {
    const uint64_t word = port->parcels[CCL_PORTER_LANDED(port->porter) % CCL_GIN_PARCELS][i / 2][i % 2];
    if (word >> 32 != port->porter) return;
    halves[i] = (uint32_t)word;
  }
  memcpy(&parcel, halves, sizeof parcel);
  CHECK(parcel.bytes <= CCL_GIN_INLINE_BYTES && parcel.signal <= SIGNALS);
  rig_check_write(parcel.address, parcel.bytes);
  port->porter = CCL_PORTER_ADVANCE(port->porter, 1);
}

static void play_event(struct input* script) {
  const enum event event = take_8(script) % EVENTS;
  const uint8_t choice = take_8(script);
  struct gin_message* header = &scene.latest;
  if (event <= FORGERY) take(script, (char*)header + SECRET_BYTES, sizeof *header - SECRET_BYTES);
  const size_t bytes = event <= BUNDLE ? take_16(script) : 0;
  struct ccl_span span;
  switch (event) {
    case EAGER: deliver_eager(take_part(script, choice), bytes); break;
    case OFFER: deliver(header, NULL, (size_t)choice << 16 | bytes); break;
    case BUNDLE: deliver_eager(take_part(script, bytes), bytes); break;
    case FORGERY: forge(choice); break;
    case BURST:
      for (int i = 0; i < choice && !rig.comm.stopped; i++) {
        header->sequence++;
        const bool has_data = header->kind != GIN_GET && header->bytes > CCL_GIN_INLINE_BYTES;
        deliver(header, has_data ? NULL : "", has_data ? header->bytes : 0);
      }
      break;
    case LETTER: post_letter(choice); break;
    case PORTER: move_porter(rig_port(choice % CONTEXTS), choice & 2); break;
    case STALL: rig.is_stalled = choice & 1, rig.fetches_fail = choice & 2; break;
    case WAIT: fuzz_now_ns += (int64_t)choice * 10 * 1000000; break;
    case DEREGISTER:
      if (ccl_directory_find(&rig.comm.directory, choice, &span)) ccl_directory_remove(&rig.comm.directory, choice);
      break;
    default: ccl_gin_detach(&rig.comm, rig.service); rig.service = NULL;
  }
}

static bool on_turn(void) {
  const struct ccl_proxy* proxy = rig.comm.proxy;
  for (int rank = 0; rank < RANKS; rank++) CHECK(!proxy->peers[rank] || proxy->peers[rank]->gets_asked >= 0);
  CHECK(proxy->under_way[0] >= 0 && proxy->under_way[1] >= 0);
  /* No letter names a counter, so only a signal that is out of range can raise one. */
  for (int i = 0; i < CONTEXTS * COUNTERS; i++) CHECK(rig_tallies(i / COUNTERS)[SIGNALS + i % COUNTERS] == 0);

  if (scene.script.left > 0) {
    play_event(&scene.script);
    return true;
  }
  rig.is_stalled = false;
  return ++scene.turns_after_end < CLOSING_TURNS;
}

void fuzz_run(struct input input) {
  scene = (struct scene){.script = input};
  rig_run(on_turn);
}

static void seed_event(enum event event, unsigned choice) {
  seed_8(event);
  seed_8(choice);
}

static void seed_message(enum event event, struct gin_message header, size_t bytes) {
  seed_event(event, (unsigned)(bytes >> 16));
  header.sender = PEER;
  seed_add((const char*)&header + SECRET_BYTES, sizeof header - SECRET_BYTES);
  if (event != FORGERY) seed_16(bytes);
}

static void seed_bundle(const struct gin_message* parts, size_t bytes) {
  seed_message(BUNDLE, (struct gin_message){.kind = GIN_BUNDLE}, bytes);
  seed_add(parts, bytes);
}

static struct gin_message transfer(enum gin_message_kind kind, uint32_t sequence, uint32_t window, uint64_t bytes) {
  return (struct gin_message){
      .kind = kind, .sequence = sequence, .dev_comm = 1, .window = window, .bytes = bytes, .rest = bytes};
}

/* These two run the seed. */
static bool goes_on(size_t written) {
  seed_run();
  return !rig.comm.stopped && rig.written == written;
}

static bool stops(const char* words) {
  seed_run();
  return rig.comm.stopped && strstr(rig.comm.stop_cause.text, words) && rig.written == 0;
}

static const struct gin_message arrival = {.kind = GIN_ARRIVAL, .dev_comm = 1, .arrival = {0, 1, 2, 1, PEER}};
static uint32_t barrier_round(void) { return ((const struct cclGinFarBarrier*)rig.shape.farBarriers)->passed; }

static void seed_valid_traffic(void) {
  struct gin_message put = transfer(GIN_PUT, 1, ODD, ODD_BYTES);
  put.put = (struct gin_put){.signal_kind = CCL_GIN_INDEXED_SIGNAL, .signal = SIGNALS - 1, .increase = 5};
  seed_message(FORGERY, transfer(GIN_PUT, 0, SMALL, 8), 0);
  seed_message(EAGER, put, ODD_BYTES);
  seed_message(OFFER, transfer(GIN_PUT, 0, LARGE, GIN_PIECE_BYTES), GIN_PIECE_BYTES);
  CHECK(goes_on(ODD_BYTES + GIN_PIECE_BYTES) && rig_tallies(0)[SIGNALS - 1] == 5);

  put = transfer(GIN_PUT, 0, SMALL, 8);
  put.put = (struct gin_put){.signal_kind = CCL_GIN_WINDOW_SIGNAL, .signal = SMALL, .signal_offset = SMALL_BYTES - 8};
  seed_event(PORTER, 0);
  seed_message(EAGER, put, 0);
  seed_event(BURST, 2);
  seed_event(PORTER, 0);
  seed_event(PORTER, 2);
  seed_event(WAIT, 1);
  CHECK(goes_on(3 * 16));

  const struct gin_message parts[] = {transfer(GIN_PUT, 0, SMALL, 3), arrival, transfer(GIN_GET, 1, ODD, ODD_BYTES)};
  seed_bundle(parts, sizeof parts);
  seed_event(WAIT, 1);
  seed_message(EAGER, (struct gin_message){.kind = GIN_ACK, .acknowledged = 1}, 0);
  CHECK(goes_on(3) && barrier_round() == 1 && rig.sent[GIN_REPLY] == 1);

  seed_message(EAGER, (struct gin_message){.kind = GIN_HELLO}, 0);
  seed_event(WAIT, 1);
  CHECK(goes_on(0) && rig.sent[GIN_ACK] == 1);

  struct gin_message reply = transfer(GIN_REPLY, 0, LARGE, 16);
  reply.acknowledged = 2;
  seed_event(LETTER, AS_GET);
  seed_event(LETTER, 0);
  seed_event(STALL, 1);
  seed_message(EAGER, reply, 16);
  CHECK(goes_on(16) && rig_port(0)->delivered == 2);

  seed_event(LETTER, AS_GET | IN_PIECES);
  seed_event(STALL, 1);
  for (uint32_t piece = 0; piece < 2; piece++) {
    reply = transfer(GIN_REPLY, piece, LARGE, piece == 0 ? GIN_PIECE_BYTES : LARGE_BYTES - GIN_PIECE_BYTES);
    reply.acknowledged = 2;
    seed_message(OFFER, reply, reply.bytes);
  }
  CHECK(goes_on(LARGE_BYTES) && rig_port(0)->delivered == 1);

  seed_event(DETACH, 0);
  seed_event(DEREGISTER, SMALL);
  seed_message(OFFER, transfer(GIN_PUT, 0, SMALL, 9), 9);
  seed_message(EAGER, (struct gin_message){.kind = GIN_BYE}, 0);
  CHECK(goes_on(0) && rig.sent[GIN_BYE_ANSWER] == 1);
}

static void seed_refusals(void) {
  seed_message(EAGER, transfer(GIN_PUT, 0, SMALL, SMALL_BYTES + 1), SMALL_BYTES + 1);
  CHECK(stops("outside its window"));
  struct gin_message odd = transfer(GIN_PUT, 0, SMALL, 8);
  odd.put = (struct gin_put){.signal_kind = CCL_GIN_INDEXED_SIGNAL, .signal = SIGNALS, .increase = 1};
  seed_bundle(&odd, sizeof odd);
  CHECK(stops("names the signal 3"));
  odd = transfer(GIN_GET, 0, SMALL, 8);
  odd.offset = UINT64_MAX - 7;
  seed_bundle(&odd, sizeof odd);
  CHECK(stops("outside its window"));
  seed_message(EAGER, transfer(GIN_PUT, GIN_CREDITS, SMALL, 1), 0);
  CHECK(stops("out of turn"));
  seed_message(EAGER, (struct gin_message){.kind = GIN_STOP}, sizeof(struct ccl_error));
  CHECK(stops("") && rig.comm.stop_cause.result == ncclRemoteError);
  const struct ccl_error shared = {ncclInvalidUsage, "the calls differ"};
  seed_message(EAGER, (struct gin_message){.kind = GIN_STOP}, 64 << 16 | sizeof shared);
  seed_add(&shared, 64);
  CHECK(stops(shared.text) && rig.comm.stop_cause.result == shared.result);
  CHECK(rig.comm.stop_news.result == shared.result);
}

static void seed_malformed_messages(void) {
  const char* malformed = "rank 2 sent rank 0 a malformed GIN message";
  seed_message(EAGER, (struct gin_message){.kind = GIN_BUNDLE + 1}, 0);
  CHECK(stops(malformed));
  seed_message(EAGER, (struct gin_message){.kind = GIN_STOP}, sizeof(struct ccl_error) - 1);
  CHECK(stops(malformed));

  /* A second reply comes while the first is still landing. */
  seed_event(LETTER, AS_GET);
  seed_event(STALL, 1);
  seed_message(OFFER, transfer(GIN_REPLY, 0, LARGE, 16), 16);
  seed_event(BURST, 1);
  CHECK(stops(malformed));

  struct gin_message parts[GIN_BUNDLE_MESSAGES + 1];
  for (int i = 0; i <= GIN_BUNDLE_MESSAGES; i++) parts[i] = arrival;
  seed_bundle(parts, GIN_BUNDLE_MESSAGES * sizeof parts[0]);
  CHECK(goes_on(0) && barrier_round() == 1);
  const size_t sizes[] = {0, 2 * sizeof parts[0] - 1, sizeof parts};
  for (size_t i = 0; i < sizeof sizes / sizeof sizes[0]; i++) {
    seed_bundle(parts, sizes[i]);
    CHECK(stops(malformed) && barrier_round() == 0);
  }
  seed_message(OFFER, (struct gin_message){.kind = GIN_BUNDLE}, sizeof parts[0]);
  CHECK(stops(malformed));

  /* The arrival behind a bad part does not count. */
  const uint16_t kinds[] = {0, GIN_STOP, GIN_BUNDLE};
  for (size_t i = 0; i < sizeof kinds / sizeof kinds[0]; i++) {
    parts[0].kind = kinds[i];
    seed_bundle(parts, 2 * sizeof parts[0]);
    CHECK(stops(malformed) && barrier_round() == 0);
  }
}

void fuzz_make_seeds(void) {
  seed_valid_traffic();
  seed_refusals();
  seed_malformed_messages();
}
