/*
 * What follows the fence in a GIN barrier: meet_far of gin_barrier.hpp, and lib/gin/arrival.c. Ranks that are each an
 * LSA team pass it for ever. This follows one of them and its proxy, with FAR other members whose arrivals come in any
 * order.
 */
#include "common.pml"

hidden byte all_have_arrived, arrival_is_counted, i;

/* cclGinFarBarrier. */
byte latest[FAR];
byte arrived[2];
byte passed;

/* The latest round that this rank has arrived at, and each other member. */
byte own_round;
byte rounds[FAR];

/* The network, with a bit for each round whose arrival is under way. */
byte under_way[FAR];

#ifdef BROKEN_ONE_COUNT
#define COUNT(round) arrived[0]
#else
#define COUNT(round) arrived[(round) % 2]
#endif

#ifdef BROKEN_ONE_STEP
#define STEPS 1
#else
#define STEPS 2
#endif

#define IS_UNDER_WAY(round) (under_way[_pid] & 1 << WRAP(round))

/* gin_arrival_note. */
inline note(round) {
  d_step {
    IS_UNDER_WAY(round);
    under_way[_pid] = under_way[_pid] & ~(1 << WRAP(round));
    EACH(i, STEPS) {
      if
      :: !HAS_REACHED(latest[_pid], round) ->
         latest[_pid] = WRAP(latest[_pid] + 1);
         COUNT(latest[_pid])++;
         if
         :: COUNT(latest[_pid]) >= FAR -> COUNT(latest[_pid]) = 0; passed = latest[_pid]
         :: else
         fi
      :: else
      fi
    };
    CLAIM(arrival_is_counted, HAS_REACHED(latest[_pid], round))
  }
}

/* A member goes on once this rank has arrived at its round. At most two later arrivals overtake one. */
active [FAR] proctype member() {
  do
  :: d_step {
       HAS_REACHED(own_round, rounds[_pid]) && !IS_UNDER_WAY(rounds[_pid] - 2);
       rounds[_pid] = WRAP(rounds[_pid] + 1);
       under_way[_pid] = under_way[_pid] | 1 << rounds[_pid]
     }
  :: note(rounds[_pid])
  :: note(rounds[_pid] - 1)
  :: note(rounds[_pid] - 2)
  od
}

active proctype kernel() {
  do
  :: own_round = WRAP(own_round + 1);
     d_step {
       HAS_REACHED(passed, own_round);
       EACH(i, FAR) { CLAIM(all_have_arrived, HAS_REACHED(rounds[i], own_round)) };
       skip
     }
  od
}
