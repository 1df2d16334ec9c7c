#include "fuzz/fuzz.h"

#include <ccl_host/types.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int64_t fuzz_now_ns;
static struct bytes seed;

void fuzz_fail(const char* condition, const char* file, int line) {
  fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
  abort();
}

struct input take_part(struct input* input, size_t size) {
  const struct input part = {input->next, size < input->left ? size : input->left};
  input->next += part.left;
  input->left -= part.left;
  return part;
}

void take(struct input* input, void* to, size_t size) {
  const struct input part = take_part(input, size);
  memcpy(memset(to, 0, size), part.next, part.left);
}

uint8_t take_8(struct input* input) {
  uint8_t value;
  take(input, &value, sizeof value);
  return value;
}

uint16_t take_16(struct input* input) {
  uint16_t value;
  take(input, &value, sizeof value);
  return value;
}

void append(struct bytes* bytes, const void* data, size_t size) {
  if (size == 0) return;
  if (size > bytes->room - bytes->size) {
    bytes->room = 2 * bytes->size + size;
    uint8_t* grown = realloc(bytes->data, bytes->room);
    CHECK(grown);
    bytes->data = grown;
  }
  memcpy(bytes->data + bytes->size, data, size);
  bytes->size += size;
}

/* A run frees far less than this. With the default, a long search takes gigabytes. */
const char* __asan_default_options(void) { return "quarantine_size_mb=16"; }

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz_now_ns = 1000000000;
  fuzz_run((struct input){data, size});
  return 0;
}

/* libFuzzer calls this before it reads its corpus. */
int LLVMFuzzerInitialize(int* argc, char*** argv) {
  (void)argc, (void)argv;
  fuzz_make_seeds();
  return 0;
}

void seed_add(const void* data, size_t size) { append(&seed, data, size); }
void seed_8(unsigned value) { seed_add(&(uint8_t){(uint8_t)value}, sizeof(uint8_t)); }
void seed_16(size_t value) { seed_add(&(uint16_t){(uint16_t)value}, sizeof(uint16_t)); }

void seed_run(void) {
  static int count;
  const char* folder = getenv("CCL_FUZZ_SEEDS");
  if (folder) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed-%d", folder, count++);
    FILE* file = fopen(path, "we");
    CHECK(file && fwrite(seed.data, 1, seed.size, file) == seed.size && fclose(file) == 0);
  }
  LLVMFuzzerTestOneInput(seed.data, seed.size);
  seed.size = 0;
}

int64_t __wrap_ccl_now_ns(void) { return fuzz_now_ns; }

ncclResult_t __wrap_ccl_random(void* bytes, size_t size) {
  memset(bytes, 'r', size);
  return ncclSuccess;
}

/* No target starts a thread. */
int __wrap_pthread_join(pthread_t thread, void** result) {
  (void)thread, (void)result;
  return 0;
}

hipError_t hipGetLastError(void) { return hipSuccess; }

const char* hipGetErrorString(hipError_t error) {
  (void)error;
  return "an error";
}
