/* A devComm's requirements, checked and turned into a layout. A plan does not refer to the lists it was made from. */
#pragma once

#include <ccl_host/dev_comm.h>

/* What must be the same on every rank. It travels between them. */
struct ccl_plan_summary {
  int32_t lsa_barrier_count;
  int32_t buffer_count;
  uint64_t bytes;
  /* Over every buffer's place and size. */
  uint64_t buffers_hash;
};

struct ccl_plan {
  struct ccl_plan_summary summary;
  ncclLsaBarrierHandle_t lsa_barrier;
  struct {
    ncclDevResourceHandle_t* out;
    ncclDevResourceHandle_t handle;
  } buffers[];
};

/* `*plan` is released by free. */
ncclResult_t ccl_plan_make(const ncclDevCommRequirements_t* requirements, int lsa_size, struct ccl_plan** plan);

/* Fails, naming the difference, unless all ranks' summaries are alike. */
ncclResult_t ccl_plan_check_alike(const struct ccl_plan_summary* summaries, int nranks);
