// The all-to-all of all_to_all.hpp, without MPI. launch.hpp has the arguments.
//
//   $ NCCL_LSA_TEAM_SIZE=2 all_to_all
//   rank 0 reaches 2 of 4 ranks directly
//   4 ranks: every word is exact
#include "all_to_all.hpp"
#include "launch.hpp"

int main(int argc, char** argv) { return launch(argc, argv, run_rank, "every word is exact"); }
