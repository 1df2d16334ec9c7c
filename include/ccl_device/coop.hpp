// Coops: the threads that make one call together.
//
// A coop is any value with `int thread_rank()`, `int size()`, `int num_threads()` and `void sync()`; `sync` meets its
// threads and orders their memory accesses. All of its threads make a call that takes it, with equal arguments.
// The coops here also have `bool sync_or(bool)`, a sync that votes, which spares waits a trip through memory.
#pragma once

#include <ccl_device/arch/span.hpp>
#include <ccl_device/arch/wave.hpp>
#include <ccl_device/check.hpp>
#include <type_traits>

using ncclCoopMask_t = ccl::arch::lane_mask;

/// The block, along x.
struct CCL_ABI ncclCoopCta {
  CCL_DEVICE int thread_rank() const { return static_cast<int>(threadIdx.x); }
  CCL_DEVICE int size() const { return static_cast<int>(blockDim.x); }
  CCL_DEVICE int num_threads() const { return size(); }
  CCL_DEVICE void sync() const { __syncthreads(); }
  CCL_DEVICE bool sync_or(bool predicate) const { return __syncthreads_or(predicate) != 0; }
};

/// An aligned run of N lanes. N is a power of two, and at most the wave size.
template <int N>
struct CCL_ABI ncclCoopTile {
  static_assert(N > 0 && (N & (N - 1)) == 0, "A tile's size must be a power of two.");
  static_assert(N <= 8 * sizeof(ncclCoopMask_t), "A tile cannot be wider than a wave; use ncclCoopWarpSpan.");

  CCL_DEVICE int thread_rank() const { return N == 1 ? 0 : ccl::arch::lane_id() % N; }
  CCL_DEVICE constexpr int size() const { return N; }
  CCL_DEVICE constexpr int num_threads() const { return N; }
  CCL_DEVICE ncclCoopMask_t laneMask() const {
    ccl::detail::check_below("the last lane of a tile", N - 1, ccl::arch::wave_size());
    return ccl::arch::lane_run(ccl::arch::lane_id() & -N, N);
  }
  CCL_DEVICE void sync() const {
    if constexpr (N > 1) ccl::arch::wave_sync(laneMask());
  }
  CCL_DEVICE bool sync_or(bool predicate) const {
    return N == 1 ? predicate : ccl::arch::wave_sync_or(laneMask(), predicate);
  }
};

using ncclCoopThread = ncclCoopTile<1>;

/// One wave: 32 or 64 lanes, or what is left of the block. The type is the same at either width.
struct CCL_ABI ncclCoopWarp {
  CCL_DEVICE int thread_rank() const { return ccl::arch::lane_id(); }
  CCL_DEVICE int size() const { return ccl::arch::wave_threads(); }
  CCL_DEVICE int num_threads() const { return size(); }
  CCL_DEVICE ncclCoopMask_t laneMask() const { return ccl::arch::whole_wave(); }
  CCL_DEVICE void sync() const { ccl::arch::wave_sync(laneMask()); }
  CCL_DEVICE bool sync_or(bool predicate) const { return ccl::arch::wave_sync_or(laneMask(), predicate); }
};

/// The lanes of the caller's wave that are in a mask, numbered upwards.
struct CCL_ABI ncclCoopLanes {
  ncclCoopMask_t lmask;

  CCL_DEVICE ncclCoopLanes(ncclCoopMask_t mask = ~ncclCoopMask_t{0})  // NOLINT(google-explicit-constructor)
      : lmask(mask & ccl::arch::whole_wave()) {}

  CCL_DEVICE int thread_rank() const {
    return ccl::arch::count_lanes(lmask & ((ncclCoopMask_t{1} << ccl::arch::lane_id()) - 1));
  }
  CCL_DEVICE int size() const { return ccl::arch::count_lanes(lmask); }
  CCL_DEVICE int num_threads() const { return size(); }
  CCL_DEVICE ncclCoopMask_t laneMask() const { return lmask; }
  CCL_DEVICE void sync() const { ccl::arch::wave_sync(lmask); }
  CCL_DEVICE bool sync_or(bool predicate) const { return ccl::arch::wave_sync_or(lmask, predicate); }
};

/// Adjacent waves, as far as the block has them. Spans that are in use at one time need distinct ids, from 0 to 14.
struct CCL_ABI ncclCoopWarpSpan {
  int warp0;
  int nWarps;
  int id;

  CCL_DEVICE ncclCoopWarpSpan(int first_warp, int warps, int span_id) : warp0(first_warp), nWarps(warps), id(span_id) {
    ccl::detail::check_below("a warp span's id", span_id, 15);
  }

  CCL_DEVICE int thread_rank() const { return ccl::arch::thread_in_block() - warp0 * ccl::arch::wave_size(); }
  CCL_DEVICE int size() const {
    const int whole = nWarps * ccl::arch::wave_size();
    const int rest = ccl::arch::block_threads() - warp0 * ccl::arch::wave_size();
    return whole < rest ? whole : rest;
  }
  CCL_DEVICE int num_threads() const { return size(); }
  CCL_DEVICE void sync() const { sync_or(false); }
  CCL_DEVICE bool sync_or(bool predicate) const {
    const int waves = (size() + ccl::arch::wave_size() - 1) / ccl::arch::wave_size();
    return ccl::arch::span_sync_or(warp0, waves, id, predicate);
  }
};

namespace ccl::detail {

template <class Coop, class = void>
constexpr bool kVotes = false;
template <class Coop>
constexpr bool kVotes<Coop, std::void_t<decltype(&Coop::sync_or)>> = true;

template <class Coop, class = void>
constexpr bool kHasLaneMask = false;
template <class Coop>
constexpr bool kHasLaneMask<Coop, std::void_t<decltype(&Coop::laneMask)>> = true;

}  // namespace ccl::detail

/// The coop's lanes in the caller's wave. A coop without `laneMask()` is taken to be consecutive threads of a block.
template <class Coop>
CCL_DEVICE ncclCoopMask_t ncclCoopGetLaneMask(Coop coop) {
  if constexpr (ccl::detail::kHasLaneMask<Coop>) {
    return coop.laneMask();
  } else {
    const int begin = ccl::arch::lane_id() - static_cast<int>(coop.thread_rank());
    const int end = begin + static_cast<int>(coop.size());
    const int first = begin > 0 ? begin : 0;
    return ccl::arch::lane_run(first, (end < ccl::arch::wave_size() ? end : ccl::arch::wave_size()) - first);
  }
}

/// Holds any coop of up to 16 bytes, so that a function need not be a template. Its calls are indirect.
class CCL_ABI ncclCoopAny {
 public:
  template <class Coop>
  CCL_DEVICE ncclCoopAny(Coop coop) : call_(&call<Coop>) {  // NOLINT(google-explicit-constructor)
    static_assert(sizeof(Coop) <= sizeof(storage_) && std::is_trivially_copyable_v<Coop>,
                  "ncclCoopAny holds a trivially copyable coop of up to 16 bytes.");
    __builtin_memcpy(storage_, &coop, sizeof(coop));
  }

  CCL_DEVICE int thread_rank() const { return static_cast<int>(call_(*this, member::thread_rank)); }
  CCL_DEVICE int size() const { return static_cast<int>(call_(*this, member::size)); }
  CCL_DEVICE int num_threads() const { return size(); }
  CCL_DEVICE ncclCoopMask_t laneMask() const { return call_(*this, member::lane_mask); }
  CCL_DEVICE void sync() const { call_(*this, member::sync); }

 private:
  enum class member { thread_rank, size, lane_mask, sync };

  template <class Coop>
  __device__ static ncclCoopMask_t call(ncclCoopAny self, member which) {
    Coop& coop = *reinterpret_cast<Coop*>(self.storage_);
    if (which == member::thread_rank) return coop.thread_rank();
    if (which == member::size) return coop.size();
    if (which == member::lane_mask) return ncclCoopGetLaneMask(coop);
    coop.sync();
    return 0;
  }

  alignas(16) unsigned char storage_[16] = {};
  ncclCoopMask_t (*call_)(ncclCoopAny, member);
};

namespace ccl::detail {
template <class Coop>
constexpr bool kWithinWave = kHasLaneMask<Coop> && !std::is_same_v<Coop, ncclCoopAny>;
}  // namespace ccl::detail

/// Whether the type alone says that the coop is one thread, or that it lies within one wave.
template <class Coop>
CCL_HOST_DEVICE constexpr bool ncclCoopIsThread(const Coop&) {
  return std::is_same_v<Coop, ncclCoopThread>;
}
template <class Coop>
CCL_HOST_DEVICE constexpr bool ncclCoopWithinWarp(const Coop&) {
  return ccl::detail::kWithinWave<Coop>;
}

/// The lanes that happen to be executing with the caller. On cpu that is the caller alone.
CCL_DEVICE ncclCoopLanes ncclCoopCoalesced() { return {ccl::arch::active_lanes()}; }

/// The part of `coop` that lies in the caller's wave.
template <class Coop>
CCL_DEVICE ncclCoopLanes ncclCoopCoalesced(Coop coop) {
  return {ncclCoopGetLaneMask(coop)};
}
