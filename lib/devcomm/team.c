#include "devcomm/team.h"

#include <limits.h>

static int first_member(ncclComm_t comm, ncclTeam_t team) { return comm->rank - team.rank * team.stride; }
static int64_t last_member(ncclComm_t comm, ncclTeam_t team) {
  return first_member(comm, team) + (int64_t)(team.nRanks - 1) * team.stride;
}

ncclResult_t ccl_team_check_fit(ncclComm_t comm, ncclTeam_t team) {
  if (team.nRanks >= 1 && team.stride >= 1 && team.rank >= 0 && team.rank < team.nRanks &&
      (int64_t)team.rank * team.stride <= comm->rank && last_member(comm, team) < comm->nranks) {
    return ncclSuccess;
  }
  return ccl_fail(ncclInvalidArgument,
                  "a team of %d ranks with a stride of %d, in which rank %d is member %d, does not fit into a "
                  "communicator of %d",
                  team.nRanks, team.stride, comm->rank, team.rank, comm->nranks);
}

ncclResult_t ccl_team_check(ncclComm_t comm, ncclTeam_t team, int count) {
  if (count < 0 || count > INT_MAX / CCL_MAX_RANKS) {
    return ccl_fail(ncclInvalidArgument, "count is %d, but must be from 0 to %d", count, INT_MAX / CCL_MAX_RANKS);
  }
  return ccl_team_check_fit(comm, team);
}

bool ccl_team_uses_gin(ncclComm_t comm, ncclTeam_t team) {
  if (comm->lsa_size == comm->nranks || team.nRanks == 1) return false;
  return comm->lsa_size % ((int64_t)team.nRanks * team.stride) != 0 ||
         first_member(comm, team) / comm->lsa_size != last_member(comm, team) / comm->lsa_size;
}
