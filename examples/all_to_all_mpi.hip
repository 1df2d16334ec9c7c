// The all-to-all of all_to_all.hpp. The ranks are MPI's, on any hosts.
//
//   $ NCCL_LSA_TEAM_SIZE=1 mpirun -n 3 all_to_all_mpi
//   rank 0 reaches 1 of 3 ranks directly
//   3 ranks: every word is exact
#include "all_to_all.hpp"
#include "launch_mpi.hpp"

int main() { return launch_with_mpi(run_rank, "every word is exact"); }
