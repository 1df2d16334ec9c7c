#include "devcomm/plan.h"

#include <ccl_host/layout.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"
#include "base/version.h"

/* What a handle can address. */
#define MAX_RESOURCE_BYTES ((size_t)UINT32_MAX * CCL_LINE_BYTES)

/* A longer list is taken to be a loop. */
enum { MAX_LIST_NODES = 1 << 16 };

static ncclResult_t check_count(const char* field, int count) {
  return count >= 0 ? ncclSuccess : ccl_fail(ncclInvalidArgument, "%s is %d, but must not be negative", field, count);
}

static ncclResult_t refuse_gin(const char* field, int value) {
  CCL_TRY(check_count(field, value));
  if (value == 0) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument,
                  "%s is %d, which needs GIN, and this release of ccl has none (ginType is NONE)%s", field, value,
                  "; barriers inside an LSA team come from lsaBarrierCount");
}

static ncclResult_t refuse_multimem(const char* field, bool wanted) {
  if (!wanted) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument, "%s is set, but multicast is not available (multimemSupport is false)", field);
}

static ncclResult_t check_list_length(const char* list, int length) {
  if (length <= MAX_LIST_NODES) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument, "%s has more than %d nodes, or is a loop", list, MAX_LIST_NODES);
}

static ncclResult_t check_features(const ncclDevCommRequirements_t* wanted) {
  CCL_TRY(ccl_check_version(wanted, sizeof *wanted, "ncclDevCommRequirements_t",
                            "NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER", ncclInvalidUsage));
  if (wanted->cclLayoutVersion != CCL_LAYOUT_VERSION) {
    return ccl_fail(ncclInvalidUsage,
                    "the program's headers have layout version %u, and the library version %d; compile with the "
                    "headers of ccl " CCL_VERSION_STRING,
                    wanted->cclLayoutVersion, CCL_LAYOUT_VERSION);
  }
  CCL_TRY(check_count("lsaBarrierCount", wanted->lsaBarrierCount));
  CCL_TRY(refuse_gin("barrierCount", wanted->barrierCount));
  CCL_TRY(refuse_gin("railGinBarrierCount", wanted->railGinBarrierCount));
  CCL_TRY(refuse_gin("worldGinBarrierCount", wanted->worldGinBarrierCount));
  CCL_TRY(refuse_gin("ginSignalCount", wanted->ginSignalCount));
  CCL_TRY(refuse_gin("ginCounterCount", wanted->ginCounterCount));
  CCL_TRY(refuse_gin("ginConnectionType", (int)wanted->ginConnectionType));
  CCL_TRY(refuse_gin("ginForceEnable", wanted->ginForceEnable));
  CCL_TRY(refuse_multimem("lsaMultimem", wanted->lsaMultimem));
  int teams = 0;
  for (const ncclTeamRequirements_t* team = wanted->teamRequirementsList; team; team = team->next) {
    CCL_TRY(check_list_length("teamRequirementsList", ++teams));
    CCL_TRY(refuse_multimem("a team's multimem", team->multimem));
  }
  return ncclSuccess;
}

static ncclResult_t place(struct ccl_plan* plan, size_t size, size_t align, ncclDevResourceHandle_t* handle) {
  if (align > NCCL_WIN_REQUIRED_ALIGNMENT || (align & (align - 1)) != 0) {
    return ccl_fail(ncclInvalidArgument, "bufferAlign is %zu, but must be 0 or a power of two up to %d", align,
                    NCCL_WIN_REQUIRED_ALIGNMENT);
  }
  const size_t extent[2] = {ccl_round_up(plan->summary.bytes, align > CCL_LINE_BYTES ? align : CCL_LINE_BYTES), size};
  if (size > MAX_RESOURCE_BYTES || extent[0] + size > MAX_RESOURCE_BYTES) {
    return ccl_fail(ncclInvalidArgument,
                    "with a bufferSize of %zu, the devComm's resources pass the limit of %zu bytes", size,
                    MAX_RESOURCE_BYTES);
  }
  *handle = (ncclDevResourceHandle_t)(extent[0] / CCL_LINE_BYTES);
  plan->summary.bytes = extent[0] + size;
  plan->summary.buffers_hash = ccl_hash(plan->summary.buffers_hash, extent, sizeof extent);
  return ncclSuccess;
}

static ncclResult_t lay_out(const ncclDevCommRequirements_t* wanted, int lsa_size, struct ccl_plan* plan) {
  plan->summary.bytes = sizeof(struct cclDevCommState);
  plan->summary.lsa_barrier_count = wanted->lsaBarrierCount;
  ncclDevResourceRequirements_t barriers;
  CCL_TRY(ncclLsaBarrierCreateRequirement((ncclTeam_t){lsa_size, 0, 1}, wanted->lsaBarrierCount, &plan->lsa_barrier,
                                          &barriers));
  CCL_TRY(place(plan, barriers.bufferSize, barriers.bufferAlign, barriers.outBufferHandle));

  for (const ncclDevResourceRequirements_t* node = wanted->resourceRequirementsList; node; node = node->next) {
    CCL_TRY(refuse_gin("a resource's ginSignalCount", node->ginSignalCount));
    CCL_TRY(refuse_gin("a resource's ginCounterCount", node->ginCounterCount));
    const int index = plan->summary.buffer_count++;
    plan->buffers[index].out = node->outBufferHandle;
    CCL_TRY(place(plan, node->bufferSize, node->bufferAlign, &plan->buffers[index].handle));
  }
  return ncclSuccess;
}

/* Without GIN and multicast these outputs are the same whatever the other ranks ask for. */
static void write_empty_outputs(const ncclDevCommRequirements_t* wanted) {
  for (const ncclDevResourceRequirements_t* node = wanted->resourceRequirementsList; node; node = node->next) {
    if (node->outGinSignalStart) *node->outGinSignalStart = 0;
    if (node->outGinCounterStart) *node->outGinCounterStart = 0;
  }
  for (const ncclTeamRequirements_t* team = wanted->teamRequirementsList; team; team = team->next) {
    if (team->outMultimemHandle) team->outMultimemHandle->mcBasePtr = NULL;
  }
}

ncclResult_t ccl_plan_make(const ncclDevCommRequirements_t* requirements, int lsa_size, struct ccl_plan** made) {
  CCL_TRY(check_features(requirements));
  int buffers = 0;
  for (const ncclDevResourceRequirements_t* node = requirements->resourceRequirementsList; node; node = node->next) {
    CCL_TRY(check_list_length("resourceRequirementsList", ++buffers));
  }
  struct ccl_plan* plan = calloc(1, sizeof *plan + (size_t)buffers * sizeof plan->buffers[0]);
  if (!plan) return ccl_fail_memory("a devComm's layout");
  const ncclResult_t result = lay_out(requirements, lsa_size, plan);
  if (result != ncclSuccess) {
    free(plan);
    return result;
  }
  write_empty_outputs(requirements);
  *made = plan;
  return ncclSuccess;
}

ncclResult_t ccl_plan_check_alike(const struct ccl_plan_summary* summaries, int nranks) {
  const struct ccl_plan_summary* first = &summaries[0];
  for (int rank = 1; rank < nranks; rank++) {
    const struct ccl_plan_summary* other = &summaries[rank];
    if (other->lsa_barrier_count != first->lsa_barrier_count) {
      return ccl_fail(ncclInvalidUsage,
                      "lsaBarrierCount is %d on rank 0 and %d on rank %d; ask for the same everywhere",
                      first->lsa_barrier_count, other->lsa_barrier_count, rank);
    }
    if (other->buffers_hash != first->buffers_hash) {
      return ccl_fail(ncclInvalidUsage,
                      "resourceRequirementsList differs: %d buffers in %llu bytes on rank 0, %d in %llu on rank %d; "
                      "ask for the same sizes and alignments in the same order",
                      first->buffer_count, (unsigned long long)first->bytes, other->buffer_count,
                      (unsigned long long)other->bytes, rank);
    }
  }
  return ncclSuccess;
}
