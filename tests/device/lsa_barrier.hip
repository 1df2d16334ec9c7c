// Barriers that succeed: what they order, for which coops, and for how long.
#include <algorithm>

#include "support/coops.hpp"
#include "support/job.hpp"

namespace {

using barrier = ncclLsaBarrierSession<ncclCoopCta>;

__device__ uint32_t stamp(int rank, int round, unsigned word) { return (rank * 1000003U + round) * 8191U + word; }

// Each round every thread writes to one peer, and after the barrier reads what another thread of its coop got. Two
// sets of cells take turns, so that one barrier a round is enough and every read finds its line cached from before.
template <class Coop>
__device__ int exchange(Coop coop, ncclLsaBarrierSession<Coop>& session, const ncclDevComm& comm, ncclTeam team,
                        ncclSymPtr<uint32_t> cells, int round, unsigned seed) {
  const int hop = 1 + round % (team.nRanks > 1 ? team.nRanks - 1 : 1);
  const int from = ncclTeamRankToWorld(comm, team, (team.rank + team.nRanks - hop % team.nRanks) % team.nRanks);
  const int mirrored = coop.size() - 1 - coop.thread_rank();
  cells += round % 2 * coop.size();

  test::dawdle(seed + round * 64 + comm.rank * 4 + threadIdx.x / 32);
  cells.peerPtr(team, (team.rank + hop) % team.nRanks)[coop.thread_rank()] =
      stamp(comm.rank, round, coop.thread_rank());
  if (round % 3 == 0) {
    session.arrive(coop, cuda::memory_order_release);
    session.wait(coop, cuda::memory_order_acquire);
  } else {
    session.sync(coop, cuda::memory_order_acq_rel);
  }
  return cells.localPtr()[mirrored] != stamp(from, round, mirrored);
}

constexpr int kCellsPerCoop = 512;

// Half of the rounds share a session, and the others have one each.
template <class Kind>
__global__ void exchange_rounds(ncclDevComm comm, ncclSymPtr<uint32_t> cells, int coops_per_block, int rounds,
                                uint32_t* last_round, int* wrong) {
  auto coop = Kind::coop();
  const uint32_t index = blockIdx.x * coops_per_block + Kind::number();
  if (Kind::number() >= coops_per_block) return;
  cells += index * kCellsPerCoop;
  int errors = 0;
  {
    ncclLsaBarrierSession<decltype(coop)> session{coop, comm, ncclTeamTagLsa{}, index};
    for (int round = 0; round < rounds / 2; ++round) {
      errors += exchange(coop, session, comm, ncclTeamLsa(comm), cells, round, index);
    }
  }
  for (int round = rounds / 2; round < rounds; ++round) {
    ncclLsaBarrierSession<decltype(coop)> session{coop, comm, ncclTeamTagLsa{}, index};
    errors += exchange(coop, session, comm, ncclTeamLsa(comm), cells, round, index);
    if (index == 0 && coop.thread_rank() == 0) last_round[comm.rank] = session.round();
  }
  if (errors != 0) wrong[comm.rank] = errors;
}

struct exchanges {
  test::job job;
  test::window cells;
  std::vector<ncclDevComm> comms;
  uint32_t* last_round;
  int* wrong;

  exchanges(int ranks, int barriers)
      : job(ranks),
        cells(job.make_window(sizeof(uint32_t) * kCellsPerCoop * barriers)),
        comms(job.make_dev_comms(barriers)),
        last_round(job.make_shared<uint32_t>(ranks)),
        wrong(job.make_shared<int>(ranks)) {}

  template <class Kind>
  void launch(int rank, int blocks, int threads, int coops_per_block, int rounds) {
    job.launch(rank, exchange_rounds<Kind>, blocks, threads, comms[rank], cells.handles[rank], coops_per_block, rounds,
               last_round, wrong);
  }

  void expect_round(uint32_t round) const {
    job.sync();
    for (int rank = 0; rank < job.size(); ++rank) {
      REQUIRE(wrong[rank] == 0);
      REQUIRE(last_round[rank] == round);
    }
  }

  template <class Kind>
  void run(int blocks, int threads, int coops_per_block, int rounds) {
    INFO(Kind::kName << ", " << job.size() << " ranks, " << blocks << " blocks of " << threads);
    const uint32_t before = last_round[0];
    for (int rank = 0; rank < job.size(); ++rank) launch<Kind>(rank, blocks, threads, coops_per_block, rounds);
    expect_round(before + rounds);
  }
};

__global__ void set_round(ncclDevComm comm, uint32_t round) {
  const size_t offset = ccl::detail::barrier_offset(comm.lsaBarrier, 0);
  auto* state = reinterpret_cast<cclBarrier*>(comm.ccl.resources + offset);
  state->arrivals[threadIdx.x] = round;
  state->progress[threadIdx.x].round = round;
}

__global__ void try_once(ncclDevComm comm, ncclResult_t* result) {
  barrier session{ncclCoopCta{}, comm, ncclTeamTagLsa{}, 0};
  const ncclResult_t outcome = session.sync(ncclCoopCta{}, cuda::memory_order_relaxed, ccl::milliseconds(1));
  if (threadIdx.x == 0) *result = outcome;
}

__global__ void meet_in_pairs(ncclDevComm comm, ncclLsaBarrierHandle handle, ncclSymPtr<uint32_t> cells, int* wrong) {
  const ncclTeam pair = ncclTeamOuterFactor(ncclTeamLsa(comm), comm.lsaSize / 2);
  barrier session{ncclCoopCta{}, comm, pair, handle, 1};
  int errors = 0;
  for (int round = 0; round < 20; ++round) errors += exchange(ncclCoopCta{}, session, comm, pair, cells, round, 0);
  if (errors != 0 || threadIdx.x == 0) atomicAdd(wrong, errors - (threadIdx.x == 0));
}

__global__ void meet_once(ncclDevComm comm, ncclSymPtr<uint32_t> seen) {
  barrier session{ncclCoopCta{}, comm, ncclTeamTagLsa{}, blockIdx.x};
  if (threadIdx.x == 0) seen.lsaPtr(1 - comm.lsaRank)[blockIdx.x] = blockIdx.x;
  session.sync(ncclCoopCta{}, cuda::memory_order_acq_rel);
  if (threadIdx.x == 0) seen.localPtr()[blockIdx.x] += 1;
}

}  // namespace

TEST_CASE("no word is stale after a barrier") {
  exchanges ranks(GENERATE(1, 2, 3, 8, 9), 2);
  ranks.run<test::blocks>(2, 256, 1, 60);
  ranks.run<test::blocks>(2, 96, 1, 10);
}

TEST_CASE("every kind of coop arrives once, in blocks of any width", "[wave]") {
  exchanges ranks(GENERATE(2, 3, 8), 3);
  for (const int threads : {32, 64, 96}) {
    ranks.run<test::plain_blocks>(1, threads, 1, 4);
    ranks.run<test::waves>(1, threads, 3, 4);
    ranks.run<test::erased_waves>(1, threads, 3, 4);
    ranks.run<test::wave_pairs>(1, threads, 2, 4);
    // Lanes in lockstep must not wait for each other, so a wave has one coop at work.
    ranks.run<test::alternate_lanes>(1, threads, 1, 4);
    ranks.run<test::tiles<2>>(1, threads, 1, 4);
    ranks.run<test::tiles<1>>(1, threads, 1, 4);
    ranks.comms = ranks.job.make_dev_comms(3);
    std::fill_n(ranks.last_round, ranks.job.size(), 0);
  }
}

TEST_CASE("rounds wrap, and nobody passes a rank that is held back") {
  const uint32_t start = GENERATE((1U << 31) - 3, 0U - 3);
  exchanges ranks(3, 1);
  auto* result = ranks.job.make_shared<ncclResult_t>(3);
  for (int rank = 0; rank < 3; ++rank) ranks.job.launch(rank, set_round, 1, 3, ranks.comms[rank], start);
  ranks.job.sync();

  for (int round = 0; round < 6; ++round) {
    const int late = round % 3;
    for (const int rank : {(late + 1) % 3, (late + 2) % 3, late}) {
      ranks.job.launch(rank, try_once, 1, 64, ranks.comms[rank], result + rank);
      ranks.job.sync();
      REQUIRE(result[rank] == (rank == late ? ncclSuccess : ncclTimeout));
    }
    for (const int rank : {(late + 1) % 3, (late + 2) % 3}) {
      ranks.job.launch(rank, try_once, 1, 64, ranks.comms[rank], result + rank);
      ranks.job.sync();
      REQUIRE(result[rank] == ncclSuccess);
    }
  }
  for (int rank = 0; rank < 3; ++rank) ranks.job.launch(rank, set_round, 1, 3, ranks.comms[rank], start);
  ranks.job.sync();
  ranks.last_round[0] = start;
  ranks.run<test::blocks>(1, 64, 1, 12);
}

TEST_CASE("rounds carry on through graph replays") {
  exchanges ranks(3, 2);
  ranks.run<test::blocks>(2, 64, 1, 2);
  std::vector<hipGraphExec_t> replays(3);
  for (int rank = 0; rank < 3; ++rank) {
    hipGraph_t graph = nullptr;
    REQUIRE_OK(hipStreamBeginCapture(ranks.job.stream(rank), hipStreamCaptureModeThreadLocal));
    ranks.launch<test::blocks>(rank, 2, 64, 1, 4);
    REQUIRE_OK(hipStreamEndCapture(ranks.job.stream(rank), &graph));
    REQUIRE_OK(hipGraphInstantiate(&replays[rank], graph, nullptr, nullptr, 0));
    REQUIRE_OK(hipGraphDestroy(graph));
  }
  for (int replay = 1; replay <= 3; ++replay) {
    for (int rank = 0; rank < 3; ++rank) REQUIRE_OK(hipGraphLaunch(replays[rank], ranks.job.stream(rank)));
    ranks.expect_round(2 + 4 * replay);
  }
  for (hipGraphExec_t replay : replays) REQUIRE_OK(hipGraphExecDestroy(replay));
}

TEST_CASE("a barrier over part of the LSA team ignores the rest") {
  exchanges ranks(4, 1);
  ncclLsaBarrierHandle handle;
  ncclDevResourceRequirements node;
  REQUIRE_OK(ncclLsaBarrierCreateRequirement({2, 0, 2}, 2, &handle, &node));
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.lsaBarrierCount = 1;
  requirements.resourceRequirementsList = &node;
  const std::vector<ncclDevComm> comms = ranks.job.make_dev_comms(requirements);
  for (const int rank : {1, 3}) {
    ranks.job.launch(rank, meet_in_pairs, 1, 64, comms[rank], handle, ranks.cells.handles[rank], ranks.wrong + rank);
  }
  ranks.job.sync();
  REQUIRE(std::vector<int>(ranks.wrong, ranks.wrong + 4) == std::vector<int>{0, -1, 0, -1});
}

TEST_CASE("a grid may be larger than the device") {
  int devices = 0;
  REQUIRE_OK(hipGetDeviceCount(&devices));
  if (devices < 2) SKIP_BECAUSE("it needs two devices: on one, the first rank's grid leaves no room for the second's");
  constexpr int kBlocks = 4096;
  test::job job(2);
  const test::window seen = job.make_window(kBlocks * sizeof(uint32_t));
  const std::vector<ncclDevComm> comms = job.make_dev_comms(kBlocks);
  for (int rank = 0; rank < 2; ++rank) job.launch(rank, meet_once, kBlocks, 32, comms[rank], seen.handles[rank]);
  for (int rank = 0; rank < 2; ++rank) {
    const std::vector<uint32_t> got = job.read<uint32_t>(rank, seen.memory[rank], kBlocks);
    for (uint32_t block = 0; block < kBlocks; ++block) REQUIRE(got[block] == block + 1);
  }
}

TEST_CASE("64 ranks meet") {
  int devices = 0;
  REQUIRE_OK(hipGetDeviceCount(&devices));
  if (devices < 4) SKIP_BECAUSE("it needs four devices: one has too few hardware queues for 64 ranks' kernels");
  exchanges ranks(64, 1);
  ranks.run<test::blocks>(1, 64, 1, 6);
  ranks.run<test::tiles<8>>(1, 8, 1, 2);
}
