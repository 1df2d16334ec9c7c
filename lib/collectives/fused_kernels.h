/* The kernels of ccl_host/fused.h, and what they are given. Each is NULL for a type that those calls do not take. */
#pragma once

#include <ccl_host/fused.h>

#include "collectives/kernels.h"

CCL_BEGIN_C

enum { CCL_MOST_HIDDEN = 32768, CCL_NORM_TILE = 256 };

/* A part needs a thread for each word, and on cpu CCL_MOST_THREADS is too few for one tile. */
enum { CCL_MOST_PART_THREADS = 512 };

/* Each block takes `share` rows; or, in parts, `crew` blocks take one. */
struct ccl_norm_work {
  struct ccl_array input;
  const void* residual_in;
  const void* weight;
  struct ccl_array residual_out;
  struct ccl_array output;
  float* scales;
  size_t tokens;
  size_t hidden;
  /* 0 makes the kernel do nothing. */
  size_t share;
  uint32_t crew;
  float eps;
  ncclDataType_t type;
  cclScaling_t scaling;
  enum ccl_algorithm algorithm;
  bool is_fp8;
  bool admits_next;
};

enum ccl_norm_way { CCL_NORM_IN_PARTS, CCL_NORM_ONE_ROW, CCL_NORM_FEW_ROWS, CCL_NORM_MANY_ROWS, CCL_NORM_THROUGH_GIN };

/* It takes an ncclDevComm, a cclWorkspaceHandle and a struct ccl_norm_work. */
const void* ccl_norm_kernel(ncclDataType_t type, enum ccl_norm_way way);

/* Whether so many rows a block suit CCL_NORM_ONE_ROW or CCL_NORM_FEW_ROWS. */
bool ccl_norm_holds_rows(const cclWorkspaceHandle_t* workspace, const struct ccl_norm_work* work, size_t rows,
                         int threads);

/* Whether a block can take so many columns in CCL_NORM_IN_PARTS, given a thread for each 8 bytes. */
bool ccl_norm_holds_part(const cclWorkspaceHandle_t* workspace, const struct ccl_norm_work* work, size_t columns);

struct ccl_moe_work {
  const cclMoe_t* moe;
  bool combines;
  /* With neither half, the kernel does nothing. */
  cclMoeHalves_t halves;
  int count;
  struct ccl_array sent;
  void* received;
  const int32_t* expert_ids;
  const float* weights;
  float* scales;
  int32_t* counts;
  bool admits_next;
};

/* It takes an ncclDevComm, a cclMoeHandle and a struct ccl_moe_work. */
const void* ccl_moe_kernel(ncclDataType_t type, bool combines);

CCL_END_C
