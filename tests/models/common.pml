/* What all models share. */

/* An assertion that the checker reports by name. Declare the name as a `hidden byte`, which adds no state. */
#define CLAIM(name, holds) name = (holds); assert(name)

/* For use inside a d_step, with `i` as a hidden byte. */
#define EACH(i, count) for (i : 0 .. count - 1)

/* Round numbers have 32 bits in the code. */
#ifndef ROUND_BITS
#define ROUND_BITS 3
#endif
#define WRAP(number) ((number) & ((1 << ROUND_BITS) - 1))

/* The code's `int32_t(word - round) >= 0`. */
#define HAS_REACHED(word, round) (WRAP((word) - (round)) < 1 << (ROUND_BITS - 1))
