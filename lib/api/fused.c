/* The entry points of the fused operations. */
#include <ccl_host/fused.h>

#include "api/batch.h"
#include "api/call.h"
#include "base/device.h"

static struct ccl_request norm_request(const char* name, const void* input, const void* residual_in, const void* weight,
                                       void* residual_out, void* output, size_t tokens, size_t hidden, float eps,
                                       ncclDataType_t type, ncclComm_t comm, hipStream_t stream) {
  return (struct ccl_request){name, comm, stream, .fused = &ccl_norm_call,
                              .norm = {.input.address = (void*)input,
                                       .residual_in = residual_in,
                                       .weight = weight,
                                       .residual_out.address = residual_out,
                                       .output.address = output,
                                       .tokens = tokens,
                                       .hidden = hidden,
                                       .eps = eps,
                                       .type = type}};
}

ncclResult_t cclAllReduceRmsNorm(const void* input, const void* residualIn, const void* weight, void* residualOut,
                                 void* output, size_t tokens, size_t hidden, float eps, ncclDataType_t type,
                                 ncclComm_t comm, hipStream_t stream) {
  return ccl_submit_request(
      norm_request(__func__, input, residualIn, weight, residualOut, output, tokens, hidden, eps, type, comm, stream));
}

ncclResult_t cclAllReduceRmsNormFp8(const void* input, const void* residualIn, const void* weight, void* residualOut,
                                    void* output, float* scales, cclScaling_t scaling, size_t tokens, size_t hidden,
                                    float eps, ncclDataType_t type, ncclComm_t comm, hipStream_t stream) {
  struct ccl_request request =
      norm_request(__func__, input, residualIn, weight, residualOut, output, tokens, hidden, eps, type, comm, stream);
  request.norm.is_fp8 = true;
  request.norm.scales = scales;
  request.norm.scaling = scaling;
  return ccl_submit_request(request);
}

static struct ccl_plan_layer layer_of(const cclMoeConfig_t* config) {
  return (struct ccl_plan_layer){config->experts,  config->topK,          config->hidden, config->maxTokens,
                                 config->capacity, (int32_t)config->type, config->fp8};
}

ncclResult_t cclMoeCreate(ncclComm_t comm, const cclMoeConfig_t* config, cclMoe_t* moe) {
  CCL_TRY(ccl_comm_acquire_ready(comm));
  const cclWorkspaceHandle_t* collectives = &comm->collectives->workspace;
  ncclDevResourceRequirements_t node;
  ncclResult_t checked = moe ? ncclSuccess : ccl_fail_null("moe");
  if (moe) {
    moe->comm = comm;
    moe->devComm = (ncclDevComm_t){0};
    checked = cclMoeCreateRequirement(comm, collectives->team, config, ccl_moe_blocks(comm->collectives, config),
                                      &moe->handle, &node);
  }
  ncclDevCommRequirements_t requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.resourceRequirementsList = &node;
  requirements.ginConnectionType = collectives->usesGin ? NCCL_GIN_CONNECTION_FULL : NCCL_GIN_CONNECTION_NONE;
  requirements.ginContextCount = 1;
  ccl_comm_release(comm);
  const struct ccl_plan_layer layer =
      moe && checked == ncclSuccess ? layer_of(&moe->handle.config) : (struct ccl_plan_layer){0};
  return ccl_submit_dev_comm(__func__, comm, checked, &requirements, layer, moe ? &moe->devComm : NULL);
}

static ncclResult_t drain(void* argument) {
  ncclComm_t comm = argument;
  return comm->stopped ? ncclSuccess : ccl_collectives_drain(comm);
}

ncclResult_t cclMoeDestroy(const cclMoe_t* moe) {
  if (!moe) return ccl_fail_null("moe");
  CCL_TRY(ccl_comm_acquire_ready(moe->comm));
  const ncclResult_t drained = ccl_batch_uses(moe->comm)
                                   ? ccl_fail(ncclInvalidUsage, "the open group has calls that may use this layer")
                                   : ccl_on_device(moe->comm->device, drain, moe->comm);
  ccl_comm_release(moe->comm);
  CCL_TRY(drained);
  return ncclDevCommDestroy(moe->comm, &moe->devComm);
}

static ncclResult_t submit_moe(const char* name, struct ccl_moe_work work, hipStream_t stream) {
  if (!work.moe) return ccl_group_note(ccl_fail_null("moe"));
  return ccl_submit_request((struct ccl_request){name, work.moe->comm, stream, .fused = &ccl_moe_call, .moe = work});
}

ncclResult_t cclMoeDispatch(const cclMoe_t* moe, const void* tokens, const int32_t* expertIds, int count, void* rows,
                            float* scales, int32_t* counts, cclMoeHalves_t halves, hipStream_t stream) {
  return submit_moe(
      __func__,
      (struct ccl_moe_work){
          moe, false, halves, count, {.address = (void*)tokens}, rows, expertIds, .scales = scales, .counts = counts},
      stream);
}

ncclResult_t cclMoeCombine(const cclMoe_t* moe, const void* outputs, const float* weights, int count, void* result,
                           cclMoeHalves_t halves, hipStream_t stream) {
  return submit_moe(
      __func__,
      (struct ccl_moe_work){moe, true, halves, count, {.address = (void*)outputs}, result, .weights = weights}, stream);
}
