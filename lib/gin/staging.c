#include "gin/staging.h"

#include <stdlib.h>

#include "base/device.h"
#include "base/system.h"

enum {
  WORDS_BYTES = 4096,
  DIRECTION_BYTES = GIN_SMALL_BUFFERS * GIN_EAGER_BYTES + GIN_LARGE_BUFFERS * GIN_PIECE_BYTES,
  STAGING_BYTES = WORDS_BYTES + GIN_DIRECTIONS * DIRECTION_BYTES
};

static void release(struct ccl_retiree* retiree) {
  struct gin_staging* staging = CCL_CONTAINER(retiree, struct gin_staging, retiree);
  if (staging->words) ccl_hip_ok(hipHostFree(staging->words));
  free(staging);
}

static void carve(struct gin_staging* staging) {
  char* next = (char*)staging->words + WORDS_BYTES;
  for (int direction = 0; direction < GIN_DIRECTIONS; direction++) {
    for (int i = 0; i < GIN_SMALL_BUFFERS + GIN_LARGE_BUFFERS; i++) {
      const bool large = i >= GIN_SMALL_BUFFERS;
      struct gin_buffer* buffer = &staging->buffers[direction][i];
      *buffer = (struct gin_buffer){.pool = &staging->pools[direction][large], .bytes = next};
      gin_staging_give_back(buffer);
      next += large ? GIN_PIECE_BYTES : GIN_EAGER_BYTES;
    }
  }
}

ncclResult_t gin_staging_open(struct gin_staging** opened) {
  struct gin_staging* staging = calloc(1, sizeof *staging);
  if (!staging) return ccl_fail_memory("the proxy's buffers");
  staging->retiree.release = release;
  const ncclResult_t created = ccl_stream_create(&staging->stream);
  if (created != ncclSuccess) {
    free(staging);
    return created;
  }
  *opened = staging;
  CCL_TRY(CCL_HIP(hipHostMalloc((void**)&staging->words, STAGING_BYTES, CCL_PINNED_FLAGS)));
  *staging->words = (struct gin_staging_words){0};
  carve(staging);
  return ncclSuccess;
}

void gin_staging_close(struct gin_staging* staging, int device) {
  ccl_hip_ok(hipStreamSynchronize(staging->stream));
  ccl_hip_ok(hipStreamDestroy(staging->stream));
  ccl_retire(device, &staging->retiree, STAGING_BYTES);
}

struct gin_buffer* gin_staging_take(struct gin_staging* staging, enum gin_direction direction, size_t bytes) {
  struct gin_pool* pool = &staging->pools[direction][bytes > GIN_EAGER_BYTES];
  struct gin_buffer* buffer = SLIST_FIRST(pool);
  if (buffer) SLIST_REMOVE_HEAD(pool, link);
  return buffer;
}

void gin_staging_give_back(struct gin_buffer* buffer) {
  if (buffer) SLIST_INSERT_HEAD(buffer->pool, buffer, link);
}

static uint64_t next_mark(struct gin_staging* staging) {
  staging->unmarked = true;
  return staging->marks + 1;
}

ncclResult_t gin_staging_copy(struct gin_staging* staging, void* to, const void* from, size_t bytes, uint64_t* mark) {
  *mark = next_mark(staging);
  CCL_TRY(CCL_HIP(hipMemcpyAsync(to, from, bytes, hipMemcpyDefault, staging->stream)));
  /* A large piece travels on while the next is copied. */
  return bytes > GIN_EAGER_BYTES ? gin_staging_set_mark(staging) : ncclSuccess;
}

/* A copy may tear the word, and a kernel is polling it. */
ncclResult_t gin_staging_store(struct gin_staging* staging, uint64_t* word, uint64_t value, uint64_t* mark) {
  *mark = next_mark(staging);
  return CCL_HIP(hipStreamWriteValue64(staging->stream, word, value, 0));
}

ncclResult_t gin_staging_set_mark(struct gin_staging* staging) {
  if (!staging->unmarked) return ncclSuccess;
  staging->unmarked = false;
  return CCL_HIP(hipStreamWriteValue64(staging->stream, &staging->words->passed, ++staging->marks, 0));
}

ncclResult_t gin_staging_check(const struct gin_staging* staging) {
  if (gin_staging_passed(staging, staging->marks)) return ncclSuccess;
  const hipError_t state = hipStreamQuery(staging->stream);
  return state == hipErrorNotReady ? ncclSuccess : ccl_hip_result(state, "a copy");
}
