// Starts one rank in each of MPI's processes. MPI only carries the unique id, and the verdict.
#pragma once

#include <mpi.h>

#include "common.hpp"

/// The whole of `main`. `run_rank` returns whether its results were right; if all were, rank 0 prints `success`.
inline int launch_with_mpi(bool (*run_rank)(ncclUniqueId id, int rank, int ranks), const char* success) {
  int rank = 0;
  int ranks = 0;
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  ncclUniqueId id;
  if (rank == 0) check(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);

  int right = run_rank(id, rank, ranks);
  MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
  if (rank == 0) std::printf("%d ranks: %s\n", ranks, right ? success : "WRONG");
  MPI_Finalize();
  return right ? 0 : 1;
}
