/*
 * RCCL's entry points for direct data access. They run what ncclAllReduce and its kin run, for every shape that RCCL's
 * do. New code has no need of them.
 *
 * A predicate never looks at the pointers, so all ranks get one answer. It is true exactly when:
 *
 *   - the communicator is ready and not stopped, and RCCL_DDA_ENABLE is not 0;
 *   - it is one LSA team of 8 ranks, or of 2 to 8 with RCCL_DDA_NRANKS_RELAX=1;
 *   - the type is float32, float16 or bfloat16, and the op is ncclSum;
 *   - `count` elements are at least 16 bytes;
 *   - they, or for reduce-scatter and all-to-all N times they, are at most CCL_DDA_SCRATCH_BYTES.
 *
 * Before it touches memory, a call refuses another type or op with ncclInvalidArgument; then RCCL_DDA_ENABLE=0 with
 * ncclInvalidUsage; then a size above that limit with ncclInvalidArgument.
 */
#pragma once

#include <ccl_host/types.h>

CCL_BEGIN_C

CCL_EXPORT bool ncclAllReduceDdaIpcEligible(ncclComm_t comm, const void* send, void* recv, size_t count,
                                            ncclDataType_t type, ncclRedOp_t op) CCL_LINK_AS(AllReduceDdaIpcEligible);
CCL_EXPORT ncclResult_t ncclAllReduceDdaIpc(const void* send, void* recv, size_t count, ncclDataType_t type,
                                            ncclRedOp_t op, ncclComm_t comm, hipStream_t stream)
    CCL_LINK_AS(AllReduceDdaIpc);

CCL_EXPORT bool ncclReduceScatterDdaIpcEligible(ncclComm_t comm, const void* send, void* recv, size_t count,
                                                ncclDataType_t type, ncclRedOp_t op)
    CCL_LINK_AS(ReduceScatterDdaIpcEligible);
CCL_EXPORT ncclResult_t ncclReduceScatterDdaIpc(const void* send, void* recv, size_t count, ncclDataType_t type,
                                                ncclRedOp_t op, ncclComm_t comm, hipStream_t stream)
    CCL_LINK_AS(ReduceScatterDdaIpc);

CCL_EXPORT bool ncclAllGatherDdaIpcEligible(ncclComm_t comm, const void* send, void* recv, size_t count,
                                            ncclDataType_t type) CCL_LINK_AS(AllGatherDdaIpcEligible);
CCL_EXPORT ncclResult_t ncclAllGatherDdaIpc(const void* send, void* recv, size_t count, ncclDataType_t type,
                                            ncclComm_t comm, hipStream_t stream) CCL_LINK_AS(AllGatherDdaIpc);

CCL_EXPORT bool ncclAllToAllDdaIpcEligible(ncclComm_t comm, const void* send, void* recv, size_t count,
                                           ncclDataType_t type) CCL_LINK_AS(AllToAllDdaIpcEligible);
CCL_EXPORT ncclResult_t ncclAllToAllDdaIpc(const void* send, void* recv, size_t count, ncclDataType_t type,
                                           ncclComm_t comm, hipStream_t stream) CCL_LINK_AS(AllToAllDdaIpc);

CCL_END_C
