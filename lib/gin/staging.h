/* Pinned buffers between the device and the network, and the copies to and from them. The proxy's thread uses them. */
#pragma once

#include <sys/queue.h>

#include "base/error.h"
#include "gin/message.h"
#include "memory/retire.h"

/* Each direction has its own buffers, so that sends which wait for a peer never keep this rank from receiving. */
enum gin_direction { GIN_OUTWARD, GIN_INWARD, GIN_DIRECTIONS };

enum { GIN_SMALL_BUFFERS = 128, GIN_LARGE_BUFFERS = 8 };

struct gin_buffer {
  SLIST_ENTRY(gin_buffer) link;
  struct gin_pool* pool;
  char* bytes;
};

SLIST_HEAD(gin_pool, gin_buffer);

struct gin_staging {
  struct ccl_retiree retiree;
  /* Its own: the one for set-up also runs kernels, which a full GPU holds up. */
  hipStream_t stream;
  /* In pinned memory, before the buffers. */
  struct gin_staging_words {
    /* The latest mark that the stream has passed. */
    uint64_t passed;
    uint64_t scratch;
  } * words;
  uint64_t marks;
  bool unmarked;
  struct gin_pool pools[GIN_DIRECTIONS][2];
  struct gin_buffer buffers[GIN_DIRECTIONS][GIN_SMALL_BUFFERS + GIN_LARGE_BUFFERS];
};

/* These two run with the device current. Closing waits for the copies, and retires the memory. */
ncclResult_t gin_staging_open(struct gin_staging** staging);
void gin_staging_close(struct gin_staging* staging, int device);

/* For up to GIN_PIECE_BYTES. NULL if none is free. */
struct gin_buffer* gin_staging_take(struct gin_staging* staging, enum gin_direction direction, size_t bytes);

/* NULL is ignored. */
void gin_staging_give_back(struct gin_buffer* buffer);

/* These two start their work, and give the mark that says when it is over. */
ncclResult_t gin_staging_copy(struct gin_staging* staging, void* to, const void* from, size_t bytes, uint64_t* mark);
ncclResult_t gin_staging_store(struct gin_staging* staging, uint64_t* word, uint64_t value, uint64_t* mark);

/* A mark is only passed after this call. One serves many small copies. */
ncclResult_t gin_staging_set_mark(struct gin_staging* staging);

static inline bool gin_staging_passed(const struct gin_staging* staging, uint64_t mark) {
  return __atomic_load_n(&staging->words->passed, __ATOMIC_ACQUIRE) >= mark;
}

/* Fails if the device has failed, so that the marks never will be passed. */
ncclResult_t gin_staging_check(const struct gin_staging* staging);
