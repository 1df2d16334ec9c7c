// Runs the GPU threads of a block as fibers of one OS thread.
#pragma once

#include <array>
#include <vector>

#include "fiber.hpp"
#include "grid.hpp"

namespace ccl::cpu {

/// Threads start in index order, and each runs until it exits, waits or yields. One that waits is on no run list, so it
/// costs nothing. One that exits passes its fiber to the next that has not started.
class Block {
 public:
  explicit Block(const Kernel& kernel);

  /// Runs the block at this linear index to its end. Throws std::bad_alloc.
  void run(uint64_t index);

  /// The block that the calling GPU thread belongs to; null on the host.
  static Block* current();

  // For the running GPU thread: see the cclCpu functions of the same names.
  void yield();
  void maybe_yield();
  cclCpuBlockVote sync_block(bool predicate);
  cclCpuWaveResult sync_wave(uint64_t mask, uint64_t value, unsigned source_lane);
  [[noreturn]] void trap(const char* cause);

 private:
  struct Thread {
    uint3 index;
    Fiber* fiber;
    uint64_t yielded_in;  ///< The last round in which it yielded.

    // The wave operation that it waits in.
    uint64_t mask;
    uint64_t value;
    unsigned source_lane;
    cclCpuWaveResult result;
  };

  struct Wave {
    uint64_t alive;
    uint64_t waiting;
  };

  static void fiber_body();
  void run_threads();
  void exit_thread();
  void resume(unsigned thread);
  void suspend();
  void make_ready(unsigned thread);
  void release_block_if_complete();
  void release_wave_if_complete(unsigned wave, uint64_t mask);
  void give_up_core();
  void end_all_threads();

  const Kernel& kernel_;
  const unsigned size_;
  const unsigned wave_size_;
  Stacks stacks_;
  std::vector<Fiber> fibers_;
  std::vector<Thread> threads_;
  std::vector<Wave> waves_;

  unsigned running_ = 0;
  unsigned started_ = 0;
  unsigned alive_ = 0;

  std::array<uint16_t, kMaxBlockThreads> ready_;  ///< A ring.
  unsigned ready_head_ = 0;
  unsigned ready_tail_ = 0;

  std::vector<uint16_t> at_barrier_;
  int yes_votes_ = 0;
  cclCpuBlockVote last_vote_{};

  uint64_t round_ = 1;        ///< Ends when a thread yields twice, by when every other has had a turn.
  uint64_t idle_rounds_ = 0;  ///< Since a thread last exited or passed a barrier.
  unsigned skipped_yields_ = 0;
};

}  // namespace ccl::cpu
