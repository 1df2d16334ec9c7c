/* The team of a requirement, within its communicator. */
#pragma once

#include <ccl_host/team.h>

#include "comm/comm.h"

/* Refuses a team that does not fit, and a `count` of indices whose signals, one for each member, could overflow. */
ncclResult_t ccl_team_check(ncclComm_t comm, ncclTeam_t team, int count);

/* Whether a team that fits leaves the LSA team. */
bool ccl_team_uses_gin(ncclComm_t comm, ncclTeam_t team);
