/* What a hub decides: who is a member, how each step ends, and when the communicator stops. */
#pragma once

#include "bootstrap/wire.h"

struct ccl_seat {
  enum { CCL_EXPECTED, CCL_PRESENT, CCL_GONE } state;
  int fd;
  /* Whether the member has contributed to the open step. */
  bool heard;
  /* For how long it has said nothing, in whole beats, and for how long it may. That counts from its arrival, or from
   * the hand-over that it is to follow. */
  int64_t silent_ms;
  int silence_ms;
  /* How long it waits in a step. */
  int timeout_ms;
};

struct ccl_roster {
  /* 0 until a meeting point has had its first member. */
  int nranks;
  int timeout_ms;
  struct ccl_seat* seats;
  /* The lowest rank that has left, or -1. */
  int departed;
  /* When to count the members' silence next. */
  int64_t next_beat;

  /* The step to be decided next. Only one is ever open, since no member runs ahead of an undecided step. */
  uint32_t step;
  int heard;
  int first_heard;
  char call[CCL_CALL_NAME_BYTES];
  size_t record_bytes;
  char* records;
  /* When the first of those who wait loses patience, and after how long. */
  int64_t deadline;
  int waited_ms;

  /* Members that come later are told these too. */
  struct ccl_error failure;
  uint32_t failed_step;
  struct ccl_error stop;

  /* How many have come with the secret, how many any of them expects, and a rank that came twice, or -1. */
  int arrivals;
  int most_expected;
  int duplicate;
};

void ccl_roster_init(struct ccl_roster* roster);
void ccl_roster_free(struct ccl_roster* roster);

/* Makes room for the ranks. `remaining` is NULL for all of them, or a HANDOVER's body. */
ncclResult_t ccl_roster_expect(struct ccl_roster* roster, int nranks, int timeout_ms, const char* remaining);

/* Whether a rank is yet to connect. */
bool ccl_roster_awaits_ranks(const struct ccl_roster* roster);

/* Answers a HELLO whose secret is right. Returns whether the sender is now a member. */
bool ccl_roster_admit(struct ccl_roster* roster, int fd, const struct ccl_hello* hello);

/* Acts on a member's message. Returns false after its last one, be that a BYE or something malformed. */
bool ccl_roster_receive(struct ccl_roster* roster, int rank, const struct ccl_header* header, const void* body);

/* Notes that a member's connection has ended, which stops the communicator unless it said BYE. */
void ccl_roster_lose(struct ccl_roster* roster, int rank);

void ccl_roster_stop(struct ccl_roster* roster, const struct ccl_error* cause);

/* Fails the open step if its deadline has passed, and stops the communicator if a member has been silent too long. */
void ccl_roster_tick(struct ccl_roster* roster);

void ccl_roster_hand_over(struct ccl_roster* roster, int own_rank);
