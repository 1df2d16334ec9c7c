/* What init prepares, so that no data call has to allocate, or to wait for a peer. */
#include <stdlib.h>

#include "base/device.h"
#include "base/system.h"
#include "collectives/collectives.h"
#include "devcomm/dev_comm.h"
#include "devcomm/workspace.h"

enum {
  /* Puts through a proxy are worth making few and large. */
  BLOCKS_THROUGH_GIN = 4,
  /* For sends and receives: memory for each block, and lanes for all peers together. */
  PORT_BYTES = 256 << 10,
  PORT_LANES = 64,
  MOST_SLOT_BYTES = 128 << 10
};

static int clamp(int value, int least, int most) { return value < least ? least : value > most ? most : value; }

/* A kernel's first launch may wait for the device, and so for a peer's kernel that is waiting for this one. */
static ncclResult_t launch_idle(const void* kernel, void* second, void* third, hipStream_t stream) {
  ncclDevComm_t dev_comm = {0};
  void* arguments[] = {&dev_comm, second, third};
  return CCL_HIP(ccl_launch(kernel, 1, 1, arguments, false, stream));
}

static ncclResult_t launch_all_idle(bool through_gin, hipStream_t stream) {
  /* These reach every kernel: one for each type, and for some of them one for each algorithm. */
  static const struct ccl_work calls[] = {{.kind = cclAllReduceKind, .op = ncclMax, .algorithm = CCL_DIRECT},
                                          {.kind = cclAllReduceKind, .op = ncclSum, .algorithm = CCL_ONE_SHOT},
                                          {.kind = cclAllReduceKind, .op = ncclSum, .algorithm = CCL_TWO_SHOT},
                                          {.kind = cclAllReduceKind, .op = ncclSum, .algorithm = CCL_DIRECT},
                                          {.kind = cclBroadcastKind, .algorithm = CCL_ONE_SHOT},
                                          {.kind = cclBroadcastKind, .algorithm = CCL_DIRECT}};
  enum { CALLS = sizeof calls / sizeof calls[0] };
  const void* launched[CALLS * ncclNumTypes];
  int count = 0;
  for (int i = 0; i < CALLS * ncclNumTypes; i++) {
    struct ccl_work work = calls[i % CALLS];
    work.type = i / CALLS;
    const void** kernel = launched;
    for (launched[count] = ccl_kernel_of(&work, through_gin); *kernel != launched[count];) kernel++;
    if (kernel == &launched[count]) CCL_TRY(launch_idle(launched[count++], &(cclWorkspaceHandle_t){0}, &work, stream));
  }
  return launch_idle(ccl_transfer_kernel(), &(struct ccl_ports){0}, &(struct ccl_transfers){0}, stream);
}

static ncclResult_t launch_fused_idle(bool through_gin, hipStream_t stream) {
  for (ncclDataType_t type = 0; type < ncclNumTypes; type++) {
    if (!ccl_moe_kernel(type, false)) continue;
    for (enum ccl_norm_way way = 0; way <= CCL_NORM_THROUGH_GIN; way++) {
      if (through_gin != (way == CCL_NORM_THROUGH_GIN)) continue;
      CCL_TRY(launch_idle(ccl_norm_kernel(type, way), &(cclWorkspaceHandle_t){0}, &(struct ccl_norm_work){0}, stream));
    }
    CCL_TRY(launch_idle(ccl_moe_kernel(type, false), &(cclMoeHandle_t){0}, &(struct ccl_moe_work){0}, stream));
    CCL_TRY(launch_idle(ccl_moe_kernel(type, true), &(cclMoeHandle_t){0}, &(struct ccl_moe_work){0}, stream));
  }
  return ncclSuccess;
}

static ncclResult_t warm_up(bool through_gin) {
  hipStream_t stream;
  CCL_TRY(ccl_stream_hold(&stream));
  ncclResult_t result = launch_all_idle(through_gin, stream);
  if (result == ncclSuccess) result = launch_fused_idle(through_gin, stream);
  if (result == ncclSuccess) result = CCL_HIP(hipStreamSynchronize(stream));
  ccl_stream_drop();
  return result;
}

struct offer {
  uint64_t family;
  int blocks;
  int early_blocks;
};

static ncclResult_t prepare(ncclComm_t comm, struct offer* offer) {
  comm->collectives = calloc(1, sizeof *comm->collectives);
  if (!comm->collectives) return ccl_fail_memory("the collectives");
  pthread_mutex_init(&comm->collectives->lock, NULL);
  CCL_TRY(ccl_random(&offer->family, sizeof offer->family));
  int multiprocessors;
  CCL_TRY(CCL_HIP(hipDeviceGetAttribute(&multiprocessors, hipDeviceAttributeMultiprocessorCount, comm->device)));
  offer->blocks = multiprocessors / (comm->sharers > 0 ? comm->sharers : 1);
  /* Blocks that start early hold their places while they wait, and must not keep out those of a rank that is late. */
  offer->early_blocks = ccl_kernel_overlaps(ccl_sum_kernel(ncclFloat32, CCL_ONE_SHOT)) ? offer->blocks / 2 : 0;
  return warm_up(comm->lsa_size < comm->nranks);
}

static ncclResult_t agree(ncclComm_t comm, const char* call) {
  struct offer mine = {0}, *all;
  const ncclResult_t prepared = prepare(comm, &mine);
  CCL_TRY(ccl_bootstrap_gather(comm->bootstrap, call, prepared, &mine, sizeof mine, &all));
  struct ccl_collectives* collectives = comm->collectives;
  collectives->blocks = collectives->early_blocks = CCL_MOST_BLOCKS;
  for (int rank = 0; rank < comm->nranks; rank++) {
    collectives->blocks = clamp(all[rank].blocks, 1, collectives->blocks);
    collectives->early_blocks = clamp(all[rank].early_blocks, 0, collectives->early_blocks);
  }
  collectives->order = (struct ccl_order){.family = all[0].family, .device = comm->device, .rank = comm->rank};
  free(all);
  return ccl_bootstrap_agree(comm->bootstrap, call, ccl_order_open(&collectives->order, comm->sharers > 0));
}

static ncclDevResourceRequirements_t ask_for_ports(ncclComm_t comm, struct ccl_ports* ports) {
  const int blocks = comm->collectives->blocks;
  const int lanes = clamp(PORT_LANES / comm->nranks, 1, blocks);
  const int slots = comm->nranks * lanes * CCL_PORT_SLOTS * (comm->lsa_size < comm->nranks ? 2 : 1);
  const int lines = clamp(blocks * PORT_BYTES / slots / CCL_LINE_BYTES, 2, MOST_SLOT_BYTES / CCL_LINE_BYTES);
  ports->lanes = (uint32_t)lanes;
  ports->slot_bytes = (uint32_t)(1 + lines) * CCL_LINE_BYTES;
  return (ncclDevResourceRequirements_t){.bufferSize = (size_t)slots * ports->slot_bytes,
                                         .outBufferHandle = &ports->slots,
                                         .ginSignalCount = 2 * comm->nranks * lanes,
                                         .outGinSignalStart = &ports->signals};
}

static ncclResult_t make_dev_comm(ncclComm_t comm, const char* call) {
  struct ccl_collectives* collectives = comm->collectives;
  const int blocks = collectives->blocks;
  const int indices = comm->lsa_size < comm->nranks ? clamp(blocks, 1, BLOCKS_THROUGH_GIN) : blocks;
  ncclDevResourceRequirements_t ports = ask_for_ports(comm, &collectives->ports);
  ncclDevResourceRequirements_t workspace;
  ccl_workspace_ask(comm, (ncclTeam_t){comm->nranks, comm->rank, 1}, indices,
                    (size_t)blocks * CCL_DEFAULT_WORKSPACE_BYTES / (size_t)indices, &collectives->workspace,
                    &workspace);
  cclWorkspaceReserveRows(CCL_MOST_HIDDEN, &collectives->workspace, &workspace);
  workspace.next = &ports;

  ncclDevCommRequirements_t requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.resourceRequirementsList = &workspace;
  requirements.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
  requirements.ginContextCount = 1;
  struct ccl_plan* plan = NULL;
  ncclResult_t result = ccl_plan_make(&requirements, &(struct ccl_plan_teams){comm->nranks, comm->lsa_size}, &plan);
  /* Many jobs make no collective call, and in one no rank ends before its partners have reached it. */
  if (plan) plan->connect_now = NCCL_GIN_CONNECTION_NONE;
  result = ccl_dev_comm_create(comm, call, result, plan, &collectives->dev_comm);
  free(plan);
  return result;
}

ncclResult_t ccl_collectives_open(ncclComm_t comm, const char* call) {
  CCL_TRY(agree(comm, call));
  const ncclResult_t result = make_dev_comm(comm, call);
  if (result == ncclSuccess || comm->lsa_size == comm->nranks) return result;
  /* With no network, kernels can still work within their LSA teams. */
  comm->collectives->obstacle =
      ccl_error_make(result, "collectives between LSA teams could not be set up: %s", ccl_error_capture(result).text);
  return ccl_bootstrap_agree(comm->bootstrap, call, ncclSuccess);
}

ncclResult_t ccl_collectives_drain(ncclComm_t comm) {
  return comm->ready ? CCL_HIP(hipEventSynchronize(comm->collectives->order.issued)) : ncclSuccess;
}

static ncclResult_t close_on_device(void* argument) {
  ncclComm_t comm = argument;
  if (!comm->stopped) ccl_collectives_drain(comm);
  ccl_order_close(&comm->collectives->order);
  return ncclSuccess;
}

void ccl_collectives_close(ncclComm_t comm) {
  struct ccl_collectives* collectives = comm->collectives;
  if (!collectives) return;
  /* Closing takes it off a list, and so must happen even if the device cannot be chosen. */
  if (ccl_on_device(comm->device, close_on_device, comm) != ncclSuccess) ccl_order_close(&collectives->order);
  for (struct ccl_op* op; (op = LIST_FIRST(&collectives->ops));) {
    LIST_REMOVE(op, link);
    free(op);
  }
  pthread_mutex_destroy(&collectives->lock);
  free(collectives);
  comm->collectives = NULL;
}
