// One kernel launch, and how its blocks get onto OS threads.
#pragma once

#include <hip/cpu/abi.hpp>

#include "device.hpp"

namespace ccl::cpu {

struct Kernel {
  cclCpuClosure closure;
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  int wave_size;
  Device* device;
};

/// Runs every block, and returns when all have ended. They start in index order, as the device has room: at most
/// kResidentBlocks at once, of all its kernels together. A failure becomes the device's.
void run_grid(const Kernel& kernel);

}  // namespace ccl::cpu
