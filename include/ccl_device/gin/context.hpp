// Where the words of a GIN context lie.
#pragma once

#include <ccl_host/gin_layout.h>

#include <ccl_device/resource.hpp>
#include <ccl_device/stop.hpp>

namespace ccl::detail {

CCL_DEVICE uint64_t load_word(const uint64_t* word, bool acquire) {
  return acquire ? arch::load_fenced(word) : arch::load_relaxed(word);
}

CCL_DEVICE uint64_t low_bits(uint64_t value, int bits) { return value & (~uint64_t{0} >> (64 - bits)); }

/// A signal or a counter. Its value is the sum of a word that kernels raise and one that the proxy raises.
struct gin_tally {
  uint64_t* direct;
  /// Null if the proxy has no part in it.
  const uint64_t* proxied;

  CCL_DEVICE uint64_t proxied_part(bool acquire) const { return proxied ? load_word(proxied, acquire) : 0; }

  CCL_DEVICE uint64_t read(int bits, bool acquire) const {
    check_below("a width in bits, less 1,", bits - 1, 64);
    const uint64_t value = proxied_part(acquire) + load_word(direct, acquire);
    if (acquire) arch::fence_acquire();
    return low_bits(value, bits);
  }

  CCL_DEVICE void reset() const { arch::store_relaxed(direct, 0 - proxied_part(false)); }
};

/// A word of one of this rank's windows.
CCL_DEVICE gin_tally window_tally(ncclWindow_t window, size_t offset) {
  check_below("a window signal's offset modulo 8", static_cast<long long>(offset % sizeof(uint64_t)), 1);
  check_window(window);
  if constexpr (kChecked) check_range(window, window->lsaRank, offset, sizeof(uint64_t));
  return {static_cast<uint64_t*>(ncclGetLocalPointer(window, offset)), nullptr};
}

struct gin_context {
  const ncclDevComm& comm;
  /// `ginContextCount` stands for the queue of barrier arrivals.
  uint32_t index;

  CCL_DEVICE bool has_proxy() const { return comm.ccl.gin.ports != nullptr; }

  CCL_DEVICE cclGinContext* state() const {
    return reinterpret_cast<cclGinContext*>(arch::in_global_memory(comm.ccl.resources) + offset());
  }

  CCL_DEVICE cclGinPort* port() const {
    return reinterpret_cast<cclGinPort*>(comm.ccl.gin.ports + index * comm.ccl.gin.portBytes);
  }

  CCL_DEVICE uint64_t depth() const {
    return index == comm.ginContextCount ? comm.ccl.gin.arrivalDepth : comm.ccl.gin.queueDepth;
  }

  CCL_DEVICE cclGinLetter* letters() const { return reinterpret_cast<cclGinLetter*>(port() + 1); }

  CCL_DEVICE gin_tally signal(ncclGinSignal_t signal) const { return tally(checked(signal)); }

  CCL_DEVICE gin_tally counter(ncclGinCounter_t counter) const {
    check_below("a GIN counter", counter, comm.ccl.gin.counters);
    return tally(comm.ccl.gin.signals + counter);
  }

  CCL_DEVICE uint64_t* shadow(ncclGinSignal_t signal) const {
    return words(state()) + comm.ccl.gin.signals + comm.ccl.gin.counters + checked(signal);
  }

  /// The direct part of an LSA peer's signal.
  CCL_DEVICE uint64_t* signal_at(int lsa_peer, ncclGinSignal_t signal) const {
    return words(static_cast<cclGinContext*>(ncclGetLsaPointer(comm.resourceWindow, offset(), lsa_peer))) +
           checked(signal);
  }

  CCL_DEVICE ncclGinSignal_t checked(ncclGinSignal_t signal) const {
    check_below("a GIN signal", signal, comm.ccl.gin.signals);
    return signal;
  }

  /// Turns the destruction of the devComm into a stop, since nothing else would end a wait for its proxy.
  CCL_DEVICE void notice_closure() const {
    if (arch::load_relaxed(&port()->closed) != 0) raise_stop(comm, CCL_STOPPED_BY_ORPHAN);
  }

 private:
  CCL_DEVICE size_t offset() const {
    return ncclGetResourceBufferOffset(comm.ccl.gin.contexts) + index * comm.ccl.gin.contextBytes;
  }

  CCL_DEVICE static uint64_t* words(cclGinContext* state) { return reinterpret_cast<uint64_t*>(state + 1); }

  CCL_DEVICE gin_tally tally(uint32_t word) const {
    return {words(state()) + word,
            has_proxy() ? reinterpret_cast<const uint64_t*>(letters() + comm.ccl.gin.queueDepth) + word : nullptr};
  }
};

/// How often a wait for the proxy looks whether its port is closed.
constexpr uint32_t kPollsPerClosureCheck = 256;

}  // namespace ccl::detail
