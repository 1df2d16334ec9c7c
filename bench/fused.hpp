// What the parts of the fused benchmark share. Built against NCCL, it has only the unfused sequences.
#pragma once

#include <hip/hip_runtime_api.h>

#include <functional>
#include <string>
#include <vector>

#include "clock.hpp"

namespace bench {

/// A rank's zeroed windows, which each cell uses as it likes.
constexpr int kFusedBuffers = 5;

struct fused_plan {
  std::string name;
  int ranks;
  size_t buffer_bytes;
  std::function<cell(const bench::ranks&)> measure;
};

void plan_norms(std::vector<fused_plan>& plans, int ranks, const options& chosen);
void plan_moe(std::vector<fused_plan>& plans, int ranks, const options& chosen);
void plan_loops(std::vector<fused_plan>& plans, int ranks, const options& chosen);

using step = std::function<void(const rank&)>;

/// One operation, as a sequence of launches.
struct trial {
  std::string name;
  /// In a graph.
  int calls;
  /// Before and after each graph, while all ranks are idle. `check` raises the rank's `errors`.
  step prepare, check;

  /// The time of one call of `enqueue`, whose kernels must have been launched before unless it has only one.
  [[nodiscard]] timing time(const ranks& job, const options& chosen, const step& enqueue) const;
};

/// How many calls a graph has, if one moves `bytes` on each rank.
int calls_for(size_t bytes, const options& chosen);

/// Memory on the current device that is no window.
template <class T>
class device_array {
 public:
  explicit device_array(size_t count) { BENCH_CHECK(hipMalloc(&memory_, (count + 1) * sizeof(T))); }
  explicit device_array(const std::vector<T>& values) : device_array(values.size()) {
    BENCH_CHECK(hipMemcpy(memory_, values.data(), values.size() * sizeof(T), hipMemcpyHostToDevice));
    BENCH_CHECK(hipDeviceSynchronize());
  }
  ~device_array() { BENCH_CHECK(hipFree(memory_)); }
  device_array(const device_array&) = delete;
  device_array& operator=(const device_array&) = delete;

  [[nodiscard]] T* get() const { return static_cast<T*>(memory_); }

 private:
  void* memory_ = nullptr;
};

template <class T>
T* buffer_of(const rank& self, int index) {
  return static_cast<T*>(self.buffers[index].address);
}

}  // namespace bench
