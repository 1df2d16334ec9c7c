// A reduce-scatter that runs inside the computation of its input, such as a GEMM.
#pragma once

#include <ccl_device/dda/reduce.hpp>
#include <ccl_device/exchange.hpp>

namespace ccl::fused {

/// Every member computes a part of every tile, and the tile's owner sums them. A part leaves as soon as it is done, and
/// a member does its own tiles last, while the others' travel.
///
/// `compute(int owner, size_t tile, T* to)` writes the `size` elements of this member's part of `owner`'s `tile`.
/// `use(size_t tile, parts)` gets all members' parts of one of this member's tiles, in order, as a list for
/// dda::reduce. The whole coop calls both, for each of `tiles`, so they may synchronize.
///
/// The exchange needs an inbox, and as large an outbox, of `members * size * sizeof(T)` bytes for each tile that is to
/// be in flight. If that is fewer than all, there are several rounds.
///
/// Callers:  the only coop on the exchange's `index`, with the same `size` and as many tiles on every member.
/// Ordering: `use` sees what each `compute` wrote to `to`. A call that succeeds ends with a sync of the coop.
/// Failure:  as for exchange_session::receive. An exchange without room for one tile stops the communicator.
template <class T, class Coop, class Compute, class Use>
CCL_DEVICE ncclResult_t reduce_scatter_tiles(Coop coop, const ncclDevComm& comm, const cclExchangeHandle& handle,
                                             uint32_t index, dda::range tiles, size_t size, Compute compute, Use use) {
  const ncclTeam team = handle.team;
  const size_t bytes = size * sizeof(T);
  const size_t room = handle.usesGin && handle.outboxBytes < handle.inboxBytes ? handle.outboxBytes : handle.inboxBytes;
  const size_t at_once = size == 0 ? 0 : room / bytes / team.nRanks;
  if (at_once == 0) {
    stop(comm, ncclInvalidArgument, "a tile has {} bytes from each of {} members, but its exchange has room for {}",
         bytes, team.nRanks, room);
    return ncclRemoteError;
  }
  const auto tag = static_cast<uint32_t>(bytes * 0x9e3779b1 + tiles.size());
  exchange_session<Coop> exchange(coop, comm, handle, index, {"a reduce-scatter of tiles", tag});
  size_t first = tiles.begin;
  do {
    const size_t count = tiles.end - first < at_once ? tiles.end - first : at_once;
    const auto at = [&](size_t i, int member) { return (i * team.nRanks + member) * bytes; };
    if (!exchange.begin()) return ncclRemoteError;
    // The last step is this member's own. One loop takes all, so that `compute` is compiled once.
    for (int step = 1; step <= team.nRanks; ++step) {
      const int owner = (team.rank + step) % team.nRanks;
      const bool is_own = owner == team.rank;
      if (is_own) exchange.send();
      for (size_t i = 0; i < count; ++i) {
        char* to = is_own ? exchange.inbox() + at(i, owner) : exchange.place(owner, at(i, team.rank), at(i, owner));
        compute(owner, first + i, reinterpret_cast<T*>(to));
        exchange.post(owner, at(i, team.rank), at(i, owner), bytes);
      }
    }
    if (const ncclResult_t result = exchange.receive(); result != ncclSuccess) return result;
    for (size_t i = 0; i < count; ++i) {
      use(first + i, dda::strided(reinterpret_cast<const T*>(exchange.inbox() + at(i, 0)), team.nRanks, size));
    }
    first += count;
  } while (first < tiles.end);
  coop.sync();
  return ncclSuccess;
}

}  // namespace ccl::fused
