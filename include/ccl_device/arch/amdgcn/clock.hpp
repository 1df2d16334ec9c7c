// arch/clock.hpp for AMD. clock64 has only 20 bits on gfx11, so both units are scaled from the constant-rate clock.
#pragma once

#include <ccl_device/arch/clock.hpp>

namespace ccl::arch {

constexpr int kPollsPerCheck = 32;
constexpr int kChecksPerStopCheck = 32;

CCL_DEVICE uint64_t read_clock(time_unit) { return wall_clock64(); }

CCL_DEVICE uint64_t in_units(uint64_t ticks, time_unit unit, const cclCommState* state) {
  const float scale = unit == time_unit::cycles ? state->cyclesPerTick : state->nanosecondsPerTick;
  return static_cast<uint64_t>(static_cast<float>(ticks) * scale);
}

CCL_DEVICE void pause() { __builtin_amdgcn_s_sleep(1); }

CCL_DEVICE void pause_for_store() {}

CCL_DEVICE void trap() { __builtin_trap(); }

}  // namespace ccl::arch
