// Blocks of one rank that trade words.
#include "device/fused.hpp"

using namespace test;
using namespace test::host;

namespace {

constexpr uint32_t kBlocks = kOnCpu ? 4 : 16;

struct trial {
  uint32_t size, each, rounds = 1;
  /// This block stays away.
  uint32_t absent = kBlocks;
};

__device__ uint64_t word_for(uint32_t round, uint32_t block, uint32_t word) {
  return (round * kBlocks * 8 + block * 8 + word + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

/// With `varies`, the size and the number of values change in every round. A block's result is its last call's.
__global__ void gather(ncclDevComm comm, cclWorkspaceHandle workspace, trial plan, bool varies, ncclResult_t* results) {
  __shared__ uint64_t values[64];
  if (blockIdx.x == plan.absent) return;
  const ccl::dda::session session{comm, workspace, blockIdx.x};
  ncclResult_t result = ncclSuccess;
  for (uint32_t round = 0; round < plan.rounds && result == ncclSuccess; ++round) {
    const uint32_t size = varies ? 1 + round % plan.size : plan.size, each = varies ? round % 9 : plan.each;
    if (varies && blockIdx.x >= kBlocks / size * size) continue;
    ccl::dda::crew crew(ncclCoopCta{}, session, size);
    if (round % 2 == 1) crew.get_ready();
    if (threadIdx.x < each) values[crew.rank() * each + threadIdx.x] = word_for(round, blockIdx.x, threadIdx.x);
    result = crew.all_gather(values, each);
    const uint32_t i = threadIdx.x, first = blockIdx.x - crew.rank();
    const bool is_wrong =
        result == ncclSuccess && i < size * each && values[i] != word_for(round, first + i / each, i % each);
    if (__syncthreads_or(is_wrong)) result = ncclInternalError;
  }
  if (threadIdx.x == blockDim.x - 1) results[blockIdx.x] = result;
}

struct crews : resourced<cclWorkspaceHandle> {
  const job& alone;
  ncclResult_t* results;

  explicit crews(job& ranks, bool reserves = true)
      : resourced(ranks,
                  [&](int rank, cclWorkspaceHandle* handle, ncclDevResourceRequirements* node) {
                    const ncclComm_t comm = ranks.comm(rank);
                    REQUIRE_OK(cclWorkspaceCreateRequirement(comm, ncclTeamLsa(comm), kBlocks, 1, handle, node));
                    if (reserves) REQUIRE_OK(cclWorkspaceReserveRows(1, handle, node));
                  }),
        alone(ranks),
        results(ranks.make_shared<ncclResult_t>(kBlocks)) {}

  void start(trial plan, int threads = 64, bool varies = false) const {
    std::fill_n(results, kBlocks, ncclInProgress);
    alone.launch(0, gather, kBlocks, threads, dev_comms[0], handles[0], plan, varies, results);
  }

  size_t count(ncclResult_t result) const {
    alone.sync();
    return std::count(results, results + kBlocks, result);
  }
};

}  // namespace

TEST_CASE("crew: any sizes and counts follow each other, within a kernel and across kernels", "[dda][wave]") {
  job alone(1);
  const crews kernel(alone);
  for (const uint32_t rounds : {1, 7, 300}) {
    kernel.start({std::min(kBlocks, 8U), 0, rounds}, 64, true);
    REQUIRE(kernel.count(ncclSuccess) == kBlocks);
  }
}

TEST_CASE("crew: a block that stays away is named, and an abort ends the wait", "[dda]") {
  {
    modelled_job alone({1, 0}, 1 << 20, {{"CCL_TIMEOUT_MS", "2000"}});
    const crews kernel(alone);
    kernel.start({2, 1, 1, 3});
    require_stopped(alone, 0, ncclTimeout,
                    "index 2 of a workspace waited 2000 ms (CCL_TIMEOUT_MS) in vain for index 3, of its crew of 2");
    REQUIRE(kernel.results[2] == ncclRemoteError);
    REQUIRE(kernel.count(ncclSuccess) == kBlocks - 2);
  }
  job pair(2);
  const crews kernel(pair);
  kernel.start({2, 1, 1, 0});
  pair.abort(1);
  pair.sync();
  REQUIRE(kernel.results[1] == ncclRemoteError);
}

TEST_CASE("crew: a shape out of range stops with the reason", "[dda]") {
  const auto refused = [](trial plan, int threads, bool reserves, const std::string& words) {
    job alone(1);
    const crews kernel(alone, reserves);
    kernel.start(plan, threads);
    require_stopped(alone, 0, ncclInvalidArgument, words);
    REQUIRE(kernel.results[kBlocks - 1] == ncclRemoteError);
  };
  refused({2, 1}, 64, false, "a crew's workspace needs cclWorkspaceReserveRows");
  refused({2, 9}, 64, true, "a crew trades 9 values a block, but takes at most 8");
  refused({0, 1}, 64, true, "a crew has 0 blocks of 64 threads");
  refused({9, 1}, 96, true, "a crew has 9 blocks of 96 threads");
  refused({4, 1}, 31, true, "a crew has 4 blocks of 31 threads");
  refused({3, 1}, 64, true, "a crew has 3 blocks of 64 threads from index " + std::to_string(kBlocks - 1));
}
