// A GIN signal that keeps its own base.
#pragma once

#include <ccl_device/gin.hpp>

namespace ccl {

/// Counts the increments of one signal as they are consumed, in the signal's shadow. A kernel waits for "n more", and
/// needs neither a base read by hand nor the barrier that makes such a read safe.
///
/// Callers:  the whole coop builds it and waits. One coop at a time waits on a signal; any may send to it.
/// Ordering: a wait acquires the puts whose increments it consumes, and those before them from the same ranks. An
///           increment does not say who sent it: if one sender may run a step ahead of another, give each a signal.
/// Reuse:    the count carries on across sessions, kernels and graph replays. `resetSignal` zeroes it.
/// Failure:  as for ncclGin::waitSignal. A failed wait consumes nothing, and may be repeated.
template <class Coop>
class CCL_ABI signal_session {
 public:
  template <unsigned Mask>
  CCL_DEVICE signal_session(Coop, const ncclGin_BackendMask<Mask>& gin, ncclGinSignal_t signal)
      : context_{gin.comm, gin.contextId}, signal_(signal) {}

  /// The action that makes a put count in this session at its target.
  CCL_DEVICE ncclGin_SignalInc increment() const { return {signal_}; }

  CCL_DEVICE void wait(Coop coop, uint64_t count) const { consume<false>(coop, count, budget::unlimited()); }
  CCL_DEVICE ncclResult_t wait(Coop coop, uint64_t count, budget timeout) const {
    return consume<true>(coop, count, timeout);
  }

  /// How many increments all waits so far have consumed. Any thread of the coop may ask.
  CCL_DEVICE uint64_t consumed() const { return arch::load_nearby(context_.shadow(signal_)); }

 private:
  template <bool Timed>
  CCL_DEVICE ncclResult_t consume(Coop coop, uint64_t count, budget timeout) const {
    coop.sync();
    return detail::wait_as_one<Timed>(coop, [&] {
      uint64_t* shadow = context_.shadow(signal_);
      const uint64_t least = arch::load_relaxed(shadow) + count;
      detail::tally_wait until = {cclPrimitiveGinSignal, signal_, context_.signal(signal_), least, 64, true};
      const ncclResult_t result = until.run(context_, timeout);
      if (result == ncclSuccess) *shadow = least;
      return result;
    });
  }

  const detail::gin_context context_;
  const ncclGinSignal_t signal_;
};

}  // namespace ccl
