// arch/clock.hpp for NVIDIA.
#pragma once

#include <ccl_device/arch/clock.hpp>

namespace ccl::arch {

constexpr int kPollsPerCheck = 32;
constexpr int kChecksPerStopCheck = 32;

CCL_DEVICE uint64_t read_clock(time_unit unit) {
  if (unit == time_unit::cycles) return clock64();
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

CCL_DEVICE uint64_t in_units(uint64_t ticks, time_unit, const cclCommState*) { return ticks; }

// A poll is a round trip to the L2, which is pause enough.
CCL_DEVICE void pause() {}

// Ranks leave their fences together. A poll that sets out at once just misses the peer's store, and the next comes a
// whole round trip later.
CCL_DEVICE void pause_for_store() {
  constexpr unsigned kCycles = 125;  // Measured on an H100, where 75 and 150 gain nothing.
  for (const auto start = static_cast<unsigned>(clock()); static_cast<unsigned>(clock()) - start < kCycles;) {
  }
}

CCL_DEVICE void trap() { __trap(); }

}  // namespace ccl::arch
