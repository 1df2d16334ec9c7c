// Loads, stores and fences on words that other ranks or the host touch. Words have 4 or 8 bytes, lie in global or
// pinned memory, and have system scope unless said otherwise. Each backend supplies, in ccl::arch:
//
//   load_relaxed(p), load_acquire(p), store_relaxed(p, v)
//   settle_stores()        Every thread that wrote calls this before the sync after which another thread releases.
//   fence_release()        Publishes what the caller wrote, or has synchronized with, through the stores that follow.
//   store_fenced(p, v)     Such a store. Any number may follow one fence.
//   load_fenced(p)         A load that acquires once fence_acquire() has followed it. Any number may precede one.
//   kFencedLoadsWait       Whether each such load acquires by itself, so that no two are in flight together.
//   load_nearby(p)         A relaxed load that may be stale, but for what the caller's block wrote. It hits the L1.
//   store_nearby(p, v)     The matching store.
//   keep(v)                Makes the loads that gave `v` happen, although nothing uses it.
//   kFenceAwaitsOwnLoads   Whether a fence waits for its wave's loads, while another wave can fill the L1 for it.
//   load_constant(p)       A load of something that does not change while the kernel runs.
//   load_line(p), store_line(p, line)    16 relaxed bytes, of which each half arrives whole.
//   load_line_fenced(p), store_line_fenced(p, line)    The same, ordered as load_fenced and store_fenced are.
//   fetch_add_fenced(p, v) Adds to 8 bytes of any device's memory, ordered as store_fenced is. Returns the old value.
//   fence_device()         fence_release() for stores to the memory of the caller's own device.
//   fetch_or(p, v), compare_exchange(p, expected, v)    On memory of the caller's own device; the second acquires.
//   discard_line(p)        A plain store of arbitrary bytes to an aligned line of 128, which may spare its write-back.
//   in_global_memory(p)    Returns p, and tells the compiler where it points.
//   kLaunchOrdersPeers     Whether the start and end of a kernel release and acquire at system scope.
#pragma once

#include <ccl_device/config.hpp>
#include <cstdint>

namespace ccl::arch {

struct alignas(16) line {
  uint64_t low;
  uint64_t high;
};

}  // namespace ccl::arch

#if defined(__HIP_PLATFORM_AMD__)
#include <ccl_device/arch/amdgcn/memory.hpp>
#elif defined(__HIP_PLATFORM_NVIDIA__)
#include <ccl_device/arch/ptx/memory.hpp>
#else
#include <ccl_device/arch/cpu/memory.hpp>
#endif
