/* GIN's part of a devComm's requirements. */
#pragma once

#include "devcomm/plan.h"

/* In a node's `ginSignalCount`: its `outBufferHandle` lies in an ncclGinBarrierHandle_t. */
#define CCL_GIN_BARRIER_MARK (INT_MIN + 0x6762)

/* Checks the counts and the connection type, and fills the summary's fields for them. */
ncclResult_t ccl_plan_check_gin(const ncclDevCommRequirements_t* wanted, const struct ccl_plan_teams* teams,
                                struct ccl_plan* plan);

/* Gives a node of the list its indices, or its far barriers. */
ncclResult_t ccl_plan_add_gin_node(const ncclDevResourceRequirements_t* node, struct ccl_plan* plan,
                                   struct ccl_plan_node* placed);

/* After all nodes: places the contexts and the barrier pools. */
ncclResult_t ccl_plan_lay_out_gin(const struct ccl_plan_teams* teams, struct ccl_plan* plan);

/* Overwrites `handle` and `node` with a request for GIN barriers. */
void ccl_plan_ask_gin_barriers(int members, int lsa_size, int count, ncclGinBarrierHandle_t* handle,
                               ncclDevResourceRequirements_t* node);
