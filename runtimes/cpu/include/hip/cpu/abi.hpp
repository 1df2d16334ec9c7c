// What the inline kernel language needs from the runtime library.
#pragma once

#include "../hip_runtime_api.h"
#include "vector_types.hpp"

/// A kernel with its arguments. Every GPU thread calls `run(data)`; `destroy(data)` follows the last use.
struct cclCpuClosure {
  void* data;
  void (*run)(const void* data);
  void (*destroy)(void* data);
};

/// Copies the arguments of a hipLaunchKernel call, for kernels of one signature.
using cclCpuBinder = cclCpuClosure (*)(const void* kernel, void** arguments);

struct cclCpuBlockVote {
  int yes;     ///< Threads whose predicate held.
  int voters;  ///< Threads that had not exited.
};

struct cclCpuWaveResult {
  uint64_t value;   ///< The source lane's value; the caller's own if that lane took no part.
  uint64_t ballot;  ///< The lanes whose value was not zero.
};

#pragma GCC visibility push(default)
extern "C" {

// A block owns its OS thread, and the runtime sets threadIdx whenever it switches between the block's threads.
extern __thread uint3 threadIdx __asm__("cclCpuThreadIdx");
extern __thread uint3 blockIdx __asm__("cclCpuBlockIdx");
extern __thread dim3 blockDim __asm__("cclCpuBlockDim");
extern __thread dim3 gridDim __asm__("cclCpuGridDim");
extern __thread int warpSize __asm__("cclCpuWarpSize");

/// Lets other GPU threads run. Every spin loop must call it, or something that does. Orders no memory.
void cclCpuYield(void);

/// Yields on one call in many: for operations that may or may not be part of a spin loop.
void cclCpuMaybeYield(void);

/// Ends every kernel on the device, whose calls then fail with hipErrorLaunchFailure until hipDeviceReset.
[[noreturn]] void cclCpuTrap(void);

/// Waits for every thread of the block that has not exited.
cclCpuBlockVote cclCpuSyncBlock(int predicate);

/// Waits until every lane of `mask` that has not exited calls with that mask. Traps if the caller is not in it.
cclCpuWaveResult cclCpuSyncWave(uint64_t mask, uint64_t value, unsigned source_lane);

void cclCpuFence(void);
long long cclCpuClock(void);

/// The block's dynamic shared memory. Its address is the same for the life of the OS thread.
void* cclCpuDynamicShared(void);

/// Queues a kernel. Owns `closure`, also when it fails.
hipError_t cclCpuLaunch(cclCpuClosure closure, dim3 grid, dim3 block, size_t shared_bytes, hipStream_t stream);

void cclCpuRegisterKernel(const void* kernel, cclCpuBinder binder);
}
#pragma GCC visibility pop
