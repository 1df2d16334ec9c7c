// An all-gather round a ring: each rank puts a part to its right-hand neighbour with a signal, and passes on the part
// that comes from the left. The ranks may be on any hosts; launch.hpp has the arguments.
//
//   $ ring
//   4 ranks: every part went round
#include <numeric>

#include "launch.hpp"

// `parts` has n words for each rank, of which this rank's are filled in. Each block moves one share of every part.
__global__ void all_gather(ncclDevComm comm, ncclSymPtr<int> parts, size_t n) {
  const ncclCoopCta block;
  const ncclTeam world = ncclTeamWorld(comm);
  const ncclGin gin{comm, 0};
  ccl::signal_session<ncclCoopCta> arrivals{block, gin, blockIdx.x};
  const int right = (world.rank + 1) % world.nRanks;
  const auto mine = ccl::dda::share(n, blockIdx.x, gridDim.x);

  for (int step = 0; step < world.nRanks - 1; ++step) {
    const int owner = (world.rank - step + world.nRanks) % world.nRanks;
    const ncclSymPtr<int> part = parts + owner * n + mine.begin;
    gin.put(world, right, part, part, mine.size(), arrivals.increment(), ncclGin_None{}, block);
    arrivals.wait(block, 1);  // The next part is here.
  }
  gin.flush(block);  // The puts have read their sources.
}

constexpr size_t kWords = 50000;
constexpr int kBlocks = 2;

bool run_rank(ncclUniqueId id, int rank, int ranks) {
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
  requirements.ginSignalCount = kBlocks;
  const Rank self(id, rank, ranks, requirements);

  std::vector<int> whole(ranks * kWords);
  std::iota(whole.begin(), whole.end(), 1);
  std::vector<int> own(whole.size());
  std::copy_n(&whole[rank * kWords], kWords, &own[rank * kWords]);
  const Buffer<int> parts(self, own);

  all_gather<<<kBlocks, 128, 0, self.stream>>>(self.dev_comm, parts.start(), kWords);
  self.finish();
  return parts.read() == whole;
}

int main(int argc, char** argv) { return launch(argc, argv, run_rank, "every part went round"); }
