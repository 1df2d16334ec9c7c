// Pairwise signals: what they order, how far a sender may run ahead, and how waits fail.
#include <sched.h>

#include "support/coops.hpp"
#include "support/job.hpp"

namespace {

constexpr int kThreads = 160;
constexpr int kIndices = 2;
constexpr ccl::nanoseconds kAmple = ccl::seconds(100);

struct site {
  ncclDevComm comm;
  ncclTeam team;
  cclPairHandle handle;

  __device__ ccl::pair with(int peer, uint32_t index = 1) const { return {comm, team, handle, index, peer}; }
};

struct findings {
  ncclResult_t results[kThreads];
  int consumed, wrong;
  uint32_t running;
};

__device__ uint32_t stamp(int rank, int round, int word) { return (rank * 1000003U + round) * 8191U + word; }

// Each rank fills its successor's one buffer, which is handed back when it has been read. So every read finds its
// line cached from before, and a signal that orders too little in either direction shows. Two coops do so at once.
template <class Kind>
__global__ void pass_round_a_ring(site at, ncclSymPtr<uint32_t> cells, int rounds, findings* out) {
  auto coop = Kind::coop();
  const int index = Kind::number();
  if (index >= kIndices) return;
  const int next = (at.team.rank + 1) % at.team.nRanks;
  const int previous = (at.team.rank + at.team.nRanks - 1) % at.team.nRanks;
  const ccl::pair downstream = at.with(next, index), upstream = at.with(previous, index);
  const int mirrored = coop.size() - 1 - coop.thread_rank();
  cells += index * kThreads;

  int wrong = 0;
  for (int round = 0; round < rounds; ++round) {
    test::dawdle(round * 64 + at.comm.rank * 8 + threadIdx.x / 32);
    cells.peerPtr(at.team, next)[coop.thread_rank()] = stamp(at.team.rank, round, coop.thread_rank());
    ccl::signal(coop, downstream);
    ccl::wait(coop, upstream);
    test::dawdle(round * 96 + at.comm.rank * 8 + threadIdx.x / 32);
    wrong += cells.localPtr()[mirrored] != stamp(previous, round, mirrored);
    ccl::signal(coop, upstream);
    wrong += ccl::wait(coop, downstream, kAmple) != ncclSuccess;
  }
  if (wrong != 0) ccl::arch::store_relaxed(&out->wrong, wrong);
  if (threadIdx.x == 0) out->consumed += rounds;
}

__global__ void send(site at, int peer, int count, cuda::memory_order order) {
  for (int i = 0; i < count; ++i) ccl::signal(ncclCoopCta{}, at.with(peer), order);
}

// Makes up to `count` timed waits in the block's first coop, and reports on the last.
template <class Kind>
__global__ void receive(site at, int peer, int count, ccl::budget budget, findings* out) {
  auto coop = Kind::coop();
  ncclResult_t result = ncclInProgress;
  int consumed = 0;
  while (Kind::number() == 0 && consumed < count) {
    result = ccl::wait(coop, at.with(peer), budget);
    if (result != ncclSuccess) break;
    ++consumed;
  }
  out->results[threadIdx.x] = result;
  if (threadIdx.x == 0) out->consumed = consumed;
}

__global__ void relay(site at, int from, int to, findings* out) {
  if (threadIdx.x == 0) ccl::arch::store_relaxed(&out->running, 1U);
  ccl::wait(ncclCoopCta{}, at.with(from));
  ccl::signal(ncclCoopCta{}, at.with(to));
}

__global__ void signal_self_until_stopped(site at, findings* out) {
  const ccl::pair self = at.with(at.team.rank);
  ncclResult_t result = ncclSuccess;
  while (result == ncclSuccess) {
    ccl::signal(ncclCoopThread{}, self, cuda::memory_order_relaxed);
    result = ccl::wait(ncclCoopThread{}, self, cuda::memory_order_relaxed, kAmple);
  }
  out->results[0] = result;
}

__device__ cclPairs* state_of(const site& at) {
  char* first = static_cast<char*>(ncclGetResourceBufferLocalPointer(at.comm, at.handle.bufHandle));
  return reinterpret_cast<cclPairs*>(first + CCL_PAIRS_BYTES(at.handle.nRanks));
}

__global__ void set_rounds(site at, uint32_t round) {
  state_of(at)->signals[threadIdx.x] = round;
  state_of(at)->progress[threadIdx.x] = {round, round};
}

__global__ void count_signals(site at, int peer, findings* out) { out->consumed = state_of(at)->signals[peer]; }

struct pairs {
  test::job job;
  std::vector<site> sites;
  findings* out;

  /// Teams have every `stride`-th rank.
  explicit pairs(int ranks, int stride = 1) : job(ranks), out(job.make_shared<findings>(ranks)) {
    cclPairHandle handle;
    ncclDevResourceRequirements node;
    REQUIRE_OK(cclPairCreateRequirement({ranks / stride, 0, stride}, kIndices, &handle, &node));
    ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
    requirements.resourceRequirementsList = &node;
    for (const ncclDevComm& comm : job.make_dev_comms(requirements)) {
      sites.push_back({comm, ncclTeamOuterFactor(ncclTeamLsa(comm), stride), handle});
    }
  }

  template <class Kind>
  void check_ring(const test::window& cells) {
    constexpr int kRounds = 40;
    INFO(Kind::kName);
    for (int rank = 0; rank < job.size(); ++rank) {
      out[rank] = {};
      job.launch(rank, pass_round_a_ring<Kind>, 1, kThreads, sites[rank], cells.handles[rank], kRounds, out + rank);
    }
    job.sync();
    for (int rank = 0; rank < job.size(); ++rank) REQUIRE((out[rank].wrong == 0 && out[rank].consumed == kRounds));
  }

  void signal(int rank, int peer, int count, cuda::memory_order order = cuda::memory_order_release) const {
    job.launch(rank, send, 1, kThreads, sites[rank], peer, count, order);
    job.sync(rank);
  }

  template <class Kind = test::blocks>
  void start_waits(int rank, int peer, int count, ccl::budget budget) const {
    job.launch(rank, receive<Kind>, 1, kThreads, sites[rank], peer, count, budget, out + rank);
  }

  /// Every thread of the coop got `result`; the others kept ncclInProgress.
  void expect(int rank, int consumed, ncclResult_t result) const {
    job.sync(rank);
    REQUIRE(out[rank].consumed == consumed);
    REQUIRE(out[rank].results[0] == result);
    for (const ncclResult_t each : out[rank].results) REQUIRE((each == result || each == ncclInProgress));
  }

  /// Exactly `count` signals are there to be consumed.
  template <class Kind = test::blocks>
  void expect_pending(int rank, int peer, int count) const {
    INFO(Kind::kName);
    start_waits<Kind>(rank, peer, count + 1, 0);
    expect(rank, count, ncclTimeout);
  }

  void expect_record(int rank, ncclResult_t result, uint32_t round, int missing) const {
    cclFailure_t record;
    REQUIRE_OK(cclDevCommLastFailure(job.comm(rank), &sites[rank].comm, &record));
    REQUIRE((record.primitive == cclPrimitivePair && record.index == 1 && record.nMissing == 1));
    REQUIRE(record.result == result);
    REQUIRE(record.round == round);
    REQUIRE(record.missing[0] == missing);
  }
};

template <class... Kinds>
struct coop_kinds {
  template <class Check>
  static void each(Check check) {
    (check(Kinds{}), ...);
  }
};
using every_coop = coop_kinds<test::blocks, test::plain_blocks, test::waves, test::erased_waves, test::wave_pairs,
                              test::alternate_lanes, test::tiles<1>>;

}  // namespace

TEST_CASE("pair: a signal publishes data and frees a buffer, for every kind of coop", "[wave]") {
  pairs ranks(3);
  const test::window cells = ranks.job.make_window(sizeof(uint32_t) * kIndices * kThreads);
  every_coop::each([&](auto kind) { ranks.check_ring<decltype(kind)>(cells); });
}

TEST_CASE("pair: rings of one, of two, and in teams with a stride") {
  const int size = GENERATE(1, 2, 6);
  pairs ranks(size, size == 6 ? 2 : 1);
  ranks.check_ring<test::blocks>(ranks.job.make_window(sizeof(uint32_t) * kIndices * kThreads));
}

TEST_CASE("pair: a sender runs far ahead, and each signal is consumed once, by its own receiver") {
  pairs ranks(3);
  ranks.signal(0, 1, 1500);
  ranks.signal(0, 1, 1000, cuda::memory_order_relaxed);
  ranks.signal(2, 1, 7);
  ranks.expect_pending(0, 1, 0);
  ranks.expect_pending(2, 0, 0);
  ranks.start_waits(1, 0, 100, 0);
  ranks.expect(1, 100, ncclSuccess);
  ranks.expect_pending(1, 0, 2400);
  ranks.expect_pending(1, 2, 7);
}

TEST_CASE("pair: rounds wrap") {
  const uint32_t start = GENERATE(0x7ffffffdU, 0xfffffffdU);
  pairs ranks(2);
  for (int rank = 0; rank < 2; ++rank) ranks.job.launch(rank, set_rounds, 1, 2, ranks.sites[rank], start);
  ranks.job.sync();
  for (const int count : {2, 6}) {
    ranks.signal(0, 1, count);
    ranks.expect_pending(1, 0, count);
  }
  ranks.expect_record(1, ncclTimeout, start + 9, 0);
}

TEST_CASE("pair: each replay of a graph is a further round") {
  pairs ranks(2);
  ranks.signal(0, 1, 1);
  hipGraph_t graph = nullptr;
  hipGraphExec_t exec = nullptr;
  REQUIRE_OK(hipStreamBeginCapture(ranks.job.stream(0), hipStreamCaptureModeThreadLocal));
  ranks.job.launch(0, send, 1, kThreads, ranks.sites[0], 1, 2, cuda::memory_order_release);
  REQUIRE_OK(hipStreamEndCapture(ranks.job.stream(0), &graph));
  REQUIRE_OK(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
  for (int replay = 0; replay < 5; ++replay) REQUIRE_OK(hipGraphLaunch(exec, ranks.job.stream(0)));
  ranks.job.sync();
  ranks.expect_pending(1, 0, 11);
  REQUIRE_OK(hipGraphExecDestroy(exec));
  REQUIRE_OK(hipGraphDestroy(graph));
}

TEST_CASE("pair: a timeout is one result for the coop, names the peer and consumes nothing", "[wave]") {
  pairs ranks(4, 2);
  uint32_t round = 1;
  every_coop::each([&](auto kind) {
    using Kind = decltype(kind);
    ranks.start_waits<Kind>(1, 1, 1, ccl::milliseconds(1));
    ranks.expect(1, 0, ncclTimeout);
    ranks.expect_record(1, ncclTimeout, round, 3);
    ranks.signal(3, 0, 2);
    ranks.expect_pending<Kind>(1, 1, 2);
    round += 2;
  });
}

TEST_CASE("pair: a stop ends every wait, and a rank that saw it signals no more") {
  pairs ranks(4);
  ranks.expect_pending<test::blocks>(2, 0, 0);  // A first launch must not come while a kernel waits.
  ranks.expect_pending<test::plain_blocks>(3, 0, 0);
  ranks.job.launch(1, relay, 1, kThreads, ranks.sites[1], 0, 2, ranks.out + 1);
  ranks.start_waits<test::blocks>(2, 0, 1, kAmple);
  ranks.start_waits<test::plain_blocks>(3, 0, 1, kAmple);
  while (__atomic_load_n(&ranks.out[1].running, __ATOMIC_RELAXED) == 0) sched_yield();
  ranks.job.abort(0);
  ranks.job.sync();
  for (const int rank : {2, 3}) ranks.expect(rank, 0, ncclRemoteError);
  for (const int rank : {1, 2, 3}) ranks.expect_record(rank, ncclRemoteError, 1, 0);

  ranks.out[2].consumed = -1;
  ranks.job.launch(2, count_signals, 1, 1, ranks.sites[2], 1, ranks.out + 2);
  ranks.job.sync();
  REQUIRE(ranks.out[2].consumed == 0);
}

TEST_CASE("pair: a rank that never waits long still notices a stop") {
  pairs ranks(2);
  ranks.job.launch(0, signal_self_until_stopped, 1, 1, ranks.sites[0], ranks.out);
  ranks.job.abort(1);
  ranks.job.sync();
  REQUIRE(ranks.out[0].results[0] == ncclRemoteError);
}

TEST_CASE("pair: a bad requirement is refused, and says why") {
  cclPairHandle handle;
  ncclDevResourceRequirements node;
  const auto refused = [](ncclResult_t result, const char* words) {
    REQUIRE(result == ncclInvalidArgument);
    REQUIRE(std::strstr(ncclGetLastError(nullptr), words) != nullptr);
  };
  refused(cclPairCreateRequirement({2, 0, 1}, -1, &handle, &node), "count is -1");
  refused(cclPairCreateRequirement({0, 0, 1}, 1, &handle, &node), "the team has 0 ranks");
  refused(cclPairCreateRequirement({65, 0, 1}, 1, &handle, &node), "the team has 65 ranks");
  refused(cclPairCreateRequirement({2, 0, 1}, 1, nullptr, &node), "handle");
  refused(cclPairCreateRequirement({2, 0, 1}, 1, &handle, nullptr), "node");
}
