/* The entry points of the data calls. */
#include <ccl_host/collectives.h>

#include "api/call.h"

/* The arguments in the order of ncclReduce's. */
static ncclResult_t submit(const char* name, cclKind_t kind, const void* send, void* recv, size_t count,
                           ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, hipStream_t stream) {
  const struct ccl_work work = {.send.address = (void*)send,
                                .recv.address = recv,
                                .count = count,
                                .kind = kind,
                                .root = root,
                                .type = type,
                                .op = op};
  return ccl_submit_request((struct ccl_request){name, comm, stream, .work = work});
}

ncclResult_t ncclAllReduce(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, hipStream_t stream) {
  return submit(__func__, cclAllReduceKind, send, recv, count, type, op, 0, comm, stream);
}

ncclResult_t ncclReduce(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, hipStream_t stream) {
  return submit(__func__, cclReduceKind, send, recv, count, type, op, root, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, hipStream_t stream) {
  return submit(__func__, cclReduceScatterKind, send, recv, count, type, op, 0, comm, stream);
}

ncclResult_t ncclBroadcast(const void* send, void* recv, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           hipStream_t stream) {
  return submit(__func__, cclBroadcastKind, send, recv, count, type, ncclSum, root, comm, stream);
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm, hipStream_t stream) {
  return submit(__func__, cclBroadcastKind, buffer, buffer, count, type, ncclSum, root, comm, stream);
}

ncclResult_t ncclAllGather(const void* send, void* recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                           hipStream_t stream) {
  return submit(__func__, cclAllGatherKind, send, recv, count, type, ncclSum, 0, comm, stream);
}

ncclResult_t ncclGather(const void* send, void* recv, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        hipStream_t stream) {
  return submit(__func__, cclGatherKind, send, recv, count, type, ncclSum, root, comm, stream);
}

ncclResult_t ncclScatter(const void* send, void* recv, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                         hipStream_t stream) {
  return submit(__func__, cclScatterKind, send, recv, count, type, ncclSum, root, comm, stream);
}

ncclResult_t ncclAlltoAll(const void* send, void* recv, size_t count, ncclDataType_t type, ncclComm_t comm,
                          hipStream_t stream) {
  return submit(__func__, cclAllToAllKind, send, recv, count, type, ncclSum, 0, comm, stream);
}

ncclResult_t ncclSend(const void* send, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      hipStream_t stream) {
  return submit(__func__, cclSendKind, send, NULL, count, type, ncclSum, peer, comm, stream);
}

ncclResult_t ncclRecv(void* recv, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, hipStream_t stream) {
  return submit(__func__, cclRecvKind, NULL, recv, count, type, ncclSum, peer, comm, stream);
}
