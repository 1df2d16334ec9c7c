/*
 * The workspace of the collectives within an LSA team: rounds.hpp, wire.hpp, words.hpp and direct.hpp. RANKS members
 * make calls for ever, in any order, with member 0 as the root. They choose from the set ALGORITHMS, and from all kinds
 * unless TWO_KINDS is defined. A call may time out in any round, any number of times.
 *
 * In place of data, a slot holds a tag that names its call and part. Its reader clears the tag, so 0 means that the
 * slot may be written again. Flags and stamps are never cleared, and only they steer the protocol.
 */
#include "common.pml"

#define ONE_SHOT 1
#define TWO_SHOT 2
#define DIRECT 4

/* A staged call has one chunk, or enough of them to use a bank again. */
#define MOST_CHUNKS 3
#define RESTAMP_ROUNDS 4

hidden byte header_is_current, line_is_free, word_is_current, stage_is_free, chunk_is_current;
hidden byte arrays_are_lent, output_is_whole, i;

mtype = { ALL_REDUCE, REDUCE, REDUCE_SCATTER, BROADCAST, ALL_GATHER, GATHER, SCATTER, ALL_TO_ALL };

/* By parity. The first member to begin a call chooses it, and the last clears it. `takers` has a bit for each. */
typedef Call { mtype kind; byte algorithm, chunks, takers };
Call calls[2];

/* A header's `flag` is two bits of the round, and a line's is all of them. */
typedef Slot { byte flag, tag; bool has_places };
typedef Rank {
  /* By AT(bank, sender). */
  Slot headers[2 * RANKS];
  Slot lines[2 * RANKS];
  /* By AT(bank, reader). All receivers read one staged output, and each clears a tag of its own. */
  byte inputs[2 * RANKS];
  byte outputs[2 * RANKS];
  /* The caller's arrays: the call that they are lent to, and how many members have yet to store a result there. */
  byte lent, stored
};
Rank ranks[RANKS];

#define MINE ranks[_pid]
#define AT(bank, member) ((bank) % 2 * RANKS + (member))
#define HEADER(sender) MINE.headers[AT(round, sender)]
#define TAG(part) (1 + parity + 2 * (part))

#ifdef BROKEN_ONE_BIT_FLAG
#define FLAG(round) ((round) & 1)
#else
#define FLAG(round) ((round) & 3)
#endif

#ifdef BROKEN_ONE_BANK_OF_LINES
#define LINE(round, sender) lines[AT(0, sender)]
#else
#define LINE(round, sender) lines[AT(round, sender)]
#endif

#ifdef BROKEN_ONE_BANK_OF_CHUNKS
#define STAGE(chunk, reader) AT(0, reader)
#else
#define STAGE(chunk, reader) AT(chunk, reader)
#endif

/* route.hpp, and the two functions at the top of direct.hpp. */
#define SENDS(member) ((member) == 0 || (kind != BROADCAST && kind != SCATTER))
#define RECEIVES(member) ((member) == 0 || (kind != REDUCE && kind != GATHER))
#define REDUCES (kind == ALL_REDUCE || kind == REDUCE || kind == REDUCE_SCATTER)
#define SCATTERS (kind == REDUCE_SCATTER || kind == SCATTER || kind == ALL_TO_ALL)
#define GATHERS (kind == ALL_GATHER || kind == GATHER || kind == ALL_TO_ALL)
#define EXCHANGES (REDUCES || !SCATTERS)
#define READS_PEERS (REDUCES || SCATTERS || !GATHERS)

/* direct_collective::run. Its step 0 follows the call's first round. */
#define STEP (passed - 1)
#define EXCHANGE_LAG (READS_PEERS -> 1 : 0)
#define LAST_LAG (EXCHANGE_LAG + (SCATTERS -> 0 : 1))

/* Who trades words in this round. In the first of two shots, all do. */
#define FORWARDS (algorithm == TWO_SHOT && passed == 0)
#define TRADES(from, to) (algorithm != DIRECT && SENDS(from) && (FORWARDS || RECEIVES(to)))

/* Whether a round waits for `member`'s header. */
#if defined(BROKEN_ROOT_RUNS_AHEAD)
#define IS_AWAITED (algorithm != ONE_SHOT || SENDS(member))
#elif defined(BROKEN_NO_FIRST_BARRIER)
#define IS_AWAITED (chunks != MOST_CHUNKS || passed > 0)
#elif defined(BROKEN_NO_LAST_BARRIER)
#define IS_AWAITED (!direct || passed == 0)
#else
#define IS_AWAITED true
#endif

/* Runs `step` for each member in turn. Peers may act between two steps, unless one touches only the caller's memory. */
#define AFTER(count) ((_pid + count) % RANKS)
#if RANKS == 2
#define FOR_MEMBERS(step) atomic { member = AFTER(1); step; member = _pid; step }
#elif RANKS == 3
#define FOR_MEMBERS(step) atomic { member = AFTER(1); step }; atomic { member = AFTER(2); step; member = _pid; step }
#endif

inline announce() {
  d_step {
    ranks[member].headers[AT(round, _pid)].flag = FLAG(round);
    ranks[member].headers[AT(round, _pid)].tag = TAG(passed);
    ranks[member].headers[AT(round, _pid)].has_places = has_places && passed == 0
  }
}

inline hear(wanted) {
  if
  :: !(wanted)
  :: d_step {
       (wanted) && HEADER(member).flag == FLAG(round);
       CLAIM(header_is_current, HEADER(member).tag == TAG(passed));
       direct = direct && (passed > 0 || HEADER(member).has_places)
     }
  fi
}

inline write(wanted, ahead) {
  d_step {
    if
    :: wanted ->
       CLAIM(line_is_free, ranks[member].LINE(round + ahead, _pid).tag == 0);
       ranks[member].LINE(round + ahead, _pid).flag = WRAP(round + ahead);
       ranks[member].LINE(round + ahead, _pid).tag = TAG(passed + ahead)
    :: else
    fi
  }
}

inline read() {
  if
  :: d_step {
       TRADES(member, _pid) && MINE.LINE(round, member).flag == round;
       CLAIM(word_is_current, MINE.LINE(round, member).tag == TAG(passed));
       MINE.LINE(round, member).tag = 0
     }
  :: !TRADES(member, _pid)
  fi
}

/* lsa_wire::tidy, and the end of the round's headers. */
inline tidy() {
#ifndef BROKEN_NO_RESTAMP
  if
  :: round % RESTAMP_ROUNDS < 2 ->
     EACH(i, RANKS) {
       CLAIM(line_is_free, MINE.lines[AT(round, i)].tag == 0);
       MINE.lines[AT(round, i)].flag = round
     }
  :: else
  fi;
#endif
  EACH(i, RANKS) {
    if
    :: HEADER(i).flag == FLAG(round) -> HEADER(i).tag = 0; HEADER(i).has_places = false
    :: else
    fi
  }
}

inline put_chunk(wanted, slot, chunk) {
  if
  :: wanted -> CLAIM(stage_is_free, slot == 0); slot = TAG(chunk)
  :: else
  fi
}

inline pull_chunk(wanted, slot, chunk) {
  if
  :: wanted -> CLAIM(chunk_is_current, slot == TAG(chunk)); slot = 0
  :: else
  fi
}

#define IS_PEER(member) ((member) != _pid)
#define HAS_CHUNK(lag) (STEP >= lag && STEP - lag < chunks)

/* Offer, exchange and collect. Nothing waits in between, so a race with a peer's step shows in one order of the two. */
inline stage() {
  EACH(i, RANKS) {
    put_chunk(HAS_CHUNK(0) && SENDS(_pid) && READS_PEERS && IS_PEER(i), MINE.inputs[STAGE(STEP, i)], STEP);
    pull_chunk(HAS_CHUNK(EXCHANGE_LAG) && READS_PEERS && SENDS(i) && IS_PEER(i),
               ranks[i].inputs[STAGE(STEP - EXCHANGE_LAG, _pid)], STEP - EXCHANGE_LAG);
    put_chunk(HAS_CHUNK(EXCHANGE_LAG) && !SCATTERS && RECEIVES(i) && IS_PEER(i),
              MINE.outputs[STAGE(STEP - EXCHANGE_LAG, i)], STEP - EXCHANGE_LAG);
    pull_chunk(HAS_CHUNK(LAST_LAG) && !SCATTERS && RECEIVES(_pid) && IS_PEER(i),
               ranks[i].outputs[STAGE(STEP - LAST_LAG, _pid)], STEP - LAST_LAG)
  }
}

/* The one step of a call on windows: it reads the senders' arrays, and writes the receivers'. */
inline exchange_on_windows() {
  EACH(i, RANKS) {
    CLAIM(arrays_are_lent, ranks[i].lent == TAG(0));
    ranks[i].stored = ranks[i].stored + (!SCATTERS && RECEIVES(i))
  }
}

#define NEXT calls[parity]

inline begin_call() {
  (NEXT.takers & 1 << _pid) == 0;
  if
  :: NEXT.takers == 0 ->
     if
     :: NEXT.kind = ALL_REDUCE
     :: NEXT.kind = BROADCAST
#ifndef TWO_KINDS
     :: NEXT.kind = REDUCE
     :: NEXT.kind = REDUCE_SCATTER
     :: NEXT.kind = ALL_GATHER
     :: NEXT.kind = GATHER
     :: NEXT.kind = SCATTER
     :: NEXT.kind = ALL_TO_ALL
#endif
     fi;
     if
     :: ALGORITHMS & ONE_SHOT -> NEXT.algorithm = ONE_SHOT
     :: ALGORITHMS & TWO_SHOT && (NEXT.kind == ALL_REDUCE || NEXT.kind == REDUCE) -> NEXT.algorithm = TWO_SHOT
     :: ALGORITHMS & DIRECT -> NEXT.algorithm = DIRECT; NEXT.chunks = 1
     :: ALGORITHMS & DIRECT -> NEXT.algorithm = DIRECT; NEXT.chunks = MOST_CHUNKS
     fi
  :: else
  fi;
  d_step {
    kind = NEXT.kind;
    algorithm = NEXT.algorithm;
    chunks = NEXT.chunks;
    NEXT.takers = NEXT.takers | 1 << _pid;
    if
    :: NEXT.takers == (1 << RANKS) - 1 -> NEXT.kind = 0; NEXT.algorithm = 0; NEXT.chunks = 0; NEXT.takers = 0
    :: else
    fi;
    MINE.lent = TAG(0)
  }
  /* Members need not agree on whether their arrays are in windows. */
  if
  :: _pid == RANKS - 1 -> has_places = false
  :: has_places = (chunks == 1)
  fi
}

inline end_call() {
  CLAIM(output_is_whole, MINE.stored == (direct && !SCATTERS && RECEIVES(_pid) -> RANKS : 0));
  MINE.stored = 0;
  MINE.lent = 0;
  parity = !parity;
  kind = 0; algorithm = 0; chunks = 0; passed = 0; to_skip = 0; has_places = false; direct = false
}

#define ROUNDS (algorithm == ONE_SHOT -> 1 : (algorithm == TWO_SHOT || direct -> 2 : LAST_LAG + chunks))

active [RANKS] proctype rank() {
  mtype kind;
  byte algorithm, chunks, member;
  bool parity, has_places;
  /* As in class rounds. `round` and `direct` also stand for their saved copies. */
  byte round, passed, to_skip;
  bool direct;

  atomic { begin_call() }

fresh_round:
  atomic {
    if
    :: algorithm == DIRECT && passed > 0 && direct -> d_step { exchange_on_windows(); skip }
    :: algorithm == DIRECT && passed > 0 && !direct -> d_step { stage(); skip }
    :: else
    fi;
    round = WRAP(round + 1)
  }
  FOR_MEMBERS(announce());
  if
  :: algorithm != DIRECT && passed == 0 -> FOR_MEMBERS(write(TRADES(_pid, member), 0))
  :: else
  fi;

open_round:
  if
  :: atomic {
       /* A timeout, and the next attempt up to its first wait. The straight-line code hands a round over likewise. */
#ifndef BROKEN_RETRY_STARTS_AGAIN
       to_skip = passed + 1;
#endif
       passed = 0;
       do
       :: passed + 1 < to_skip -> passed++
       :: else -> break
       od;
       if
       :: passed >= to_skip -> to_skip = 0; goto fresh_round
       :: else -> to_skip = 0; goto open_round
       fi
     }
  :: algorithm == DIRECT -> direct = (passed == 0 -> has_places : direct)
  /* An untimed call's threads use words while others still wait for headers, so the words come first here. */
  :: algorithm != DIRECT && !FORWARDS -> FOR_MEMBERS(read())
#ifdef BROKEN_FORWARD_EARLY
  :: FORWARDS -> FOR_MEMBERS(write(RECEIVES(member), 1)); FOR_MEMBERS(read())
#else
  :: FORWARDS -> FOR_MEMBERS(read()); FOR_MEMBERS(write(RECEIVES(member), 1))
#endif
  fi;
  FOR_MEMBERS(hear(IS_AWAITED));

  atomic {
    d_step { tidy(); passed++ }
    if
    :: passed == ROUNDS ->
       d_step {
         /* No barrier follows the last step of a staged call. */
         if
         :: algorithm == DIRECT && !direct -> stage()
         :: else
         fi;
         end_call()
       }
       begin_call()
    :: else
    fi
  }
  goto fresh_round
}
