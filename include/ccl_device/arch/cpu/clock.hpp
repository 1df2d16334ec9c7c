// arch/clock.hpp for CPUs, where a cycle is a nanosecond.
#pragma once

#include <ccl_device/arch/clock.hpp>

namespace ccl::arch {

// Each pause may give the core away for a whole time slice.
constexpr int kPollsPerCheck = 8;
constexpr int kChecksPerStopCheck = 1;

CCL_DEVICE uint64_t read_clock(time_unit) { return clock64(); }

CCL_DEVICE uint64_t in_units(uint64_t ticks, time_unit, const cclCommState*) { return ticks; }

CCL_DEVICE void pause() { cclCpuYield(); }

CCL_DEVICE void pause_for_store() {}

CCL_DEVICE void trap() { __trap(); }

}  // namespace ccl::arch
