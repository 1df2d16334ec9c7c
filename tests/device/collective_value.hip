// The all-reduce of one value.
#include "device/collective_model.hpp"

using namespace test::collective;
using test::gin_rank;

namespace {

/// A small integer, so that every sum is exact in float.
__device__ int value_of(int rank, int round) { return static_cast<int>(test::stamp(rank, round, blockIdx.x) >> 57); }

// Only the first thread's value counts. A sum of bfloat16 that was rounded at each step would differ.
template <class Session, class Coops>
__global__ void reduce_values(gin_rank self, cclWorkspaceHandle workspace) {
  if (Coops::number() != 0) return;
  auto coop = Coops::coop();
  const Session session{self.comm, workspace, blockIdx.x};
  for (int round = 0; round < 20; ++round) {
    int sum = 0, largest = 0;
    for (int rank = 0; rank < self.comm.nRanks; ++rank) {
      sum += value_of(rank, round);
      largest = value_of(rank, round) > largest ? value_of(rank, round) : largest;
    }
    test::dawdle((round * 8 + self.comm.rank) * 4 + threadIdx.x / 32);
    const int mine = value_of(self.comm.rank, round) + coop.thread_rank();
    const ccl::bfloat16 total = ccl::dda::all_reduce(coop, session, ccl::bfloat16(mine));
    EXPECT_ON(self, total.bits == ccl::bfloat16(sum).bits);

    int64_t wide = static_cast<int64_t>(mine) << 40 | 1;
    EXPECT_ON(self, ccl::dda::all_reduce(coop, session, &wide, ccl::max{}) == ncclSuccess);
    EXPECT_ON(self, wide == (static_cast<int64_t>(largest) << 40 | 1));
  }
}

__global__ void average_within(gin_rank self, cclWorkspaceHandle workspace, ccl::budget budget, ncclResult_t expected) {
  const ccl::dda::session session{self.comm, workspace, blockIdx.x};
  const auto mine = static_cast<float>(self.comm.rank);
  float value = mine;
  EXPECT_ON(self, ccl::dda::all_reduce(test::plain_block{}, session.within(budget), &value, ccl::avg{}) == expected);
  EXPECT_ON(self, value == (expected == ncclTimeout ? mine : static_cast<float>(self.comm.nRanks - 1) / 2));
  EXPECT_ON(self, session.is_open() == (expected == ncclTimeout));
}

template <class Session, class Coops>
void check_values(const ranks& world) {
  INFO(Coops::kName);
  for (int rank = 0; rank < world.job.size(); ++rank) {
    world.job.start(rank, reduce_values<Session, Coops>, kBlocks, kThreads, world.workspaces[rank]);
  }
  world.job.finish();
}

}  // namespace

TEST_CASE("collective: one value reaches every thread, and a timeout leaves it alone", "[collective][wave]") {
  const ranks world({4, 0});
  check_values<ccl::dda::session, test::blocks>(world);
  check_values<ccl::dda::session, test::tiles<1>>(world);

  const auto start = [&](int rank, ccl::budget budget, ncclResult_t expected) {
    world.job.start(rank, average_within, kBlocks, kThreads, world.workspaces[rank], budget, expected);
  };
  for (const int rank : {0, 1, 3, 0}) {
    start(rank, 0, ncclTimeout);
    world.job.finish();
  }
  const cclFailure_t record = world.job.last_failure(0);
  REQUIRE((record.primitive == cclPrimitiveCollective && record.nMissing == 1 && record.missing[0] == 2));
  for (const int rank : {2, 0, 1, 3}) {
    start(rank, 0, ncclSuccess);
    world.job.finish();
  }
}

TEST_CASE("collective: one value through GIN", "[collective]") {
  test::for_each_layout({{2, 1}},
                        [](test::layout shape) { check_values<ccl::dda::gin_session, test::waves>(ranks(shape)); });
}
