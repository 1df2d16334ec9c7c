#include "bootstrap/roster.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

/* With as many arrivals as ranks but one rank twice, the one that is missing is most likely the misnumbered one. */
enum { DUPLICATE_GRACE_MS = 3000 };

void ccl_roster_init(struct ccl_roster* roster) {
  *roster = (struct ccl_roster){.departed = -1, .next_beat = INT64_MAX, .duplicate = -1, .deadline = INT64_MAX};
}

void ccl_roster_free(struct ccl_roster* roster) {
  free(roster->seats);
  free(roster->records);
}

ncclResult_t ccl_roster_expect(struct ccl_roster* roster, int nranks, int timeout_ms, const char* remaining) {
  struct ccl_seat* seats = calloc((size_t)nranks, sizeof *seats);
  char* records = malloc((size_t)nranks * CCL_MAX_RECORD_BYTES);
  if (!seats || !records) {
    free(seats);
    free(records);
    return ccl_fail_memory("the bootstrap's hub");
  }
  for (int rank = nranks - 1; remaining && rank >= 0; rank--) {
    seats[rank].silence_ms = ccl_silence_ms(timeout_ms);
    if (remaining[rank]) continue;
    seats[rank].state = CCL_GONE;
    roster->departed = rank;
  }
  roster->seats = seats;
  roster->records = records;
  roster->nranks = nranks;
  roster->timeout_ms = timeout_ms;
  roster->next_beat = ccl_now_ms() + ccl_pulse_ms(timeout_ms);
  return ncclSuccess;
}

bool ccl_roster_awaits_ranks(const struct ccl_roster* roster) {
  for (int rank = 0; rank < roster->nranks; rank++) {
    if (roster->seats[rank].state == CCL_EXPECTED) return true;
  }
  return roster->nranks == 0;
}

/* Rank 0 hosts the hub, and may exit as soon as it hears: it hears last. */
static void broadcast(const struct ccl_roster* roster, enum ccl_message_type type, const void* body, size_t length) {
  for (int rank = roster->nranks - 1; rank >= 0; rank--) {
    if (roster->seats[rank].state == CCL_PRESENT)
      ccl_wire_send(roster->seats[rank].fd, type, roster->step, body, length);
  }
}

static void close_step(struct ccl_roster* roster) {
  for (int rank = 0; rank < roster->nranks; rank++) roster->seats[rank].heard = false;
  roster->heard = 0;
  roster->deadline = INT64_MAX;
  roster->step++;
}

static void fail_step(struct ccl_roster* roster, struct ccl_error cause) {
  roster->failure = cause;
  roster->failed_step = roster->step;
  broadcast(roster, CCL_FAILED, &cause, sizeof cause);
  close_step(roster);
}

static void fail_if_someone_left(struct ccl_roster* roster) {
  if (roster->heard == 0 || roster->departed < 0 || roster->stop.result != ncclSuccess) return;
  fail_step(roster, ccl_error_make(ncclRemoteError, "%s needs every rank, but rank %d has destroyed the communicator",
                                   roster->call, roster->departed));
}

void ccl_roster_stop(struct ccl_roster* roster, const struct ccl_error* cause) {
  if (roster->stop.result != ncclSuccess) return;
  roster->stop = *cause;
  broadcast(roster, CCL_STOP, cause, sizeof *cause);
}

void ccl_roster_lose(struct ccl_roster* roster, int rank) {
  if (roster->seats[rank].state != CCL_PRESENT) return;
  roster->seats[rank].state = CCL_GONE;
  const struct ccl_error death = ccl_wire_death(rank);
  ccl_roster_stop(roster, &death);
}

/* What is wrong with a HELLO in a way that dooms the whole job. */
static struct ccl_error misfit(struct ccl_roster* roster, const struct ccl_hello* hello) {
  if (hello->version != CCL_WIRE_VERSION) {
    return ccl_error_make(ncclInvalidUsage,
                          "rank %d speaks version %u of ccl's protocol, and the process that made the unique id "
                          "version %d; run the same release everywhere",
                          hello->rank, hello->version, CCL_WIRE_VERSION);
  }
  if (hello->nranks < 1 || hello->nranks > CCL_MAX_RANKS) {
    return ccl_error_make(ncclInvalidArgument, "rank %d passed nranks %d, but it must be from 1 to %d", hello->rank,
                          hello->nranks, CCL_MAX_RANKS);
  }
  if (hello->rank < 0 || hello->rank >= hello->nranks) {
    return ccl_error_make(ncclInvalidArgument, "a caller passed rank %d, but with nranks %d it must be from 0 to %d",
                          hello->rank, hello->nranks, hello->nranks - 1);
  }
  if (roster->nranks == 0) return ccl_error_capture(ccl_roster_expect(roster, hello->nranks, hello->timeout_ms, NULL));
  if (hello->nranks != roster->nranks) {
    return ccl_error_make(ncclInvalidArgument,
                          "rank %d passed nranks %d, but an earlier rank passed %d; pass the same on every rank",
                          hello->rank, hello->nranks, roster->nranks);
  }
  return (struct ccl_error){ncclSuccess, ""};
}

bool ccl_roster_admit(struct ccl_roster* roster, int fd, const struct ccl_hello* hello) {
  roster->arrivals++;
  if (hello->nranks > roster->most_expected && hello->nranks <= CCL_MAX_RANKS) roster->most_expected = hello->nranks;
  struct ccl_error answer = misfit(roster, hello);
  if (answer.result != ncclSuccess) {
    if (roster->step == 0) fail_step(roster, answer);
  } else if (roster->seats[hello->rank].state != CCL_EXPECTED) {
    roster->duplicate = hello->rank;
    answer = ccl_error_make(ncclInvalidUsage,
                            "rank %d has joined with this unique id before; give each caller its own rank, and "
                            "each initialization a new id",
                            hello->rank);
  }
  ccl_wire_send(fd, CCL_WELCOME, 0, &answer, sizeof answer);
  if (answer.result != ncclSuccess) return false;

  /* A member paces its pulses by its own timeout. */
  const int timeout_ms = hello->timeout_ms > roster->timeout_ms ? hello->timeout_ms : roster->timeout_ms;
  roster->seats[hello->rank] = (struct ccl_seat){
      .state = CCL_PRESENT, .fd = fd, .silence_ms = ccl_silence_ms(timeout_ms), .timeout_ms = hello->timeout_ms};
  if (roster->failure.result != ncclSuccess) {
    ccl_wire_send(fd, CCL_FAILED, roster->failed_step, &roster->failure, sizeof roster->failure);
  }
  if (roster->stop.result != ncclSuccess) ccl_wire_send(fd, CCL_STOP, 0, &roster->stop, sizeof roster->stop);
  return true;
}

static void take_record(struct ccl_roster* roster, int rank, const struct ccl_record* record, size_t bytes) {
  char call[CCL_CALL_NAME_BYTES];
  snprintf(call, sizeof call, "%.*s", CCL_CALL_NAME_BYTES - 1, record->call);
  if (roster->heard == 0) {
    memcpy(roster->call, call, sizeof call);
    roster->record_bytes = bytes;
    roster->first_heard = rank;
  } else if (strcmp(call, roster->call) != 0 || bytes != roster->record_bytes) {
    fail_step(roster, ccl_error_make(ncclInvalidUsage,
                                     "rank %d called %s while rank %d called %s; make collective calls in the same "
                                     "order on every rank",
                                     rank, call, roster->first_heard, roster->call));
    return;
  }
  memcpy(roster->records + (size_t)rank * bytes, record->data, bytes);
  roster->seats[rank].heard = true;
  const int64_t deadline = ccl_now_ms() + roster->seats[rank].timeout_ms;
  if (deadline < roster->deadline) {
    roster->deadline = deadline;
    roster->waited_ms = roster->seats[rank].timeout_ms;
  }
  if (++roster->heard == roster->nranks) {
    broadcast(roster, CCL_RECORDS, roster->records, (size_t)roster->nranks * bytes);
    roster->failure.result = ncclSuccess; /* All are in step again. */
    close_step(roster);
  }
  fail_if_someone_left(roster);
}

static bool answer_left(const struct ccl_roster* roster, int asker, const void* body, size_t length) {
  int32_t rank;
  if (length != sizeof rank) return false;
  memcpy(&rank, body, sizeof rank);
  if (rank < 0 || rank >= roster->nranks) return false;
  if (roster->seats[rank].state == CCL_GONE && roster->stop.result == ncclSuccess) {
    ccl_wire_send(roster->seats[asker].fd, CCL_LEFT, 0, &rank, sizeof rank);
  }
  return true;
}

bool ccl_roster_receive(struct ccl_roster* roster, int rank, const struct ccl_header* header, const void* body) {
  /* What belongs to a step that has failed already is dropped. */
  const bool current = header->step == roster->step && !roster->seats[rank].heard;
  struct ccl_error error;
  roster->seats[rank].silent_ms = 0;
  switch (header->type) {
    case CCL_PULSE: ccl_wire_send(roster->seats[rank].fd, CCL_PULSE, 0, NULL, 0); return true;
    case CCL_RECORD:
      if (header->length < CCL_CALL_NAME_BYTES) return false;
      if (current) take_record(roster, rank, body, header->length - CCL_CALL_NAME_BYTES);
      return true;
    case CCL_FAILED:
    case CCL_STOP:
      if (!ccl_wire_failure(body, header->length, &error)) return false;
      if (header->type == CCL_STOP) ccl_roster_stop(roster, &error);
      if (header->type == CCL_FAILED && current) fail_step(roster, error);
      return true;
    case CCL_LEFT: return answer_left(roster, rank, body, header->length);
    case CCL_BYE:
      roster->seats[rank].state = CCL_GONE;
      if (roster->departed < 0 || rank < roster->departed) roster->departed = rank;
      fail_if_someone_left(roster);
      return false;
    default: return false;
  }
}

enum { NAMED_RANKS = 16, ABSENT_BYTES = NAMED_RANKS * sizeof "4095," + sizeof " and 4080 more" };

static void list_absent(const struct ccl_roster* roster, char* list) {
  int named = 0;
  size_t used = 0;
  for (int rank = 0; rank < roster->nranks && named < NAMED_RANKS; rank++) {
    if (roster->seats[rank].heard) continue;
    used += (size_t)snprintf(list + used, ABSENT_BYTES - used, "%s%d", named++ ? ", " : "", rank);
  }
  const int rest = roster->nranks - roster->heard - named;
  if (rest > 0) snprintf(list + used, ABSENT_BYTES - used, " and %d more", rest);
}

static void time_step(struct ccl_roster* roster, int64_t now) {
  const bool misnumbered = roster->step == 0 && roster->duplicate >= 0 && roster->arrivals >= roster->nranks;
  if (misnumbered && roster->deadline > now + DUPLICATE_GRACE_MS) roster->deadline = now + DUPLICATE_GRACE_MS;
  if (now < roster->deadline) return;

  char absent[ABSENT_BYTES] = "";
  list_absent(roster, absent);
  const char* behind =
      "; an earlier collective call failed too, and a rank that skipped it is one call behind for good: have it make "
      "that call, or make a new communicator";
  const char* plural = roster->nranks - roster->heard > 1 ? "s" : "";
  if (misnumbered) {
    fail_step(roster,
              ccl_error_make(ncclInvalidUsage, "two callers passed rank %d, and none rank%s %s; give each its own",
                             roster->duplicate, plural, absent));
  } else {
    fail_step(roster,
              ccl_error_make(ncclTimeout, "%s waited %d ms (CCL_TIMEOUT_MS) in vain for rank%s %s%s", roster->call,
                             roster->waited_ms, plural, absent, roster->failure.result == ncclSuccess ? "" : behind));
  }
}

/* The silent member is told too, in case it wakes: now, or else when it comes. */
static void give_up_on(struct ccl_roster* roster, int rank) {
  struct ccl_seat* seat = &roster->seats[rank];
  const struct ccl_error silence = ccl_wire_silence(rank, seat->silence_ms);
  ccl_roster_stop(roster, &silence);
  if (seat->state != CCL_PRESENT) return;
  seat->state = CCL_GONE;
  shutdown(seat->fd, SHUT_RDWR);
}

/* A beat that comes late counts once. */
static void beat(struct ccl_roster* roster, int64_t now) {
  const int beat_ms = ccl_pulse_ms(roster->timeout_ms);
  roster->next_beat = now + beat_ms;
  for (int rank = 0; rank < roster->nranks; rank++) {
    struct ccl_seat* seat = &roster->seats[rank];
    if (seat->state == CCL_GONE || seat->silence_ms == 0) continue;
    if (seat->silent_ms >= seat->silence_ms) give_up_on(roster, rank);
    seat->silent_ms += beat_ms;
  }
}

void ccl_roster_tick(struct ccl_roster* roster) {
  const int64_t now = ccl_now_ms();
  if (roster->heard > 0) time_step(roster, now);
  if (now >= roster->next_beat) beat(roster, now);
}

void ccl_roster_hand_over(struct ccl_roster* roster, int own_rank) {
  char remaining[CCL_MAX_RANKS];
  for (int rank = 0; rank < roster->nranks; rank++) {
    remaining[rank] = (char)(rank != own_rank && roster->seats[rank].state != CCL_GONE);
  }
  broadcast(roster, CCL_HANDOVER, remaining, (size_t)roster->nranks);
}
