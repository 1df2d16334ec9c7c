#include <algorithm>

#include "support/job.hpp"

namespace {

ncclDevComm seen_from(int rank, int ranks, int lsa_size) {
  ncclDevComm comm = {};
  comm.rank = rank;
  comm.nRanks = ranks;
  comm.lsaRank = rank % lsa_size;
  comm.lsaSize = lsa_size;
  return comm;
}

std::vector<int> members(const ncclDevComm& comm, ncclTeam team) {
  std::vector<int> world(team.nRanks);
  for (int member = 0; member < team.nRanks; ++member) world[member] = ncclTeamRankToWorld(comm, team, member);
  return world;
}

}  // namespace

TEST_CASE("teams list the right ranks") {
  const ncclDevComm comm = seen_from(6, 12, 4);
  REQUIRE(members(comm, ncclTeamWorld(comm)).size() == 12);
  REQUIRE(members(comm, ncclTeamLsa(comm)) == std::vector<int>{4, 5, 6, 7});
  REQUIRE(members(comm, ncclTeamRail(comm)) == std::vector<int>{2, 6, 10});
  REQUIRE(members(comm, ncclTeamInnerFactor(ncclTeamLsa(comm), 2)) == std::vector<int>{6, 7});
  REQUIRE(members(comm, ncclTeamOuterFactor(ncclTeamLsa(comm), 2)) == std::vector<int>{4, 6});
  REQUIRE(ncclTeamRankToLsa(comm, ncclTeamOuterFactor(ncclTeamLsa(comm), 2), 0) == 0);
}

TEST_CASE("membership and differences agree with a search, for every pair of teams") {
  for (int rank = 0; rank < 24; ++rank) {
    const ncclDevComm comm = seen_from(rank, 24, 24);
    std::vector<ncclTeam> teams;
    for (const int outer : {1, 2, 3, 4, 24}) {
      const ncclTeam spaced = ncclTeamOuterFactor(ncclTeamWorld(comm), outer);
      for (int inner = 1; inner <= spaced.nRanks; ++inner) {
        if (spaced.nRanks % inner == 0) teams.push_back(ncclTeamInnerFactor(spaced, inner));
      }
    }
    int wrong = 0;
    for (const ncclTeam a : teams) {
      for (const ncclTeam b : teams) {
        const std::vector<int> in_a = members(comm, a), in_b = members(comm, b);
        for (int member = 0; member < b.nRanks; ++member) {
          const auto found = std::find(in_a.begin(), in_a.end(), in_b[member]);
          wrong += ncclTeamRankIsMember(a, b, member) != (found != in_a.end());
          wrong += found != in_a.end() && ncclTeamRankToTeam(a, b, member) != found - in_a.begin();
        }
        if (!std::includes(in_a.begin(), in_a.end(), in_b.begin(), in_b.end())) continue;
        for (int member = 0, index = 0; member < a.nRanks; ++member) {
          if (std::binary_search(in_b.begin(), in_b.end(), in_a[member])) continue;
          wrong += ncclTeamRankInDifference(a, b, index++) != member;
        }
      }
    }
    REQUIRE(wrong == 0);
  }
}

TEST_CASE("ncclSymPtr steps by elements, past 4 GiB and backwards") {
  constexpr ncclSymPtr<double> start(nullptr, 16);
  static_assert((start + 3U).offset == 40 && (start + 3 - short{1}) - start == 2 && start - (start + 5) == -5);
  static_assert((start + (1 << 30)).offset == 16 + (size_t{8} << 30) && (start + -2).offset == 0);
  ncclSymPtr<char> bytes = start;
  bytes += 8;
  REQUIRE(ncclSymPtr<double>(bytes) == start + 1);
  bytes -= 1;
  REQUIRE(ncclSymPtr<double>(bytes) != start + 1);
}
