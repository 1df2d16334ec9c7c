#include "devcomm/plan.h"

#include <ccl_host/layout.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"
#include "base/version.h"
#include "devcomm/gin_plan.h"

/* What a handle can address. */
#define MAX_RESOURCE_BYTES ((size_t)UINT32_MAX * CCL_LINE_BYTES)

/* A longer list is taken to be a loop. */
enum { MAX_LIST_NODES = 1 << 16 };

ncclResult_t ccl_plan_check_count(const char* field, int count) {
  return count >= 0 ? ncclSuccess : ccl_fail(ncclInvalidArgument, "%s is %d, but must not be negative", field, count);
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
  CCL_TRY(ccl_plan_check_count("lsaBarrierCount", wanted->lsaBarrierCount));
  CCL_TRY(refuse_multimem("lsaMultimem", wanted->lsaMultimem));
  int teams = 0;
  for (const ncclTeamRequirements_t* team = wanted->teamRequirementsList; team; team = team->next) {
    CCL_TRY(check_list_length("teamRequirementsList", ++teams));
    CCL_TRY(refuse_multimem("a team's multimem", team->multimem));
  }
  return ncclSuccess;
}

ncclResult_t ccl_plan_place(struct ccl_plan* plan, size_t size, size_t align, ncclDevResourceHandle_t* handle) {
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

ncclResult_t ccl_plan_place_lsa_barriers(struct ccl_plan* plan, int lsa_size, int count,
                                         ncclLsaBarrierHandle_t* handle) {
  ncclDevResourceRequirements_t node;
  CCL_TRY(ncclLsaBarrierCreateRequirement((ncclTeam_t){lsa_size, 0, 1}, count, handle, &node));
  return ccl_plan_place(plan, node.bufferSize, node.bufferAlign, node.outBufferHandle);
}

static ncclResult_t lay_out(const ncclDevCommRequirements_t* wanted, const struct ccl_plan_teams* teams,
                            struct ccl_plan* plan) {
  CCL_TRY(ccl_plan_check_gin(wanted, teams, plan));
  plan->summary.bytes = sizeof(struct cclDevCommState);
  plan->summary.lsa_barrier_count = wanted->lsaBarrierCount;
  CCL_TRY(ccl_plan_place_lsa_barriers(plan, teams->lsa_size, wanted->lsaBarrierCount, &plan->lsa_barrier));

  for (const ncclDevResourceRequirements_t* node = wanted->resourceRequirementsList; node; node = node->next) {
    struct ccl_plan_node* placed = &plan->nodes[plan->summary.buffer_count++];
    placed->out_handle = node->outBufferHandle;
    CCL_TRY(ccl_plan_add_gin_node(node, plan, placed));
    CCL_TRY(ccl_plan_place(plan, node->bufferSize, node->bufferAlign, &placed->handle));
  }
  return ccl_plan_lay_out_gin(teams, plan);
}

/* Without multicast these outputs are the same whatever the other ranks ask for. */
static void write_empty_outputs(const ncclDevCommRequirements_t* wanted) {
  for (const ncclTeamRequirements_t* team = wanted->teamRequirementsList; team; team = team->next) {
    if (team->outMultimemHandle) team->outMultimemHandle->mcBasePtr = NULL;
  }
}

ncclResult_t ccl_plan_make(const ncclDevCommRequirements_t* requirements, const struct ccl_plan_teams* teams,
                           struct ccl_plan** made) {
  CCL_TRY(check_features(requirements));
  int buffers = 0;
  for (const ncclDevResourceRequirements_t* node = requirements->resourceRequirementsList; node; node = node->next) {
    CCL_TRY(check_list_length("resourceRequirementsList", ++buffers));
  }
  struct ccl_plan* plan = calloc(1, sizeof *plan + (size_t)buffers * sizeof plan->nodes[0]);
  if (!plan) return ccl_fail_memory("a devComm's layout");
  const ncclResult_t result = lay_out(requirements, teams, plan);
  if (result != ncclSuccess) {
    free(plan);
    return result;
  }
  write_empty_outputs(requirements);
  *made = plan;
  return ncclSuccess;
}

static ncclResult_t check_same(const char* field, int first, int other, int rank) {
  if (first == other) return ncclSuccess;
  return ccl_fail(ncclInvalidUsage, "%s is %d on rank 0 and %d on rank %d; ask for the same everywhere", field, first,
                  other, rank);
}

static ncclResult_t check_same_layer(const struct ccl_plan_layer* first, const struct ccl_plan_layer* other, int rank) {
  CCL_TRY(check_same("experts", first->experts, other->experts, rank));
  CCL_TRY(check_same("topK", first->top_k, other->top_k, rank));
  CCL_TRY(check_same("hidden", first->hidden, other->hidden, rank));
  CCL_TRY(check_same("maxTokens", first->max_tokens, other->max_tokens, rank));
  CCL_TRY(check_same("capacity", first->capacity, other->capacity, rank));
  CCL_TRY(check_same("type", first->type, other->type, rank));
  return check_same("fp8", first->fp8, other->fp8, rank);
}

ncclResult_t ccl_plan_check_alike(const struct ccl_plan_summary* summaries, int nranks) {
  const struct ccl_plan_summary* first = &summaries[0];
  for (int rank = 1; rank < nranks; rank++) {
    const struct ccl_plan_summary* other = &summaries[rank];
    CCL_TRY(check_same_layer(&first->layer, &other->layer, rank));
    CCL_TRY(check_same("lsaBarrierCount", first->lsa_barrier_count, other->lsa_barrier_count, rank));
    CCL_TRY(check_same("ginConnectionType", first->connection, other->connection, rank));
    CCL_TRY(check_same("ginContextCount", first->context_count, other->context_count, rank));
    CCL_TRY(check_same("barrierCount", first->barrier_count, other->barrier_count, rank));
    CCL_TRY(check_same("railGinBarrierCount", first->rail_barrier_count, other->rail_barrier_count, rank));
    CCL_TRY(check_same("worldGinBarrierCount", first->world_barrier_count, other->world_barrier_count, rank));
    CCL_TRY(check_same("ginSignalCount", first->signal_count, other->signal_count, rank));
    CCL_TRY(check_same("ginCounterCount", first->counter_count, other->counter_count, rank));
    if (other->buffers_hash != first->buffers_hash) {
      return ccl_fail(
          ncclInvalidUsage,
          "resourceRequirementsList differs: %d buffers in %llu bytes on rank 0, %d in %llu on rank %d; "
          "ask for the same sizes, alignments and GIN counts in the same order, and the same config of a MoE layer",
          (int)first->buffer_count, (unsigned long long)first->bytes, (int)other->buffer_count,
          (unsigned long long)other->bytes, rank);
    }
  }
  return ncclSuccess;
}
