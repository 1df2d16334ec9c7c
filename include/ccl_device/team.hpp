// Teams of a devComm. Any thread, and the host, may call these; they touch no memory.
#pragma once

#include <ccl_host/dev_comm.h>

#include <ccl_device/config.hpp>

struct CCL_ABI ncclTeamTagWorld {};
struct CCL_ABI ncclTeamTagLsa {};
struct CCL_ABI ncclTeamTagRail {};

/// The caller's run of `k` neighbours in `team`, and the members that hold its position in each such run.
CCL_HOST_DEVICE constexpr ncclTeam ncclTeamInnerFactor(ncclTeam team, int k) { return {k, team.rank % k, team.stride}; }
CCL_HOST_DEVICE constexpr ncclTeam ncclTeamOuterFactor(ncclTeam team, int k) {
  return {team.nRanks / k, team.rank / k, team.stride * k};
}

CCL_HOST_DEVICE constexpr ncclTeam ncclTeamWorld(const ncclDevComm& comm) { return {comm.nRanks, comm.rank, 1}; }
CCL_HOST_DEVICE constexpr ncclTeam ncclTeamLsa(const ncclDevComm& comm) { return {comm.lsaSize, comm.lsaRank, 1}; }
CCL_HOST_DEVICE constexpr ncclTeam ncclTeamRail(const ncclDevComm& comm) {
  return ncclTeamOuterFactor(ncclTeamWorld(comm), comm.lsaSize);
}

namespace ccl::detail {

/// How many world ranks member `rank` of `team` lies above the caller.
CCL_HOST_DEVICE constexpr int distance_to(ncclTeam team, int rank) { return (rank - team.rank) * team.stride; }

/// Whether a result of ncclTeamRankToLsa lies within the LSA team.
CCL_HOST_DEVICE constexpr bool is_lsa_rank(const ncclDevComm& comm, int rank) {
  return static_cast<unsigned>(rank) < static_cast<unsigned>(comm.lsaSize);
}

}  // namespace ccl::detail

CCL_HOST_DEVICE constexpr int ncclTeamRankToWorld(const ncclDevComm& comm, ncclTeam team, int rank) {
  return comm.rank + ccl::detail::distance_to(team, rank);
}
CCL_HOST_DEVICE constexpr int ncclTeamRankToLsa(const ncclDevComm& comm, ncclTeam team, int rank) {
  return comm.lsaRank + ccl::detail::distance_to(team, rank);
}

/// The number in `a` of member `rank` of `b`, which must belong to `a`.
CCL_HOST_DEVICE constexpr int ncclTeamRankToTeam(ncclTeam a, ncclTeam b, int rank) {
  return a.rank + ccl::detail::distance_to(b, rank) / a.stride;
}

/// Whether member `rank` of `b` belongs to `a`.
CCL_HOST_DEVICE constexpr bool ncclTeamRankIsMember(ncclTeam a, ncclTeam b, int rank) {
  const int number = ncclTeamRankToTeam(a, b, rank);
  return ccl::detail::distance_to(b, rank) % a.stride == 0 && number >= 0 && number < a.nRanks;
}

/// The rank in `parent` of its `index`-th member, ascending, that is not in `subset`.
CCL_HOST_DEVICE constexpr int ncclTeamRankInDifference(ncclTeam parent, ncclTeam subset, int index) {
  const int first = ncclTeamRankToTeam(parent, subset, 0);
  if (index < first) return index;
  const int gap = subset.stride / parent.stride - 1;  // Outsiders between two members of the subset.
  const int passed = gap > 0 ? (index - first) / gap + 1 : subset.nRanks;
  return index + (passed < subset.nRanks ? passed : subset.nRanks);
}
