// arch/memory.hpp for NVIDIA, sm_70 and later.
#pragma once

#include <ccl_device/arch/memory.hpp>
#include <type_traits>

namespace ccl::arch {

constexpr bool kLaunchOrdersPeers = true;
constexpr bool kFenceAwaitsOwnLoads = true;

#define CCL_PTX_LOAD(name, instruction)                                                \
  template <class T>                                                                   \
  CCL_DEVICE T name(const T* word) {                                                   \
    if constexpr (sizeof(T) == 4) {                                                    \
      uint32_t value;                                                                  \
      asm volatile(instruction ".b32 %0, [%1];" : "=r"(value) : "l"(word) : "memory"); \
      return (T)value;                                                                 \
    } else {                                                                           \
      uint64_t value;                                                                  \
      asm volatile(instruction ".b64 %0, [%1];" : "=l"(value) : "l"(word) : "memory"); \
      return (T)value;                                                                 \
    }                                                                                  \
  }
CCL_PTX_LOAD(load_relaxed, "ld.relaxed.sys.global")
CCL_PTX_LOAD(load_acquire, "ld.acquire.sys.global")
CCL_PTX_LOAD(load_nearby, "ld.relaxed.cta.global")
#undef CCL_PTX_LOAD

template <class T>
CCL_DEVICE void store_relaxed(T* word, T value) {
  if constexpr (sizeof(T) == 4) {
    asm volatile("st.relaxed.sys.global.b32 [%0], %1;" ::"l"(word), "r"((uint32_t)value) : "memory");
  } else {
    asm volatile("st.relaxed.sys.global.b64 [%0], %1;" ::"l"(word), "l"((uint64_t)value) : "memory");
  }
}

// A fence is cumulative over a barrier here: it covers the stores of every thread that the barrier joined.
CCL_DEVICE void settle_stores() {}

#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
// One-sided fences: the release leaves the L1 alone, and the acquire does nothing but empty it.
constexpr bool kFencedLoadsWait = false;
CCL_DEVICE void fence_release() { asm volatile("fence.release.sys;" ::: "memory"); }
CCL_DEVICE void fence_acquire() { asm volatile("fence.acquire.sys;" ::: "memory"); }
template <class T>
CCL_DEVICE T load_fenced(const T* word) {
  return load_relaxed(word);
}
#else
// A full fence after the polls costs more than acquiring in each.
constexpr bool kFencedLoadsWait = true;
CCL_DEVICE void fence_release() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }
CCL_DEVICE void fence_acquire() {}
template <class T>
CCL_DEVICE T load_fenced(const T* word) {
  return load_acquire(word);
}
#endif

// Everyone reads this device's memory through its L2.
CCL_DEVICE void fence_device() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

CCL_DEVICE void store_nearby(uint32_t* word, uint32_t value) {
  asm volatile("st.relaxed.cta.global.b32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

// ptxas drops even a volatile statement's load if the value goes nowhere. Sleeping for no time is harmless.
CCL_DEVICE void keep(uint32_t value) {
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, 0xdeadbeef; @p nanosleep.u32 0; }" ::"r"(value));
}

template <class T>
CCL_DEVICE void store_fenced(T* word, T value) {
  store_relaxed(word, value);
}

template <class T>
CCL_DEVICE T load_constant(const T* value) {
  if constexpr (sizeof(T) == 4) {
    return (T)__ldg(reinterpret_cast<const unsigned*>(value));
  } else {
    return (T)__ldg(reinterpret_cast<const unsigned long long*>(value));
  }
}

CCL_DEVICE line load_line(const line* from) {
  line value;
  asm volatile("ld.relaxed.sys.global.v2.b64 {%0, %1}, [%2];"
               : "=l"(value.low), "=l"(value.high)
               : "l"(from)
               : "memory");
  return value;
}

CCL_DEVICE void store_line(line* to, line value) {
  asm volatile("st.relaxed.sys.global.v2.b64 [%0], {%1, %2};" ::"l"(to), "l"(value.low), "l"(value.high) : "memory");
}

CCL_DEVICE line load_line_fenced(const line* from) {
  if constexpr (!kFencedLoadsWait) return load_line(from);
  line value;
  asm volatile("ld.acquire.sys.global.v2.b64 {%0, %1}, [%2];"
               : "=l"(value.low), "=l"(value.high)
               : "l"(from)
               : "memory");
  return value;
}

CCL_DEVICE void store_line_fenced(line* to, line value) { store_line(to, value); }

CCL_DEVICE uint64_t fetch_add_fenced(uint64_t* word, uint64_t increase) {
  uint64_t old;
  asm volatile("atom.relaxed.sys.global.add.u64 %0, [%1], %2;" : "=l"(old) : "l"(word), "l"(increase) : "memory");
  return old;
}

CCL_DEVICE void fetch_or(uint64_t* word, uint64_t bits) { atomicOr(reinterpret_cast<unsigned long long*>(word), bits); }

CCL_DEVICE bool compare_exchange(uint32_t* word, uint32_t expected, uint32_t value) {
  uint32_t found;
  asm volatile("atom.acquire.sys.global.cas.b32 %0, [%1], %2, %3;"
               : "=r"(found)
               : "l"(word), "r"(expected), "r"(value)
               : "memory");
  return found == expected;
}

CCL_DEVICE void discard_line([[maybe_unused]] void* line) {
#if __CUDA_ARCH__ >= 800
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
#endif
}

template <class T>
CCL_DEVICE T* in_global_memory(T* pointer) {
#ifdef __CUDA_ARCH__
  // nvcc 13.0 emits invalid IR for this about a choice between two pointers to a struct of one byte.
  if constexpr (sizeof(T) > 1 || !std::is_class_v<T>) __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

}  // namespace ccl::arch
