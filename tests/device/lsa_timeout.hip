// Barriers that fail: by their budget, or because the communicator stops.
#include <sched.h>

#include "support/coops.hpp"
#include "support/job.hpp"

namespace {

constexpr int kThreads = 96;
constexpr ccl::nanoseconds kAmple = ccl::seconds(100);

struct attempt {
  ncclResult_t results[kThreads];
  int failures;
  bool was_open, is_open, stopped;
  uint32_t round;
  cclFailure_t record;
};

// Makes `tries` timed syncs at index 1 in the block's first coop, and reports on the last.
template <class Kind>
__global__ void try_barrier(ncclDevComm comm, ccl::budget budget, int tries, attempt* out) {
  auto coop = Kind::coop();
  out->results[threadIdx.x] = ncclInProgress;
  if (Kind::number() != 0) return;
  ncclLsaBarrierSession<decltype(coop)> session{coop, comm, ncclTeamTagLsa{}, 1};
  const bool was_open = session.is_open(coop);
  int failures = 0;
  for (int i = 0; i < tries; ++i) {
    out->results[threadIdx.x] = session.sync(coop, cuda::memory_order_acq_rel, budget);
    failures += out->results[threadIdx.x] != ncclSuccess;
  }
  const bool is_open = session.is_open(coop);
  if (coop.thread_rank() != coop.size() - 1) return;
  out->failures = failures;
  out->was_open = was_open;
  out->is_open = is_open;
  out->stopped = ccl::stopped(comm);
  out->round = session.round();
  out->record = ccl::last_failure(comm);
}

struct attempts {
  test::job job;
  std::vector<ncclDevComm> comms;
  attempt* out;

  explicit attempts(int ranks) : job(ranks), comms(job.make_dev_comms(2)), out(job.make_shared<attempt>(ranks)) {}

  template <class Kind = test::blocks>
  void launch(int rank, ccl::budget budget, int tries = 1) {
    job.launch(rank, try_barrier<Kind>, 1, kThreads, comms[rank], budget, tries, out + rank);
  }

  /// Every thread of the coop got `result`; the others kept ncclInProgress.
  void expect(int rank, ncclResult_t result, uint32_t round) const {
    INFO("rank " << rank);
    job.sync(rank);
    REQUIRE(out[rank].results[0] == result);
    for (const ncclResult_t each : out[rank].results) REQUIRE((each == result || each == ncclInProgress));
    REQUIRE(out[rank].round == round);
    REQUIRE(out[rank].is_open == (result != ncclSuccess));
  }

  void expect_record(int rank, const std::string& words) const {
    cclFailure_t record;
    char text[256];
    REQUIRE_OK(cclDevCommLastFailure(job.comm(rank), &comms[rank], &record));
    REQUIRE(cclFailureDescribe(&record, text, sizeof text) == words);
    REQUIRE(std::memcmp(&record, &out[rank].record, sizeof record) == 0);
  }
};

template <class Kind>
void check_one_result(attempts& ranks) {
  INFO(Kind::kName);
  ranks.comms = ranks.job.make_dev_comms(2);
  for (const int rank : {0, 2}) {
    ranks.launch<Kind>(rank, 0, 2);
    ranks.expect(rank, ncclTimeout, 1);
  }
  ranks.expect_record(0, "LSA barrier 1 timed out in round 1, waiting for ranks 1, 2, 3");
  ranks.expect_record(2, "LSA barrier 1 timed out in round 1, waiting for ranks 1, 3");
  for (int rank = 0; rank < 4; ++rank) ranks.launch<Kind>(rank, kAmple, 3);
  for (int rank = 0; rank < 4; ++rank) ranks.expect(rank, ncclSuccess, 3);
}

__global__ void arrive_only(ncclDevComm comm) {
  ncclLsaBarrierSession<ncclCoopCta> session{ncclCoopCta{}, comm, ncclTeamTagLsa{}, 1};
  session.arrive(ncclCoopCta{}, cuda::memory_order_release);
}

__global__ void time_a_timeout(ncclDevComm comm, ccl::budget budget, uint64_t* elapsed) {
  ncclLsaBarrierSession<ncclCoopCta> session{ncclCoopCta{}, comm, ncclTeamTagLsa{}, 0};
  const uint64_t start = ccl::arch::read_clock(budget.unit);
  if (session.sync(ncclCoopCta{}, cuda::memory_order_relaxed, budget) != ncclTimeout || threadIdx.x != 0) return;
  *elapsed = ccl::arch::in_units(ccl::arch::read_clock(budget.unit) - start, budget.unit, comm.ccl.state);
}

__global__ void fail_in_every_block(ncclDevComm comm, int* wrong) {
  ncclLsaBarrierSession<ncclCoopCta> session{ncclCoopCta{}, comm, ncclTeamTagLsa{}, blockIdx.x};
  const ncclResult_t result = session.sync(ncclCoopCta{}, cuda::memory_order_relaxed, 0);
  if (threadIdx.x != 0) return;
  const cclFailure_t record = ccl::last_failure(comm);
  const bool whole = record.index < gridDim.x && record.round == 1 && record.nMissing == 1 && record.missing[0] == 1;
  wrong[blockIdx.x] = result == ncclTimeout && whole ? -1 : 1;
}

// An all-reduce's two barriers, untimed, with both sessions made before the first wait.
__global__ void wait_twice(ncclDevComm comm, uint32_t* running) {
  const ncclCoopCta block;
  ncclLsaBarrierSession<ncclCoopCta> entry{block, comm, ncclTeamTagLsa{}, 0};
  ncclLsaBarrierSession<ncclCoopCta> exit{block, comm, ncclTeamTagLsa{}, 1};
  if (threadIdx.x == 0) ccl::arch::store_relaxed(running, 1U);
  entry.sync(block, cuda::memory_order_acq_rel);
  exit.sync(block, cuda::memory_order_acq_rel);
}

__global__ void meet_until_stopped(ncclDevComm comm, ncclLsaBarrierHandle handle, ncclResult_t* result) {
  const ncclCoopCta block;
  ncclLsaBarrierSession<ncclCoopCta> session{block, comm, ncclTeamInnerFactor(ncclTeamLsa(comm), 2), handle, 0};
  ncclResult_t outcome = ncclSuccess;
  while (outcome == ncclSuccess) outcome = session.sync(block, cuda::memory_order_relaxed, kAmple);
  if (threadIdx.x == 0) *result = outcome;
}

}  // namespace

TEST_CASE("a timed barrier succeeds with all present, and otherwise names the absent rank") {
  const int size = GENERATE(2, 3, 8);
  attempts ranks(size);
  for (int rank = 0; rank < size; ++rank) ranks.launch(rank, kAmple, 64);
  for (int rank = 0; rank < size; ++rank) {
    ranks.expect(rank, ncclSuccess, 64);
    REQUIRE(ranks.out[rank].failures == 0);
    ranks.expect_record(rank, "no wait has failed");
  }

  for (int again = 0; again < 4; ++again) {
    for (int rank = 0; rank < size; ++rank) REQUIRE_OK(ncclDevCommDestroy(ranks.job.comm(rank), &ranks.comms[rank]));
    ranks.comms = ranks.job.make_dev_comms(2);
    const int absent = (again + 1) % size;
    for (int rank = 0; rank < size; ++rank) {
      if (rank != absent) ranks.job.launch(rank, arrive_only, 1, 32, ranks.comms[rank]);
    }
    ranks.job.sync();
    for (int rank = 0; rank < size; ++rank) {
      if (rank != absent) ranks.launch(rank, again % 2 == 0 ? 0 : 200'000'000);
    }
    for (int rank = 0; rank < size; ++rank) {
      if (rank == absent) continue;
      ranks.expect(rank, ncclTimeout, 1);
      ranks.expect_record(rank, "LSA barrier 1 timed out in round 1, waiting for rank " + std::to_string(absent));
      ncclResult_t async_error = ncclInternalError;
      REQUIRE_OK(ncclCommGetAsyncError(ranks.job.comm(rank), &async_error));
      REQUIRE(async_error == ncclSuccess);
    }
    ranks.launch(absent, 0);  // The others' arrivals stand, and one look finds them.
    ranks.expect(absent, ncclSuccess, 1);
  }
}

TEST_CASE("every kind of coop gets one result", "[wave]") {
  attempts ranks(4);
  check_one_result<test::blocks>(ranks);
  check_one_result<test::plain_blocks>(ranks);
  check_one_result<test::waves>(ranks);
  check_one_result<test::erased_waves>(ranks);
  check_one_result<test::wave_pairs>(ranks);
  check_one_result<test::alternate_lanes>(ranks);
  check_one_result<test::tiles<2>>(ranks);
  check_one_result<test::tiles<1>>(ranks);
}

TEST_CASE("a round that timed out stays open until all pass it together") {
  attempts ranks(3);
  ranks.launch(0, ccl::microseconds(100), 2);
  ranks.expect(0, ncclTimeout, 1);
  REQUIRE((ranks.out[0].failures == 2 && !ranks.out[0].was_open));
  ranks.launch(0, 1000);
  ranks.expect(0, ncclTimeout, 1);
  REQUIRE(ranks.out[0].was_open);

  for (int rank = 0; rank < 3; ++rank) ranks.launch(rank, kAmple, 1001);
  for (int rank = 0; rank < 3; ++rank) {
    ranks.expect(rank, ncclSuccess, 1001);
    REQUIRE(ranks.out[rank].failures == 0);
  }
  ranks.launch(0, 0);
  ranks.expect(0, ncclTimeout, 1002);
  REQUIRE(!ranks.out[0].was_open);
}

TEST_CASE("a wait does not give up before its budget is spent") {
  attempts ranks(2);
  auto* elapsed = ranks.job.make_shared<uint64_t>(1);
  for (const ccl::budget budget : {ccl::budget(30'000'000), ccl::budget(ccl::milliseconds(20))}) {
    *elapsed = 0;
    ranks.job.launch(0, time_a_timeout, 1, 64, ranks.comms[0], budget, elapsed);
    ranks.job.sync();
    REQUIRE(*elapsed >= budget.amount);
  }
}

TEST_CASE("the record is whole when many blocks fail at once") {
  constexpr int kBlocks = 100;
  test::job job(2);
  int* wrong = job.make_shared<int>(kBlocks);
  job.launch(0, fail_in_every_block, kBlocks, 32, job.make_dev_comms(kBlocks)[0], wrong);
  job.sync();
  REQUIRE(std::vector<int>(wrong, wrong + kBlocks) == std::vector<int>(kBlocks, -1));
}

TEST_CASE("an abort ends untimed waits, and a rank that saw it arrives no more") {
  attempts ranks(3);
  auto* running = ranks.job.make_shared<uint32_t>(2);
  ranks.launch(2, 0, 0);
  ranks.job.sync();
  for (int rank = 0; rank < 2; ++rank) ranks.job.launch(rank, wait_twice, 1, 64, ranks.comms[rank], running + rank);
  while (__atomic_load_n(running, __ATOMIC_RELAXED) + __atomic_load_n(running + 1, __ATOMIC_RELAXED) < 2) sched_yield();
  ranks.job.abort(0);
  ranks.job.sync();

  // The late rank must not pass the second barrier, which would vouch for data that was never ready.
  ranks.launch(2, kAmple);
  ranks.expect(2, ncclRemoteError, 1);
  ranks.expect_record(2, "LSA barrier 1 ended with the communicator's stop in round 1, waiting for ranks 0, 1");
  REQUIRE(ranks.out[2].stopped);

  bool stopped = false;
  ncclResult_t async_error = ncclSuccess;
  REQUIRE_OK(cclCommStopped(ranks.job.comm(2), &stopped));
  REQUIRE_OK(ncclCommGetAsyncError(ranks.job.comm(2), &async_error));
  REQUIRE((stopped && async_error == ncclRemoteError));
  REQUIRE(std::string(ncclGetLastError(nullptr)) == "the communicator is stopped: rank 0 called ncclCommAbort");
}

TEST_CASE("ranks that never wait long still notice a stop") {
  test::job job(4);
  ncclLsaBarrierHandle handle;
  ncclDevResourceRequirements node;
  REQUIRE_OK(ncclLsaBarrierCreateRequirement({2, 0, 1}, 1, &handle, &node));
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.resourceRequirementsList = &node;
  const std::vector<ncclDevComm> comms = job.make_dev_comms(requirements);
  auto* results = job.make_shared<ncclResult_t>(2);
  for (int rank = 0; rank < 2; ++rank) job.launch(rank, meet_until_stopped, 1, 32, comms[rank], handle, results + rank);
  job.abort(3);
  job.sync();
  REQUIRE((results[0] == ncclRemoteError && results[1] == ncclRemoteError));
}

TEST_CASE("setting the async error stops nothing") {
  attempts ranks(2);
  ranks.launch(0, kAmple, 5);
  REQUIRE_OK(ncclCommSetAsyncError(ranks.job.comm(0), ncclTimeout));
  ranks.launch(1, kAmple, 5);
  for (int rank = 0; rank < 2; ++rank) ranks.expect(rank, ncclSuccess, 5);
  REQUIRE(!ranks.out[0].stopped);
}
