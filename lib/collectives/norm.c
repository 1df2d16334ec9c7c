/* Judges and launches cclAllReduceRmsNorm and its fp8 twin. */
#include <math.h>

#include "base/names.h"
#include "collectives/collectives.h"

/* The thresholds are for calls that spread over about this many blocks or more, and a row cannot. */
enum { USUAL_BLOCKS = 8 };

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
      {"residualOut", work->residual_out, count, work->type, .is_written = true, .may_be_in_place = true},
      {"output", work->output, count, work->is_fp8 ? ncclFloat8e4m3 : work->type, .is_written = true,
       .may_be_in_place = !work->is_fp8},
      {"scales", work->scales, scales, ncclFloat32, .is_written = writes_scales}};
  CCL_TRY(ccl_check_operands(request->comm, operands, sizeof operands / sizeof operands[0]));
  ccl_find_window(request->comm, &work->input, count * ccl_type_size(work->type));
  return ncclSuccess;
}

static ncclResult_t launch(struct ccl_collectives* collectives, const struct ccl_request* request) {
  struct ccl_norm_work work = request->norm;
  cclWorkspaceHandle_t* workspace = &collectives->workspace;
  work.share = work.tokens == 0 ? 1 : (work.tokens - 1) / (size_t)workspace->count + 1;
  const size_t blocks = work.tokens == 0 ? 1 : (work.tokens - 1) / work.share + 1;
  const size_t rows = work.share * (blocks > USUAL_BLOCKS ? blocks : USUAL_BLOCKS);
  work.algorithm = ccl_choose_algorithm(workspace, cclAllReduceKind, rows * work.hidden * ccl_type_size(work.type));
  const bool overlaps = ccl_plan_overlap(collectives, (int)blocks, &work.admits_next);
  void* arguments[] = {&collectives->dev_comm, workspace, &work};
  return CCL_HIP(ccl_launch(ccl_norm_kernel(work.type, workspace->usesGin), (int)blocks, CCL_MOST_THREADS, arguments,
                            overlaps, request->stream));
}

const struct ccl_fused_call ccl_norm_call = {check, launch};
