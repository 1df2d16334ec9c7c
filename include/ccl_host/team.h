/* Teams of a communicator, on the host. ccl_device/team.hpp has the same for a devComm. */
#pragma once

#include <ccl_host/types.h>

CCL_BEGIN_C

/** Evenly spaced ranks, seen from the caller: member p is world rank `myWorldRank + (p - rank) * stride`. */
typedef struct CCL_ABI ncclTeam {
  int nRanks;
  int rank;
  int stride;
} ncclTeam_t;

/* These are local. For a bad `comm` they give a team of no ranks, or -1, and ncclGetLastError says why. */

/** All ranks. */
CCL_EXPORT ncclTeam_t ncclTeamWorld(ncclComm_t comm) CCL_LINK_AS(TeamWorld);
/** The consecutive ranks that reach the caller's windows with loads and stores. All such teams have one size. */
CCL_EXPORT ncclTeam_t ncclTeamLsa(ncclComm_t comm) CCL_LINK_AS(TeamLsa);
/** The ranks that hold the caller's position in each LSA team. */
CCL_EXPORT ncclTeam_t ncclTeamRail(ncclComm_t comm) CCL_LINK_AS(TeamRail);

CCL_EXPORT int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank) CCL_LINK_AS(TeamRankToWorld);
CCL_EXPORT int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank) CCL_LINK_AS(TeamRankToLsa);

CCL_END_C
