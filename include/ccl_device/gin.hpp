// GIN: puts, gets and signals from a kernel to any rank.
#pragma once

#include <ccl_device/coop_wait.hpp>
#include <ccl_device/gin/transfer.hpp>
#include <ccl_device/sym_ptr.hpp>

/// One context of a devComm: an ordering domain with its own signals, counters and shadows. A cheap value, which any
/// number of threads and blocks may use at once. The mask has no effect.
///
/// Callers:  a call that takes a coop is made by all of it, acts once, and synchronizes it before and after. With the
///           default coop, and in the calls that take none, each thread acts for itself.
/// Paths:    the coop itself copies to and from an LSA peer, so give a large transfer a large coop. For any other
///           peer one thread queues a request to the proxy, and waits only while the context's queue is full.
/// Failure:  a timed wait gives the same result in every thread: ncclSuccess, ncclTimeout, or ncclRemoteError once the
///           communicator is stopped. A stop also ends the untimed waits, and from then on no signal is sent. A
///           failed wait changes and orders nothing, and leaves a record for `ccl::last_failure`. The proxy answers a
///           range outside its window by stopping the communicator; for an LSA peer only CCL_CHECKED finds it.
template <unsigned BackendMask>
class CCL_ABI ncclGin_BackendMask {
  using order = cuda::memory_order;
  static constexpr order kAcquire = cuda::memory_order_acquire;

 public:
  const ncclDevComm& comm;
  /// The constructor's index, modulo `comm.ginContextCount`.
  uint32_t contextId;

  CCL_DEVICE ncclGin_BackendMask(const ncclDevComm& dev_comm, int contextIndex,
                                 ncclGinResourceSharingMode = NCCL_GIN_RESOURCE_SHARING_GPU)
      : comm(dev_comm), contextId(static_cast<uint32_t>(contextIndex)) {
    ccl::detail::check_below("the first context of a devComm that needs a ginConnectionType", 0, comm.ginContextCount);
    if (CCL_UNLIKELY(contextId >= comm.ginContextCount))
      contextId = comm.ginContextCount > 0 ? contextId % comm.ginContextCount : 0;
  }

  /// Copies `bytes` to member `peer` of `team`, which may be the caller. Any size and alignment will do.
  ///
  /// Ordering: it sends what the coop wrote, or has synchronized with, and completes with no further call. Whoever
  ///           acquires the `remote` signal can read this put, and all earlier ones from this rank to that peer on
  ///           this context. The `local` counter rises once the source may be overwritten. Puts have no other order.
  template <class Remote = ncclGin_None, class Local = ncclGin_None, class Coop = ncclCoopThread,
            class Descriptor = ncclGin_None, class Segment = ncclGin_SegmentDevice>
  CCL_DEVICE void put(ncclTeam team, int peer, ncclWindow_t dst, size_t dstOffset, ncclWindow_t src, size_t srcOffset,
                      size_t bytes, Remote remote = {}, Local local = {}, Coop coop = {}, Descriptor = {},
                      cuda::thread_scope givenRelease = cuda::thread_scope_thread,
                      cuda::thread_scope /*requiredRelease*/ = cuda::thread_scope_device,
                      uint32_t /*flags*/ = ncclGinOptFlagsDefault, Segment = {}) const {
    route(team, peer)
        .put(coop, {dst, dstOffset}, {src, srcOffset}, bytes, ccl::detail::signal_of(remote),
             ccl::detail::counter_of(local), givenRelease == cuda::thread_scope_system);
  }

  template <class T, class Remote = ncclGin_None, class Local = ncclGin_None, class Coop = ncclCoopThread,
            class Descriptor = ncclGin_None, class Segment = ncclGin_SegmentDevice>
  CCL_DEVICE void put(ncclTeam team, int peer, ncclSymPtr<T> dst, ncclSymPtr<T> src, size_t elements,
                      Remote remote = {}, Local local = {}, Coop coop = {}, Descriptor descriptor = {},
                      cuda::thread_scope givenRelease = cuda::thread_scope_thread,
                      cuda::thread_scope /*requiredRelease*/ = cuda::thread_scope_device,
                      uint32_t /*flags*/ = ncclGinOptFlagsDefault, Segment = {}) const {
    put(team, peer, dst.window, dst.offset, src.window, src.offset, ccl::detail::bytes_of<T>(elements), remote, local,
        coop, descriptor, givenRelease);
  }

  /// A put of the `value` of the coop's first thread, which is taken at once.
  template <class T, class Remote = ncclGin_None, class Coop = ncclCoopThread, class Descriptor = ncclGin_None>
  CCL_DEVICE void putValue(ncclTeam team, int peer, ncclWindow_t dst, size_t dstOffset, T value, Remote remote = {},
                           Coop coop = {}, Descriptor = {}, cuda::thread_scope = cuda::thread_scope_thread,
                           cuda::thread_scope = cuda::thread_scope_device, uint32_t = ncclGinOptFlagsDefault) const {
    static_assert(sizeof(T) <= CCL_GIN_INLINE_BYTES, "putValue takes at most 8 bytes; use put.");
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof(T));
    route(team, peer).put_value(coop, {dst, dstOffset}, bits, sizeof(T), ccl::detail::signal_of(remote));
  }

  template <class T, class Remote = ncclGin_None, class Coop = ncclCoopThread, class Descriptor = ncclGin_None>
  CCL_DEVICE void putValue(ncclTeam team, int peer, ncclSymPtr<T> dst, T value, Remote remote = {}, Coop coop = {},
                           Descriptor = {}, cuda::thread_scope = cuda::thread_scope_thread,
                           cuda::thread_scope = cuda::thread_scope_device, uint32_t = ncclGinOptFlagsDefault) const {
    putValue(team, peer, dst.window, dst.offset, value, remote, coop);
  }

  /// A put of no bytes, whose signal so vouches for the earlier puts to that peer on this context.
  template <class Remote, class Coop = ncclCoopThread, class Descriptor = ncclGin_None>
  CCL_DEVICE void signal(ncclTeam team, int peer, Remote remote, Coop coop = {}, Descriptor = {},
                         cuda::thread_scope = cuda::thread_scope_thread, cuda::thread_scope = cuda::thread_scope_device,
                         uint32_t = ncclGinOptFlagsDefault) const {
    route(team, peer).put_value(coop, {}, 0, 0, ccl::detail::signal_of(remote));
  }

  /// Copies `bytes` from the peer. They can be read after `flush`, `wait`, or a barrier with a `Get` fence.
  ///
  /// Ordering: it finds what the peer wrote before a signal or barrier that the coop has acquired. It has no order with
  ///           this rank's own puts or other gets, and no signal vouches for it.
  template <class Coop = ncclCoopThread, class Descriptor = ncclGin_None, class Segment = ncclGin_SegmentDevice>
  CCL_DEVICE void get(ncclTeam team, int peer, ncclWindow_t remote, size_t remoteOffset, ncclWindow_t local,
                      size_t localOffset, size_t bytes, Coop coop = {}, Descriptor = {},
                      uint32_t = ncclGinOptFlagsDefault, Segment = {}) const {
    route(team, peer).get(coop, {remote, remoteOffset}, {local, localOffset}, bytes);
  }

  /// Waits until the sources of the context's earlier puts may be overwritten, and its gets have landed. The puts
  /// need not have arrived.
  template <class Coop, class Descriptor = ncclGin_None>
  CCL_DEVICE void flush(Coop coop, order ordering = kAcquire, Descriptor = {}) const {
    complete<false>(coop, nullptr, ordering, ccl::budget::unlimited());
  }
  template <class Coop, class Descriptor>
  CCL_DEVICE ncclResult_t flush(Coop coop, order ordering, Descriptor, ccl::budget timeout) const {
    return complete<true>(coop, nullptr, ordering, timeout);
  }

  /// `flush` in two halves: `wait` covers what came before `flushAsync`, to that peer and to all others.
  template <class Coop = ncclCoopThread, class Descriptor = ncclGin_None>
  CCL_DEVICE void flushAsync(ncclTeam, uint32_t /*peer*/, ncclGinRequest_t* request, Coop coop = {},
                             uint32_t = ncclGinOptFlagsDefault, Descriptor = {}) const {
    coop.sync();
    // The threads may each have a request, or share one. Either way the first thread's is the one that counts.
    if (coop.thread_rank() == 0) *request = {ccl::detail::gin_queue(context()).issued(), contextId};
    coop.sync();
  }
  template <class Coop = ncclCoopThread, class Descriptor = ncclGin_None>
  CCL_DEVICE void wait(ncclGinRequest_t& request, Coop coop = {}, Descriptor = {}, order ordering = kAcquire) const {
    complete<false>(coop, &request, ordering, ccl::budget::unlimited());
  }
  template <class Coop, class Descriptor>
  CCL_DEVICE ncclResult_t wait(ncclGinRequest_t& request, Coop coop, Descriptor, order ordering,
                               ccl::budget timeout) const {
    return complete<true>(coop, &request, ordering, timeout);
  }

  /// The low `bits` bits of one of this rank's signals: one with an index, or an aligned 64-bit word of a window.
  CCL_DEVICE uint64_t readSignal(ncclGinSignal_t index, int bits = 64, order ordering = kAcquire) const {
    return context().signal(index).read(bits, ccl::detail::has_acquire(ordering));
  }
  CCL_DEVICE uint64_t readSignal(ncclWindow_t window, size_t offset, int bits = 64, order ordering = kAcquire) const {
    return ccl::detail::window_tally(window, offset).read(bits, ccl::detail::has_acquire(ordering));
  }

  /// Waits until (value - least) mod 2^bits < 2^(bits - 1). The acquire covers the whole coop.
  template <class Coop>
  CCL_DEVICE void waitSignal(Coop coop, ncclGinSignal_t index, uint64_t least, int bits = 64,
                             order ordering = kAcquire) const {
    reach<false>(coop, for_signal(index, least, bits, ordering), ccl::budget::unlimited());
  }
  template <class Coop>
  CCL_DEVICE ncclResult_t waitSignal(Coop coop, ncclGinSignal_t index, uint64_t least, int bits, order ordering,
                                     ccl::budget timeout) const {
    return reach<true>(coop, for_signal(index, least, bits, ordering), timeout);
  }
  template <class Coop>
  CCL_DEVICE void waitSignal(Coop coop, ncclWindow_t window, size_t offset, uint64_t least, int bits = 64,
                             order ordering = kAcquire) const {
    reach<false>(coop, for_word(window, offset, least, bits, ordering), ccl::budget::unlimited());
  }
  template <class Coop>
  CCL_DEVICE ncclResult_t waitSignal(Coop coop, ncclWindow_t window, size_t offset, uint64_t least, int bits,
                                     order ordering, ccl::budget timeout) const {
    return reach<true>(coop, for_word(window, offset, least, bits, ordering), timeout);
  }

  /// Zeroes a signal, and the shadow of one with an index. No update of it may be under way.
  CCL_DEVICE void resetSignal(ncclGinSignal_t index) const {
    context().signal(index).reset();
    *context().shadow(index) = 0;
  }
  CCL_DEVICE void resetSignal(ncclWindow_t window, size_t offset) const {
    ccl::detail::window_tally(window, offset).reset();
    ccl::arch::fence_release();  // The proxy reads this word.
  }

  /// The same for counters, which hold 56 bits.
  CCL_DEVICE uint64_t readCounter(ncclGinCounter_t index, int bits = 56, order ordering = kAcquire) const {
    return context().counter(index).read(bits, ccl::detail::has_acquire(ordering));
  }
  template <class Coop>
  CCL_DEVICE void waitCounter(Coop coop, ncclGinCounter_t index, uint64_t least, int bits = 56,
                              order ordering = kAcquire) const {
    reach<false>(coop, for_counter(index, least, bits, ordering), ccl::budget::unlimited());
  }
  template <class Coop>
  CCL_DEVICE ncclResult_t waitCounter(Coop coop, ncclGinCounter_t index, uint64_t least, int bits, order ordering,
                                      ccl::budget timeout) const {
    return reach<true>(coop, for_counter(index, least, bits, ordering), timeout);
  }
  CCL_DEVICE void resetCounter(ncclGinCounter_t index) const { context().counter(index).reset(); }

  /// A signal's shadow is a word of this rank for the user's own count. It lasts from kernel to kernel.
  CCL_DEVICE uint64_t* getSignalShadowPtr(ncclGinSignal_t index) const { return context().shadow(index); }
  CCL_DEVICE void increaseSignalShadow(ncclGinSignal_t index, uint64_t delta) const {
    ccl::arch::fetch_add_fenced(context().shadow(index), delta);
  }

  /// Waits until the signal has reached its shadow.
  template <class Coop>
  CCL_DEVICE void waitSignalMeetShadow(Coop coop, ncclGinSignal_t index, int bits = 64,
                                       order ordering = kAcquire) const {
    waitSignalMeetShadow(coop, index, bits, ordering, ccl::budget::unlimited());
  }
  template <class Coop>
  CCL_DEVICE ncclResult_t waitSignalMeetShadow(Coop coop, ncclGinSignal_t index, int bits, order ordering,
                                               ccl::budget timeout) const {
    coop.sync();
    return ccl::detail::wait_as_one<true>(
        coop, [&] { return for_signal(index, shadow_value(index), bits, ordering).run(context(), timeout); });
  }

  /// Waits until the signal is `leastDelta` past its shadow, and moves the shadow up to it. Every thread gets the old
  /// shadow and the gain, which is 0 if the wait fails.
  template <class Coop, class Uint>
  CCL_DEVICE void waitSignalFollowShadow(Coop coop, ncclGinSignal_t index, Uint leastDelta, Uint* before, Uint* delta,
                                         int bits = 64, order ordering = kAcquire) const {
    waitSignalFollowShadow(coop, index, leastDelta, before, delta, bits, ordering, ccl::budget::unlimited());
  }
  template <class Coop, class Uint>
  CCL_DEVICE ncclResult_t waitSignalFollowShadow(Coop coop, ncclGinSignal_t index, Uint leastDelta, Uint* before,
                                                 Uint* delta, int bits, order ordering, ccl::budget timeout) const {
    ccl::arch::line shadows = {};
    coop.sync();
    const ncclResult_t result = ccl::detail::wait_as_one<true>(coop, [&] {
      shadows.low = shadows.high = shadow_value(index);
      ccl::detail::tally_wait until = for_signal(index, shadows.low + leastDelta, bits, ordering);
      const ncclResult_t outcome = until.run(context(), timeout);
      if (outcome == ncclSuccess) ccl::arch::store_relaxed(context().shadow(index), shadows.high = until.seen);
      return outcome;
    });
    shadows = ncclCoopBcast(coop, shadows, 0, false);
    *before = static_cast<Uint>(ccl::detail::low_bits(shadows.low, bits));
    *delta = static_cast<Uint>(ccl::detail::low_bits(shadows.high - shadows.low, bits));
    return result;
  }

 private:
  CCL_DEVICE ccl::detail::gin_context context() const { return {comm, contextId}; }
  CCL_DEVICE ccl::detail::gin_route route(ncclTeam team, int peer) const { return {context(), team, peer}; }

  CCL_DEVICE uint64_t shadow_value(ncclGinSignal_t index) const {
    return ccl::arch::load_relaxed(context().shadow(index));
  }

  CCL_DEVICE ccl::detail::tally_wait for_signal(ncclGinSignal_t index, uint64_t least, int bits, order ordering) const {
    return {cclPrimitiveGinSignal, index, context().signal(index), least, bits, ccl::detail::has_acquire(ordering)};
  }
  CCL_DEVICE ccl::detail::tally_wait for_word(ncclWindow_t window, size_t offset, uint64_t least, int bits,
                                              order ordering) const {
    return {cclPrimitiveGinSignal,
            CCL_FAILURE_WINDOW_SIGNAL,
            ccl::detail::window_tally(window, offset),
            least,
            bits,
            ccl::detail::has_acquire(ordering)};
  }
  CCL_DEVICE ccl::detail::tally_wait for_counter(ncclGinCounter_t index, uint64_t least, int bits,
                                                 order ordering) const {
    return {cclPrimitiveGinCounter, index, context().counter(index), least, bits, ccl::detail::has_acquire(ordering)};
  }

  template <bool Timed, class Coop>
  CCL_DEVICE ncclResult_t reach(Coop coop, ccl::detail::tally_wait until, ccl::budget timeout) const {
    coop.sync();
    return ccl::detail::wait_as_one<Timed>(coop, [&] { return until.run(context(), timeout); });
  }

  /// Without a request, it waits for all that the context holds. Direct transfers are over when their call returns.
  template <bool Timed, class Coop>
  CCL_DEVICE ncclResult_t complete(Coop coop, const ncclGinRequest_t* request, order ordering,
                                   ccl::budget timeout) const {
    coop.sync();
    if (!context().has_proxy()) return ncclSuccess;
    return ccl::detail::wait_as_one<Timed>(coop, [&] {
      const ccl::detail::gin_queue queue({comm, request ? static_cast<uint32_t>(request->cclContext) : contextId});
      const ncclResult_t result =
          queue.drain(request ? request->cclLetters : queue.issued(), ccl::detail::gin_queue::stage::done, timeout);
      if (ccl::detail::has_acquire(ordering)) ccl::arch::fence_acquire();
      return result;
    });
  }
};

using ncclGin = ncclGin_BackendMask<NCCL_GIN_BACKEND_MASK_ALL>;

template <ncclNetDeviceType Backend>
using ncclGin_BackendOne = ncclGin_BackendMask<1u << Backend>;
