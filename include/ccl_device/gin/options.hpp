// The tags and flags that GIN's calls take.
#pragma once

#include <ccl_host/dev_comm.h>
#include <ccl_host/gin_layout.h>

#include <ccl_device/config.hpp>

struct CCL_ABI ncclGin_None {};

// A put's action at its target. In ccl every signal is strong, so the three spellings of each act alike.
#define CCL_GIN_SIGNAL_TAGS(strength)                                                 \
  struct CCL_ABI ncclGin_##strength##SignalInc {                                      \
    ncclGinSignal_t signal;                                                           \
  };                                                                                  \
  struct CCL_ABI ncclGin_##strength##SignalAdd {                                      \
    ncclGinSignal_t signal;                                                           \
    uint64_t value;                                                                   \
  };                                                                                  \
  struct CCL_ABI ncclGin_##strength##VASignalInc {                                    \
    ncclWindow_t signalWindow;                                                        \
    size_t signalOffset;                                                              \
  };                                                                                  \
  struct CCL_ABI ncclGin_##strength##VASignalAdd {                                    \
    ncclWindow_t signalWindow;                                                        \
    size_t signalOffset;                                                              \
    uint64_t value;                                                                   \
  };                                                                                  \
  namespace ccl::detail {                                                             \
  CCL_HOST_DEVICE gin_signal signal_of(ncclGin_##strength##SignalInc tag) {           \
    return {CCL_GIN_INDEXED_SIGNAL, tag.signal, nullptr, 0, 1};                       \
  }                                                                                   \
  CCL_HOST_DEVICE gin_signal signal_of(ncclGin_##strength##SignalAdd tag) {           \
    return {CCL_GIN_INDEXED_SIGNAL, tag.signal, nullptr, 0, tag.value};               \
  }                                                                                   \
  CCL_HOST_DEVICE gin_signal signal_of(ncclGin_##strength##VASignalInc tag) {         \
    return {CCL_GIN_WINDOW_SIGNAL, 0, tag.signalWindow, tag.signalOffset, 1};         \
  }                                                                                   \
  CCL_HOST_DEVICE gin_signal signal_of(ncclGin_##strength##VASignalAdd tag) {         \
    return {CCL_GIN_WINDOW_SIGNAL, 0, tag.signalWindow, tag.signalOffset, tag.value}; \
  }                                                                                   \
  }

namespace ccl::detail {

/// Any of those actions.
struct gin_signal {
  cclGinSignalKind kind;
  ncclGinSignal_t index;
  ncclWindow_t window;
  size_t offset;
  uint64_t increase;
};

CCL_HOST_DEVICE gin_signal signal_of(ncclGin_None) { return {}; }

}  // namespace ccl::detail

CCL_GIN_SIGNAL_TAGS()
CCL_GIN_SIGNAL_TAGS(Weak)
CCL_GIN_SIGNAL_TAGS(Strong)
#undef CCL_GIN_SIGNAL_TAGS

// A put's action at its source.
struct CCL_ABI ncclGin_CounterInc {
  ncclGinCounter_t counter;
};
struct CCL_ABI ncclGin_WeakCounterInc {
  ncclGinCounter_t counter;
};

namespace ccl::detail {

/// A counter's index plus 1, or 0.
CCL_HOST_DEVICE uint32_t counter_of(ncclGin_None) { return 0; }
CCL_HOST_DEVICE uint32_t counter_of(ncclGin_CounterInc tag) { return tag.counter + 1; }
CCL_HOST_DEVICE uint32_t counter_of(ncclGin_WeakCounterInc tag) { return tag.counter + 1; }

}  // namespace ccl::detail

/// What `flushAsync` hands to `wait`.
struct CCL_ABI ncclGinRequest_t {
  uint64_t cclLetters;
  uint64_t cclContext;
};

/// What a GIN barrier promises about transfers, besides meeting.
enum ncclGinFenceLevel : uint32_t {
  None = 0,
  Relaxed = 0,
  /// Whatever the members put to this rank before they arrived can be read.
  Put = 1,
  /// This rank's earlier gets have landed.
  Get = 2
};

CCL_HOST_DEVICE constexpr ncclGinFenceLevel operator|(ncclGinFenceLevel a, ncclGinFenceLevel b) {
  return static_cast<ncclGinFenceLevel>(static_cast<uint32_t>(a) | static_cast<uint32_t>(b));
}
CCL_HOST_DEVICE constexpr ncclGinFenceLevel operator&(ncclGinFenceLevel a, ncclGinFenceLevel b) {
  return static_cast<ncclGinFenceLevel>(static_cast<uint32_t>(a) & static_cast<uint32_t>(b));
}

// The rest are hints that ccl has no use for.

struct CCL_ABI ncclGinDescriptorSmem {
  alignas(16) char bytes[64];
};
struct CCL_ABI ncclGin_DescriptorSmem {
  ncclGinDescriptorSmem* descriptor;
};

struct CCL_ABI ncclGin_SegmentDevice {};
struct CCL_ABI ncclGin_SegmentMixed {};
struct CCL_ABI ncclGin_SegmentHostNuma {};

enum ncclGinOptFlags {
  ncclGinOptFlagsDefault = 0,
  ncclGinOptFlagsMaySkipCreditCheck = 1,
  ncclGinOptFlagsAggregateRequests = 2
};

enum ncclGinResourceSharingMode : uint8_t {
  NCCL_GIN_RESOURCE_SHARING_GPU = 0,
  NCCL_GIN_RESOURCE_SHARING_CTA = 1,
  NCCL_GIN_RESOURCE_SHARING_THREAD = 2
};

enum ncclNetDeviceType { NCCL_NET_DEVICE_GIN_PROXY = 2, NCCL_NET_DEVICE_GIN_GDAKI = 3, NCCL_NET_DEVICE_GIN_GPI = 4 };

#define NCCL_GIN_BACKEND_MASK_ALL \
  (1u << NCCL_NET_DEVICE_GIN_PROXY | 1u << NCCL_NET_DEVICE_GIN_GDAKI | 1u << NCCL_NET_DEVICE_GIN_GPI)
