// An all-reduce fused with a bias and a ReLU, in one kernel. The ranks are threads.
//
//   $ fused_all_reduce [ranks]
//   4 ranks, 100000 floats: every sum is exact
#include <thread>
#include <vector>

#include "common.hpp"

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

constexpr size_t kCount = 100000;
constexpr size_t kBytes = kCount * sizeof(float);
constexpr int kBlocks = 4;

float input_of(int rank, size_t i) { return static_cast<float>((i + 7 * rank) % 101) - 50; }
float bias_of(size_t i) { return static_cast<float>(i % 9) / 4; }

void run_rank(ncclUniqueId id, int rank, int ranks, size_t* wrong) {
  float* data = nullptr;
  float* bias = nullptr;
  std::vector<float> host(kCount);
  {
    const Rank self(id, rank, ranks, lsa_barriers(kBlocks));
    check(ncclMemAlloc(reinterpret_cast<void**>(&data), kBytes));
    check(ncclMemAlloc(reinterpret_cast<void**>(&bias), kBytes));
    for (size_t i = 0; i < kCount; ++i) host[i] = bias_of(i);
    self.copy(bias, host.data(), kBytes);
    for (size_t i = 0; i < kCount; ++i) host[i] = input_of(rank, i);
    self.copy(data, host.data(), kBytes);

    ncclWindow_t window = nullptr;
    check(ncclCommWindowRegister(self.comm, data, kBytes, &window, NCCL_WIN_COLL_SYMMETRIC));
    all_reduce_bias_relu<<<kBlocks, 256, 0, self.stream>>>(self.dev_comm, {window, 0}, bias, kCount);
    check(hipGetLastError());
    self.copy(host.data(), data, kBytes);
  }
  check(ncclMemFree(bias));
  check(ncclMemFree(data));

  for (size_t i = 0; i < kCount; ++i) {
    float sum = 0;
    for (int peer = 0; peer < ranks; ++peer) sum += input_of(peer, i);
    *wrong += host[i] != fmaxf(sum + bias_of(i), 0.0f);
  }
}

int main(int argc, char** argv) {
  const int ranks = argc > 1 ? static_cast<int>(std::strtol(argv[1], nullptr, 10)) : 4;
  if (ranks < 1 || ranks > 16) {
    std::fprintf(stderr, "usage: %s [ranks, from 1 to 16]\n", argv[0]);
    return 2;
  }
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);  // Ranks that share a GPU each need a hardware queue.
  setenv("GPU_MAX_HW_QUEUES", "32", 0);
  ncclUniqueId id;
  check(ncclGetUniqueId(&id));

  std::vector<size_t> wrong(ranks);
  std::vector<std::thread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) threads[rank] = std::thread(run_rank, id, rank, ranks, &wrong[rank]);
  for (std::thread& thread : threads) thread.join();

  const bool exact = wrong == std::vector<size_t>(ranks, 0);
  std::printf("%d ranks, %zu floats: %s\n", ranks, kCount, exact ? "every sum is exact" : "WRONG");
  return exact ? 0 : 1;
}
