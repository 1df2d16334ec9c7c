#include "devcomm/gin_plan.h"

#include <ccl_host/gin_layout.h>

#include "base/system.h"
#include "gin/network.h"

enum { MAX_CONTEXTS = 256, DEFAULT_QUEUE_DEPTH = 256, MAX_QUEUE_DEPTH = 1 << 16, MAX_TALLIES = 1 << 24 };

static ncclResult_t check_resource(const struct ccl_plan* plan, const char* field, int count) {
  CCL_TRY(ccl_plan_check_count(field, count));
  if (count == 0 || plan->summary.connection != NCCL_GIN_CONNECTION_NONE) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument,
                  "%s is %d, which needs GIN, but ginConnectionType is NCCL_GIN_CONNECTION_NONE; set it to "
                  "NCCL_GIN_CONNECTION_FULL, or use lsaBarrierCount inside an LSA team",
                  field, count);
}

/* Adds to the signals or the counters, and gives the first of the new indices. */
static ncclResult_t add_tallies(const struct ccl_plan* plan, const char* field, int count, uint32_t* total,
                                uint32_t* first) {
  CCL_TRY(check_resource(plan, field, count));
  if (count > MAX_TALLIES - (int)*total) {
    return ccl_fail(ncclInvalidArgument, "%s is %d, which passes the limit of %d in all", field, count, MAX_TALLIES);
  }
  if (first) *first = *total;
  *total += (uint32_t)count;
  return ncclSuccess;
}

ncclResult_t ccl_plan_check_gin(const ncclDevCommRequirements_t* wanted, const struct ccl_plan_teams* teams,
                                struct ccl_plan* plan) {
  struct ccl_plan_summary* summary = &plan->summary;
  summary->connection = wanted->ginForceEnable ? NCCL_GIN_CONNECTION_FULL : (int32_t)wanted->ginConnectionType;
  if (summary->connection < NCCL_GIN_CONNECTION_NONE || summary->connection > NCCL_GIN_CONNECTION_RAIL) {
    return ccl_fail(ncclInvalidArgument, "ginConnectionType is %d, which is none of NCCL_GIN_CONNECTION_*",
                    summary->connection);
  }
  CCL_TRY(check_resource(plan, "barrierCount", summary->barrier_count = wanted->barrierCount));
  CCL_TRY(check_resource(plan, "railGinBarrierCount", summary->rail_barrier_count = wanted->railGinBarrierCount));
  CCL_TRY(check_resource(plan, "worldGinBarrierCount", summary->world_barrier_count = wanted->worldGinBarrierCount));
  summary->signal_count = wanted->ginSignalCount;
  summary->counter_count = wanted->ginCounterCount;
  CCL_TRY(add_tallies(plan, "ginSignalCount", wanted->ginSignalCount, &plan->gin.signals, NULL));
  CCL_TRY(add_tallies(plan, "ginCounterCount", wanted->ginCounterCount, &plan->gin.counters, NULL));
  if (summary->connection == NCCL_GIN_CONNECTION_NONE) return ncclSuccess;

  if (summary->connection == NCCL_GIN_CONNECTION_RAIL && wanted->worldGinBarrierCount > 0) {
    return ccl_fail(ncclInvalidArgument,
                    "worldGinBarrierCount is %d, which needs NCCL_GIN_CONNECTION_FULL; with NCCL_GIN_CONNECTION_RAIL, "
                    "use barrierCount",
                    wanted->worldGinBarrierCount);
  }
  CCL_TRY(ccl_plan_check_count("ginContextCount", wanted->ginContextCount));
  CCL_TRY(ccl_plan_check_count("ginQueueDepth", wanted->ginQueueDepth));
  summary->context_count = wanted->ginContextCount < MAX_CONTEXTS ? wanted->ginContextCount : MAX_CONTEXTS;
  if (summary->context_count == 0) summary->context_count = 1;
  uint32_t* depth = &plan->gin.queueDepth;
  *depth = wanted->ginQueueDepth == 0 ? DEFAULT_QUEUE_DEPTH : 1;
  while (*depth < (uint32_t)wanted->ginQueueDepth && *depth < MAX_QUEUE_DEPTH) *depth *= 2;
  plan->connect_now = (ncclGinConnectionType_t)summary->connection;
  plan->has_proxy = teams->lsa_size < teams->nranks;
  return plan->has_proxy ? ccl_network_require() : ncclSuccess;
}

static uint64_t place_far(struct ccl_plan* plan, const ncclGinBarrierHandle_t* handle) {
  const uint64_t offset = plan->far_bytes;
  plan->far_barriers += (uint64_t)handle->nBarriers;
  plan->far_bytes += (size_t)handle->nBarriers * CCL_GIN_FAR_BARRIER_BYTES(handle->nRanks);
  return offset;
}

ncclResult_t ccl_plan_add_gin_node(const ncclDevResourceRequirements_t* node, struct ccl_plan* plan,
                                   struct ccl_plan_node* placed) {
  const bool is_barrier = node->ginSignalCount == CCL_GIN_BARRIER_MARK && node->outBufferHandle;
  if (is_barrier) {
    ncclGinBarrierHandle_t* handle = CCL_CONTAINER(node->outBufferHandle, ncclGinBarrierHandle_t, bufHandle);
    CCL_TRY(check_resource(plan, "a requirement's number of GIN barriers", handle->nBarriers));
    placed->out_far_offset = &handle->cclFarOffset;
    placed->far_offset = place_far(plan, handle);
  }
  placed->out_signal = node->outGinSignalStart;
  placed->out_counter = node->outGinCounterStart;
  CCL_TRY(add_tallies(plan, "a resource's ginSignalCount", is_barrier ? 0 : node->ginSignalCount, &plan->gin.signals,
                      &placed->signal));
  CCL_TRY(
      add_tallies(plan, "a resource's ginCounterCount", node->ginCounterCount, &plan->gin.counters, &placed->counter));
  const uint64_t ends[] = {plan->gin.signals, plan->gin.counters, plan->far_bytes};
  plan->summary.buffers_hash = ccl_hash(plan->summary.buffers_hash, ends, sizeof ends);
  return ncclSuccess;
}

void ccl_plan_ask_gin_barriers(int members, int lsa_size, int count, ncclGinBarrierHandle_t* handle,
                               ncclDevResourceRequirements_t* node) {
  *handle = (ncclGinBarrierHandle_t){.nBarriers = count, .nRanks = members};
  *node = (ncclDevResourceRequirements_t){
      .bufferSize = (size_t)count * CCL_BARRIER_BYTES(members < lsa_size ? members : lsa_size),
      .bufferAlign = CCL_LINE_BYTES,
      .outBufferHandle = &handle->bufHandle,
      .ginSignalCount = CCL_GIN_BARRIER_MARK};
}

static ncclResult_t place_pool(struct ccl_plan* plan, int members, int lsa_size, int count,
                               ncclGinBarrierHandle_t* handle) {
  ncclDevResourceRequirements_t node;
  ccl_plan_ask_gin_barriers(members, lsa_size, count, handle, &node);
  handle->cclFarOffset = place_far(plan, handle);
  return ccl_plan_place(plan, node.bufferSize, node.bufferAlign, &handle->bufHandle);
}

ncclResult_t ccl_plan_lay_out_gin(const struct ccl_plan_teams* teams, struct ccl_plan* plan) {
  const struct ccl_plan_summary* summary = &plan->summary;
  if (summary->connection == NCCL_GIN_CONNECTION_NONE) return ncclSuccess;
  struct cclGinShape* gin = &plan->gin;
  const size_t tally_bytes = ((size_t)gin->signals + gin->counters) * sizeof(uint64_t);
  gin->contextBytes =
      ccl_round_up(sizeof(struct cclGinContext) + tally_bytes + gin->signals * sizeof(uint64_t), CCL_LINE_BYTES);
  gin->portBytes = ccl_round_up(sizeof(struct cclGinPort) + gin->queueDepth * sizeof(struct cclGinLetter) + tally_bytes,
                                CCL_LINE_BYTES);
  /* The context for arrivals, which is the last, has no signals or counters. */
  CCL_TRY(ccl_plan_place(plan, (size_t)summary->context_count * gin->contextBytes + sizeof(struct cclGinContext), 0,
                         &gin->contexts));

  const int rail = teams->nranks / teams->lsa_size;
  CCL_TRY(ccl_plan_place_lsa_barriers(plan, teams->lsa_size, summary->barrier_count, &gin->innerBarrier));
  CCL_TRY(place_pool(plan, rail, teams->lsa_size, summary->barrier_count, &gin->outerBarrier));
  CCL_TRY(place_pool(plan, rail, teams->lsa_size, summary->rail_barrier_count, &plan->rail_barrier));
  CCL_TRY(place_pool(plan, teams->nranks, teams->lsa_size, summary->world_barrier_count, &plan->world_barrier));

  for (gin->arrivalDepth = 2; gin->arrivalDepth < 2 * plan->far_barriers;) gin->arrivalDepth *= 2;
  plan->ports_bytes = (size_t)summary->context_count * gin->portBytes + sizeof(struct cclGinPort) +
                      gin->arrivalDepth * sizeof(struct cclGinLetter);
  return ncclSuccess;
}
