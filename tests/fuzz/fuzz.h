/*
 * What the libFuzzer targets share. tests/drivers/test_fuzz.py builds and runs them.
 *
 * A target links lib/'s own sources, and runs them in one thread on a clock of its own. A function __wrap_NAME takes
 * the place of NAME.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CHECK(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char* condition, const char* file, int line);

struct input {
  const uint8_t* next;
  size_t left;
};

/* Past the input's end, these give zeros. */
void take(struct input* input, void* to, size_t size);
uint8_t take_8(struct input* input);
uint16_t take_16(struct input* input);

/* The next `size` bytes, or as many as are left. */
struct input take_part(struct input* input, size_t size);

struct bytes {
  uint8_t* data;
  size_t size;
  size_t room;
};

void append(struct bytes* bytes, const void* data, size_t size);

/* What ccl_now_ns gives. It is the same at the start of every run. */
extern int64_t fuzz_now_ns;

/* Each target defines these two. The second makes the seeds, and checks how each ends. */
void fuzz_run(struct input input);
void fuzz_make_seeds(void);

/* These add to the next seed. */
void seed_add(const void* data, size_t size);
void seed_8(unsigned value);
void seed_16(size_t value);

/* Runs that seed, and writes it to the folder that CCL_FUZZ_SEEDS names, if any. */
void seed_run(void);
