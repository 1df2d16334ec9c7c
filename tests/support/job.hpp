// Ranks for a device test, all driven by the test's own thread and spread over the devices in turn.
#pragma once

#include <nccl_device.h>

#include <cstring>
#include <vector>

#include "support/catch.hpp"

namespace test {

struct window {
  std::vector<ncclWindow_t> handles;
  std::vector<char*> memory;
};

/// Owns everything that it hands out. If a test fails with kernels still waiting, the destructor ends them.
class job {
 public:
  explicit job(int ranks);
  ~job();
  job(const job&) = delete;
  job& operator=(const job&) = delete;

  int size() const { return static_cast<int>(comms_.size()); }
  ncclComm_t comm(int rank) const { return comms_[rank]; }
  hipStream_t stream(int rank) const { return streams_[rank]; }

  /// Makes the rank's device current.
  void select(int rank) const;

  /// A window over new memory, filled with `fill` bytes.
  window make_window(size_t bytes, unsigned char fill = 0xa5);

  std::vector<ncclDevComm> make_dev_comms(const ncclDevCommRequirements& requirements);
  std::vector<ncclDevComm> make_dev_comms(int lsa_barriers);

  /// Zeroed host memory that kernels write their findings to, or watch.
  template <class T>
  T* make_shared(size_t count) {
    return static_cast<T*>(make_pinned(count * sizeof(T)));
  }

  /// On a GPU, a kernel's first launch may wait for running kernels: do not make it while one waits for a peer.
  template <class... Parameters, class... Arguments>
  void launch(int rank, void (*kernel)(Parameters...), int blocks, int threads, Arguments... arguments) const {
    select(rank);
    hipLaunchKernelGGL(kernel, dim3(blocks), dim3(threads), 0, stream(rank), static_cast<Parameters>(arguments)...);
    REQUIRE_OK(hipGetLastError());
  }

  /// Waits for one rank's stream, or for all. The test fails if that takes a minute.
  void sync(int rank) const;
  void sync() const;

  /// Copies on the rank's stream, and waits.
  void copy(int rank, void* to, const void* from, size_t bytes) const;

  template <class T>
  std::vector<T> read(int rank, const void* from, size_t count) const {
    std::vector<T> values(count);
    copy(rank, values.data(), from, count * sizeof(T));
    return values;
  }

  /// Aborts one rank's communicator, which stops all.
  void abort(int rank);

 private:
  void* make_pinned(size_t bytes);

  std::vector<int> devices_;
  std::vector<ncclComm_t> comms_;
  std::vector<hipStream_t> streams_;
  std::vector<void*> memory_;
  std::vector<void*> pinned_;
  uint64_t* drained_ = nullptr;
};

}  // namespace test
