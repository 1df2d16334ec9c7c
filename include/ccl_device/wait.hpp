// What makes every wait end: budgets, and the communicator's stop word.
#pragma once

#include <ccl_host/dev_comm.h>
#include <ccl_host/layout.h>

#include <ccl_device/arch/clock.hpp>
#include <ccl_device/arch/memory.hpp>

namespace ccl {

/// A budget in wall-clock time, accepted wherever NCCL takes `timeoutCycles`.
struct CCL_ABI nanoseconds {
  uint64_t count;
};

CCL_HOST_DEVICE constexpr nanoseconds microseconds(uint64_t count) { return {count * 1000}; }
CCL_HOST_DEVICE constexpr nanoseconds milliseconds(uint64_t count) { return {count * 1000 * 1000}; }
CCL_HOST_DEVICE constexpr nanoseconds seconds(uint64_t count) { return {count * 1000 * 1000 * 1000}; }

/// How long a wait may last: a plain number of `clock64` cycles, or `nanoseconds`. A wait never gives up early, and
/// it looks at least once, even with a budget of 0.
struct CCL_ABI budget {
  uint64_t amount;
  arch::time_unit unit;

  // NOLINTBEGIN(google-explicit-constructor)
  CCL_HOST_DEVICE constexpr budget(uint64_t cycles) : amount(cycles), unit(arch::time_unit::cycles) {}
  CCL_HOST_DEVICE constexpr budget(nanoseconds time) : amount(time.count), unit(arch::time_unit::nanoseconds) {}
  // NOLINTEND(google-explicit-constructor)

  CCL_HOST_DEVICE static constexpr budget unlimited() { return {UINT64_MAX}; }
};

namespace detail {

/// Whether a thread of this rank has seen the stop. It is exact for the caller's block, and nearly free.
CCL_DEVICE bool saw_stop(const ncclDevComm& comm) { return arch::load_nearby(&comm.ccl.state->sawStop) != 0; }

/// Compares counts that wrap, and are less than 2^31 apart.
CCL_DEVICE constexpr bool has_reached(uint32_t count, uint32_t round) {
  return static_cast<int32_t>(count - round) >= 0;
}

/// A primitive whose peers all keep answering never waits long enough to look for a stop, so it looks this often.
constexpr uint32_t kRoundsPerStopCheck = 1024;

}  // namespace detail

/// Whether the communicator has been stopped, by an abort, a rank's death or a failed collective. That is permanent.
///
/// Callers:  any thread. Threads that ask at about the same time may get different answers.
/// Ordering: none. After `true`, the caller sends no further arrival or mailbox value.
/// Cost:     a read of host memory, of a microsecond or two.
CCL_DEVICE bool stopped(const ncclDevComm& comm) {
  if (detail::saw_stop(comm)) return true;
  if (arch::load_relaxed(&comm.ccl.stop->reason) == 0) return false;
  arch::store_relaxed(&comm.ccl.state->sawStop, 1u);
  return true;
}

namespace detail {

/// saw_stop, which in one round of many also reads the word in host memory.
CCL_DEVICE bool notices_stop(const ncclDevComm& comm, uint32_t round) {
  return round % kRoundsPerStopCheck == 0 ? stopped(comm) : saw_stop(comm);
}

/// One thread's patience in one wait, which may be for several things in turn.
class deadline {
 public:
  CCL_DEVICE explicit deadline(budget allowed) : allowed_(allowed) {}

  /// Polls until `ready()`, and returns false if the budget ends or the communicator stops first. From then on, each
  /// call looks just once. A short wait reads neither the clock nor the stop word.
  template <class Ready>
  CCL_DEVICE bool poll(const ncclDevComm& comm, Ready ready) {
    CCL_NO_UNROLL
    for (uint32_t polls = 1; !ready(); ++polls) {
      if (CCL_UNLIKELY(over_ || polls % arch::kPollsPerCheck == 0)) {
        if (over_) return false;  // Only now: the thread may have been descheduled while the answer came.
        over_ = is_over(comm);
      }
      arch::pause();
    }
    return true;
  }

 private:
  CCL_DEVICE bool is_over(const ncclDevComm& comm) {
    const bool first = checks_++ == 0;
    if (checks_ % arch::kChecksPerStopCheck == 0 ? stopped(comm) : saw_stop(comm)) return true;
    if (allowed_.amount == budget::unlimited().amount) return false;
    const uint64_t now = arch::read_clock(allowed_.unit);
    if (first) start_ = now;
    return arch::in_units(now - start_, allowed_.unit, comm.ccl.state) >= allowed_.amount;
  }

  budget allowed_;
  uint64_t start_ = 0;
  uint64_t checks_ = 0;
  bool over_ = false;
};

/// One budget for several waits in turn.
class allowance {
 public:
  CCL_DEVICE explicit allowance(budget total)
      : total_(total), start_(is_limited() ? arch::read_clock(total.unit) : 0) {}

  CCL_DEVICE budget left(const ncclDevComm& comm) const {
    if (!is_limited()) return total_;
    const uint64_t spent = arch::in_units(arch::read_clock(total_.unit) - start_, total_.unit, comm.ccl.state);
    budget rest = total_;
    rest.amount = spent < total_.amount ? total_.amount - spent : 0;
    return rest;
  }

 private:
  CCL_DEVICE bool is_limited() const { return total_.amount != budget::unlimited().amount; }

  budget total_;
  uint64_t start_;
};

}  // namespace detail
}  // namespace ccl
