/* Judges and launches cclAllReduceRmsNorm and its fp8 twin. */
#include <math.h>

#include "base/names.h"
#include "base/system.h"
#include "collectives/collectives.h"

enum {
  /* Each wave repeats a round's bookkeeping. With two rounds for a row, fewer waves gain 0.1 to 0.4 us. */
  FEWER_THREADS = 256,
  /* While a block owns no more than this, the next kernel's early start is worth more than further blocks. */
  EARLY_BYTES = 16 << 10
};

#define MOST_TOKENS ((size_t)1 << 40)

static ncclResult_t check_shape(const struct ccl_norm_work* work) {
  CCL_TRY(ccl_check_fused_type(work->type));
  if (work->hidden < 1 || work->hidden > CCL_MOST_HIDDEN) {
    return ccl_fail(ncclInvalidArgument, "hidden is %zu, but must be from 1 to %d", work->hidden, CCL_MOST_HIDDEN);
  }
  if (work->tokens >= MOST_TOKENS) {
    return ccl_fail(ncclInvalidArgument, "tokens is %zu, and no memory holds that many rows", work->tokens);
  }
  if (!isfinite(work->eps) || work->eps < 0) {
    return ccl_fail(ncclInvalidArgument, "eps is %g, but must be finite and not negative", (double)work->eps);
  }
  if ((unsigned)work->scaling <= cclScalePerRow) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument, "scaling is %d, which is no cclScaling_t", (int)work->scaling);
}

static ncclResult_t check(struct ccl_request* request) {
  struct ccl_norm_work* work = &request->norm;
  CCL_TRY(check_shape(work));
  if (work->tokens == 0) return ncclSuccess;
  const size_t count = work->tokens * work->hidden;
  const bool writes_scales = work->scaling == cclScalePerRow;
  const size_t scales = !work->is_fp8 ? 0 : writes_scales ? work->tokens : 1;
  struct ccl_operand operands[] = {
      {"input", work->input.address, count, work->type, .may_be_in_place = true},
      {"residualIn", work->residual_in, count, work->type, .may_be_in_place = true},
      {"weight", work->weight, work->hidden, work->type, .is_written = false},
      {"residualOut", work->residual_out.address, count, work->type, .is_written = true, .may_be_in_place = true},
      {"output", work->output.address, count, work->is_fp8 ? ncclFloat8e4m3 : work->type, .is_written = true,
       .may_be_in_place = !work->is_fp8},
      {"scales", work->scales, scales, ncclFloat32, .is_written = writes_scales}};
  CCL_TRY(ccl_check_operands(request->comm, operands, sizeof operands / sizeof operands[0]));
  const size_t bytes = count * ccl_type_size(work->type);
  ccl_find_window(request->comm, &work->input, bytes);
  ccl_find_window(request->comm, &work->residual_out, bytes);
  ccl_find_window(request->comm, &work->output, work->is_fp8 ? count : bytes);
  return ncclSuccess;
}

/* A call with no tokens still takes a block, to meet its peers. */
static size_t parts(size_t whole, size_t each) { return whole == 0 ? 1 : ccl_divide_up(whole, each); }

static size_t columns_of_each(size_t hidden, size_t crew) {
  return ccl_round_up(ccl_divide_up(hidden, crew), CCL_NORM_TILE);
}

/* The blocks that share each row, or 1. A crew sends its row to every rank, so it is for what goes in one shot. */
static uint32_t crew_for(const struct ccl_collectives* collectives, const struct ccl_norm_work* work) {
  const cclWorkspaceHandle_t* workspace = &collectives->workspace;
  const size_t bytes = work->tokens * work->hidden * ccl_type_size(work->type);
  if (bytes == 0 || ccl_choose_algorithm(workspace, cclAllReduceKind, bytes) != CCL_ONE_SHOT) return 1;
  const size_t blocks = (size_t)(collectives->early_blocks > 0 ? collectives->early_blocks : workspace->count);
  const size_t most = blocks / work->tokens < CCL_CREW_BLOCKS ? blocks / work->tokens : CCL_CREW_BLOCKS;
  if (most < 2) return 1;
  const size_t columns = columns_of_each(work->hidden, most);
  return ccl_norm_holds_part(workspace, work, columns) ? (uint32_t)ccl_divide_up(work->hidden, columns) : 1;
}

/*
 * The rows that each block is to keep in registers, or 0. Only between two ranks does that send about as few bytes as
 * rows with owners do. More ranks do it for a row a block at most, and join those only to start early.
 */
static size_t rows_to_hold(const struct ccl_collectives* collectives, const struct ccl_norm_work* work) {
  const cclWorkspaceHandle_t* workspace = &collectives->workspace;
  const size_t fewest = parts(work->tokens, (size_t)workspace->count);
  const bool is_pair = workspace->team.nRanks == 2;
  if (work->tokens == 0 || (fewest > 1 && !is_pair)) return 0;
  if (!is_pair && collectives->early_blocks > 0) {
    const size_t early = parts(work->tokens, (size_t)collectives->early_blocks);
    if (ccl_norm_holds_rows(workspace, work, early, CCL_MOST_THREADS)) return early;
  }
  return ccl_norm_holds_rows(workspace, work, fewest, CCL_MOST_THREADS) ? fewest : 0;
}

/* Sets the share, the crew and the algorithm, from nothing but what all ranks know alike. */
static enum ccl_norm_way plan(const struct ccl_collectives* collectives, struct ccl_norm_work* work) {
  const cclWorkspaceHandle_t* workspace = &collectives->workspace;
  const size_t row_bytes = work->hidden * ccl_type_size(work->type), most = (size_t)workspace->count;
  work->crew = crew_for(collectives, work);
  const size_t held = work->crew > 1 ? 1 : rows_to_hold(collectives, work);
  work->algorithm = ccl_choose_algorithm(workspace, cclAllReduceKind, held * row_bytes);
  work->share = held;
  if (work->crew > 1) return CCL_NORM_IN_PARTS;
  if (held > 0 && work->algorithm != CCL_DIRECT) return held == 1 ? CCL_NORM_ONE_ROW : CCL_NORM_FEW_ROWS;

  work->share = parts(work->tokens, most);
  /* The thresholds are for calls that spread over all blocks, and a row cannot. */
  work->algorithm = ccl_choose_algorithm(workspace, cclAllReduceKind, work->share * row_bytes * most);
  if (work->algorithm == CCL_DIRECT && collectives->early_blocks > 0) {
    const size_t share = parts(work->tokens, (size_t)collectives->early_blocks);
    if (share > work->share && parts(share, (size_t)workspace->team.nRanks) * row_bytes <= EARLY_BYTES)
      work->share = share;
  }
  return workspace->usesGin ? CCL_NORM_THROUGH_GIN : CCL_NORM_MANY_ROWS;
}

static int threads_for(const cclWorkspaceHandle_t* workspace, const struct ccl_norm_work* work, enum ccl_norm_way way) {
  if (way == CCL_NORM_IN_PARTS) {
    const size_t words = columns_of_each(work->hidden, work->crew) * ccl_type_size(work->type) / sizeof(uint64_t);
    const size_t threads = ccl_threads_for_words(words, (size_t)workspace->team.nRanks);
    return threads < CCL_MOST_PART_THREADS ? (int)threads : CCL_MOST_PART_THREADS;
  }
  const bool takes_fewer = way == CCL_NORM_ONE_ROW && workspace->team.nRanks > 2 &&
                           (int)CCL_MOST_THREADS > FEWER_THREADS &&
                           ccl_norm_holds_rows(workspace, work, 1, FEWER_THREADS);
  return takes_fewer ? FEWER_THREADS : CCL_MOST_THREADS;
}

static ncclResult_t launch(struct ccl_collectives* collectives, const struct ccl_request* request) {
  struct ccl_norm_work work = request->norm;
  cclWorkspaceHandle_t* workspace = &collectives->workspace;
  const enum ccl_norm_way way = plan(collectives, &work);
  const int blocks = (int)(parts(work.tokens, work.share) * work.crew), threads = threads_for(workspace, &work, way);
  const bool overlaps = ccl_plan_overlap(collectives, blocks, &work.admits_next);
  void* arguments[] = {&collectives->dev_comm, workspace, &work};
  return CCL_HIP(ccl_launch(ccl_norm_kernel(work.type, way), blocks, threads, arguments, overlaps, request->stream));
}

const struct ccl_fused_call ccl_norm_call = {check, launch};
