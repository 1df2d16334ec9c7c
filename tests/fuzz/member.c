/*
 * What a rank reads from its hubs. An input is the bytes of each connection that the rank makes.
 *
 * A step that succeeds gives the records of a RECORDS message, a failure or a stop has a cause, and the rank never
 * waits once its connection has ended.
 */
#include "bootstrap/member.h"

#include <stdlib.h>
#include <string.h>

#include "fuzz/sockets.h"

enum { MOST_RANKS = 4, STEPS = 3, RECORD_BYTES = 128 };

static struct input connections;

static struct outcome {
  int steps;
  int connections;
  bool has_split;
  bool knows_who_left;
  struct ccl_error stop;
} outcome;

static bool on_connect(struct fake_socket* socket, const union ccl_address* address) {
  (void)address;
  const struct input bytes = take_part(&connections, take_16(&connections));
  append(&socket->incoming, bytes.next, bytes.left);
  socket->has_ended = true;
  outcome.connections++;
  return bytes.left > 0;
}

static void check_failure(const struct ccl_error* error) {
  CHECK(error->result > ncclSuccess && error->result < ncclNumResults && error->result != ncclInProgress);
  CHECK(memchr(error->text, '\0', sizeof error->text));
}

static void on_stop(void* context, const struct ccl_error* cause, ncclResult_t elsewhere) {
  (void)context;
  CHECK(elsewhere != ncclSuccess);
  check_failure(cause);
  if (outcome.stop.result == ncclSuccess) outcome.stop = *cause;
}

void __wrap_ccl_cond_wait_ms(pthread_cond_t* cond, pthread_mutex_t* mutex, int ms) {
  (void)cond, (void)mutex, (void)ms;
  CHECK(!"a rank whose connection has ended waits for nothing");
}

static void gather(struct ccl_bootstrap* member, struct input input) {
  const char record[RECORD_BYTES] = "";
  const size_t length = (size_t)member->self.nranks * sizeof record;
  struct {
    struct ccl_header header;
    char records[MOST_RANKS * RECORD_BYTES];
  } message = {{CCL_WIRE_MAGIC, CCL_RECORDS, member->step, (uint32_t)length}, ""};
  char* all = NULL;
  const struct ccl_error error =
      ccl_error_capture(ccl_bootstrap_gather(member, "a call", ncclSuccess, record, sizeof record, &all));
  if (error.result != ncclSuccess) {
    check_failure(&error);
    CHECK(!all);
    return;
  }
  CHECK(all);
  memcpy(message.records, all, length);
  CHECK(memmem(input.next, input.left, &message, sizeof message.header + length));
  free(all);
  outcome.steps++;
}

void fuzz_run(struct input input) {
  static const atomic_bool aborting;
  const struct ccl_bootstrap_owner owner = {.timeout_ms = 1000, .aborting = &aborting, .on_stop = on_stop};
  const int nranks = take_8(&input) % MOST_RANKS + 1;
  const int rank = take_8(&input) % nranks;
  const bool at_meeting = take_8(&input) % 2;
  connections = input;
  outcome = (struct outcome){0};
  network.on_connect = on_connect;

  struct ccl_bootstrap* member;
  CHECK(ccl_member_new(rank, nranks, &owner, &member) == ncclSuccess);
  union ccl_address address = {.v4.sin_family = AF_INET};
  if (!at_meeting) {
    CHECK(ccl_listen(&address, &member->listener) == ncclSuccess);
    member->addresses = calloc(MOST_RANKS, sizeof address);
    CHECK(member->addresses);
    for (int i = 0; i < nranks; i++) member->addresses[i] = address;
  }
  if (ccl_member_connect(member, &address, member->owner.aborting) == ncclSuccess) {
    struct ccl_bootstrap* child = NULL;
    outcome.has_split = at_meeting && ccl_bootstrap_split(member, "a split", 0, 0, 0, &owner, &child) == ncclSuccess;
    CHECK(outcome.has_split == (child != NULL));
    if (child) CHECK(child->self.rank < child->self.nranks && child->self.nranks <= nranks);
    ccl_bootstrap_close(child);
    for (int step = 0; step < STEPS; step++) gather(member, input);
    outcome.knows_who_left = ccl_bootstrap_has_left(member, 0);
    for (int absent = nranks; absent < 2 * MOST_RANKS; absent++) CHECK(!member->has_left[absent]);
  }
  ccl_bootstrap_close(member);
  network_reset();
}

static struct bytes stream;

static void seed_message(enum ccl_message_type type, uint32_t step, const void* body, size_t length) {
  append(&stream, &(struct ccl_header){CCL_WIRE_MAGIC, type, step, (uint32_t)length}, sizeof(struct ccl_header));
  append(&stream, body, length);
}

static void seed_welcome(void) { seed_message(CCL_WELCOME, 0, &(struct ccl_error){0}, sizeof(struct ccl_error)); }

static void seed_hang_up(void) {
  seed_16(stream.size);
  seed_add(stream.data, stream.size);
  stream.size = 0;
}

static void seed_rank(int rank, int nranks, bool at_meeting) {
  seed_8((unsigned)nranks - 1);
  seed_8((unsigned)rank);
  seed_8(at_meeting);
  seed_welcome();
}

/* Whether rank 0 of 2 gets its child, if the hub gives these as its own colour and as the other's rank. */
static bool seed_split(int32_t color, int32_t other) {
  /* As in step.c. */
  const struct {
    int32_t color, key, parent_rank;
    union ccl_address address;
    struct ccl_secret secret;
  } applications[2] = {{.color = color, .address.v4.sin_family = AF_INET},
                       {.color = color, .parent_rank = other, .address.v4.sin_family = AF_INET}};
  seed_rank(0, 2, true);
  seed_message(CCL_RECORDS, 0, applications, sizeof applications);
  seed_message(CCL_RECORDS, 1, NULL, 0);
  seed_message(CCL_RECORDS, 2, NULL, 0);
  seed_hang_up();
  seed_welcome();
  seed_hang_up();
  seed_run();
  return outcome.has_split;
}

void fuzz_make_seeds(void) {
  const char records[MOST_RANKS * RECORD_BYTES] = "records";
  const struct ccl_error error = {ncclSystemError, "a mishap"};
  seed_rank(1, MOST_RANKS, false);
  seed_message(CCL_RECORDS, 0, records, sizeof records);
  seed_message(CCL_PULSE, 0, NULL, 0);
  seed_message(CCL_FAILED, 1, &error, sizeof error);
  seed_message(CCL_RECORDS, 2, records, sizeof records);
  seed_message(CCL_LEFT, 0, &(int32_t){0}, sizeof(int32_t));
  seed_message(CCL_STOP, 0, &error, sizeof error);
  seed_hang_up();
  seed_run();
  CHECK(outcome.steps == 2 && outcome.knows_who_left && outcome.stop.result == error.result);

  /* A FAILED or a STOP that claims success is malformed. The first has the size of the records. */
  for (int type = CCL_FAILED; type <= CCL_STOP; type++) {
    seed_rank(1, MOST_RANKS, false);
    seed_message(type, 0, &(struct ccl_error){0}, sizeof error);
    seed_hang_up();
    seed_run();
    CHECK(outcome.steps == 0 && strstr(outcome.stop.text, "rank 0 is lost"));
  }

  /* Rank 2 does not answer, so rank 1 takes over. */
  seed_rank(1, 3, false);
  seed_message(CCL_HANDOVER, 0, "\0\1\1", 3);
  seed_hang_up();
  seed_hang_up();
  seed_welcome();
  seed_hang_up();
  seed_run();
  CHECK(outcome.connections == 3 && strstr(outcome.stop.text, "rank 1 is lost"));

  CHECK(seed_split(0, 1));
  CHECK(!seed_split(0, INT32_MIN) && !seed_split(1, 1));
}
