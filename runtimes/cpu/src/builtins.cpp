// The entry points of the kernel language.
#include <sched.h>

#include <chrono>
#include <cstdlib>

#include "block.hpp"
#include "dynamic_shared.hpp"

using namespace ccl::cpu;

__thread uint3 threadIdx;
__thread uint3 blockIdx;
__thread dim3 blockDim;
__thread dim3 gridDim;
__thread int warpSize;

void cclCpuYield() {
  if (Block* block = Block::current()) {
    block->yield();
  } else {
    sched_yield();
  }
}

void cclCpuMaybeYield() {
  if (Block* block = Block::current()) block->maybe_yield();
}

void cclCpuTrap() {
  if (Block* block = Block::current()) block->trap("a kernel trapped");
  std::abort();
}

cclCpuBlockVote cclCpuSyncBlock(int predicate) { return Block::current()->sync_block(predicate != 0); }

cclCpuWaveResult cclCpuSyncWave(uint64_t mask, uint64_t value, unsigned source_lane) {
  return Block::current()->sync_wave(mask, value, source_lane);
}

void cclCpuFence() {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  cclCpuMaybeYield();
}

long long cclCpuClock() {
  cclCpuMaybeYield();
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void* cclCpuDynamicShared() { return dynamic_shared_buffer(); }
