// GIN barriers and world barriers that succeed: whom they meet, and what their fences order.
#include "device/gin_barrier.hpp"

namespace {

using namespace test;

static_assert(ncclGinFenceLevel::None == 0 && ncclGinFenceLevel::Relaxed == 0);
static_assert((ncclGinFenceLevel::Put | ncclGinFenceLevel::Get) == 3);
static_assert(!((ncclGinFenceLevel::Put | ncclGinFenceLevel::None) & ncclGinFenceLevel::Get));
static_assert(!std::is_copy_constructible_v<gin_barrier> && !std::is_copy_constructible_v<world_barrier>);

constexpr int kBlocks = 2;
constexpr int kMaxRanks = 5;
constexpr size_t kCellWords = 1100;  // Too large for an eager message.
constexpr size_t kWindowWords = 4 * kBlocks * kMaxRanks * kCellWords;

/// The round that each block of each rank has begun, in host memory.
struct attendance {
  int rounds[kBlocks][kMaxRanks];
};

/// Where a rank's words go. Puts use banks 0 and 1 in turn, so that one barrier a round is enough; gets 2 and 3.
__device__ run cell(int bank, int rank, int round) {
  const size_t words = round % 3 == 0 ? kCellWords : round % 3 == 1 ? 1 : 9;
  return {((bank * kBlocks + blockIdx.x) * kMaxRanks + rank) * kCellWords, words};
}

/// One round: traffic with every member, then `sync`, then a look at whatever the fence promises.
template <class Sync>
__device__ void exchange(const gin_rank& self, ncclTeam team, int context, ncclGinFenceLevel fence, int round,
                         attendance* present, Sync sync) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, context};
  const bool puts = fence & ncclGinFenceLevel::Put;
  const bool gets = fence & ncclGinFenceLevel::Get;
  const run mine = cell(round % 2, self.comm.rank, round);
  dawdle(round * 64 + self.comm.rank * 4 + blockIdx.x);
  if (puts) fill(block, self.source, mine, self.comm.rank, round);
  if (gets) {
    for (int member = 0; member < team.nRanks; ++member) {
      fill(block, self.target, cell(2, ncclTeamRankToWorld(self.comm, team, member), round), kSpoilt, round);
    }
  }
  for (int member = 0; member < team.nRanks; ++member) {
    const run theirs = cell(2, ncclTeamRankToWorld(self.comm, team, member), round);
    if (puts) {
      gin.put(team, member, self.target, mine.offset(), self.source, mine.offset(), mine.bytes(), ncclGin_None{},
              ncclGin_None{}, block);
    }
    if (gets) gin.get(team, member, self.source, theirs.offset(), self.target, theirs.offset(), theirs.bytes(), block);
  }
  if (threadIdx.x == 0) {
    ccl::arch::store_relaxed(&present->rounds[blockIdx.x][self.comm.rank], round);
    __threadfence_system();
  }

  sync();

  for (int member = 0; member < team.nRanks; ++member) {
    const int rank = ncclTeamRankToWorld(self.comm, team, member);
    if (puts) EXPECT_ON(self, holds(block, self.target, cell(round % 2, rank, round), rank, round));
    if (gets) EXPECT_ON(self, holds(block, self.target, cell(2, rank, round), rank, 0));
    if (threadIdx.x == 0) EXPECT_ON(self, ccl::arch::load_relaxed(&present->rounds[blockIdx.x][rank]) >= round);
  }
  gin.flush(block);
}

// Sessions last for two rounds. With all contexts, the traffic moves from one context to the next.
template <class Session>
__global__ void exchange_rounds(gin_rank self, barrier_form form, ncclGinFenceLevel fence, int rounds,
                                attendance* present) {
  const ncclCoopCta block;
  const ncclTeam team = members<Session>(self.comm, form);
  if (team.rank < 0 || team.rank >= team.nRanks) return;
  const int own = static_cast<int>(blockIdx.x) + 1;
  const ncclGin gin{self.comm, own};
  const int done = ccl::arch::load_relaxed(&present->rounds[blockIdx.x][self.comm.rank]);
  block.sync();
  for (int first = done + 1; first <= done + rounds; first += 2) {
    Session session = make_session<Session>(gin, form, blockIdx.x);
    for (int round = first; round < first + 2; ++round) {
      const int context = form.all_contexts ? round % static_cast<int>(self.comm.ginContextCount) : own;
      exchange(self, team, context, fence, round, present,
               [&] { session.sync(block, cuda::memory_order_acq_rel, fence); });
    }
  }
}

// The free functions, and the default fence.
__global__ void exchange_without_sessions(gin_rank self, barrier_form custom, attendance* present) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, 0};
  const ncclGinAllContexts all{self.comm};
  // An ncclGin and a multimem handle may come in braces.
  static_assert(std::is_class_v<decltype(gin_barrier{block, {self.comm, 0}, ncclTeamTagWorld{}, 0})>);
  static_assert(std::is_class_v<decltype(world_barrier{block, ncclTeam{}, ncclTeam{}, gin, {}, {}, 0, false, {}})>);
  const ncclTeam part = members<gin_barrier>(self.comm, custom);
  const ncclGinFenceLevel both = ncclGinFenceLevel::Put | ncclGinFenceLevel::Get;
  const uint32_t index = blockIdx.x;
  for (int round = 1; round <= 8; ++round) {
    if (round > 6 && (part.rank < 0 || part.rank >= part.nRanks)) return;
    const ncclTeam team = round <= 3 ? ncclTeamWorld(self.comm) : round <= 6 ? ncclTeamRail(self.comm) : part;
    if (round == 7) ncclGinBarrier(block, gin, part, custom.gin_handle, index);  // The team changes.
    exchange(self, team, 0, both, round, present, [&] {
      if (round == 1) ncclGinBarrier(block, gin, ncclTeamTagWorld{}, index);
      if (round == 2) ncclGinBarrier(block, all, ncclTeamTagWorld{}, index);
      if (round == 3) ncclBarrier(block, ncclTeamTagWorld{}, gin, index);
      if (round == 4) ncclGinBarrier(block, gin, ncclTeamTagRail{}, index, cuda::memory_order_acq_rel, both);
      if (round == 5) ncclGinBarrier(block, all, ncclTeamTagRail{}, index);
      if (round == 6) ncclBarrier(block, ncclTeamTagRail{}, gin, index);
      if (round == 7) ncclGinBarrier(block, gin, part, custom.gin_handle, index);
      if (round == 8) ncclGinBarrier(block, all, part, custom.gin_handle, index);
    });
  }
}

// Plain stores to an LSA peer are ordered by the whole barrier and by its LSA part, in any mixture with its GIN part.
__global__ void interleave_parts(gin_rank self, attendance* present) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, 0};
  const ncclTeam lsa = ncclTeamLsa(self.comm);
  const int before = ncclTeamRankToWorld(self.comm, lsa, (lsa.rank + lsa.nRanks - 1) % lsa.nRanks);
  world_barrier session{block, ncclTeamTagWorld{}, gin, blockIdx.x};
  int stores = 0;
  for (int round = 1; round <= 12; ++round) {
    const int part = "210221102012"[round - 1] - '0';
    const ncclTeam team = part == 0 ? ncclTeamRail(self.comm) : part == 1 ? lsa : ncclTeamWorld(self.comm);
    stores += part != 0;
    const run words{(stores % 2 * kBlocks + blockIdx.x) * size_t{blockDim.x}, blockDim.x};
    const size_t word = words.first + threadIdx.x;
    if (part != 0) {
      ncclSymPtr<uint64_t>(self.target).lsaPtr((lsa.rank + 1) % lsa.nRanks)[word] = stamp(self.comm.rank, round, word);
    }
    exchange(self, team, 0, ncclGinFenceLevel::None, round, present, [&] {
      if (part == 0) session.ginBarrier().sync(block, cuda::memory_order_acq_rel, ncclGinFenceLevel::None);
      if (part == 1) session.lsaBarrier().sync(block, cuda::memory_order_acq_rel);
      if (part == 2) session.sync(block, cuda::memory_order_acq_rel, ncclGinFenceLevel::Relaxed);
    });
    if (part != 0) EXPECT_ON(self, holds(block, self.target, words, before, round));
  }
}

// Block p uses index 0 of pool p, as often as no other does. The user's signals stay untouched.
__global__ void use_all_pools(gin_rank self) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, 0};
  for (unsigned round = 0; round < 3 + 2 * blockIdx.x; ++round) {
    if (blockIdx.x == 0) ncclBarrier(block, ncclTeamTagWorld{}, gin, 0);
    if (blockIdx.x == 1) ncclGinBarrier(block, gin, ncclTeamTagWorld{}, 0);
    if (blockIdx.x == 2) ncclGinBarrier(block, gin, ncclTeamTagRail{}, 0);
    if (blockIdx.x == 3) {
      ncclLsaBarrierSession<ncclCoopCta> session{block, self.comm, ncclTeamTagLsa{}, 0};
      session.sync(block, cuda::memory_order_relaxed);
      EXPECT_ON(self, session.round() == round + 1);
    }
  }
  EXPECT_ON(self, gin.readSignal(threadIdx.x % kSignals) == 0 && gin.readCounter(threadIdx.x % kCounters) == 0);
}

/// The handles come out alike on all ranks.
struct custom_barriers {
  ncclGinBarrierHandle three_ranks;
  ncclGinBarrierHandle rail;
  ncclLsaBarrierHandle lsa;
  ncclDevResourceRequirements nodes[3];

  ncclDevResourceRequirements* request(ncclComm_t comm) {
    REQUIRE_OK(ncclGinBarrierCreateRequirement(comm, {3, 0, 1}, kBlocks, &three_ranks, &nodes[0]));
    REQUIRE_OK(ncclGinBarrierCreateRequirement(comm, ncclTeamRail(comm), kBlocks, &rail, &nodes[1]));
    REQUIRE_OK(ncclLsaBarrierCreateRequirement(ncclTeamLsa(comm), kBlocks, &lsa, &nodes[2]));
    nodes[0].next = &nodes[1];
    nodes[1].next = &nodes[2];
    return nodes;
  }
};

struct barriers {
  gin_job job;
  attendance* present;
  custom_barriers custom = {};
  int start = 0;

  explicit barriers(layout shape)
      : job(shape, kWindowWords * sizeof(uint64_t)), present(job.make_shared<attendance>(1)) {
    fill_sources(job, {0, kWindowWords}, 0);
    std::vector<custom_barriers> asked(job.size());
    job.renew([&](int rank) { return asked[rank].request(job.comm(rank)); });
    custom = asked[0];
  }

  /// Gives all ranks one round to go on from, which no word in the windows is stamped with.
  void begin_anew() {
    start += 100;
    for (auto& block : present->rounds) std::fill(std::begin(block), std::end(block), start);
  }

  template <class Session>
  void run(barrier_form form, ncclGinFenceLevel fence, int rounds) {
    INFO((std::is_same_v<Session, gin_barrier> ? "GIN barrier " : "world barrier ") << form << ", fence " << +fence);
    begin_anew();
    job.run(exchange_rounds<Session>, kBlocks, 64, form, fence, rounds, present);
    REQUIRE(present->rounds[kBlocks - 1][2] == start + rounds);
  }

  void run_every_form(ncclGinFenceLevel fence, int rounds) {
    for (const over team : {over::world, over::rail, over::custom}) {
      for (const bool all_contexts : {false, true})
        run<gin_barrier>({team, all_contexts, custom.three_ranks}, fence, rounds);
      run<world_barrier>({team, false, custom.rail, custom.lsa}, fence, rounds);
    }
  }

  template <class Session>
  void replay() {
    begin_anew();
    std::vector<hipGraphExec_t> replays(job.size());
    for (int rank = 0; rank < job.size(); ++rank) {
      hipGraph_t graph = nullptr;
      job.select(rank);
      REQUIRE_OK(hipStreamBeginCapture(job.stream(rank), hipStreamCaptureModeThreadLocal));
      job.start(rank, exchange_rounds<Session>, kBlocks, 64, barrier_form{over::world}, ncclGinFenceLevel::Put, 2,
                present);
      REQUIRE_OK(hipStreamEndCapture(job.stream(rank), &graph));
      REQUIRE_OK(hipGraphInstantiate(&replays[rank], graph, nullptr, nullptr, 0));
      REQUIRE_OK(hipGraphDestroy(graph));
    }
    for (int count = 1; count <= 3; ++count) {
      for (int rank = 0; rank < job.size(); ++rank) REQUIRE_OK(hipGraphLaunch(replays[rank], job.stream(rank)));
      job.finish();
      REQUIRE(present->rounds[0][0] == start + 2 * count);
    }
    for (hipGraphExec_t each : replays) REQUIRE_OK(hipGraphExecDestroy(each));
  }
};

}  // namespace

TEST_CASE("GIN barriers and world barriers meet their members, and order what their fences say", "[gin]") {
  for_each_layout({{4, 0}, {4, 1}, kMixed, kUneven}, [](layout shape) {
    barriers ranks(shape);
    ranks.job.run(use_all_pools, 4, 32);
    ranks.job.run(exchange_without_sessions, kBlocks, 64, barrier_form{over::custom, false, ranks.custom.three_ranks},
                  ranks.present);
    *ranks.present = {};
    ranks.job.run(interleave_parts, kBlocks, 64, ranks.present);
    ranks.run_every_form(ncclGinFenceLevel::None, 4);
    ranks.run_every_form(ncclGinFenceLevel::Put | ncclGinFenceLevel::Get, 4);
    ranks.run<world_barrier>({over::lsa}, ncclGinFenceLevel::None, 4);
    ranks.replay<gin_barrier>();
    ranks.replay<world_barrier>();
  });
}

TEST_CASE("a barrier's fence holds over a network that delays and reorders", "[gin]") {
  for_each_layout({{4, 1}, kMixed}, [](layout shape) {
    barriers ranks(shape);
    ranks.job.network.scramble(shape.team_size);
    ranks.run_every_form(ncclGinFenceLevel::Put, 4);
    ranks.run_every_form(ncclGinFenceLevel::Get, 2);
    REQUIRE(ranks.job.network.overtakes() > 0);
  });
}
