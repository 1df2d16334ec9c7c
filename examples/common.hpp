// What the examples share: error checks, and one rank's set-up and tear-down.
#pragma once

#include <nccl_device.h>

#include <cstdio>
#include <cstdlib>

inline void check(ncclResult_t result) {
  if (result == ncclSuccess) return;
  std::fprintf(stderr, "%s\n", ncclGetLastError(nullptr));
  std::_Exit(1);
}

inline void check(hipError_t error) {
  if (error == hipSuccess) return;
  std::fprintf(stderr, "%s\n", hipGetErrorString(error));
  std::_Exit(1);
}

/// One rank, with a stream and a devComm. Ranks take the devices in turn, and share them if there are too few.
struct Rank {
  ncclComm_t comm = nullptr;
  ncclDevComm dev_comm = {};
  hipStream_t stream = nullptr;

  Rank(ncclUniqueId id, int rank, int ranks, int barriers) {
    int devices = 0;
    check(hipGetDeviceCount(&devices));
    check(hipSetDevice(rank % devices));
    check(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    check(ncclCommInitRank(&comm, ranks, id, rank));

    ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
    requirements.lsaBarrierCount = barriers;
    check(ncclDevCommCreate(comm, &requirements, &dev_comm));
  }

  /// The communicator takes its devComms and windows with it.
  ~Rank() {
    check(ncclCommDestroy(comm));
    check(hipStreamDestroy(stream));
  }

  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  /// Copies in either direction, after the stream's earlier work, and waits.
  void copy(void* to, const void* from, size_t bytes) const {
    // A copy that waits for a kernel can hold up other threads' launches, and that kernel may be waiting for one.
    check(hipStreamSynchronize(stream));
    check(hipMemcpyAsync(to, from, bytes, hipMemcpyDefault, stream));
    check(hipStreamSynchronize(stream));
  }
};
