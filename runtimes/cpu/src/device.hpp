// The simulated devices, and the limits that they report.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace ccl::cpu {

constexpr int kMultiprocessors = 16;
constexpr int kBlocksPerMultiprocessor = 10;
constexpr int kResidentBlocks = kMultiprocessors * kBlocksPerMultiprocessor;
constexpr int kMaxBlockThreads = 1024;
constexpr int kMaxGridX = INT32_MAX;
constexpr int kMaxGridYZ = 65535;
constexpr int kMaxSharedBytes = 64 << 10;

struct Device {
  int ordinal = 0;
  std::atomic<bool> touched{false};
  std::atomic<uint64_t> enabled_peers{0};

  // Blocks use the rest, always relaxed: an ordering here would hide races between them from TSan.
  std::atomic<bool> failed{false};
  std::atomic<int> resident_blocks{0};
  std::atomic<uint32_t> departures{0};  ///< A futex that changes whenever `resident_blocks` falls.

  Device& touch();

  /// Ends the device's kernels, and skips later ones. `cause` must live for ever.
  void fail(const char* cause);
  bool has_failed() const { return failed.load(std::memory_order_relaxed); }

  /// Throws hipErrorLaunchFailure after fail().
  void require_healthy() const;
};

/// Throws hipErrorInvalidDevice if there is none such.
Device& device_at(int ordinal);
Device& current_device();

/// The machine's memory, which every device reports as its own.
size_t total_memory();

}  // namespace ccl::cpu
