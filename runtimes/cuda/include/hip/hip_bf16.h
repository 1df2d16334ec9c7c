/* HIP's bfloat16 is CUDA's; the conversions (`__float2bfloat16` and its kin) have the same names. */
#pragma once

#include <cuda_bf16.h>

#include "hip_runtime_api.h"

#ifdef __cplusplus
using __hip_bfloat16 = __nv_bfloat16;
using __hip_bfloat162 = __nv_bfloat162;
using __hip_bfloat16_raw = __nv_bfloat16_raw;
#endif
