/* `__half`, `half` and their functions have the same names in CUDA. */
#pragma once

#include <cuda_fp16.h>

#include "hip_runtime_api.h"
