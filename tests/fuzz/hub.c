/*
 * What a hub reads. An input is a script for callers that have the secret, and for strangers.
 *
 * Strangers are told nothing, few are kept, and none outlives a wrong header. The script runs again without them, and
 * the callers must get the very same bytes, all of them in well-formed messages.
 */
#include "bootstrap/hub.h"

#include <stdlib.h>
#include <string.h>

#include "fuzz/sockets.h"

enum { CALLERS = 6, STRANGERS = 4, MAX_CALLS = 32, KEPT_STRANGERS = 64, TIMEOUT_MS = 5000 };
enum event { JOIN, SPEAK, HANG_UP, WAIT, INTRUDE, BABBLE, RETREAT, CROWD, EVENTS };

struct greeting {
  struct ccl_header header;
  struct ccl_hello hello;
};

static const struct ccl_header hello_header = {CCL_WIRE_MAGIC, CCL_HELLO, 0, sizeof(struct ccl_hello)};
static const struct ccl_secret secret = {"the hub's secret"};

static struct scene {
  struct input script;
  bool is_meeting;
  bool with_strangers;
  struct fake_socket* callers[CALLERS];
  struct fake_socket* strangers[STRANGERS];
  struct fake_socket* calls[MAX_CALLS + 1];
  int call_count;
  bool is_stranger[MAX_SOCKETS];
  int stranger_count;
  int turns_after_end;
} scene;

/* What the callers got, one after another; and how many messages of each type that was. */
static struct bytes transcript;
static int heard[CCL_PULSE + 1];

static struct fake_socket* join(struct ccl_hello hello) {
  struct fake_socket* socket = scene.calls[scene.call_count++] = network_call();
  hello.secret = secret;
  append(&socket->incoming, &(struct greeting){hello_header, hello}, sizeof(struct greeting));
  return socket;
}

static struct fake_socket* intrude(void) {
  if (!scene.with_strangers || scene.stranger_count == 3 * KEPT_STRANGERS) return NULL;
  scene.stranger_count++;
  scene.is_stranger[network.count] = true;
  return network_call();
}

static void babble(struct fake_socket* stranger, struct input words) {
  struct bytes* said = &stranger->incoming;
  append(said, words.next, words.left);
  uint8_t* guess = said->size >= sizeof hello_header + sizeof secret ? said->data + sizeof hello_header : NULL;
  if (guess && memcmp(guess, &secret, sizeof secret) == 0) guess[sizeof secret - 1] ^= 1;
}

static void check_strangers(void) {
  int kept = 0;
  for (int i = 0; i < network.count; i++) {
    const struct fake_socket* socket = &network.sockets[i];
    if (!scene.is_stranger[i]) continue;
    CHECK(socket->sent.size == 0);
    kept += socket->is_open;
    struct ccl_header header;
    if (!socket->is_open || socket->incoming.size < sizeof header) continue;
    memcpy(&header, socket->incoming.data, sizeof header);
    CHECK(header.magic == CCL_WIRE_MAGIC && header.type == CCL_HELLO && header.length == hello_header.length);
    CHECK(socket->incoming.size < sizeof(struct greeting));
  }
  CHECK(kept <= KEPT_STRANGERS);
}

/* A meeting ends by itself once a caller has come, all have gone and their time is over. */
static bool wind_up(void) {
  if (!scene.is_meeting) return false;
  CHECK(scene.turns_after_end++ < 3);
  if (scene.call_count == 0) join((struct ccl_hello){.version = CCL_WIRE_VERSION, .nranks = 1});
  for (int i = 0; i < scene.call_count; i++) scene.calls[i]->has_ended = true;
  fuzz_now_ns += (int64_t)INT32_MAX * 1000000;
  return true;
}

static bool play_event(void) {
  struct input* script = &scene.script;
  check_strangers();
  if (script->left == 0) return wind_up();
  const enum event event = take_8(script) % EVENTS;
  const uint8_t who = take_8(script);
  struct fake_socket** caller = &scene.callers[who % CALLERS];
  struct fake_socket** stranger = &scene.strangers[who % STRANGERS];
  struct input words = take_part(script, take_16(script));
  if (event == JOIN && scene.call_count < MAX_CALLS) {
    struct ccl_hello hello;
    take(&words, &hello, sizeof hello);
    *caller = join(hello);
  }
  if (event == SPEAK && *caller) append(&(*caller)->incoming, words.next, words.left);
  if (event == HANG_UP && *caller) (*caller)->has_ended = true;
  if (event == WAIT) fuzz_now_ns += (int64_t)who * 100 * 1000000;
  if (event == INTRUDE) *stranger = intrude();
  if ((event == INTRUDE || event == BABBLE) && *stranger) babble(*stranger, words);
  if (event == RETREAT && *stranger) (*stranger)->has_ended = true;
  for (int i = 0; event == CROWD && i < who; i++) intrude();
  return true;
}

static void check_answers(struct input answers) {
  for (bool is_first = true; answers.left > 0; is_first = false) {
    struct ccl_header header;
    CHECK(answers.left >= sizeof header);
    take(&answers, &header, sizeof header);
    const struct input body = take_part(&answers, header.length);
    CHECK(header.magic == CCL_WIRE_MAGIC && body.left == header.length && is_first == (header.type == CCL_WELCOME));
    struct ccl_error error;
    switch (header.type) {
      case CCL_WELCOME:
      case CCL_FAILED:
      case CCL_STOP:
        CHECK(ccl_error_decode(body.next, body.left, &error) && body.next[body.left - 1] == '\0');
        CHECK(is_first || error.result != ncclSuccess);
        break;
      case CCL_RECORDS: CHECK(body.left <= (size_t)scene.call_count * CCL_MAX_RECORD_BYTES); break;
      case CCL_LEFT: CHECK(body.left == sizeof(int32_t)); break;
      case CCL_PULSE: CHECK(body.left == 0); break;
      default: CHECK(header.type == CCL_HANDOVER && answers.left == 0);
    }
    heard[header.type]++;
  }
}

static struct bytes play(struct input script, bool with_strangers) {
  const int nranks = take_8(&script) % CALLERS;
  scene = (struct scene){.script = script, .is_meeting = nranks == 0, .with_strangers = with_strangers};
  network.on_idle = play_event;
  union ccl_address address = {.v4.sin_family = AF_INET};
  int listener;
  CHECK(ccl_listen(&address, &listener) == ncclSuccess);
  if (scene.is_meeting) {
    CHECK(ccl_hub_start_meeting(listener, &secret) == ncclSuccess);
  } else {
    struct ccl_hub* hub;
    const struct ccl_hello host = {secret, CCL_WIRE_VERSION, 0, nranks, TIMEOUT_MS};
    CHECK(ccl_hub_start(listener, &host, NULL, &hub) == ncclSuccess);
    ccl_hub_close(hub);
    ccl_close(&listener);
  }
  check_strangers();

  struct bytes all = {0};
  memset(heard, 0, sizeof heard);
  for (int i = 0; i < scene.call_count; i++) {
    const struct bytes* sent = &scene.calls[i]->sent;
    check_answers((struct input){sent->data, sent->size});
    append(&all, sent->data, sent->size);
  }
  network_reset();
  return all;
}

void fuzz_run(struct input input) {
  free(transcript.data);
  transcript = play(input, true);
  if (scene.stranger_count == 0) return;
  const struct bytes alone = play(input, false);
  CHECK(alone.size == transcript.size && (alone.size == 0 || memcmp(alone.data, transcript.data, alone.size) == 0));
  free(alone.data);
}

static void seed_event(enum event event, int who, const void* words, size_t size) {
  seed_8(event);
  seed_8((unsigned)who);
  seed_16(size);
  seed_add(words, size);
}

static void seed_join(int who, int rank, int nranks) {
  const struct ccl_hello hello = {
      .version = CCL_WIRE_VERSION, .rank = rank, .nranks = nranks, .timeout_ms = TIMEOUT_MS};
  seed_event(JOIN, who, &hello, sizeof hello);
}

static void seed_message(int who, enum ccl_message_type type, uint32_t step, const void* body, uint32_t length) {
  seed_event(SPEAK, who, &(struct ccl_header){CCL_WIRE_MAGIC, type, step, length}, sizeof(struct ccl_header));
  seed_event(SPEAK, who, body, length);
}

static void seed_record(int who, uint32_t step, const char* four_bytes) {
  struct ccl_record record = {.call = "a call"};
  memcpy(record.data, four_bytes, 4);
  seed_message(who, CCL_RECORD, step, &record, CCL_CALL_NAME_BYTES + 4);
}

/* Two ranks, at a meeting or at a communicator's hub. */
static void seed_pair(bool is_meeting) {
  seed_8(is_meeting ? 0 : 2);
  for (int rank = 0; rank < 2; rank++) seed_join(rank, rank, 2);
}

static bool was_said(const char* words) { return memmem(transcript.data, transcript.size, words, strlen(words)); }

void fuzz_make_seeds(void) {
  const struct ccl_error error = {ncclSystemError, "a mishap"};
  for (int is_meeting = 0; is_meeting < 2; is_meeting++) {
    seed_pair(is_meeting);
    seed_record(1, 0, "efgh");
    seed_event(INTRUDE, 0, &(struct greeting){hello_header, {secret, CCL_WIRE_VERSION, 0, 2, 1}}, 20);
    seed_event(BABBLE, 0, secret.bytes + 4, 12);
    seed_event(BABBLE, 0, "sixteen more....", 16);
    seed_event(CROWD, KEPT_STRANGERS + 2, NULL, 0);
    seed_record(0, 0, "abcd");
    seed_message(1, CCL_BYE, 0, NULL, 0);
    seed_message(0, CCL_LEFT, 0, &(int32_t){1}, sizeof(int32_t));
    seed_run();
    CHECK(was_said("abcdefgh") && heard[CCL_LEFT] == 1 && heard[CCL_STOP] == 0 && heard[CCL_HANDOVER] == !is_meeting);

    seed_pair(is_meeting);
    seed_message(0, CCL_FAILED, 0, &error, sizeof error);
    seed_message(1, CCL_STOP, 0, &error, sizeof error);
    seed_run();
    CHECK(was_said(error.text) && heard[CCL_FAILED] == 2 && heard[CCL_STOP] == 2);

    seed_pair(is_meeting);
    seed_event(INTRUDE, 0, &(struct ccl_header){CCL_WIRE_MAGIC, CCL_RECORD, 0, 100}, sizeof(struct ccl_header));
    seed_event(RETREAT, 0, NULL, 0);
    seed_join(2, 1, 2);
    seed_record(0, 0, "abcd");
    seed_event(WAIT, 255, NULL, 0);
    seed_event(HANG_UP, 1, NULL, 0);
    seed_run();
    CHECK(was_said("has joined with this unique id before") && was_said("rank 1 is lost"));

    /* However long each wait is, it counts as one beat. */
    const int beats = TIMEOUT_MS / ccl_pulse_ms(TIMEOUT_MS);
    for (int waits = beats; waits <= beats + 1; waits++) {
      seed_pair(is_meeting);
      for (int i = 0; i < waits; i++) {
        seed_message(0, CCL_PULSE, 0, NULL, 0);
        seed_event(WAIT, 255, NULL, 0);
      }
      seed_message(0, CCL_BYE, 0, NULL, 0);
      seed_run();
      CHECK(heard[CCL_PULSE] == waits && was_said("rank 1 is lost: it was silent for 5000 ms") == (waits > beats));
    }
  }
}
