// The ranks of a benchmark, all in this process. It uses only what ccl and NCCL both have.
#pragma once

#include <hip/hip_runtime_api.h>
#include <nccl_device.h>

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "check.hpp"

namespace bench {

inline constexpr std::array<int, 2> kRankCounts = {2, 8};

int device_count();

struct buffer {
  void* address;
  ncclWindow_t window;
};

struct rank {
  int index, device;
  ncclComm_t comm;
  hipStream_t stream;
  std::vector<ncclDevComm> dev_comms;
  std::vector<buffer> buffers;
  /// In device memory. Kernels raise it for every wrong result that they find.
  unsigned* errors;
};

/// How GIN reaches the other ranks. With `proxy`, each rank is an LSA team of its own.
enum class path { none, direct, proxy };

/// What each rank gets. With GIN, `barriers` counts for the GIN barrier and for the world barrier too.
struct resources {
  int dev_comms, barriers;
  int buffers;
  size_t buffer_bytes;
  path gin = path::none;
  int signals = 0;
};

/// One communicator. Rank r is on device r modulo the number of devices; its buffers are zeroed windows.
class ranks {
 public:
  ranks(int count, const resources& wanted);
  ~ranks();
  ranks(const ranks&) = delete;
  ranks& operator=(const ranks&) = delete;

  [[nodiscard]] int size() const { return static_cast<int>(ranks_.size()); }
  const rank& operator[](int index) const { return ranks_[index]; }

  /// Calls `step` for each rank in turn, with that rank's device current, and checks what it launched.
  void each(const std::function<void(const rank&)>& step) const;
  /// The same with a thread for each rank, so that `step` may wait for its peers.
  void at_once(const std::function<void(const rank&)>& step) const;
  void synchronize() const;
  /// Waits for all ranks, and throws if any counted an error.
  void expect_no_errors(const std::string& cell) const;

 private:
  std::vector<rank> ranks_;
};

/// Zeroed host memory that the kernels of all ranks can reach.
class pinned_words {
 public:
  explicit pinned_words(size_t count);
  ~pinned_words();
  pinned_words(const pinned_words&) = delete;
  pinned_words& operator=(const pinned_words&) = delete;

  [[nodiscard]] unsigned* get() const { return static_cast<unsigned*>(memory_); }

 private:
  void* memory_ = nullptr;
};

}  // namespace bench
