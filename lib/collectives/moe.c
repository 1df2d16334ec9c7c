/* Judges and launches cclMoeDispatch and cclMoeCombine. */
#include "base/names.h"
#include "collectives/collectives.h"
#include "devcomm/dev_comm.h"

enum {
  ROW_ALIGNMENT = 16,
  /* While a block moves no more than this, the next kernel's early start is worth more than further blocks. */
  EARLY_ELEMENTS = 32 << 10
};

static ncclResult_t check(struct ccl_request* request) {
  struct ccl_moe_work* work = &request->moe;
  CCL_TRY(ccl_dev_comm_check(request->comm, &work->moe->devComm));
  if (work->halves < cclMoeSend || work->halves > cclMoeSendAndReceive) {
    return ccl_fail(ncclInvalidArgument, "halves is %d, which is no cclMoeHalves_t", (int)work->halves);
  }
  const cclMoeHandle_t* layer = &work->moe->handle;
  const cclMoeConfig_t* config = &layer->config;
  const bool has_tokens = work->halves & (work->combines ? cclMoeReceive : cclMoeSend);
  const bool has_rows = work->halves & (work->combines ? cclMoeSend : cclMoeReceive);
  if (has_tokens && (work->count < 0 || work->count > config->maxTokens)) {
    return ccl_fail(ncclInvalidArgument, "count is %d, but must be from 0 to maxTokens, %d", work->count,
                    config->maxTokens);
  }
  const size_t hidden = (size_t)config->hidden;
  const size_t tokens = has_tokens ? (size_t)work->count : 0, slots = tokens * (size_t)config->topK;
  const size_t experts = has_rows ? (size_t)layer->localExperts : 0, rows = experts * (size_t)config->capacity;
  if (work->combines) {
    ccl_find_window(request->comm, &work->sent, rows * hidden * ccl_type_size(config->type));
    struct ccl_operand operands[] = {
        {"outputs", work->sent.address, rows * hidden, config->type, .alignment = ROW_ALIGNMENT},
        {"weights", work->weights, slots, ncclFloat32, .is_written = false},
        {"result", work->received, tokens * hidden, config->type, .alignment = ROW_ALIGNMENT, .is_written = true}};
    return ccl_check_operands(request->comm, operands, sizeof operands / sizeof operands[0]);
  }
  const size_t groups = config->fp8 ? (hidden + CCL_MOE_GROUP - 1) / CCL_MOE_GROUP : 0;
  struct ccl_operand operands[] = {
      {"tokens", work->sent.address, tokens * hidden, config->type, .alignment = ROW_ALIGNMENT},
      {"expertIds", work->expert_ids, slots, ncclInt32, .is_written = false},
      {"rows", work->received, rows * hidden, config->fp8 ? ncclFloat8e4m3 : config->type, .alignment = ROW_ALIGNMENT,
       .is_written = true},
      {"scales", work->scales, rows * groups, ncclFloat32, .is_written = true},
      {"counts", work->counts, experts, ncclInt32, .is_written = true}};
  return ccl_check_operands(request->comm, operands, sizeof operands / sizeof operands[0]);
}

int ccl_moe_blocks(const struct ccl_collectives* collectives, const cclMoeConfig_t* config) {
  const int most = collectives->workspace.count, early = collectives->early_blocks;
  if (!config || early < 1 || early >= most) return most;
  return (double)config->maxTokens * config->topK * config->hidden <= (double)early * EARLY_ELEMENTS ? early : most;
}

static ncclResult_t launch(struct ccl_collectives* collectives, const struct ccl_request* request) {
  struct ccl_moe_work work = request->moe;
  const cclMoeHandle_t* layer = &work.moe->handle;
  const bool overlaps = ccl_plan_overlap(collectives, layer->blocks, &work.admits_next);
  void* arguments[] = {(void*)&work.moe->devComm, (void*)layer, &work};
  return CCL_HIP(ccl_launch(ccl_moe_kernel(layer->config.type, work.combines), layer->blocks, CCL_MOST_THREADS,
                            arguments, overlaps, request->stream));
}

const struct ccl_fused_call ccl_moe_call = {check, launch};
