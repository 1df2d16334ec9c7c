/* What the library needs from the operating system: time, threads, randomness and identities. */
#pragma once

#include <ccl_host/types.h>
#include <pthread.h>

#define CCL_CONTAINER(pointer, type, member) ((type*)((char*)(pointer)-offsetof(type, member)))

static inline size_t ccl_divide_up(size_t value, size_t step) { return (value + step - 1) / step; }
static inline size_t ccl_round_up(size_t value, size_t step) { return ccl_divide_up(value, step) * step; }

/* The monotonic clock. */
int64_t ccl_now_ns(void);
static inline int64_t ccl_now_ms(void) { return ccl_now_ns() / 1000000; }

/* pthread_cond_wait for at most `ms`. */
void ccl_cond_wait_ms(pthread_cond_t* cond, pthread_mutex_t* mutex, int ms);

/* Starts a thread that takes none of the program's signals. With a NULL `thread` it is detached. */
ncclResult_t ccl_thread_start(pthread_t* thread, void* (*body)(void*), void* argument);

ncclResult_t ccl_random(void* bytes, size_t size);

/* Folds bytes into a running hash, which starts as 0. It tells things apart, and is no defence against forgery. */
uint64_t ccl_hash(uint64_t hash, const void* bytes, size_t size);

struct ccl_identity {
  /* Equal for processes that share a kernel, a loopback interface and the means to share memory. */
  uint64_t host;
  /* Random, and so never that of an earlier process with the same pid. */
  uint64_t process;
};

ncclResult_t ccl_identify(struct ccl_identity* identity);
