// Device collectives that time out, differ between ranks or are stopped; and workspaces that are refused.
#include "device/collective_model.hpp"

using namespace test::collective;

namespace {

struct timed_floats : usual_form<float> {
  __device__ static ncclResult_t call(ncclCoopCta block, const session& with, const shape& call, const task& self) {
    return sum_or_move(block, with.within(self.budget), call, ncclSymPtr<float>(self.src), ncclSymPtr<float>(self.dst));
  }
};

__global__ void reduce_backwards(ncclDevComm comm, cclWorkspaceHandle workspace, ncclResult_t* result) {
  float* const none = nullptr;
  *result = ccl::dda::all_reduce(ncclCoopCta{}, ccl::dda::session{comm, workspace, 0}, none, none, {8, 2});
}

/// A form with a budget that suits the layout.
form timed_form(test::layout shape) { return shape.uses_proxy() ? timed_gin_floats() : form_of<timed_floats>(); }

bool names_only(const cclFailure_t& record, int rank) {
  return record.primitive == cclPrimitiveCollective && record.nMissing == 1 && record.missing[0] == rank;
}

void check_late_rank(ranks& world, const form& how, const call& planned, int late) {
  world.prepare(how, {planned});
  const uint32_t round = world.job.read<uint32_t>(0, &world.state(0, 0)->round, 1)[0] + 1;
  for (int rank = 0; rank < world.job.size(); ++rank) {
    if (rank != late) world.start(rank, ccl::microseconds(500));
  }
  for (int rank = 0; rank < world.job.size(); ++rank) {
    if (rank != late) REQUIRE(world.result(rank) == ncclTimeout);
  }

  // At first, others may be missing too.
  REQUIRE(test::eventually([&] {
    world.start(0, 0, true);
    REQUIRE(world.result(0) == ncclTimeout);
    return names_only(world.job.last_failure(0), late);
  }));
  const cclFailure_t record = world.job.last_failure(0);
  REQUIRE(record.result == ncclTimeout);
  REQUIRE(record.index < static_cast<uint32_t>(kBlocks));
  if (record.index == 0) REQUIRE(record.round == round);
  REQUIRE(world.job.async_error(0) == ncclSuccess);

  for (int rank = 0; rank < world.job.size(); ++rank) world.start(rank, test::kAmple, rank != late);
  for (int rank = 0; rank < world.job.size(); ++rank) REQUIRE(world.result(rank) == ncclSuccess);
  world.verify();
}

/// No two ranks ever run together, so the call times out in each of its rounds on most of them.
void check_in_turns(ranks& world, const form& how, const call& planned) {
  INFO("kind " << planned.kind << ", algorithm " << static_cast<int>(planned.choice));
  world.prepare(how, {planned});
  int turns = 0;
  REQUIRE(test::eventually([&] {
    bool done = true;
    for (int rank = 0; rank < world.job.size(); ++rank) {
      world.start(rank, 0, turns > 0);
      const ncclResult_t result = world.result(rank);
      REQUIRE((result == ncclSuccess || result == ncclTimeout));
      done &= result == ncclSuccess;
    }
    ++turns;
    return done;
  }));
  REQUIRE(turns > 1);
  world.verify();
}

void check_mismatch(test::layout shape, const form& how, const call& planned, void (*change)(task&),
                    const char* words) {
  INFO(words);
  ranks world(shape);
  world.prepare(how, {planned});
  change(world.tasks[1][0]);
  for (int rank = 0; rank < shape.ranks; ++rank) world.start(rank);
  for (int rank = 0; rank < shape.ranks; ++rank) {
    REQUIRE(world.result(rank) == ncclRemoteError);
    REQUIRE(test::eventually([&] { return world.job.async_error(rank) != ncclSuccess; }));
    REQUIRE(world.job.async_error(rank) == ncclInvalidUsage);
    const std::string text = ncclGetLastError(world.job.comm(rank));
    INFO(text);
    REQUIRE(text.find(words) != std::string::npos);
  }
}

}  // namespace

TEST_CASE("collective: a timeout is one result for the coop, names the late rank, and is repeated with success",
          "[collective]") {
  test::for_each_layout({{3, 0}, test::kMixed}, [](test::layout shape) {
    const form how = timed_form(shape);
    ranks world(shape);
    for (const call& planned : every_call(how, {algorithm::one_shot}, {kEven}, {placement::in_place})) {
      check_in_turns(world, how, planned);
    }
    check_in_turns(world, how, {cclAllReduceKind, algorithm::two_shot, kEven, placement::in_place});
    check_late_rank(world, how, {cclAllToAllKind, algorithm::automatic, kEven}, 1);

    world.use_workspace(kTiny);
    for (const algorithm choice : kForced) {
      INFO("algorithm " << static_cast<int>(choice));
      check_late_rank(world, how, {cclAllReduceKind, choice, 300, placement::in_place}, 1);
      check_late_rank(world, how, {cclBroadcastKind, choice, 300, placement::shifted, 0}, 2);
    }

    for (const call& planned : every_call(how, kForced, {150}, {placement::in_place, placement::one_plain})) {
      const bool is_another_algorithm =
          planned.choice == algorithm::one_shot ||
          (planned.choice == algorithm::two_shot ? planned.kind <= cclReduceKind : !shape.uses_proxy());
      if (is_another_algorithm) check_in_turns(world, how, planned);
    }
    if (shape.uses_proxy()) return;
    for (const call& planned :
         every_call(how, {algorithm::direct}, {5 * kEven}, {placement::alike, placement::plain})) {
      check_in_turns(world, how, planned);
    }
  });
}

TEST_CASE("collective: calls that differ stop the communicator, and the error names the difference", "[collective]") {
  const form how = plain_floats();
  check_mismatch(
      {2, 0}, how, {cclAllReduceKind, algorithm::one_shot, kEven}, [](task& odd) { odd.whole.elements.end -= 20; },
      "differ in their count");
  check_mismatch(
      {2, 0}, how, {cclBroadcastKind, algorithm::direct, 100}, [](task& odd) { odd.whole.root = 0; },
      "differ in their root");
  check_mismatch(
      {2, 0}, how, {cclAllReduceKind, algorithm::two_shot, 100}, [](task& odd) { odd.choice = algorithm::direct; },
      "differ in their algorithm: for all-reduce");
  test::for_each_layout({{2, 1}}, [](test::layout shape) {
    check_mismatch(
        shape, timed_gin_floats(), {cclAllGatherKind, algorithm::one_shot, 100},
        [](task& odd) { odd.whole.kind = cclAllToAllKind; }, "differ in their kind");
  });
}

TEST_CASE("collective: a root outside the team or a reversed range is refused, and the next call works",
          "[collective]") {
  const form how = plain_floats();
  ranks world({2, 0});
  for (const int root : {-1, 2}) {
    world.prepare(how, {{cclBroadcastKind, algorithm::automatic, kEven}});
    world.tasks[0][0].whole.root = root;
    world.start(0);
    REQUIRE(world.result(0) == ncclInvalidArgument);
  }
  auto* result = world.job.make_shared<ncclResult_t>(1);
  world.job.launch(0, reduce_backwards, 1, 1, world.tasks[0][0].comm, world.workspaces[0], result);
  world.job.sync();
  REQUIRE(*result == ncclInvalidArgument);
  world.check(how, {{cclBroadcastKind, algorithm::automatic, kEven}});
}

TEST_CASE("collective: the wrong kind of session stops the communicator, and the right one is named", "[collective]") {
  test::for_each_layout({{2, 0}, {2, 1}}, [](test::layout shape) {
    ranks world(shape);
    world.prepare(shape.uses_proxy() ? plain_floats() : timed_gin_floats(),
                  {{cclAllReduceKind, algorithm::automatic, 9}});
    world.start(0);
    REQUIRE(world.result(0) == ncclRemoteError);
    REQUIRE(test::eventually([&] { return world.job.async_error(0) == ncclInvalidUsage; }));
    REQUIRE(std::string(ncclGetLastError(world.job.comm(0))).find("gin_session") != std::string::npos);
  });
}

TEST_CASE("collective: an abort ends the calls that wait, and those that follow", "[collective]") {
  test::for_each_layout({{3, 0}, {2, 1}}, [](test::layout shape) {
    const form how = shape.uses_proxy() ? timed_gin_floats() : plain_floats();
    ranks world(shape);
    world.prepare(how, every_call(how, kForced, {kEven}, {placement::alike}));
    for (int rank = 1; rank < shape.ranks; ++rank) world.start(rank);
    world.job.abort(0);
    for (int rank = 1; rank < shape.ranks; ++rank) {
      REQUIRE(world.result(rank) == ncclRemoteError);
      REQUIRE(world.job.async_error(rank) == ncclRemoteError);
    }
  });
}

TEST_CASE("collective: a bad request for a workspace is refused, with the reason", "[collective]") {
  const test::job job(2);
  const ncclComm_t comm = job.comm(1);
  cclWorkspaceHandle handle;
  ncclDevResourceRequirements node;
  const auto refused = [](ncclResult_t result, const char* words) {
    const std::string text = ncclGetLastError(nullptr);
    INFO(text);
    REQUIRE(result == ncclInvalidArgument);
    REQUIRE(text.find(words) != std::string::npos);
  };
  const ncclTeam world = ncclTeamWorld(comm);
  refused(cclWorkspaceCreateRequirement(comm, world, -1, 0, &handle, &node), "count is -1");
  refused(cclWorkspaceCreateRequirement(comm, world, 1, (size_t{1} << 30) + 1, &handle, &node), "bytes");
  refused(cclWorkspaceCreateRequirement(comm, world, 1, 0, nullptr, &node), "handle");
  refused(cclWorkspaceCreateRequirement(comm, world, 1, 0, &handle, nullptr), "node");
  refused(cclWorkspaceCreateRequirement(nullptr, world, 1, 0, &handle, &node), "comm");
  for (const ncclTeam team : {ncclTeam{0, 0, 1}, {3, 1, 1}, {2, 0, 1}, {2, 2, 1}, {2, 1, 2}, {2, 1, 0}}) {
    INFO("member " << team.rank << " of " << team.nRanks << ", with a stride of " << team.stride);
    refused(cclWorkspaceCreateRequirement(comm, team, 1, 0, &handle, &node), "team");
  }
}
