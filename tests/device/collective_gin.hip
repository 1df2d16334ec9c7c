// The device collectives between LSA teams.
#include "device/collective_model.hpp"

using namespace test::collective;

namespace {

struct gin_floats : usual_form<float> {
  using session = ccl::dda::gin_session;

  __device__ static ncclResult_t call(ncclCoopCta block, const session& with, const shape& call, const task& self) {
    return sum_or_move(block, with.within(self.budget), call, ncclSymPtr<float>(self.src), ncclSymPtr<float>(self.dst));
  }
};

}  // namespace

namespace test::collective {
form timed_gin_floats() { return form_of<gin_floats>(); }
}  // namespace test::collective

TEST_CASE("collective: through GIN, the world and the rails get the same bits as one LSA team", "[collective]") {
  test::for_each_layout({test::kMixed}, [](test::layout shape) {
    const form how = timed_gin_floats();
    ranks world(shape);
    world.check(how, every_call(how, {algorithm::automatic}, {0, 1, 20001}, {placement::one_plain}), 3);
    for (const team_of team : {team_of{ncclTeamWorld}, team_of{ncclTeamRail}}) {
      INFO("teams of " << team(world.job.comm(0)).nRanks);
      world.use_workspace(kTiny, team);
      world.check(how, every_call(how, kForced, {211}, {placement::shifted, placement::in_place}));
    }
  });
}

TEST_CASE("collective: teams of one shape all take GIN if some straddle two LSA teams", "[collective]") {
  test::for_each_layout({{6, 3}}, [](test::layout shape) {
    const form how = timed_gin_floats();
    ranks world(shape);
    world.use_workspace(kTiny, [](ncclComm_t comm) { return ncclTeamInnerFactor(ncclTeamWorld(comm), 2); });
    for (const cclWorkspaceHandle& workspace : world.workspaces) REQUIRE(workspace.usesGin);
    world.check(how, {{cclAllReduceKind, algorithm::automatic, 211}});
  });
}
