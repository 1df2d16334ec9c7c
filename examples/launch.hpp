// Two ways to start ranks without MPI:
//   PROGRAM [RANKS]              all of them, as threads of this process
//   PROGRAM RANK RANKS ID_FILE   one of them. Rank 0 writes the unique id to the file, and the others wait for it
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <thread>

#include "common.hpp"

/// Returns whether the rank's results were right.
using RankMain = bool (*)(ncclUniqueId id, int rank, int ranks);

/// Ranks that share a GPU each need their own. This must come before any use of the GPU.
inline void ask_for_hardware_queues() {
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  setenv("GPU_MAX_HW_QUEUES", "32", 0);
}

inline bool run_as_threads(RankMain run_rank, int ranks) {
  ncclUniqueId id;
  check(ncclGetUniqueId(&id));
  std::vector<int> right(ranks);
  std::vector<std::thread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::thread([&, rank] { right[rank] = run_rank(id, rank, ranks); });
  }
  for (std::thread& thread : threads) thread.join();
  return std::count(right.begin(), right.end(), 1) == ranks;
}

/// The id holds the job's secret, so only its owner may read the file. It appears whole, and replaces no other.
inline bool write_id(const ncclUniqueId& id, const char* path) {
  std::string draft = std::string(path) + ".XXXXXX";
  const int file = mkstemp(draft.data());
  if (file < 0) return false;
  const bool written = write(file, &id, sizeof id) == sizeof id && fsync(file) == 0 && link(draft.c_str(), path) == 0;
  close(file);
  unlink(draft.c_str());
  return written;
}

/// Waits up to ten minutes for the file.
inline bool read_id(ncclUniqueId* id, const char* path) {
  for (int tries = 0; tries < 12000; ++tries, usleep(50000)) {
    std::FILE* file = std::fopen(path, "rb");
    if (file == nullptr && errno != ENOENT) return false;
    if (file == nullptr) continue;
    const bool whole = std::fread(id, sizeof *id, 1, file) == 1;
    std::fclose(file);
    if (whole) return true;
  }
  errno = ETIMEDOUT;
  return false;
}

inline bool run_by_hand(RankMain run_rank, int rank, int ranks, const char* id_file) {
  ncclUniqueId id;
  if (rank == 0) check(ncclGetUniqueId(&id));
  if (!(rank == 0 ? write_id(id, id_file) : read_id(&id, id_file))) {
    std::perror(id_file);
    std::exit(1);
  }
  const bool right = run_rank(id, rank, ranks);
  if (rank == 0) unlink(id_file);  // An id serves one job.
  return right;
}

/// The whole of `main`. Prints `success` if the ranks of this process were right.
inline int launch(int argc, char** argv, RankMain run_rank, const char* success) {
  const auto number = [&](int index) {
    char* end = nullptr;
    const long value = std::strtol(argv[index], &end, 10);
    return end != argv[index] && *end == '\0' && value >= 0 && value <= 4096 ? static_cast<int>(value) : -1;
  };
  ask_for_hardware_queues();

  bool right = false;
  if (const int ranks = argc == 2 ? number(1) : 4; argc <= 2 && ranks >= 1 && ranks <= 16) {
    right = run_as_threads(run_rank, ranks);
    std::printf("%d ranks: %s\n", ranks, right ? success : "WRONG");
  } else if (argc == 4 && number(1) >= 0 && number(1) < number(2)) {
    right = run_by_hand(run_rank, number(1), number(2), argv[3]);
    std::printf("rank %d of %d: %s\n", number(1), number(2), right ? success : "WRONG");
  } else {
    std::fprintf(stderr, "usage: %s [RANKS, from 1 to 16]\n       %s RANK RANKS ID_FILE\n", argv[0], argv[0]);
    return 2;
  }
  return right ? 0 : 1;
}
