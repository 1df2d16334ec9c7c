/*
 * One GIN context, from a kernel's letters to their target: gin/queue.hpp, gin_barrier.hpp's fence, and outbound.c,
 * peer.c and landing.c of lib/gin. The first thread posts three puts, flushes, and enters a barrier with a `Put` fence.
 * Another posts the rest meanwhile. The network delivers each message once, in any order.
 */
#include "common.pml"

#define DEPTH 2
#define CREDITS 2
#define WORDS 2

/* Puts count from 1. Put 1 has two pieces, put 3 has one, and the others travel in their letters, with a signal. */
#define OWN_PUTS 3
#define IS_STAGED(put) (put == 1 || put == 3)
#define PIECES(put) (put == 1 -> 2 : 1)
#define MESSAGES (PUTS + 1)

/* Sequence numbers have eight bits here, and wrap after the second message. */
#define FIRST 254
#define SEQUENCE(number) ((number) & 255)

#define LAP(ticket) (((ticket) & DEPTH) == 0)
#define FATE(ticket) fates[(ticket) % DEPTH]
#define WORD(ticket, index) ring[(ticket) % DEPTH * WORDS + (index)]

hidden byte place_is_free, letter_is_whole, fate_is_free, message_is_in_turn, acknowledgement_is_new;
hidden byte flush_frees_sources, signal_follows_puts, fence_delivers_puts, i;

/* The context, in device memory, and its port. */
typedef Word { bool lap; byte put };
Word ring[DEPTH * WORDS];
byte issued, seen_done, seen_delivered;
byte port_done, port_delivered;

/* The sender's proxy: struct gin_lane, struct gin_peer, and the pieces whose copies from the device are under way. */
typedef Fate { byte undone, undelivered };
Fate fates[DEPTH];
byte taken, done, delivered;
byte letter, cut;
byte numbered = FIRST, acknowledged = FIRST;
byte receipts[CREDITS];
chan pieces = [MESSAGES] of { byte, byte };

/* The network, with a bit for each message and each count of acknowledged ones, less FIRST. */
byte messages, acknowledgements;
bool arrival;

/* The target's proxy. `early` holds messages, plus 1, and `copying` has a bit for each. */
byte early[CREDITS];
byte begun = FIRST, applied = FIRST, told = FIRST;
byte copying;
byte landings[MESSAGES];
#define LANDING(sequence) landings[SEQUENCE(sequence - FIRST)]

/* Each message's put. For the claims only: each ticket's put, and how many of a put's pieces are read, and landed. */
byte put_in[MESSAGES];
byte put_of[PUTS];
byte pieces_read[PUTS + 1];
byte pieces_landed[PUTS + 1];

#ifdef BROKEN_NO_WAIT_FOR_ROOM
#define HAS_ROOM(done) true
#else
#define HAS_ROOM(done) (ticket - done < DEPTH)
#endif

inline write(index) {
  d_step {
    CLAIM(place_is_free, ticket < taken + DEPTH);
    WORD(ticket, index).lap = LAP(ticket);
    WORD(ticket, index).put = put
  }
}

/* gin_queue::post. A look that finds no room is left out: the thread waits instead. */
inline post() {
  seen = seen_done;
  d_step { ticket = issued; issued++; put_of[ticket] = put }
  if
  :: HAS_ROOM(seen)
  :: else ->
     d_step { HAS_ROOM(port_done); seen = port_done }
     seen_done = seen
  fi;
  seen = 0;
  if
  :: write(0); write(1)
  :: write(1); write(0)
  fi;
  ticket = 0
}

/* gin_queue::drain, for all that has been issued. */
inline drain(cache, word) {
  ticket = issued;
  if
  :: cache >= ticket
  :: else ->
     d_step { word >= ticket; seen = word }
     cache = seen
  fi;
  seen = 0;
  ticket = 0
}

active proctype first_thread() {
  byte put, ticket, seen;
  for (put : 1 .. OWN_PUTS) { post() }

  drain(seen_done, port_done);
  d_step { EACH(i, OWN_PUTS + 1) { CLAIM(flush_frees_sources, !IS_STAGED(i) || pieces_read[i] == PIECES(i)) }; skip }

#ifdef BROKEN_FENCE_ONLY_FLUSHES
  drain(seen_done, port_done);
#else
  drain(seen_delivered, port_delivered);
#endif
  /* An arrival has a queue of its own and no number, so it may overtake any put. */
  arrival = true;

  /* A letter that is lost shows as a hang here. */
  port_delivered == PUTS
}

active proctype second_thread() {
  byte put, ticket, seen;
  for (put : OWN_PUTS + 1 .. PUTS) { post() }
}

#ifdef BROKEN_LAP_IN_FIRST_WORD_ONLY
#define LAST_WORD_HAS_COME true
#else
#define LAST_WORD_HAS_COME (WORD(taken, 1).lap == LAP(taken))
#endif

#ifdef BROKEN_NO_WAIT_FOR_FATE
#define HAS_FATE true
#else
#define HAS_FATE (taken - delivered != DEPTH)
#endif

#ifdef BROKEN_NO_CREDITS
#define HAS_CREDIT true
#else
#define HAS_CREDIT (SEQUENCE(numbered - acknowledged) < CREDITS)
#endif

#ifdef BROKEN_DONE_BEFORE_COPY
#define NEXT_IS_DONE (done < taken - (letter != 0))
#else
#define NEXT_IS_DONE (done < taken - (letter != 0) && FATE(done).undone == 0)
#endif
#define NEXT_IS_DELIVERED (delivered < done && FATE(delivered).undelivered == 0)

inline cut_piece() {
  message = SEQUENCE(numbered - FIRST);
  put_in[message] = letter;
  receipts[numbered % CREDITS] = taken - 1;
  numbered = SEQUENCE(numbered + 1);
  if
  :: IS_STAGED(letter) -> pieces ! message, taken - 1; FATE(taken - 1).undone++
  :: else -> messages = messages | 1 << message
  fi;
  FATE(taken - 1).undelivered++;
  cut++;
  if
  :: cut == PIECES(letter) -> letter = 0; cut = 0
  :: else
  fi;
  message = 0
}

inline take_acknowledgement(count) {
  acknowledgements = acknowledgements & ~(1 << count);
  if
#ifndef BROKEN_TAKES_OLD_ACKNOWLEDGEMENTS
  :: SEQUENCE(FIRST + count - acknowledged) > SEQUENCE(numbered - acknowledged)
#else
  :: false
#endif
  :: else ->
     do
     :: acknowledged != SEQUENCE(FIRST + count) ->
        CLAIM(acknowledgement_is_new, acknowledged != numbered);
        FATE(receipts[acknowledged % CREDITS]).undelivered--;
        receipts[acknowledged % CREDITS] = 0;
        acknowledged = SEQUENCE(acknowledged + 1)
     :: else -> break
     od
  fi;
  skip
}

/* Sets `message` to any member of a set of bits. */
inline pick(set) {
  if
  :: set & 1 -> message = 0
  :: set & 2 -> message = 1
  :: set & 4 -> message = 2
  :: set & 8 -> message = 3
  :: set & 16 -> message = 4
  :: set & 32 -> message = 5
  :: set & 64 -> message = 6
  fi
}

/* The two proxies take their steps in any order, which covers the fixed order of a real turn. */
active proctype sender() {
  byte first_word, message, ticket;
end:
  do
  :: d_step {
       letter == 0 && first_word == 0 && HAS_FATE && WORD(taken, 0).lap == LAP(taken);
       first_word = WORD(taken, 0).put
     }
  :: d_step {
       first_word != 0 && LAST_WORD_HAS_COME;
       CLAIM(letter_is_whole, first_word == put_of[taken] && WORD(taken, 1).put == put_of[taken]);
       CLAIM(fate_is_free, FATE(taken).undone == 0 && FATE(taken).undelivered == 0);
       letter = first_word;
       first_word = 0;
       taken++
     }
  :: d_step { letter != 0 && HAS_CREDIT; cut_piece() }
  :: d_step {
       pieces ? message, ticket;
       pieces_read[put_in[message]]++;
       FATE(ticket).undone--;
       messages = messages | 1 << message;
       message = 0;
       ticket = 0
     }
  :: d_step {
       NEXT_IS_DONE || NEXT_IS_DELIVERED;
       do
       :: NEXT_IS_DONE -> done++
       :: NEXT_IS_DELIVERED -> delivered++
       :: else -> break
       od;
       port_done = done;
       port_delivered = delivered
     }
  :: atomic { pick(acknowledgements); d_step { take_acknowledgement(message); message = 0 } }
  od
}

#define HAS_LANDED(put) (pieces_landed[put] == PIECES(put))

inline hold() {
  messages = messages & ~(1 << message);
#ifdef BROKEN_NO_REORDERING
  copying = copying | 1 << message;
  LANDING(begun) = message;
  begun = SEQUENCE(begun + 1)
#else
  CLAIM(message_is_in_turn,
        SEQUENCE(FIRST + message - begun) < CREDITS - SEQUENCE(begun - applied) && early[message % CREDITS] == 0);
  early[message % CREDITS] = message + 1
#endif
}

/* Ends the oldest landing, and raises its signal. */
inline conclude() {
  message = LANDING(applied);
  i = 0;
  do
  :: IS_STAGED(put_in[message]) -> break
  :: else ->
     CLAIM(signal_follows_puts, HAS_LANDED(put_of[i]));
     if
     :: put_of[i] == put_in[message] -> break
     :: else -> i++
     fi
  od;
  applied = SEQUENCE(applied + 1);
  message = 0
}

active proctype target() {
  byte message;
end:
  do
  :: atomic { pick(messages); d_step { hold(); message = 0 } }
  :: d_step {
       early[begun % CREDITS] != 0;
       copying = copying | 1 << (early[begun % CREDITS] - 1);
       LANDING(begun) = early[begun % CREDITS] - 1;
       early[begun % CREDITS] = 0;
       begun = SEQUENCE(begun + 1)
     }
  :: atomic {
       pick(copying);
       d_step { copying = copying & ~(1 << message); pieces_landed[put_in[message]]++; message = 0 }
     }
  :: d_step { applied != begun && (copying & 1 << LANDING(applied)) == 0; conclude() }
  :: d_step { told != applied; told = applied; acknowledgements = acknowledgements | 1 << SEQUENCE(told - FIRST) }
  :: d_step {
       arrival;
       EACH(i, OWN_PUTS) { CLAIM(fence_delivers_puts, HAS_LANDED(i + 1)) };
       arrival = false
     }
  od
}
