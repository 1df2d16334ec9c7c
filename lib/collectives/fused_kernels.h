/* The kernels of ccl_host/fused.h, and what they are given. Each is NULL for a type that those calls do not take. */
#pragma once

#include <ccl_host/fused.h>

#include "collectives/kernels.h"

CCL_BEGIN_C

enum { CCL_MOST_HIDDEN = 32768 };

/* Each block takes `share` rows. */
struct ccl_norm_work {
  struct ccl_array input;
  const void* residual_in;
  const void* weight;
  void* residual_out;
  void* output;
  float* scales;
  size_t tokens;
  size_t hidden;
  /* 0 makes the kernel do nothing. */
  size_t share;
  float eps;
  ncclDataType_t type;
  cclScaling_t scaling;
  enum ccl_algorithm algorithm;
  bool is_fp8;
  bool admits_next;
};

/* It takes an ncclDevComm, a cclWorkspaceHandle and a struct ccl_norm_work. */
const void* ccl_norm_kernel(ncclDataType_t type, bool through_gin);

struct ccl_moe_work {
  const cclMoe_t* moe;
  bool combines;
  /* With neither half, the kernel does nothing. */
  cclMoeHalves_t halves;
  int count;
  const void* sent;
  void* received;
  const int32_t* expert_ids;
  const float* weights;
  float* scales;
  int32_t* counts;
};

/* It takes an ncclDevComm, a cclMoeHandle and a struct ccl_moe_work. */
const void* ccl_moe_kernel(ncclDataType_t type, bool combines);

CCL_END_C
