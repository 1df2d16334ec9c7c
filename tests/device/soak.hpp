// The parts of the soak: a kernel that follows a script, and the counters of rounds that it advances.
#pragma once

#include <random>
#include <string>

#include "device/gin.hpp"

namespace test::soak {

constexpr int kBlocks = 3;
constexpr int kSteps = 16;

/// Each block has an area of this many words for each step, in the source and in the target.
constexpr size_t kAreaWords = 4096;
constexpr size_t kWindowBytes = kSteps * kBlocks * kAreaWords * sizeof(uint64_t);

enum class primitive { lsa_barrier, pair, mailbox, signal, get, world_barrier, gin_barrier, grid_barrier, all_reduce };
constexpr int kPrimitives = 9;

struct move {
  primitive what;
  /// The words that travel, within the area.
  run words;
  /// How many ranks further on they go.
  int distance;
  /// A rank that is held up before the step.
  int late_rank, late_microseconds;
  /// Whether waits are timed, so tightly that many must be repeated.
  bool impatient;
  ccl::dda::algorithm algorithm;
};

struct script {
  /// No two scripts of a communicator have the same.
  int number;
  move steps[kSteps];
};

struct rank_view : gin_rank {
  cclPairHandle pairs;
  ncclLLA2AHandle mailboxes;
  cclGridBarrierHandle grid;
  cclWorkspaceHandle workspace;
};

/// Runs the script's first `steps` in kBlocks blocks.
void start(const job& ranks, int rank, const rank_view& self, const script& plan, int steps = kSteps);

/// The words, on all ranks, that count the rounds of one index of one primitive.
///
/// 2^32 rounds would take hours. So the counter leaps to just before the next multiple of 2^30, where flags are stamped
/// anew, and the primitive itself counts across it. Four such crossings make a wrap.
class counter {
 public:
  explicit counter(std::string name) : name_(std::move(name)) {}

  /// The first word that is added stands for all.
  void add(int rank, void* word) { words_.emplace_back(rank, static_cast<uint32_t*>(word)); }

  /// With all ranks idle: leaps, if the counter has left the latest multiple behind.
  void leap(const job& ranks, std::mt19937& random);

  const std::string& name() const { return name_; }
  int wraps() const { return (leaps_ - 1) / 4; }

 private:
  std::string name_;
  std::vector<std::pair<int, uint32_t*>> words_;
  int leaps_ = 0;
};

/// Those of one index: of every primitive in the scripts, and of the host's collectives.
std::vector<counter> counters_of(const job& ranks, const std::vector<rank_view>& views, int index);

}  // namespace test::soak
