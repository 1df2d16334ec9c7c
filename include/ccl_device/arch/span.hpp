// A barrier for some of a block's waves:
//
//   span_sync_or(first_wave, waves, id, predicate)
//
// Every thread of those waves calls it. It meets, orders memory among them, and tells each whether any predicate
// holds. Spans in use at one time need distinct ids, from 0 to 14.
#pragma once

#include <ccl_device/arch/clock.hpp>
#include <ccl_device/arch/wave.hpp>

namespace ccl::arch {

#if defined(__HIP_PLATFORM_NVIDIA__)

CCL_DEVICE bool span_sync_or(int, int waves, int id, bool predicate) {
  int any;
  // Hardware barrier 0 belongs to __syncthreads.
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %1, 0; barrier.red.or.pred p, %2, %3, p; selp.s32 %0, 1, 0, p; }"
               : "=r"(any)
               : "r"(static_cast<int>(predicate)), "r"(id + 1), "r"(waves * wave_size())
               : "memory");
  return any != 0;
}

#else

#if defined(__HIP_PLATFORM_AMD__)
CCL_DEVICE uint64_t load_shared(const uint64_t* word) {
  return __hip_atomic_load(word, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_WORKGROUP);
}
CCL_DEVICE void store_shared(uint64_t* word, uint64_t value) {
  __hip_atomic_store(word, value, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_WORKGROUP);
}
#else
CCL_DEVICE uint64_t load_shared(const uint64_t* word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
CCL_DEVICE void store_shared(uint64_t* word, uint64_t value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }
#endif

// There are no named barriers, and shared memory cannot be cleared first: that would take the barrier being built.
// So a wave announces itself by putting a 64-bit mark, with its vote as the lowest bit, in its own word. The first
// wave collects the marks and replaces each with the result, so that no mark outlives a call.
CCL_DEVICE bool span_sync_or(int first_wave, int waves, int id, bool predicate) {
  __shared__ uint64_t words[32];
  const uint64_t mark = 0x9d5cc1b7e4a3f600 + 2 * static_cast<uint64_t>(id);
  const int wave = thread_in_block() / wave_size();
  uint64_t any = wave_sync_or(whole_wave(), predicate);

  if (lane_id() == 0 && wave == first_wave) {
    for (int other = first_wave + 1; other < first_wave + waves; ++other) {
      uint64_t vote;
      while ((vote = load_shared(&words[other]) - mark) > 1) pause();
      any |= vote;
    }
    for (int other = first_wave + 1; other < first_wave + waves; ++other) store_shared(&words[other], any);
  } else if (lane_id() == 0) {
    store_shared(&words[wave], mark + any);
    while ((any = load_shared(&words[wave])) > 1) pause();
  }
  return wave_sync_or(whole_wave(), any != 0);
}

#endif

}  // namespace ccl::arch
