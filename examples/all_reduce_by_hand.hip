// What fused_all_reduce.hip does, with its own barriers and loads from the peers. The ranks are threads.
//
//   $ all_reduce_by_hand [ranks]
//   4 ranks, 100000 floats: every sum is exact
#include "bias_relu.hpp"

// data = relu(sum of every rank's data + bias), on every rank.
__global__ void all_reduce_bias_relu(ncclDevComm comm, ncclSymPtr<float> data, const float* bias, size_t n) {
  const ncclCoopCta block;
  const ncclTeam team = ncclTeamLsa(comm);
  ncclLsaBarrierSession<ncclCoopCta> barrier{block, comm, ncclTeamTagLsa{}, blockIdx.x};

  // Each block of each rank sums one share, straight from its peers, and stores the result to all of them.
  const auto mine = ccl::dda::share(n, blockIdx.x * team.nRanks + team.rank, gridDim.x * team.nRanks);
  const auto everyone = ccl::dda::peers(team, data);

  barrier.sync(block, cuda::memory_order_acquire);  // Every rank's input is ready.
  ccl::dda::reduce(block, everyone, everyone, mine, ccl::sum{},
                   [=](size_t i, float sum) { return fmaxf(sum + bias[i], 0.0f); });
  barrier.sync(block, cuda::memory_order_release);  // Every rank's output is whole.
}

void start(Rank& self, ncclSymPtr<float> data, const float* bias, size_t n) {
  constexpr int kBlocks = 4;
  const ncclDevCommRequirements requirements = lsa_barriers(kBlocks);
  check(ncclDevCommCreate(self.comm, &requirements, &self.dev_comm));

  all_reduce_bias_relu<<<kBlocks, 256, 0, self.stream>>>(self.dev_comm, data, bias, n);
}

int main(int argc, char** argv) { return check_bias_relu<start>(argc, argv); }
