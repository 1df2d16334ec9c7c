// Time, pausing and trapping. Each backend supplies, in ccl::arch:
//
//   read_clock(unit)                  Ticks of the clock that serves `unit`.
//   in_units(ticks, unit, state)      A difference of two such readings, in cycles or nanoseconds.
//   pause()                           Called between two polls.
//   pause_for_store()                 Called between a released store and the first poll for the peer's.
//   kPollsPerCheck                    How many polls a wait makes between two looks at the clock.
//   kChecksPerStopCheck               How many such looks between two at the stop word, which is in host memory.
//   trap()                            Ends the kernel with an error.
#pragma once

#include <ccl_host/layout.h>

#include <ccl_device/config.hpp>

namespace ccl::arch {

enum class time_unit { cycles, nanoseconds };

}  // namespace ccl::arch

#if defined(__HIP_PLATFORM_AMD__)
#include <ccl_device/arch/amdgcn/clock.hpp>
#elif defined(__HIP_PLATFORM_NVIDIA__)
#include <ccl_device/arch/ptx/clock.hpp>
#else
#include <ccl_device/arch/cpu/clock.hpp>
#endif
