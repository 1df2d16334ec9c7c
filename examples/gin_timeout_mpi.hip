// A timed GIN barrier passes with all ranks present, times out with the last one absent, and then works again.
// The ranks are MPI's, on any hosts.
//
//   $ mpirun -n 3 gin_timeout_mpi
//   rank 0: GIN barrier 0 timed out in round 2, waiting for rank 2
//   3 ranks: the barrier passed, timed out, and passed again
#include "launch_mpi.hpp"

__global__ void meet(ncclDevComm comm, ccl::nanoseconds budget, ncclResult_t* results) {
  const ncclCoopCta block;
  ncclGinBarrierSession<ncclCoopCta> barrier{block, ncclGin{comm, 0}, ncclTeamTagWorld{}, blockIdx.x};
  // After a timeout the round stays open, and the next sync takes it up again.
  results[threadIdx.x] = barrier.sync(block, cuda::memory_order_acq_rel, ncclGinFenceLevel::Put, budget);
}

constexpr int kThreads = 128;

bool run_rank(ncclUniqueId id, int rank, int ranks) {
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
  requirements.worldGinBarrierCount = 1;
  const Rank self(id, rank, ranks, requirements);
  const Buffer<ncclResult_t> results(self, std::vector(kThreads, ncclInternalError));

  // Whether every thread got the expected result.
  const auto try_to_meet = [&](ccl::nanoseconds budget, ncclResult_t expected) {
    meet<<<1, kThreads, 0, self.stream>>>(self.dev_comm, budget, results.data());
    self.finish();
    return results.read() == std::vector(kThreads, expected);
  };

  bool right = try_to_meet(ccl::seconds(30), ncclSuccess);
  MPI_Barrier(MPI_COMM_WORLD);

  const int absent = ranks - 1;
  if (rank != absent) {
    right &= try_to_meet(ccl::seconds(1), ncclTimeout);
    cclFailure_t failure;
    char text[128];
    check(cclDevCommLastFailure(self.comm, &self.dev_comm, &failure));
    if (rank == 0) std::printf("rank 0: %s\n", cclFailureDescribe(&failure, text, sizeof text));
    right &= failure.nMissing == 1 && failure.missing[0] == absent;
  }
  MPI_Barrier(MPI_COMM_WORLD);  // The last rank stays away until all the others have given up.

  right &= try_to_meet(ccl::seconds(30), ncclSuccess);  // The round that was open,
  right &= try_to_meet(ccl::seconds(30), ncclSuccess);  // and a new one.
  return right;
}

int main() { return launch_with_mpi(run_rank, "the barrier passed, timed out, and passed again"); }
