// The parts of <cuda/atomic> that kernels written for NCCL spell: libcu++'s own on NVIDIA, these elsewhere.
#pragma once

#include <ccl_device/config.hpp>

#if defined(__HIP_PLATFORM_NVIDIA__)
#include <cuda/atomic>
#else
#include <ccl_device/arch/memory.hpp>
#include <type_traits>

namespace cuda {

enum memory_order {
  memory_order_relaxed = __ATOMIC_RELAXED,
  memory_order_consume = __ATOMIC_CONSUME,
  memory_order_acquire = __ATOMIC_ACQUIRE,
  memory_order_release = __ATOMIC_RELEASE,
  memory_order_acq_rel = __ATOMIC_ACQ_REL,
  memory_order_seq_cst = __ATOMIC_SEQ_CST
};

enum thread_scope {
  thread_scope_system = 0,
  thread_scope_device = 1,
  thread_scope_block = 2,
  thread_scope_thread = 10
};

#if defined(__HIP_PLATFORM_AMD__)

CCL_DEVICE void atomic_thread_fence(memory_order order, thread_scope scope = thread_scope_system) {
  // The builtin takes only literals.
#define CCL_FENCE_IN(name)                          \
  if (order == memory_order_seq_cst) {              \
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, name); \
  } else if (order == memory_order_acq_rel) {       \
    __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, name); \
  } else if (order == memory_order_release) {       \
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, name); \
  } else if (order != memory_order_relaxed) {       \
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, name); \
  }
  if (scope == thread_scope_system) {
    CCL_FENCE_IN("")
  } else if (scope == thread_scope_device) {
    CCL_FENCE_IN("agent")
  } else if (scope == thread_scope_block) {
    CCL_FENCE_IN("workgroup")
  }
#undef CCL_FENCE_IN
  // LLVM 19 to 22 can drop the wait for a release's write-back.
  if (order >= memory_order_release && scope <= thread_scope_device) ccl::arch::settle_stores();
}

#define CCL_ATOMIC(operation, ...)                                                                 \
  __hip_atomic_##operation(__VA_ARGS__, Scope == thread_scope_system   ? __HIP_MEMORY_SCOPE_SYSTEM \
                                        : Scope == thread_scope_device ? __HIP_MEMORY_SCOPE_AGENT  \
                                                                       : __HIP_MEMORY_SCOPE_WORKGROUP)
#else

CCL_DEVICE void atomic_thread_fence(memory_order order, thread_scope = thread_scope_system) {
  if (order != memory_order_relaxed) __threadfence_system();
}

#endif

/// Atomic access to a 4- or 8-byte integer, pointer or floating-point value, as in libcu++.
template <class T, thread_scope Scope = thread_scope_system>
class CCL_ABI atomic_ref {
 public:
  using value_type = T;

  CCL_DEVICE explicit atomic_ref(T& object) : object_(&object) {}

#if defined(__HIP_PLATFORM_AMD__)
  CCL_DEVICE T load(memory_order order = memory_order_seq_cst) const { return CCL_ATOMIC(load, object_, order); }

  CCL_DEVICE void store(T value, memory_order order = memory_order_seq_cst) const {
    if (order != memory_order_relaxed) atomic_thread_fence(memory_order_release, Scope);
    CCL_ATOMIC(store, object_, value, order == memory_order_seq_cst ? order : memory_order_relaxed);
  }

  CCL_DEVICE bool compare_exchange_strong(T& expected, T value, memory_order success, memory_order failure) const {
    return CCL_ATOMIC(compare_exchange_strong, object_, &expected, value, success, failure);
  }

  // PCIe carries these two as they are, but not a loop that reads first.
  CCL_DEVICE T exchange(T value, memory_order order = memory_order_seq_cst) const {
    return CCL_ATOMIC(exchange, object_, value, order);
  }
  CCL_DEVICE T fetch_add(T value, memory_order order = memory_order_seq_cst) const {
    return CCL_ATOMIC(fetch_add, object_, value, order);
  }
#undef CCL_ATOMIC
#else
  // Whatever a thread can spin on lets the block's other threads run.
  CCL_DEVICE T load(memory_order order = memory_order_seq_cst) const {
    cclCpuYield();
    std::remove_cv_t<T> value;
    __atomic_load(object_, &value, order);
    return value;
  }

  CCL_DEVICE void store(T value, memory_order order = memory_order_seq_cst) const {
    __atomic_store(object_, &value, order);
  }

  CCL_DEVICE bool compare_exchange_strong(T& expected, T value, memory_order success, memory_order failure) const {
    if (__atomic_compare_exchange(object_, &expected, &value, false, success, failure)) return true;
    cclCpuYield();
    return false;
  }

  CCL_DEVICE T exchange(T value, memory_order order = memory_order_seq_cst) const {
    return update([=](T) { return value; }, order);
  }
  CCL_DEVICE T fetch_add(T value, memory_order order = memory_order_seq_cst) const {
    return update([=](T old) { return old + value; }, order);
  }
#endif

  CCL_DEVICE bool compare_exchange_strong(T& expected, T value, memory_order order = memory_order_seq_cst) const {
    const memory_order failure = order == memory_order_release   ? memory_order_relaxed
                                 : order == memory_order_acq_rel ? memory_order_acquire
                                                                 : order;
    return compare_exchange_strong(expected, value, order, failure);
  }

  template <class... Orders>
  CCL_DEVICE bool compare_exchange_weak(T& expected, T value, Orders... orders) const {
    return compare_exchange_strong(expected, value, orders...);
  }

  CCL_DEVICE T fetch_sub(T value, memory_order order = memory_order_seq_cst) const {
    return fetch_add(T{0} - value, order);
  }
  CCL_DEVICE T fetch_and(T value, memory_order order = memory_order_seq_cst) const {
    return update([=](T old) { return old & value; }, order);
  }
  CCL_DEVICE T fetch_or(T value, memory_order order = memory_order_seq_cst) const {
    return update([=](T old) { return old | value; }, order);
  }
  CCL_DEVICE T fetch_xor(T value, memory_order order = memory_order_seq_cst) const {
    return update([=](T old) { return old ^ value; }, order);
  }
  CCL_DEVICE T fetch_min(T value, memory_order order = memory_order_seq_cst) const {
    return update([=](T old) { return value < old ? value : old; }, order);
  }
  CCL_DEVICE T fetch_max(T value, memory_order order = memory_order_seq_cst) const {
    return update([=](T old) { return old < value ? value : old; }, order);
  }

  CCL_DEVICE operator T() const { return load(); }  // NOLINT(google-explicit-constructor)
  CCL_DEVICE T operator=(T value) const {           // NOLINT(misc-unconventional-assign-operator)
    store(value);
    return value;
  }
  CCL_DEVICE T operator+=(T value) const { return fetch_add(value) + value; }
  CCL_DEVICE T operator-=(T value) const { return fetch_sub(value) - value; }
  CCL_DEVICE T operator++() const { return *this += 1; }
  CCL_DEVICE T operator--() const { return *this -= 1; }
  CCL_DEVICE T operator++(int) const { return fetch_add(1); }
  CCL_DEVICE T operator--(int) const { return fetch_sub(1); }

 private:
  template <class Change>
  CCL_DEVICE T update(Change change, memory_order order) const {
    T old = load(memory_order_relaxed);
    while (!compare_exchange_strong(old, change(old), order)) {
    }
    return old;
  }

  T* object_;
};

}  // namespace cuda
#endif
