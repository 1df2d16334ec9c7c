/* The calls that make communicators. */
#include <stdio.h>
#include <stdlib.h>

#include "api/call.h"
#include "api/end.h"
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

static void set_parent(ncclComm_t child, ncclComm_t parent) {
  pthread_mutex_lock(&child->status_lock);
  child->parent = parent;
  pthread_mutex_unlock(&child->status_lock);
}

/* The user has no handle for a child that is not ready, so its parent's stop must end its steps. */
static void heed_parent(ncclComm_t child) {
  struct ccl_error cause = {ncclSuccess, ""};
  pthread_mutex_lock(&child->status_lock);
  const ncclComm_t parent = child->parent;
  if (parent && parent->stopped && !child->stopped) {
    cause = parent->aborting ? ccl_bootstrap_aborted(parent->bootstrap) : parent->stop_cause;
  }
  pthread_mutex_unlock(&child->status_lock);
  if (cause.result != ncclSuccess) ccl_bootstrap_stop(child->bootstrap, &cause, ncclRemoteError);
}

static void on_tick(void* comm) {
  heed_parent(comm);
  ccl_comm_heed_kernels(comm);
}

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
static ncclResult_t submit_init(ncclComm_t comm, ncclComm_t* handle, const ncclUniqueId* id,
                                const struct ccl_error* objection) {
  struct ccl_call call = {
      .name = "ncclCommInitRank", .comm = comm, .run = run_init, .is_init = true, .handle = handle, .id = *id};
  ccl_setting_value(CCL_SETTING_TIMEOUT_MS, &comm->timeout_ms);
  if (handle) *handle = comm;
  return ccl_submit(&call, ccl_error_raise(objection));
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId id, int rank, ncclConfig_t* config) {
  int device = 0;
  bool blocking = true;
  ncclResult_t checked = ccl_current_device(&device);
  if (checked == ncclSuccess && !comm) checked = ccl_fail_null("comm");
  if (checked == ncclSuccess) checked = read_config(config, &blocking);
  if (checked == ncclSuccess) checked = ccl_settings_check();
  const struct ccl_error objection = ccl_error_capture(checked);

  if (comm) *comm = NULL;
  ncclComm_t created;
  CCL_TRY(ccl_group_note(ccl_comm_new(rank, nranks, device, blocking || checked != ncclSuccess, &created)));
  return submit_init(created, comm, &id, &objection);
}

ncclResult_t cclCommFailInit(int nranks, ncclUniqueId id, int rank, ncclResult_t result, const char* reason) {
  int device = 0;
  ccl_current_device(&device); /* To tell the others needs none. */
  const struct ccl_error objection = ccl_error_capture(ccl_fail_for_user(result, reason));
  ncclComm_t created;
  CCL_TRY(ccl_group_note(ccl_comm_new(rank, nranks, device, true, &created)));
  return submit_init(created, NULL, &id, &objection);
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(comm, nranks, id, rank, NULL);
}

/* All or none: the others would wait for a rank that could not be made. */
static ncclResult_t prepare_all(ncclComm_t* comms, int ndev, const int* devlist, ncclUniqueId* id) {
  ncclResult_t result = ncclSuccess;
  for (int rank = 0; rank < ndev; rank++) {
    comms[rank] = NULL;
    if (result == ncclSuccess) result = ccl_comm_new(rank, ndev, devlist ? devlist[rank] : rank, true, &comms[rank]);
  }
  const struct ccl_error outcome = ccl_error_capture(result == ncclSuccess ? ncclGetUniqueId(id) : result);
  for (int rank = 0; rank < ndev && outcome.result != ncclSuccess; rank++) {
    ccl_comm_end(comms[rank], false);
    comms[rank] = NULL;
  }
  return ccl_error_raise(&outcome);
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
  CCL_TRY(prepare_all(comms, ndev, devlist, &id));

  ncclGroupStart();
  for (int rank = 0; rank < ndev; rank++)
    submit_init(comms[rank], &comms[rank], &id, &(struct ccl_error){ncclSuccess, ""});
  return ncclGroupEnd();
}

/*
 * All colours succeed, or none. A child's failure goes as a record, so that the step still waits for every rank: one
 * that is lost is then named by its number in the parent, which is the only one that the user knows.
 */
static ncclResult_t agree_on_children(const struct ccl_call* call, ncclResult_t readied) {
  const ncclComm_t parent = call->comm;
  struct ccl_error mine = {readied, ""};
  if (readied != ncclSuccess) {
    mine = ccl_error_make(readied, "%s failed in colour %d, where ranks have their new numbers: %s", call->name,
                          call->split.color, ccl_error_capture(readied).text);
  }
  struct ccl_error* all;
  CCL_TRY(ccl_bootstrap_gather(parent->bootstrap, call->name, ncclSuccess, &mine, sizeof mine, &all));
  struct ccl_error first = {ncclSuccess, ""};
  for (int rank = 0; rank < parent->nranks && first.result == ncclSuccess; rank++) {
    if (!ccl_error_decode(&all[rank], sizeof first, &first)) first.result = ncclInternalError;
  }
  free(all);
  return ccl_error_raise(&first);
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
    set_parent(child, parent);
    result = make_ready(child, call->name);
    set_parent(child, NULL);
  }
  return agree_on_children(call, result);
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
