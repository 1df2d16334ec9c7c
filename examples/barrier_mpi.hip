// A barrier: each rank writes to its right-hand neighbour, all meet, and each reads what came from the left.
// The ranks are MPI's, on one host.
//
//   $ mpirun -n 2 barrier_mpi
//   2 ranks: every note was passed on
#include "launch_mpi.hpp"

__global__ void pass_note(ncclDevComm comm, ncclSymPtr<int> notes) {
  const ncclCoopCta block;
  ncclLsaBarrierSession<ncclCoopCta> barrier{block, comm, ncclTeamTagLsa{}, blockIdx.x};
  const int right = (comm.lsaRank + 1) % comm.lsaSize;

  if (threadIdx.x == 0) notes.lsaPtr(right)[0] = 100 + comm.lsaRank;
  barrier.sync(block, cuda::memory_order_acq_rel);
  if (threadIdx.x == 1) notes.localPtr()[1] = notes.localPtr()[0];
}

// Whether this rank's kernel saw its left-hand neighbour's note.
bool run_rank(ncclUniqueId id, int rank, int ranks) {
  const Rank self(id, rank, ranks, lsa_barriers(1));
  const Buffer<int> notes(self, {0, 0});
  pass_note<<<1, 64, 0, self.stream>>>(self.dev_comm, notes.start());
  self.finish();

  const ncclTeam team = ncclTeamLsa(self.comm);
  return notes.read()[1] == 100 + (team.rank + team.nRanks - 1) % team.nRanks;
}

int main() { return launch_with_mpi(run_rank, "every note was passed on"); }
