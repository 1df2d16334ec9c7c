// A barrier: each rank writes to its right-hand neighbour, all meet, and each reads what came from the left.
// The ranks are MPI's, on one host.
//
//   $ mpirun -n 2 barrier_mpi
//   2 ranks passed their notes on
#include <mpi.h>

#include "common.hpp"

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
  const Rank self(id, rank, ranks, 1);
  void* memory = nullptr;
  ncclWindow_t window = nullptr;
  int notes[2] = {};
  check(ncclMemAlloc(&memory, sizeof notes));
  self.copy(memory, notes, sizeof notes);
  check(ncclCommWindowRegister(self.comm, memory, sizeof notes, &window, NCCL_WIN_DEFAULT));

  pass_note<<<1, 64, 0, self.stream>>>(self.dev_comm, {window, 0});
  check(hipGetLastError());
  self.copy(notes, memory, sizeof notes);

  check(ncclCommWindowDeregister(self.comm, window));
  check(ncclMemFree(memory));
  const ncclTeam team = ncclTeamLsa(self.comm);
  return notes[1] == 100 + (team.rank + team.nRanks - 1) % team.nRanks;
}

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  ncclUniqueId id;
  if (rank == 0) check(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);

  int right = run_rank(id, rank, ranks);
  MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
  if (rank == 0) std::printf("%d ranks %s\n", ranks, right ? "passed their notes on" : "got WRONG notes");
  MPI_Finalize();
  return right ? 0 : 1;
}
