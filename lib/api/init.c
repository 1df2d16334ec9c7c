/* The calls that make communicators. */
#include <stdio.h>

#include "api/call.h"
#include "base/device.h"
#include "base/settings.h"
#include "base/version.h"
#include "collectives/collectives.h"
#include "collectives/probe.h"
#include "comm/resources.h"
#include "comm/topology.h"

static ncclResult_t read_config(const ncclConfig_t* config, bool* blocking) {
  if (!config) return ncclSuccess;
  CCL_TRY(ccl_check_version(config, sizeof *config, "ncclConfig_t", "NCCL_CONFIG_INITIALIZER", ncclInvalidArgument));
  if (config->blocking == NCCL_CONFIG_UNDEF_INT) return ncclSuccess;
  if (config->blocking != 0 && config->blocking != 1) {
    return ccl_fail(ncclInvalidArgument, "the config's `blocking` is %d, but must be 0 or 1", config->blocking);
  }
  *blocking = config->blocking;
  return ncclSuccess;
}

static void on_stop(void* comm, const struct ccl_error* cause, ncclResult_t elsewhere) {
  ccl_comm_stop(comm, cause, elsewhere);
}

static void on_tick(void* comm) { ccl_comm_heed_kernels(comm); }

static struct ccl_bootstrap_owner owner_for(ncclComm_t comm) {
  return (struct ccl_bootstrap_owner){comm->timeout_ms, &comm->aborting, on_stop, on_tick, comm};
}

/* Everything that follows the bootstrap. */
static ncclResult_t make_ready(ncclComm_t comm, const char* call) {
  CCL_TRY(ccl_topology_discover(comm, call));
  CCL_TRY(ccl_probe_peers(comm, call, ccl_comm_open_resources(comm)));
  CCL_TRY(ccl_collectives_open(comm, call));
  comm->ready = true;
  if (comm->rank == 0 && ccl_log_level() == CCL_LOG_VERSION) fprintf(stderr, "ccl " CCL_VERSION_STRING "\n");
  ccl_info("ccl " CCL_VERSION_STRING ": rank %d of %d is ready on device %d, in an LSA team of %d", comm->rank,
           comm->nranks, comm->device, comm->lsa_size);
  return ncclSuccess;
}

static ncclResult_t run_init(const struct ccl_call* call, ncclResult_t mine) {
  ncclComm_t comm = call->comm;
  const struct ccl_error objection = ccl_error_capture(mine);
  const struct ccl_bootstrap_owner owner = owner_for(comm);
  struct ccl_bootstrap* meeting;
  const ncclResult_t met = ccl_bootstrap_meet(&call->id, comm->rank, comm->nranks, &owner, &meeting);
  mine = ccl_error_raise(&objection);
  if (met != ncclSuccess) return mine != ncclSuccess ? mine : met;

  const ncclResult_t result = ccl_bootstrap_split(meeting, call->name, mine, 0, 0, &owner, &comm->bootstrap);
  ccl_bootstrap_close(meeting);
  return result == ncclSuccess ? make_ready(comm, call->name) : result;
}

/* The rank and the count are judged at the meeting, where every rank learns of a wrong one. */
static ncclResult_t submit_init(ncclComm_t* handle, int nranks, const ncclUniqueId* id, int rank, int device,
                                const ncclConfig_t* config, ncclResult_t checked) {
  struct ccl_call call = {.name = "ncclCommInitRank", .run = run_init, .is_init = true, .handle = handle, .id = *id};
  bool blocking = true;
  if (checked == ncclSuccess && !handle) checked = ccl_fail_null("comm");
  if (checked == ncclSuccess) checked = read_config(config, &blocking);
  if (checked == ncclSuccess) checked = ccl_settings_check();
  const struct ccl_error objection = ccl_error_capture(checked);

  if (handle) *handle = NULL;
  CCL_TRY(ccl_comm_new(rank, nranks, device, blocking || checked != ncclSuccess, &call.comm));
  ccl_setting_value(CCL_SETTING_TIMEOUT_MS, &call.comm->timeout_ms);
  if (handle) *handle = call.comm;
  return ccl_submit(&call, ccl_error_raise(&objection));
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId id, int rank, ncclConfig_t* config) {
  int device = 0;
  const ncclResult_t checked = ccl_current_device(&device);
  return submit_init(comm, nranks, &id, rank, device, config, checked);
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(comm, nranks, id, rank, NULL);
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int ndev, const int* devlist) {
  if (!comms) return ccl_fail_null("comms");
  if (ndev < 1 || ndev > CCL_MAX_RANKS) {
    return ccl_fail(ncclInvalidArgument, "ndev is %d, but must be from 1 to %d", ndev, CCL_MAX_RANKS);
  }
  int devices;
  CCL_TRY(CCL_HIP(hipGetDeviceCount(&devices)));
  if (devices > CCL_MAX_DEVICES) devices = CCL_MAX_DEVICES;
  for (int rank = 0; rank < ndev; rank++) {
    const int device = devlist ? devlist[rank] : rank;
    if (device >= 0 && device < devices) continue;
    return ccl_fail(ncclInvalidArgument,
                    "rank %d would get device %d, but the devices are 0 to %d; a devlist may name one several times",
                    rank, device, devices - 1);
  }
  CCL_TRY(ccl_settings_check());
  ncclUniqueId id;
  CCL_TRY(ncclGetUniqueId(&id));

  ncclGroupStart();
  for (int rank = 0; rank < ndev; rank++) {
    submit_init(&comms[rank], ndev, &id, rank, devlist ? devlist[rank] : rank, NULL, ncclSuccess);
  }
  return ncclGroupEnd();
}

static ncclResult_t split_into(ncclComm_t child, const struct ccl_call* call, ncclResult_t mine) {
  ncclComm_t parent = call->comm;
  const struct ccl_bootstrap_owner owner = owner_for(child ? child : parent);
  struct ccl_bootstrap* bootstrap;
  CCL_TRY(
      ccl_bootstrap_split(parent->bootstrap, call->name, mine, call->split.color, call->split.key, &owner, &bootstrap));
  ncclResult_t result = ncclSuccess;
  if (child) {
    child->bootstrap = bootstrap;
    child->rank = ccl_bootstrap_rank(bootstrap);
    child->nranks = ccl_bootstrap_size(bootstrap);
    result = make_ready(child, call->name);
  }
  return ccl_bootstrap_agree(parent->bootstrap, call->name, result); /* All colours succeed, or none. */
}

static ncclResult_t run_split(const struct ccl_call* call, ncclResult_t mine) {
  ncclComm_t child = NULL;
  if (mine == ncclSuccess && call->split.color != NCCL_SPLIT_NOCOLOR) {
    mine = ccl_comm_new(0, 0, call->comm->device, call->split.blocking, &child);
  }
  if (child) child->timeout_ms = call->comm->timeout_ms;
  const struct ccl_error outcome = ccl_error_capture(split_into(child, call, mine));
  if (outcome.result == ncclSuccess) {
    *call->split.out = child;
  } else if (child) {
    ccl_comm_end(child, false);
  }
  return ccl_error_raise(&outcome);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm, ncclConfig_t* config) {
  if (newcomm) *newcomm = NULL;
  CCL_TRY(ccl_comm_acquire_ready(comm));
  struct ccl_call call = {
      .name = "ncclCommSplit", .comm = comm, .run = run_split, .split = {color, key, comm->blocking, newcomm}};
  ccl_comm_release(comm);

  ncclResult_t checked = newcomm ? read_config(config, &call.split.blocking) : ccl_fail_null("newcomm");
  if (checked == ncclSuccess && color < NCCL_SPLIT_NOCOLOR) {
    checked = ccl_fail(ncclInvalidArgument, "color is %d, but must be 0 or more, or NCCL_SPLIT_NOCOLOR", color);
  }
  return ccl_submit(&call, checked);
}
