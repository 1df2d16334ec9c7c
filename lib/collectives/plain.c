/* Picks a plain collective's kernel and grid, from nothing but what all ranks know alike, and launches it. */
#include "base/names.h"
#include "base/system.h"
#include "collectives/collectives.h"

enum {
  WORD_BYTES = 8,
  WAVE = 32,
  /* A further block joins for each so many bytes that one member's threads walk through. */
  FLAGGED_BYTES_PER_BLOCK = 512,
  DIRECT_BYTES_PER_BLOCK = 4096,
  GIN_BYTES_PER_BLOCK = 64 << 10,
  /* While a block reads no more than this, the next kernel's early start is worth more than further blocks. */
  EARLY_DIRECT_BYTES = 128 << 10,
  /* Each wave repeats a call's preparation. Two ranks' windows gain 0.3 us by this; their large plain buffers lose. */
  DIRECT_THREADS_OF_A_PAIR = 256
};

const void* ccl_kernel_of(const struct ccl_work* work, bool through_gin) {
  if (!ccl_kind_reduces(work->kind)) return ccl_move_kernel(ccl_type_size(work->type), work->algorithm, through_gin);
  const void* sum = work->op == ncclSum && !through_gin ? ccl_sum_kernel(work->type, work->algorithm) : NULL;
  if (sum) return sum;
  return work->type <= ncclUint64 ? ccl_integer_kernel(work->type, through_gin)
                                  : ccl_float_kernel(work->type, through_gin);
}

enum ccl_algorithm ccl_choose_algorithm(const cclWorkspaceHandle_t* workspace, cclKind_t kind, size_t bytes) {
  if (bytes <= workspace->thresholds[kind].oneShot) return CCL_ONE_SHOT;
  return bytes <= workspace->thresholds[kind].flagged || workspace->usesGin ? CCL_TWO_SHOT : CCL_DIRECT;
}

/* The last threads watch the peers' headers, and are quickest at that if they have no words. */
size_t ccl_threads_for_words(size_t words, size_t ranks) {
  return ccl_round_up(words, WAVE) + ccl_round_up(ranks, WAVE);
}

struct grid {
  int blocks;
  int threads;
};

static struct grid plan(const struct ccl_collectives* collectives, struct ccl_work* work) {
  const cclWorkspaceHandle_t* workspace = &collectives->workspace;
  const size_t size = ccl_type_size(work->type);
  const size_t ranks = (size_t)workspace->team.nRanks;
  const size_t bytes = work->count * size;
  work->algorithm = ccl_choose_algorithm(workspace, work->kind, bytes);
  const bool is_direct = work->algorithm == CCL_DIRECT;
  const bool is_split =
      work->kind <= cclReduceKind ? work->algorithm != CCL_ONE_SHOT : work->kind == cclBroadcastKind && is_direct;
  const size_t owners = is_split ? ranks : 1;

  const size_t step = workspace->usesGin ? GIN_BYTES_PER_BLOCK
                      : is_direct        ? DIRECT_BYTES_PER_BLOCK
                                         : FLAGGED_BYTES_PER_BLOCK;
  size_t blocks = ccl_divide_up(bytes, step * owners);
  if (blocks > (size_t)workspace->count) blocks = (size_t)workspace->count;
  const size_t early = (size_t)collectives->early_blocks;
  const size_t early_share = owners * (is_direct ? EARLY_DIRECT_BYTES / ranks : (size_t)CCL_MOST_THREADS * WORD_BYTES);
  if (blocks > early && bytes <= early * early_share) blocks = early;
  const size_t share = bytes == 0 ? CCL_LINE_BYTES : ccl_round_up(ccl_divide_up(bytes, blocks), CCL_LINE_BYTES);
  work->share = share / size;

  size_t threads = ccl_threads_for_words(ccl_divide_up(share, WORD_BYTES * owners), ranks);
  if (is_direct) threads = ranks == 2 ? DIRECT_THREADS_OF_A_PAIR : CCL_MOST_THREADS;
  return (struct grid){bytes == 0 ? 1 : (int)ccl_divide_up(bytes, share),
                       threads > CCL_MOST_THREADS ? CCL_MOST_THREADS : (int)threads};
}

ncclResult_t ccl_plain_launch(struct ccl_collectives* collectives, const struct ccl_request* request) {
  struct ccl_work work = request->work;
  const struct grid grid = plan(collectives, &work);
  const bool overlaps = ccl_plan_overlap(collectives, grid.blocks, &work.admits_next);
  void* arguments[] = {&collectives->dev_comm, &collectives->workspace, &work};
  return CCL_HIP(ccl_launch(ccl_kernel_of(&work, collectives->workspace.usesGin), grid.blocks, grid.threads, arguments,
                            overlaps, request->stream));
}
