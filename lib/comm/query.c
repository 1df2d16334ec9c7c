/* The local calls that read a communicator, or its error state. */
#include <ccl_host/team.h>

#include "comm/comm.h"

static ncclResult_t read_field(ncclComm_t comm, size_t offset, int* value, const char* name) {
  if (!value) return ccl_fail_null(name);
  CCL_TRY(ccl_comm_acquire(comm));
  *value = *(const int*)((const char*)comm + offset);
  ccl_comm_release(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommCount(const ncclComm_t comm, int* count) {
  return read_field(comm, offsetof(struct ncclComm, nranks), count, "count");
}

ncclResult_t ncclCommUserRank(const ncclComm_t comm, int* rank) {
  return read_field(comm, offsetof(struct ncclComm, rank), rank, "rank");
}

ncclResult_t ncclCommCuDevice(const ncclComm_t comm, int* device) {
  return read_field(comm, offsetof(struct ncclComm, device), device, "device");
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  if (!error) return ccl_fail_null("error");
  CCL_TRY(ccl_comm_acquire(comm));
  ccl_comm_heed_kernels(comm);
  pthread_mutex_lock(&comm->status_lock);
  const bool under_way = !comm->blocking && comm->turns_served != comm->turns_issued;
  *error = under_way ? ncclInProgress : ccl_error_raise(&comm->async_error);
  pthread_mutex_unlock(&comm->status_lock);
  ccl_comm_release(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommSetAsyncError(ncclComm_t comm, ncclResult_t error) {
  if ((unsigned)error >= ncclNumResults) return ccl_fail(ncclInvalidArgument, "%d is not an ncclResult_t", (int)error);
  CCL_TRY(ccl_comm_acquire(comm));
  pthread_mutex_lock(&comm->status_lock);
  comm->async_error = ccl_error_make(error, "ncclCommSetAsyncError set this error: %s", ncclGetErrorString(error));
  comm->async_error_is_result = false;
  pthread_mutex_unlock(&comm->status_lock);
  ccl_comm_release(comm);
  return ncclSuccess;
}

ncclResult_t cclCommStopped(ncclComm_t comm, bool* stopped) {
  if (!stopped) return ccl_fail_null("stopped");
  CCL_TRY(ccl_comm_acquire(comm));
  ccl_comm_heed_kernels(comm);
  *stopped = comm->stopped;
  ccl_comm_release(comm);
  return ncclSuccess;
}

struct teams {
  ncclTeam_t world;
  ncclTeam_t lsa;
  ncclTeam_t rail;
};

static struct teams teams_of(ncclComm_t comm) {
  if (ccl_comm_acquire_ready(comm) != ncclSuccess) return (struct teams){0};
  const struct teams teams = {{comm->nranks, comm->rank, 1},
                              {comm->lsa_size, comm->lsa_rank, 1},
                              {comm->nranks / comm->lsa_size, comm->rank / comm->lsa_size, comm->lsa_size}};
  ccl_comm_release(comm);
  return teams;
}

ncclTeam_t ncclTeamWorld(ncclComm_t comm) { return teams_of(comm).world; }
ncclTeam_t ncclTeamLsa(ncclComm_t comm) { return teams_of(comm).lsa; }
ncclTeam_t ncclTeamRail(ncclComm_t comm) { return teams_of(comm).rail; }

static int renumber(ncclTeam_t into, ncclTeam_t team, int rank) {
  return into.nRanks == 0 ? -1 : into.rank + (rank - team.rank) * team.stride;
}

int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank) {
  return renumber(ncclTeamWorld(comm), team, rank);
}
int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank) { return renumber(ncclTeamLsa(comm), team, rank); }
