// The vendor's narrow floating-point types, which programs written for NCCL or RCCL expect from nccl.h.
#pragma once

#include <hip/hip_fp16.h>

#if defined(__HIP_PLATFORM_NVIDIA__)
#include <cuda_fp8.h>
#endif

// ROCm's bfloat16 header builds only with hipcc.
#if !defined(__HIP_PLATFORM_AMD__) || defined(__HIP__)
#include <hip/hip_bf16.h>
#endif
