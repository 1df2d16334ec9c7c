/*
 * The LSA barrier of lsa_barrier.hpp and lsa_server.hpp. RANKS coops of THREADS threads pass it for ever, by any series
 * of `sync`, `arrive` and `wait` that is allowed. Any wait may time out, any number of times.
 */
#define ROUND_BITS 2
#include "common.pml"

hidden byte all_have_arrived, round_counts_barriers, i;

mtype = { SYNC, ARRIVE, WAIT };

typedef Rank {
  /* cclBarrier, by member. */
  byte arrivals[RANKS];
  byte round[RANKS];
  bool open[RANKS];

  /* The coop: its call, the threads in its own barrier, and their vote. */
  mtype call;
  byte asleep;
  bool failed;

  /* The caller's own count, which only the claims compare with the barrier's. */
  byte begun;
  bool is_over = true
};
Rank ranks[RANKS];

#define RANK (_pid / THREADS)
#define THREAD (_pid % THREADS)
#define MINE ranks[RANK]

/* A thread knows the round, and whether it is open, from the progress of its first member. */
#define ROUND MINE.round[THREAD]
#ifdef BROKEN_RETRY_ARRIVES_AGAIN
#define IS_OPEN false
#else
#define IS_OPEN MINE.open[THREAD]
#endif

#if defined(BROKEN_EQUAL_ROUNDS)
#define HAS_ARRIVED (member == RANK || MINE.arrivals[member] == ROUND)
#elif defined(BROKEN_UNSIGNED_ROUNDS)
#define HAS_ARRIVED (member == RANK || MINE.arrivals[member] >= ROUND)
#else
#define HAS_ARRIVED (member == RANK || HAS_REACHED(MINE.arrivals[member], ROUND))
#endif

/* coop.sync. The last thread to come runs `step` for the whole coop. */
#define COOP_SYNC(step) \
  MINE.asleep = MINE.asleep | 1 << THREAD; \
  if \
  :: MINE.asleep == (1 << THREADS) - 1 -> MINE.asleep = 0; step \
  :: else \
  fi; \
  (MINE.asleep & 1 << THREAD) == 0

inline begin_call() {
  MINE.failed = false;
  if
  :: MINE.call = SYNC
  :: MINE.call = ARRIVE
  :: !MINE.is_over -> MINE.call = WAIT
  fi;
  MINE.begun = WRAP(MINE.begun + MINE.is_over);
  MINE.is_over = false
}

inline end_call() {
  d_step {
    MINE.is_over = MINE.call != ARRIVE && !MINE.failed;
    MINE.call = 0;
    EACH(i, RANKS) {
      CLAIM(all_have_arrived, !MINE.is_over || WRAP(ranks[i].begun - MINE.begun) <= 1);
      CLAIM(round_counts_barriers, MINE.round[i] == MINE.begun)
    };
    skip
  }
}

inline set_open(value) {
  d_step {
    EACH(i, RANKS) { MINE.open[i] = (i % THREADS == THREAD -> value : MINE.open[i]) };
    skip
  }
}

/* One store of announce or announce_to_rest. */
inline tell() {
  MINE.round[member] = WRAP(ROUND + (member == THREAD));
  ranks[member].arrivals[RANK] = ROUND;
  member = member + THREADS;
  if
  :: member >= RANKS -> member = THREAD; tells = false
  :: else
  fi
}

inline start() {
  COOP_SYNC(begin_call());
  tells = MINE.call != WAIT && !IS_OPEN;
  member = THREAD
}

#define LOOKS (!tells && MINE.call != ARRIVE && member < RANKS)

active [RANKS * THREADS] proctype thread() {
  byte member;
  bool tells, missing;

  atomic { start() }
  do
  :: d_step { tells; tell() }
  :: d_step { LOOKS && HAS_ARRIVED; member = member + THREADS }
  /* A timed wait gives up on a member, and still looks for the rest. */
  :: d_step { LOOKS && !HAS_ARRIVED; missing = true; member = member + THREADS }
  /* An untimed one does not, and so can show a hang. */
  :: atomic { LOOKS && !HAS_ARRIVED; HAS_ARRIVED; member = member + THREADS }
  :: atomic {
       !tells && !LOOKS;
       member = 0;
       MINE.failed = MINE.failed || missing;
#ifdef BROKEN_ONLY_FAILING_THREADS_REOPEN
       set_open(missing || MINE.call == ARRIVE);
       missing = false;
       COOP_SYNC(end_call());
#else
       missing = false;
       COOP_SYNC(end_call());
       set_open(!MINE.is_over);
#endif
       start()
     }
  od
}
