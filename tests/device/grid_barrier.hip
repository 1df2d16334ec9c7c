// The barrier of all blocks of all ranks: what it orders, how it fails, and how large a grid may be.
#include "device/gin.hpp"

namespace {

using test::gin_rank;

constexpr int kThreads = 96;
constexpr int kMostBlocks = 8;
constexpr test::run kData{0, 3001};
constexpr uint32_t kIndex = 1;
constexpr ccl::nanoseconds kEnoughIfResident = ccl::seconds(10);

/// All threads of the grid, as far as `fill` and `holds` need a coop.
struct whole_grid {
  __device__ static size_t block() { return blockIdx.y * gridDim.x + blockIdx.x; }
  __device__ static size_t blocks() { return gridDim.x * gridDim.y; }
  __device__ size_t thread_rank() const { return block() * blockDim.x + threadIdx.x; }
  __device__ size_t size() const { return blocks() * blockDim.x; }
};

// Each word is written by one block, sent by a second and read by a third on the next member, which has the last
// round's word in its cache.
__global__ void pass_on(gin_rank self, cclGridBarrierHandle handle, int first_round, int rounds) {
  const ncclCoopCta block;
  const whole_grid grid;
  const ncclTeam team = handle.team;
  const ccl::grid_barrier barrier{self.comm, handle, kIndex};
  const ncclGin gin{self.comm, static_cast<int>(grid.block() % self.comm.ginContextCount)};
  const auto mine = ccl::dda::share(kData.count, grid.block(), grid.blocks(), 1);
  const test::run part{mine.begin, mine.size()};
  const int previous = ncclTeamRankToWorld(self.comm, team, (team.rank + team.nRanks - 1) % team.nRanks);

  for (int round = first_round; round < first_round + rounds; ++round) {
    const uint32_t seed = ((round * 8 + self.comm.rank) * kMostBlocks + grid.block()) * 4 + threadIdx.x / 32;
    test::dawdle(seed);
    test::fill(grid, self.source, kData, self.comm.rank, round);
    barrier.sync(block);
    test::dawdle(seed * 3);
    gin.put(team, (team.rank + 1) % team.nRanks, self.target, part.offset(), self.source, part.offset(), part.bytes(),
            ncclGin_None{}, ncclGin_None{}, block);
    EXPECT_ON(self, barrier.sync(block, test::kAmple) == ncclSuccess);
    EXPECT_ON(self, test::holds(grid, self.target, kData, previous, round));
    EXPECT_ON(self, !barrier.is_open());
  }
}

struct attempt {
  ccl::budget budget = test::kAmple;
  /// What every thread must get at its last try, and then learn from `is_open`.
  ncclResult_t result = ncclSuccess;
  bool open = false;
  bool repeats = false;
  /// If not null, the last block stays away until this is set. A block that times out sets it.
  uint32_t* someone_gave_up = nullptr;
};

__global__ void meet(ncclDevComm comm, cclGridBarrierHandle handle, attempt plan, int* wrong) {
  const ncclCoopCta block;
  const ccl::grid_barrier barrier{comm, handle, kIndex};
  if (plan.someone_gave_up != nullptr && blockIdx.x == gridDim.x - 1) {
    while (threadIdx.x == 0 && ccl::arch::load_relaxed(plan.someone_gave_up) == 0) ccl::arch::pause();
    if (!plan.repeats) return;
  }
  ncclResult_t result = ncclSuccess;
  do {
    result = barrier.sync(block, plan.budget);
    if (result == ncclTimeout && plan.someone_gave_up != nullptr && threadIdx.x == 0) {
      ccl::arch::store_relaxed(plan.someone_gave_up, 1U);
    }
  } while (result == ncclTimeout && plan.repeats);
  if (result != plan.result || barrier.is_open() != plan.open) ccl::arch::store_relaxed(wrong, 1);
}

// It moves no data: a stopped barrier orders nothing, so that would be a race.
__global__ void meet_untimed(ncclDevComm comm, cclGridBarrierHandle handle) {
  for (int round = 0; round < 4; ++round) ccl::grid_barrier{comm, handle, kIndex}.sync(ncclCoopCta{});
}

struct grids {
  test::gin_job job;
  std::vector<cclGridBarrierHandle> handles;
  int* wrong;
  int rounds = 0;

  explicit grids(test::layout shape)
      : job(shape, kData.bytes()), handles(shape.ranks), wrong(job.make_shared<int>(shape.ranks)) {
    use_teams([](ncclComm_t comm) { return ncclTeamWorld(comm); });
  }

  template <class TeamOf>
  void use_teams(TeamOf team_of) {
    std::vector<ncclDevResourceRequirements> nodes(job.size());
    job.renew([&](int rank) {
      REQUIRE_OK(cclGridBarrierCreateRequirement(job.comm(rank), team_of(job.comm(rank)), kIndex + 1, &handles[rank],
                                                 &nodes[rank]));
      return &nodes[rank];
    });
  }

  void start_passing(int rank, dim3 grid, int count) const {
    job.select(rank);
    hipLaunchKernelGGL(pass_on, grid, dim3(kThreads), 0, job.stream(rank), job.view(rank), handles[rank], rounds,
                       count);
    REQUIRE_OK(hipGetLastError());
  }

  /// Each rank's grid has another shape, and another than at the last call.
  void check_order(int count) {
    const dim3 shapes[] = {{1}, {5}, {2, 3}, {2}, {kMostBlocks}};
    for (int rank = 0; rank < job.size(); ++rank) start_passing(rank, shapes[(rank + rounds) % 5], count);
    job.finish();
    rounds += count;
  }

  void start(int rank, int blocks, attempt plan) const {
    job.launch(rank, meet, blocks, kThreads, job.dev_comms[rank], handles[rank], plan, wrong + rank);
  }

  void finish() const {
    job.sync();
    REQUIRE(std::vector<int>(wrong, wrong + job.size()) == std::vector<int>(job.size(), 0));
  }

  std::string failure(int rank) const {
    const cclFailure_t record = job.last_failure(rank);
    char text[200];
    return cclFailureDescribe(&record, text, sizeof text);
  }

  int most_blocks(int rank) const {
    int blocks = 0;
    job.select(rank);
    REQUIRE_OK(cclGridBarrierMaxBlocks(job.comm(rank), meet, kThreads, 0, &blocks));
    return blocks;
  }
};

void require_refusal(ncclResult_t result, ncclResult_t expected, const char* words) {
  INFO(ncclGetLastError(nullptr));
  REQUIRE(result == expected);
  REQUIRE(std::strstr(ncclGetLastError(nullptr), words) != nullptr);
}

}  // namespace

TEST_CASE("grid barrier: every block sees what every block wrote or put, as the grids change", "[wave]") {
  test::for_each_layout({test::kDirect, test::kMixed}, [](test::layout shape) {
    grids ranks(shape);
    for (const int rounds : {11, 6, 7}) ranks.check_order(rounds);
    if (!shape.uses_proxy()) return;
    ranks.use_teams([](ncclComm_t comm) { return ncclTeamLsa(comm); });
    ranks.check_order(6);
    ranks.use_teams([](ncclComm_t comm) { return ncclTeamRail(comm); });
    ranks.check_order(6);
  });
}

TEST_CASE("grid barrier: a timeout is one result for the grid, names the absent ranks, and leaves the round open") {
  test::for_each_layout({{4, 0}, test::kMixed}, [](test::layout shape) {
    grids ranks(shape);
    ranks.check_order(1);
    for (const int blocks : {3, 1, kMostBlocks}) {
      ranks.start(0, blocks, {blocks == 1 ? ccl::budget(0) : ccl::milliseconds(2), ncclTimeout, true});
      ranks.finish();
      REQUIRE(ranks.failure(0) == "grid barrier 1 timed out in round 3, waiting for ranks 1, 2, 3");
    }

    ranks.start(2, 2, {0, ncclTimeout, true});
    REQUIRE(test::eventually([&] {
      ranks.start(0, 4, {0, ncclTimeout, true});
      ranks.finish();
      return ranks.failure(0) == "grid barrier 1 timed out in round 3, waiting for ranks 1, 3";
    }));
    REQUIRE(ranks.job.async_error(0) == ncclSuccess);

    // The arrivals stand, so the late ranks pass alone.
    for (const int rank : {1, 3}) ranks.start(rank, 2, {});
    ranks.finish();
    for (const int rank : {0, 2}) ranks.start(rank, 5, {});
    ranks.finish();
    ranks.check_order(3);
  });
}

TEST_CASE("grid barrier: blocks that give up on one of their own name their rank, and can try again") {
  grids ranks({2, 0});
  ranks.start(0, 2, {});
  ranks.start(1, 3, {0, ncclSuccess, false, true, ranks.job.make_shared<uint32_t>(1)});
  ranks.finish();
  REQUIRE(ranks.failure(1) == "grid barrier 1 timed out in round 1, waiting for rank 1");
  ranks.check_order(3);
}

TEST_CASE("grid barrier: the largest grid passes, and one more block times out") {
  grids alone({1, 0});
  const int blocks = alone.most_blocks(0);
  alone.start(0, blocks, {kEnoughIfResident});
  alone.finish();

  // The last block starts once others have given up and made room. It then waits in vain, too.
  alone.start(0, blocks + 1, {0, ncclTimeout});
  alone.finish();
  REQUIRE(alone.failure(0) == "grid barrier 1 timed out in round 2, waiting for rank 0");
  alone.check_order(2);
}

TEST_CASE("grid barrier: a stop ends the waits for ranks and for blocks") {
  grids ranks(test::kDirect);
  ranks.check_order(1);
  for (int rank = 0; rank < 3; ++rank) ranks.start(rank, 1, {});  // A first launch must not come while a kernel waits.
  ranks.finish();
  ranks.start(1, 2, {0, ncclTimeout, true});
  ranks.finish();

  uint32_t* let_go = ranks.job.make_shared<uint32_t>(1);
  ranks.start(1, 4, {test::kAmple, ncclRemoteError, true});
  ranks.start(2, 4, {test::kAmple, ncclRemoteError, false, false, let_go});
  ranks.job.abort(0);
  const bool ended = test::eventually([&] { return ranks.job.last_failure(2).result == ncclRemoteError; });
  __atomic_store_n(let_go, 1U, __ATOMIC_RELAXED);
  ranks.finish();
  REQUIRE(ended);

  // An untimed barrier returns too. Rank 2 has seen the stop, and so does not arrive.
  ranks.job.launch(2, meet_untimed, 3, kThreads, ranks.job.dev_comms[2], ranks.handles[2]);
  ranks.job.sync();
  ranks.start(1, 1, {test::kAmple, ncclRemoteError, true});
  ranks.finish();
  REQUIRE(ranks.failure(1) == "grid barrier 1 ended with the communicator's stop in round 4, waiting for ranks 0, 2");
}

TEST_CASE("grid barrier: ranks that share a device share its room, and an LSA team needs no GIN") {
  int whole = 0;
  {
    const grids alone({1, 0});
    whole = alone.most_blocks(0);
  }
  int devices = 0;
  REQUIRE_OK(hipGetDeviceCount(&devices));
  test::job job(devices + 1);  // The first and the last rank are on device 0.
  std::vector<cclGridBarrierHandle> handles(job.size());
  std::vector<ncclDevResourceRequirements> nodes(job.size());
  std::vector<ncclDevCommRequirements> wanted(job.size(), NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER);
  std::vector<ncclDevComm> comms(job.size());
  ncclGroupStart();
  for (int rank = 0; rank < job.size(); ++rank) {
    cclGridBarrierCreateRequirement(job.comm(rank), ncclTeamLsa(job.comm(rank)), 2, &handles[rank], &nodes[rank]);
    wanted[rank].resourceRequirementsList = &nodes[rank];
    ncclDevCommCreate(job.comm(rank), &wanted[rank], &comms[rank]);
  }
  REQUIRE_OK(ncclGroupEnd());

  int* wrong = job.make_shared<int>(1);
  for (int rank = 0; rank < job.size(); ++rank) {
    const bool shares = rank % devices == 0;
    int blocks = 0;
    job.select(rank);
    REQUIRE_OK(cclGridBarrierMaxBlocks(job.comm(rank), meet, kThreads, 0, &blocks));
    if (shares) REQUIRE(blocks == whole / 2);
    job.launch(rank, meet, shares ? blocks : 1, kThreads, comms[rank], handles[rank], attempt{kEnoughIfResident},
               wrong);
  }
  job.sync();
  REQUIRE(*wrong == 0);
}

TEST_CASE("grid barrier: bad arguments are refused, with the reason") {
  const test::job job(2);
  const ncclComm_t comm = job.comm(1);
  cclGridBarrierHandle handle;
  ncclDevResourceRequirements node;
  const auto refuses = [&](ncclTeam team, int count, const char* words) {
    require_refusal(cclGridBarrierCreateRequirement(comm, team, count, &handle, &node), ncclInvalidArgument, words);
  };
  refuses({2, 1, 1}, -1, "count is -1");
  refuses({2, 0, 1}, 1, "in which rank 1 is member 0, does not fit into a communicator of 2");
  refuses({2, 1, 2}, 1, "a stride of 2");
  refuses({2, 1, 0}, 1, "a stride of 0");
  refuses({0, 0, 1}, 1, "a team of 0 ranks");
  require_refusal(cclGridBarrierCreateRequirement(comm, {2, 1, 1}, 1, nullptr, &node), ncclInvalidArgument, "handle");
  require_refusal(cclGridBarrierCreateRequirement(comm, {2, 1, 1}, 1, &handle, nullptr), ncclInvalidArgument, "node");
  REQUIRE(cclGridBarrierCreateRequirement(nullptr, {2, 1, 1}, 1, &handle, &node) == ncclInvalidArgument);

  int blocks = -1;
  job.select(1);
  require_refusal(cclGridBarrierMaxBlocks(comm, meet, kThreads, 0, nullptr), ncclInvalidArgument, "blocks");
  require_refusal(cclGridBarrierMaxBlocks(comm, meet, kThreads, test::kMiB, &blocks), ncclInvalidArgument,
                  "blocks of the kernel");
  require_refusal(cclGridBarrierMaxBlocks(comm, meet, 0, 0, &blocks), ncclInvalidArgument, "blocks of the kernel");
  REQUIRE(blocks == -1);
  REQUIRE_OK(hipGetLastError());

  int devices = 0;
  REQUIRE_OK(hipGetDeviceCount(&devices));
  if (devices == 1) return;
  job.select(0);
  require_refusal(cclGridBarrierMaxBlocks(comm, meet, kThreads, 0, &blocks), ncclInvalidUsage, "device 0 is current");
}
