/* A devComm's requirements, checked and turned into a layout. A plan does not refer to the lists it was made from. */
#pragma once

#include <ccl_host/dev_comm.h>

/* What must be the same on every rank. It travels between them. */
struct ccl_plan_summary {
  int32_t lsa_barrier_count;
  int32_t connection;
  int32_t context_count;
  int32_t barrier_count;
  int32_t rail_barrier_count;
  int32_t world_barrier_count;
  int32_t signal_count;
  int32_t counter_count;
  int64_t buffer_count;
  uint64_t bytes;
  /* Over every buffer's place and size, and the list's GIN resources. */
  uint64_t buffers_hash;
  /* The config of cclMoeCreate, or zeros. */
  struct ccl_plan_layer {
    int32_t experts, top_k, hidden, max_tokens, capacity, type, fp8;
  } layer;
};

/* What a node of the list is given, and where creation writes it. */
struct ccl_plan_node {
  ncclDevResourceHandle_t handle;
  ncclGinSignal_t signal;
  ncclGinCounter_t counter;
  uint64_t far_offset;
  ncclDevResourceHandle_t* out_handle;
  ncclGinSignal_t* out_signal;
  ncclGinCounter_t* out_counter;
  uint64_t* out_far_offset;
};

struct ccl_plan {
  struct ccl_plan_summary summary;
  ncclLsaBarrierHandle_t lsa_barrier;
  ncclGinBarrierHandle_t rail_barrier;
  ncclGinBarrierHandle_t world_barrier;
  /* Without its pointers. */
  struct cclGinShape gin;
  /* If there is a proxy, it needs this much pinned memory. */
  bool has_proxy;
  size_t ports_bytes;
  size_t far_bytes;
  uint64_t far_barriers;
  /* Which ranks the proxy connects before the devComm is handed out. */
  ncclGinConnectionType_t connect_now;
  struct ccl_plan_node nodes[];
};

struct ccl_plan_teams {
  int nranks;
  int lsa_size;
};

/* `*plan` is released by free. */
ncclResult_t ccl_plan_make(const ncclDevCommRequirements_t* requirements, const struct ccl_plan_teams* teams,
                           struct ccl_plan** plan);

/* Fails, naming the difference, unless all ranks' summaries are alike. */
ncclResult_t ccl_plan_check_alike(const struct ccl_plan_summary* summaries, int nranks);

/* The steps that gin_plan.c shares. */
ncclResult_t ccl_plan_check_count(const char* field, int count);
ncclResult_t ccl_plan_place(struct ccl_plan* plan, size_t size, size_t align, ncclDevResourceHandle_t* handle);
ncclResult_t ccl_plan_place_lsa_barriers(struct ccl_plan* plan, int lsa_size, int count,
                                         ncclLsaBarrierHandle_t* handle);
