// What the examples share: error checks, one rank's set-up and tear-down, and its windows.
#pragma once

#include <nccl_device.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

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

inline ncclDevCommRequirements lsa_barriers(int count) {
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.lsaBarrierCount = count;
  return requirements;
}

/// One rank, with a stream and a devComm. Ranks take the devices in turn, and share them if there are too few.
struct Rank {
  ncclComm_t comm = nullptr;
  ncclDevComm dev_comm = {};
  hipStream_t stream = nullptr;

  /// Leaves the devComm to the caller.
  Rank(ncclUniqueId id, int rank, int ranks) {
    int devices = 0;
    check(hipGetDeviceCount(&devices));
    check(hipSetDevice(rank % devices));
    check(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    check(ncclCommInitRank(&comm, ranks, id, rank));
  }

  Rank(ncclUniqueId id, int rank, int ranks, const ncclDevCommRequirements& requirements) : Rank(id, rank, ranks) {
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

  /// Waits for the kernel that was just launched. A stop ends its waits without their data, so this asks about one.
  void finish() const {
    check(hipGetLastError());
    check(hipStreamSynchronize(stream));
    ncclResult_t error = ncclSuccess;
    check(ncclCommGetAsyncError(comm, &error));
    check(error);
  }
};

/// A window on memory of its own, which starts as a copy of `values`. Making one is a collective call.
template <class T>
class Buffer {
 public:
  Buffer(const Rank& self, const std::vector<T>& values) : self_(self), count_(values.size()) {
    check(ncclMemAlloc(&memory_, count_ * sizeof(T)));
    write(values);
    check(ncclCommWindowRegister(self.comm, memory_, count_ * sizeof(T), &window_, NCCL_WIN_COLL_SYMMETRIC));
  }

  ~Buffer() {
    check(ncclCommWindowDeregister(self_.comm, window_));
    check(ncclMemFree(memory_));
  }

  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  T* data() const { return static_cast<T*>(memory_); }
  ncclSymPtr<T> start() const { return {window_, 0}; }
  void write(const std::vector<T>& values) const { self_.copy(memory_, values.data(), count_ * sizeof(T)); }

  std::vector<T> read() const {
    std::vector<T> values(count_);
    self_.copy(values.data(), memory_, count_ * sizeof(T));
    return values;
  }

 private:
  const Rank& self_;
  size_t count_;
  void* memory_ = nullptr;
  ncclWindow_t window_ = nullptr;
};
