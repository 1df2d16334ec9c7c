// One name for each way to build a GIN barrier or a world barrier, so that one kernel serves them all.
#pragma once

#include "device/gin.hpp"

namespace test {

using gin_barrier = ncclGinBarrierSession<ncclCoopCta>;
using world_barrier = ncclBarrierSession<ncclCoopCta>;

/// Which tag a session is built with. A `custom` one takes a team and handles of the user's.
enum class over { world, rail, lsa, custom };

struct barrier_form {
  over team;
  /// For a gin_barrier.
  bool all_contexts = false;
  /// For `custom`. A gin_barrier then joins ranks 1 to 3, and a world_barrier all ranks.
  ncclGinBarrierHandle gin_handle = {};
  ncclLsaBarrierHandle lsa_handle = {};
};

inline std::ostream& operator<<(std::ostream& out, const barrier_form& form) {
  constexpr const char* kNames[] = {"the world", "the rail", "the LSA team", "a custom team"};
  return out << "over " << kNames[static_cast<int>(form.team)] << (form.all_contexts ? ", all contexts" : "");
}

template <class Session>
__device__ ncclTeam members(const ncclDevComm& comm, const barrier_form& form) {
  if (form.team == over::rail) return ncclTeamRail(comm);
  if (form.team == over::lsa) return ncclTeamLsa(comm);
  if (form.team == over::custom && std::is_same_v<Session, gin_barrier>) return {3, comm.rank - 1, 1};
  return ncclTeamWorld(comm);
}

template <class Session>
__device__ Session make_session(const ncclGin& gin, const barrier_form& form, uint32_t index) {
  const ncclCoopCta block;
  const ncclDevComm& comm = gin.comm;
  if constexpr (std::is_same_v<Session, world_barrier>) {
    if (form.team == over::world) return Session{block, ncclTeamTagWorld{}, gin, index};
    if (form.team == over::rail) return Session{block, ncclTeamTagRail{}, gin, index};
    if (form.team == over::lsa) return Session{block, ncclTeamTagLsa{}, comm, index};
    return Session{block, ncclTeamLsa(comm), ncclTeamRail(comm), gin, form.lsa_handle, form.gin_handle, index};
  } else if (form.all_contexts) {
    if (form.team == over::world) return Session{block, ncclGinAllContexts{comm}, ncclTeamTagWorld{}, index};
    if (form.team == over::rail) return Session{block, ncclGinAllContexts{comm}, ncclTeamTagRail{}, index};
    return Session{block, ncclGinAllContexts{comm}, members<Session>(comm, form), form.gin_handle, index};
  } else {
    if (form.team == over::world) return Session{block, gin, ncclTeamTagWorld{}, index};
    if (form.team == over::rail) return Session{block, gin, ncclTeamTagRail{}, index};
    return Session{block, gin, members<Session>(comm, form), form.gin_handle, index};
  }
}

}  // namespace test
