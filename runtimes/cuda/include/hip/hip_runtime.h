/* HIP over CUDA: the host API and, under nvcc, the kernel language, which is CUDA's own. */
#pragma once

#include "hip_runtime_api.h"

#ifdef __CUDACC__
#include <math.h>
#include <stdio.h>

#define HIP_KERNEL_NAME(...) __VA_ARGS__
#define HIP_DYNAMIC_SHARED(type, name) extern __shared__ type name[];
#define hipLaunchKernelGGL(kernel, grid, block, shared_bytes, stream, ...) \
  kernel<<<(grid), (block), (shared_bytes), (stream)>>>(__VA_ARGS__)
#endif
