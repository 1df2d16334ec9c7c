/* The team of a requirement, within its communicator. */
#pragma once

#include <ccl_host/team.h>

#include "comm/comm.h"

ncclResult_t ccl_team_check_fit(ncclComm_t comm, ncclTeam_t team);

/* That, and a `count` of indices whose signals, one for each member, cannot overflow. */
ncclResult_t ccl_team_check(ncclComm_t comm, ncclTeam_t team, int count);

/* Whether a team that fits leaves its LSA team, or the teams of its shape on other ranks do: all need one layout. */
bool ccl_team_uses_gin(ncclComm_t comm, ncclTeam_t team);
