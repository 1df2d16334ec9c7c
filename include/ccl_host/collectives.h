/*
 * Collectives, sends and receives on streams.
 *
 * Each call only enqueues a kernel, and can be captured in a graph. Calls on one communicator run in the order of their
 * issue, whichever streams they use. Buffers are any memory that the device reaches, aligned to their element; large
 * calls are fastest when all ranks name the same windows at the same offsets. Once a rank's stream has passed a call,
 * no peer touches that rank's buffers again.
 *
 * A bad argument gives ncclInvalidArgument and enqueues nothing. So do buffers that overlap other than in place, and a
 * stream of another device. Calls that differ between ranks stop the communicator with the async error
 * ncclInvalidUsage, and a rank that stays away for CCL_TIMEOUT_MS stops it too. A count of 0 is a call like any other.
 *
 * Below, N is the number of ranks, r is the caller's, and a block is `count` elements.
 */
#pragma once

#include <ccl_host/types.h>

CCL_BEGIN_C

/** Every rank gets the same reduction, with the same bits. In place if send == recv. */
CCL_EXPORT ncclResult_t ncclAllReduce(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                      ncclComm_t comm, hipStream_t stream) CCL_LINK_AS(AllReduce);

/** Only `root` gets it; elsewhere `recv` is ignored. In place if send == recv. */
CCL_EXPORT ncclResult_t ncclReduce(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                   int root, ncclComm_t comm, hipStream_t stream) CCL_LINK_AS(Reduce);

/** `send` has N blocks, and rank r gets the reduction of all ranks' block r. In place if `recv` is that block. */
CCL_EXPORT ncclResult_t ncclReduceScatter(const void* send, void* recv, size_t count, ncclDataType_t type,
                                          ncclRedOp_t op, ncclComm_t comm, hipStream_t stream)
    CCL_LINK_AS(ReduceScatter);

/** Every rank gets the root's `send`; elsewhere that is ignored. In place if send == recv, as in ncclBcast. */
CCL_EXPORT ncclResult_t ncclBroadcast(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                                      ncclComm_t comm, hipStream_t stream) CCL_LINK_AS(Broadcast);
CCL_EXPORT ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                                  hipStream_t stream) CCL_LINK_AS(Bcast);

/** Rank i's `send` becomes block i of every `recv`. In place if `send` is block r of `recv`. */
CCL_EXPORT ncclResult_t ncclAllGather(const void* send, void* recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                                      hipStream_t stream) CCL_LINK_AS(AllGather);

/** The same for the root's `recv` alone; elsewhere that is ignored. */
CCL_EXPORT ncclResult_t ncclGather(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                                   ncclComm_t comm, hipStream_t stream) CCL_LINK_AS(Gather);

/** Block i of the root's `send` becomes rank i's `recv`; elsewhere `send` is ignored. In place if `recv` is block r. */
CCL_EXPORT ncclResult_t ncclScatter(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                                    ncclComm_t comm, hipStream_t stream) CCL_LINK_AS(Scatter);

/** Block j of rank i's `send` becomes block i of rank j's `recv`. If the two overlap, the result is undefined. */
CCL_EXPORT ncclResult_t ncclAlltoAll(const void* send, void* recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                                     hipStream_t stream) CCL_LINK_AS(AlltoAll);

/**
 * A rank's n-th send to a peer, which may be itself, matches that peer's n-th receive from it, in count and type. A
 * send may wait for its receive. Up to 128 of a group's sends and receives advance together, after its collectives.
 */
CCL_EXPORT ncclResult_t ncclSend(const void* send, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                                 hipStream_t stream) CCL_LINK_AS(Send);
CCL_EXPORT ncclResult_t ncclRecv(void* recv, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                                 hipStream_t stream) CCL_LINK_AS(Recv);

/**
 * Local. Makes an op that sums each rank's own `*scalar` times its input, for `type` alone. Each product is rounded to
 * `type`. A scalar on the host is copied now; one on the device is read when a collective runs.
 */
CCL_EXPORT ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                                 ncclScalarResidence_t residence, ncclComm_t comm)
    CCL_LINK_AS(RedOpCreatePreMulSum);

/** Local. Calls that have been issued with `op` keep it, in an open group too. */
CCL_EXPORT ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) CCL_LINK_AS(RedOpDestroy);

CCL_END_C
