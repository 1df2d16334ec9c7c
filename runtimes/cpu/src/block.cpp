#include "block.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "dynamic_shared.hpp"

namespace ccl::cpu {
namespace {

constexpr unsigned kCallsPerYield = 16;

// How long a block waits, in rounds, before it sleeps instead of yielding, and before it sleeps for longer.
constexpr uint64_t kRoundsBeforeNap = 200;
constexpr uint64_t kRoundsBeforeSleep = 20'000;
constexpr useconds_t kNapMicroseconds = 20;
constexpr useconds_t kSleepMicroseconds = 200;

thread_local Block* current_block = nullptr;

uint3 unflatten(uint64_t index, dim3 shape) {
  return {static_cast<unsigned>(index % shape.x), static_cast<unsigned>(index / shape.x % shape.y),
          static_cast<unsigned>(index / shape.x / shape.y)};
}

uint64_t bit(unsigned lane) { return uint64_t{1} << lane; }

template <class Action>
void for_each_lane(uint64_t lanes, Action action) {
  for (; lanes != 0; lanes &= lanes - 1) action(static_cast<unsigned>(__builtin_ctzll(lanes)));
}

}  // namespace

Block::Block(const Kernel& kernel)
    : kernel_(kernel),
      size_(kernel.block.x * kernel.block.y * kernel.block.z),
      wave_size_(static_cast<unsigned>(kernel.wave_size)),
      fibers_(size_),
      threads_(size_),
      waves_((size_ + wave_size_ - 1) / wave_size_) {
  at_barrier_.reserve(size_);
  for (unsigned i = 0; i < size_; ++i) threads_[i].index = unflatten(i, kernel.block);
  blockDim = kernel.block;
  gridDim = kernel.grid;
  warpSize = kernel.wave_size;
  prepare_dynamic_shared(kernel.shared_bytes);
}

Block* Block::current() { return current_block; }

void Block::run(uint64_t index) {
  blockIdx = unflatten(index, kernel_.grid);
  started_ = 0;
  alive_ = size_;
  for (unsigned i = 0; i < waves_.size(); ++i) {
    waves_[i] = {~uint64_t{0} >> (64 - std::min(wave_size_, size_ - i * wave_size_)), 0};
  }

  for (size_t fibers = 0; alive_ != 0 && !kernel_.device->has_failed();) {
    if (started_ < size_) {
      fibers_[fibers].prepare(stacks_.at(fibers), fiber_body);
      threads_[started_].fiber = &fibers_[fibers++];
      resume(started_++);
    } else if (ready_head_ != ready_tail_) {
      resume(ready_[ready_head_++ % ready_.size()]);
    } else {
      kernel_.device->fail("a kernel deadlocked: the threads of a block wait in different barriers or wave operations");
    }
  }
  if (alive_ != 0) end_all_threads();
}

void Block::end_all_threads() {
  for (unsigned i = 0; i < started_; ++i) {
    if (threads_[i].fiber != nullptr) resume(i);
  }
}

void Block::resume(unsigned thread) {
  running_ = thread;
  threadIdx = threads_[thread].index;
  current_block = this;
  threads_[thread].fiber->resume();
  current_block = nullptr;
}

void Block::suspend() {
  threads_[running_].fiber->suspend();
  if (kernel_.device->has_failed()) trap(nullptr);
}

void Block::trap(const char* cause) {
  kernel_.device->fail(cause);
  std::exchange(threads_[running_].fiber, nullptr)->end();
}

void Block::fiber_body() { current_block->run_threads(); }

void Block::run_threads() {
  for (;;) {
    kernel_.closure.run(kernel_.closure.data);
    Fiber* const fiber = std::exchange(threads_[running_].fiber, nullptr);
    exit_thread();
    if (started_ == size_) return;
    running_ = started_++;
    threads_[running_].fiber = fiber;
    threadIdx = threads_[running_].index;
  }
}

// The others may have been waiting for just this thread.
void Block::exit_thread() {
  --alive_;
  idle_rounds_ = 0;
  release_block_if_complete();
  const unsigned wave = running_ / wave_size_;
  waves_[wave].alive &= ~bit(running_ % wave_size_);
  for_each_lane(waves_[wave].waiting,
                [&](unsigned lane) { release_wave_if_complete(wave, threads_[wave * wave_size_ + lane].mask); });
}

void Block::make_ready(unsigned thread) { ready_[ready_tail_++ % ready_.size()] = static_cast<uint16_t>(thread); }

void Block::yield() {
  if (threads_[running_].yielded_in == round_) {
    ++round_;
    give_up_core();
  }
  threads_[running_].yielded_in = round_;
  make_ready(running_);
  suspend();
}

void Block::maybe_yield() {
  if (++skipped_yields_ % kCallsPerYield == 0) yield();
}

void Block::give_up_core() {
  if (++idle_rounds_ < kRoundsBeforeNap) {
    sched_yield();
  } else {
    usleep(idle_rounds_ < kRoundsBeforeSleep ? kNapMicroseconds : kSleepMicroseconds);
  }
}

cclCpuBlockVote Block::sync_block(bool predicate) {
  yes_votes_ += predicate;
  at_barrier_.push_back(static_cast<uint16_t>(running_));
  release_block_if_complete();
  suspend();
  return last_vote_;  // The next barrier cannot complete before this thread arrives there.
}

void Block::release_block_if_complete() {
  if (at_barrier_.size() != alive_) return;
  last_vote_ = {std::exchange(yes_votes_, 0), static_cast<int>(alive_)};
  for (const unsigned thread : at_barrier_) make_ready(thread);
  at_barrier_.clear();
  idle_rounds_ = 0;
}

cclCpuWaveResult Block::sync_wave(uint64_t mask, uint64_t value, unsigned source_lane) {
  const unsigned wave = running_ / wave_size_;
  const uint64_t lane = bit(running_ % wave_size_);
  if ((mask & lane) == 0) trap("a kernel ran a wave operation with a mask that lacks the calling lane");
  Thread& self = threads_[running_];
  self.mask = mask;
  self.value = value;
  self.source_lane = source_lane;
  waves_[wave].waiting |= lane;
  release_wave_if_complete(wave, mask);
  suspend();
  return self.result;
}

void Block::release_wave_if_complete(unsigned wave, uint64_t mask) {
  Wave& state = waves_[wave];
  const uint64_t members = mask & state.alive;
  if ((members & ~state.waiting) != 0) return;

  const unsigned first = wave * wave_size_;
  bool same_operation = true;
  uint64_t ballot = 0;
  for_each_lane(members, [&](unsigned lane) {
    same_operation &= (threads_[first + lane].mask & state.alive) == members;
    if (threads_[first + lane].value != 0) ballot |= bit(lane);
  });
  if (!same_operation) return;

  for_each_lane(members, [&](unsigned lane) {
    Thread& thread = threads_[first + lane];
    const bool has_source = thread.source_lane < wave_size_ && (members & bit(thread.source_lane)) != 0;
    thread.result = {threads_[first + (has_source ? thread.source_lane : lane)].value, ballot};
    make_ready(first + lane);
  });
  state.waiting &= ~members;
}

}  // namespace ccl::cpu
