// Ranks for a test of GIN: cut into LSA teams, with windows, devComms and a network that can misbehave.
#pragma once

#include <functional>
#include <ostream>

#include "support/job.hpp"
#include "support/network.hpp"

namespace test {

/// A number of ranks, and their NCCL_LSA_TEAM_SIZE; 0 leaves that unset.
struct layout {
  int ranks;
  int team_size;

  bool uses_proxy() const { return team_size != 0 && team_size % ranks != 0; }
};

std::ostream& operator<<(std::ostream& out, layout shape);

constexpr layout kDirect{3, 0};
constexpr layout kProxy{3, 1};
constexpr layout kMixed{4, 2};
constexpr layout kUneven{5, 2};

/// Runs `body` for each layout that this build can serve, and notes a skip for the others.
void for_each_layout(std::initializer_list<layout> shapes, const std::function<void(layout)>& body);

/// What a rank's kernel is given.
struct gin_rank {
  ncclDevComm comm;
  ncclWindow_t source;
  ncclWindow_t target;
  /// kWords zeroed words, to be used as signals.
  ncclWindow_t words;
  /// Where EXPECT_ON notes a failure.
  int* failed_line;
};

constexpr int kWords = 64;
constexpr int kSignals = 32;
constexpr int kCounters = 8;
constexpr int kBarriers = 4;
constexpr unsigned char kPoison = 0xa5;

/// Full connections, and the counts above.
ncclDevCommRequirements gin_requirements();

/// Whether `condition` comes true within half a minute.
bool eventually(const std::function<bool()>& condition);

/// Sets NCCL_LSA_TEAM_SIZE for its lifetime.
class team_setting {
 public:
  explicit team_setting(int team_size);
  ~team_setting();
  team_setting(const team_setting&) = delete;
  team_setting& operator=(const team_setting&) = delete;
};

class gin_job : private team_setting, public job {
 public:
  /// `source` and `target` get `window_bytes` each.
  gin_job(layout shape, size_t window_bytes);

  /// Replaces the devComms, poisons `target` and zeroes `words`.
  void renew(const ncclDevCommRequirements& requirements = gin_requirements());

  /// The same with the usual requirements and, for each rank, the list that `list_of(rank)` gives.
  void renew(const std::function<ncclDevResourceRequirements*(int)>& list_of);

  /// Registers memory that exists: `bytes` at `memory[rank]`.
  window register_window(const std::vector<char*>& memory, size_t bytes, int flags = NCCL_WIN_DEFAULT) const;

  gin_rank view(int rank) const;

  /// Launches a kernel whose first parameter is a gin_rank.
  template <class Kernel, class... Arguments>
  void start(int rank, Kernel kernel, int blocks, int threads, Arguments... arguments) const {
    launch(rank, kernel, blocks, threads, view(rank), arguments...);
  }

  /// Waits for all ranks' kernels, and requires that no EXPECT_ON has failed.
  void finish() const;

  /// Starts a kernel on every rank, and finishes.
  template <class Kernel, class... Arguments>
  void run(Kernel kernel, int blocks, int threads, Arguments... arguments) const {
    for (int rank = 0; rank < size(); ++rank) start(rank, kernel, blocks, threads, arguments...);
    finish();
  }

  cclFailure_t last_failure(int rank) const;
  ncclResult_t async_error(int rank) const;

  window source;
  window target;
  window words;
  std::vector<ncclDevComm> dev_comms;
  test::network network;

 private:
  void renew_each(const std::vector<ncclDevCommRequirements>& requirements);

  size_t window_bytes_;
  int* failed_lines_;
};

}  // namespace test
