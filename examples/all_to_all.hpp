// An all-to-all that stores straight into the ranks of its own LSA team, and reaches the others with GIN.
#pragma once

#include "common.hpp"

// Part p of `input` becomes part `comm.rank` of rank p's `output`. Each block moves one share of every part's n words.
static __global__ void all_to_all(ncclDevComm comm, ncclSymPtr<uint64_t> input, ncclSymPtr<uint64_t> output, size_t n) {
  const ncclCoopCta block;
  const ncclTeam world = ncclTeamWorld(comm);
  const ncclTeam lsa = ncclTeamLsa(comm);
  const ncclGin gin{comm, 0};
  ncclBarrierSession<ncclCoopCta> barrier{block, ncclTeamTagWorld{}, gin, blockIdx.x};
  const auto mine = ccl::dda::share(n, blockIdx.x, gridDim.x);
  const ncclSymPtr<uint64_t> from = input + mine.begin;
  const ncclSymPtr<uint64_t> to = output + world.rank * n + mine.begin;

  barrier.sync(block, cuda::memory_order_acquire, ncclGinFenceLevel::None);  // Every rank's output may be overwritten.

  // The puts go first, one from each thread, so that the network works while the block copies.
  for (int peer = threadIdx.x; peer < world.nRanks; peer += blockDim.x) {
    if (!ncclTeamRankIsMember(lsa, world, peer)) gin.put(world, peer, to, from + peer * n, mine.size());
  }
  for (int member = 0; member < lsa.nRanks; ++member) {
    const int peer = ncclTeamRankToWorld(comm, lsa, member);
    ccl::dda::copy(block, (from + peer * n).localPtr(), to.lsaPtr(member), mine.size());
  }

  gin.flush(block);                                                         // The input may be overwritten.
  barrier.sync(block, cuda::memory_order_release, ncclGinFenceLevel::Put);  // Every rank's output is whole.
}

constexpr size_t kWords = 30001;
constexpr int kBlocks = 2;
constexpr int kRounds = 3;

inline uint64_t word_of(uint64_t round, uint64_t from, uint64_t to, size_t i) {
  return round << 56 | from << 44 | to << 32 | i;
}

inline bool run_rank(ncclUniqueId id, int rank, int ranks) {
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
  requirements.barrierCount = kBlocks;
  const Rank self(id, rank, ranks, requirements);
  if (rank == 0) std::printf("rank 0 reaches %d of %d ranks directly\n", ncclTeamLsa(self.comm).nRanks, ranks);

  std::vector<uint64_t> sent(ranks * kWords);
  std::vector<uint64_t> expected(ranks * kWords);
  const Buffer<uint64_t> input(self, sent);
  const Buffer<uint64_t> output(self, expected);

  bool exact = true;
  for (int round = 1; round <= kRounds; ++round) {
    for (size_t i = 0; i < sent.size(); ++i) {
      sent[i] = word_of(round, rank, i / kWords, i % kWords);
      expected[i] = word_of(round, i / kWords, rank, i % kWords);
    }
    input.write(sent);
    all_to_all<<<kBlocks, 128, 0, self.stream>>>(self.dev_comm, input.start(), output.start(), kWords);
    self.finish();
    exact &= output.read() == expected;
  }
  return exact;
}
