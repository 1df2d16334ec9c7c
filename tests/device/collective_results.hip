// The device collectives give the model's bits: in every algorithm, wherever the arrays lie, and in any sequence.
#include <random>

#include "device/collective_model.hpp"

using namespace test::collective;

namespace {

struct floats : usual_form<float> {
  __device__ static ncclResult_t call(ncclCoopCta block, const session& with, const shape& call, const task& self) {
    return sum_or_move(block, with, call, ncclSymPtr<float>(self.src), ncclSymPtr<float>(self.dst));
  }
};

/// The calls by their names. They only pass their arguments on, so one algorithm is enough.
struct named : usual_form<uint32_t> {
  __device__ static ncclResult_t call(ncclCoopCta block, const session&, const shape& call, const task& self) {
    namespace dda = ccl::dda;
    const session with{self.comm, self.workspace, blockIdx.x, algorithm::one_shot};
    const uint32_t* src = ncclSymPtr<uint32_t>(self.src).localPtr();
    uint32_t* dst = ncclSymPtr<uint32_t>(self.dst).localPtr();
    switch (call.kind) {
      case cclAllReduceKind: return dda::all_reduce(block, with, src, dst, call.elements);
      case cclReduceKind: return dda::reduce_to(block, with, src, dst, call.elements, call.root);
      case cclReduceScatterKind: return dda::reduce_scatter(block, with, src, dst, call.elements, call.stride);
      case cclBroadcastKind: return dda::broadcast(block, with, src, dst, call.elements, call.root);
      case cclAllGatherKind: return dda::all_gather(block, with, src, dst, call.elements, call.stride);
      case cclGatherKind: return dda::gather(block, with, src, dst, call.elements, call.stride, call.root);
      case cclScatterKind: return dda::scatter(block, with, src, dst, call.elements, call.stride, call.root);
      default: return dda::all_to_all(block, with, src, dst, call.elements, call.stride);
    }
  }
};

uint32_t round_of(const ranks& world) { return world.job.read<uint32_t>(0, &world.state(0, 0)->round, 1)[0]; }

/// As if many small calls had passed: moves every index to one of the four rounds up to `most`. Headers hold the round
/// modulo 4, so that must stay.
void skip_to(const ranks& world, uint32_t most) {
  for (int rank = 0; rank < world.job.size(); ++rank) {
    for (int index = 0; index < kBlocks; ++index) {
      uint32_t* word = &world.state(rank, index)->round;
      const uint32_t round = most - (most - world.job.read<uint32_t>(rank, word, 1)[0]) % 4;
      world.job.copy(rank, word, &round, sizeof round);
    }
  }
}

}  // namespace

namespace test::collective {
form plain_floats() { return form_of<floats>(); }
}  // namespace test::collective

TEST_CASE("collective: every kind and algorithm gives the model's bits, wherever the arrays lie", "[collective]") {
  const form how = plain_floats();
  const auto everywhere = {placement::alike,   placement::ready,     placement::shifted,
                           placement::swapped, placement::one_plain, placement::in_place};
  ranks world({3, 0});
  world.check(form_of<named>(), every_call(how, {algorithm::one_shot}, {37}, {placement::alike, placement::shifted}));
  world.check(how, every_call(how, kForced, {0, 1, 7}, {placement::alike, placement::shifted}));
  world.check(how, every_call(how, {algorithm::one_shot, algorithm::two_shot}, {kEven, 13 * kEven},
                              {placement::alike, placement::shifted, placement::in_place}));
  world.check(how, every_call(how, kForced, {1023}, everywhere));
  world.check(how, every_call(how, {algorithm::automatic}, {9, 20001}, {placement::alike}));
  world.check(how, {{cclAllReduceKind, algorithm::automatic, 200001, placement::in_place},
                    {cclAllReduceKind, algorithm::automatic, 200001, placement::one_plain}});

  INFO("in many rounds");
  world.use_workspace(kTiny);
  world.check(how, every_call(how, kForced, {411}, {placement::alike, placement::shifted, placement::in_place}));
}

TEST_CASE("collective: teams of one, teams within the LSA team, and more members than a batch", "[collective]") {
  const form how = plain_floats();
  ranks world({10, 0});
  const team_of teams[] = {
      [](ncclComm_t comm) { return ncclTeamInnerFactor(ncclTeamLsa(comm), 1); },
      [](ncclComm_t comm) { return ncclTeamInnerFactor(ncclTeamLsa(comm), 2); },
      [](ncclComm_t comm) { return ncclTeamOuterFactor(ncclTeamLsa(comm), 2); },
      ncclTeamLsa,
  };
  for (const team_of team : teams) {
    INFO("teams of " << team(world.job.comm(0)).nRanks << " with a stride of " << team(world.job.comm(0)).stride);
    world.use_workspace(16 << 10, team);
    world.check(how, every_call(how, kForced, {301}, {placement::shifted}));
    world.check(how, every_call(how, kForced, {2 * kEven}, {placement::in_place}));
  }
}

TEST_CASE("collective: whole packs go direct or staged in straight-line code, beside members that do not",
          "[collective]") {
  const form how = plain_floats();
  for (const int size : {2, 3, 4, 5, 8}) {
    if (CCL_TEST_TSAN && size != 2 && size != 5) continue;  // Each launch is slow there.
    INFO(size << " ranks");
    ranks world({size, 0});
    for (const size_t bytes : {size_t{0}, kTiny}) {
      world.use_workspace(bytes);
      // The first count leaves some members without a piece, and the second leaves the last one a short piece.
      world.check(how, every_call(how, {algorithm::direct}, {kEven, 9 * kEven},
                                  {placement::ready, placement::in_place, placement::plain}));
      world.check(how, every_call(how, {algorithm::direct}, {3 * kEven}, {placement::swapped, placement::one_plain}));
    }
    world.use_workspace(0);
    world.check(how, {{cclAllReduceKind, algorithm::direct, 1500 * kEven, placement::plain},
                      {cclAllToAllKind, algorithm::direct, 150 * kEven, placement::alike}});
  }
}

TEST_CASE("collective: a root cannot run ahead of a late rank, and any calls may follow each other", "[collective]") {
  const form how = plain_floats();
  ranks world({3, 0});
  world.use_workspace(8 << 10);
  for (const algorithm choice : {algorithm::one_shot, algorithm::direct}) {
    world.check(how, std::vector<call>(3, {cclBroadcastKind, choice, 50, placement::shifted, 0}), 1);
  }

  const unsigned seed = 29;
  INFO("seed " << seed);
  std::mt19937 random(seed);
  std::vector<call> calls(200);
  for (call& each : calls) {
    each.kind = kKinds[random() % 8];
    each.choice = static_cast<algorithm>(random() % 4);
    each.count = random() % 3 == 0 ? random() % 5 * kEven : random() % (size_t{2} << random() % 10);
    each.place = static_cast<placement>(random() % (each.kind == cclAllToAllKind ? 6 : 7));
    each.root = static_cast<int>(random() % 3);
    each.begin = random() % 4;
  }
  world.check(how, calls, 2);
}

TEST_CASE("collective: rounds wrap, and no line of a period ago passes for new", "[collective]") {
  const form how = plain_floats();
  ranks world({3, 0});
  world.use_workspace(16 << 10);

  // These take a round each, and leave their number in most lines of both banks. The small ones replace only a few.
  const size_t most_floats = kBlocks * (size_t{world.workspaces[0].lines} * 2 - 5);
  const std::vector<call> large(2, {cclAllReduceKind, algorithm::one_shot, most_floats});
  const std::vector<call> small(10, {cclAllReduceKind, algorithm::one_shot, kEven});
  skip_to(world, 100);
  world.check(how, large);
  REQUIRE(round_of(world) == 102);
  for (uint32_t quarter = 1; quarter <= 4; ++quarter) {
    skip_to(world, quarter * CCL_RESTAMP_ROUNDS - 3);
    world.check(how, small, quarter % 3);
  }
  world.check(how, {small[0], small[0]});
  skip_to(world, 100);
  REQUIRE(round_of(world) == 100);
  world.check(how, large, 1);

  // The stamps are also renewed in the middle of a call: in each algorithm, and at either step of two shots.
  world.use_workspace(kTiny);
  uint32_t boundary = 0;
  for (const algorithm choice : kForced) {
    for (uint32_t lead = 1; lead <= 4; ++lead) {
      skip_to(world, (boundary += CCL_RESTAMP_ROUNDS) - 6);
      std::vector<call> calls(lead, {cclAllReduceKind, algorithm::one_shot, 1});
      calls.insert(calls.end(), 2, {cclAllReduceKind, choice, 1500, placement::shifted});
      world.check(how, calls);
      REQUIRE(static_cast<int32_t>(round_of(world) - boundary) > 2);
    }
  }

  // The same for calls of a word a thread. An odd number of rounds shifts the second series by one.
  world.use_workspace(0);
  for (uint32_t quarter = 1; quarter <= 2; ++quarter) {
    skip_to(world, quarter * CCL_RESTAMP_ROUNDS - 4);
    std::vector<call> calls(1, small[0]);
    calls.insert(calls.end(), 5, {cclAllReduceKind, algorithm::two_shot, kEven, placement::in_place});
    world.check(how, calls);
  }
}
