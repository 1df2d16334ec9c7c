// Addresses in windows.
//
// Callers:  any thread. Each call is a load or two that the compiler can hoist out of a loop.
// Ordering: none. Put a barrier between one rank's writes and another's reads.
// Failure:  with CCL_CHECKED, a bad peer or offset prints its limit and traps.
#pragma once

#include <ccl_host/layout.h>

#include <ccl_device/arch/memory.hpp>
#include <ccl_device/check.hpp>
#include <ccl_device/team.hpp>

namespace ccl::detail {

CCL_DEVICE void check_window([[maybe_unused]] ncclWindow_t window) {
  if constexpr (kChecked) {
    if (window != nullptr) return;
    printf("ccl: block %u, thread %u: the window is null; did its registration fail?\n",
           static_cast<unsigned>(blockIdx.x), static_cast<unsigned>(threadIdx.x));
    arch::trap();
  }
}

/// With CCL_CHECKED, requires that `lsa_peer` exists and that its part of the window holds the range.
CCL_DEVICE void check_range([[maybe_unused]] ncclWindow_t window, [[maybe_unused]] int lsa_peer,
                            [[maybe_unused]] size_t offset, [[maybe_unused]] size_t bytes) {
  if constexpr (kChecked) {
    check_window(window);
    check_below("an LSA peer", lsa_peer, window->lsaSize);
    const size_t size = window->parts[lsa_peer].size;
    if (offset <= size && bytes <= size - offset) return;
    printf("ccl: block %u, thread %u: %llu bytes at offset %llu run past LSA rank %d's window of %llu bytes\n",
           static_cast<unsigned>(blockIdx.x), static_cast<unsigned>(threadIdx.x),
           static_cast<unsigned long long>(bytes), static_cast<unsigned long long>(offset), lsa_peer,
           static_cast<unsigned long long>(size));
    arch::trap();
  }
}

/// The LSA rank of member `peer` of `team`. It is out of range if that member is outside the LSA team.
CCL_DEVICE int lsa_rank_of(ncclWindow_t window, ncclTeam team, int peer) {
  check_window(window);
  check_below("a team's peer", peer, team.nRanks);
  return arch::load_constant(&window->lsaRank) + distance_to(team, peer);
}

}  // namespace ccl::detail

/// The caller's own bytes.
CCL_DEVICE void* ncclGetLocalPointer(ncclWindow_t window, size_t offset) {
  ccl::detail::check_window(window);
  if constexpr (ccl::detail::kChecked) ccl::detail::check_range(window, window->lsaRank, offset, 0);
  return ccl::arch::in_global_memory(ccl::arch::load_constant(&window->local)) + offset;
}

/// The bytes of a member of the LSA team, the caller included.
CCL_DEVICE void* ncclGetLsaPointer(ncclWindow_t window, size_t offset, int lsaPeer) {
  ccl::detail::check_range(window, lsaPeer, offset, 0);
  return ccl::arch::in_global_memory(ccl::arch::load_constant(&window->parts[lsaPeer].base)) + offset;
}

namespace ccl::detail {

CCL_DEVICE void* lsa_pointer_or_null(ncclWindow_t window, size_t offset, int lsa_peer) {
  if (lsa_peer < 0 || lsa_peer >= arch::load_constant(&window->lsaSize)) return nullptr;
  return ncclGetLsaPointer(window, offset, lsa_peer);
}

}  // namespace ccl::detail

/// The bytes of a world rank, or of a member of `team`. Null if that rank is outside the LSA team.
CCL_DEVICE void* ncclGetPeerPointer(ncclWindow_t window, size_t offset, int peer) {
  ccl::detail::check_window(window);
  if constexpr (ccl::detail::kChecked) ccl::detail::check_below("a peer's world rank", peer, window->nRanks);
  return ccl::detail::lsa_pointer_or_null(window, offset, peer - ccl::arch::load_constant(&window->lsaFirst));
}
CCL_DEVICE void* ncclGetPeerPointer(ncclWindow_t window, size_t offset, ncclTeam team, int peer) {
  return ccl::detail::lsa_pointer_or_null(window, offset, ccl::detail::lsa_rank_of(window, team, peer));
}

/// The multicast address of the bytes. Null while `multimemSupport` is false, which it is on every machine.
CCL_DEVICE void* ncclGetMultimemPointer(ncclWindow_t, size_t offset, ncclMultimemHandle multimem) {
  return multimem.mcBasePtr == nullptr ? nullptr : static_cast<char*>(multimem.mcBasePtr) + offset;
}
CCL_DEVICE void* ncclGetLsaMultimemPointer(ncclWindow_t window, size_t offset, const ncclDevComm& comm) {
  return ncclGetMultimemPointer(window, offset, comm.lsaMultimem);
}
