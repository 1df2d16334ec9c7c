// The steps of a stencil in one persistent kernel, with no barrier of all blocks.
#pragma once

#include <ccl_device/pair.hpp>
#include <ccl_device/stop.hpp>

namespace ccl::fused {

/// Runs `steps` steps over a ring of strips. Each block has one: those of member 0 in the order of their blocks, then
/// those of member 1, and so on.
///
/// A step reads one of two buffers and writes the other. `edges(step)` does the part of the strip that needs the two
/// neighbours' data, or that they need. It may read their edges of the step before, or write its own into their halos.
/// `interior(step)` does the rest, while the signals travel. The whole block calls both.
///
/// Callers:  every block of a one-dimensional grid, of the same size on each member of `team`, a part of the LSA team.
///           All must be resident together. `links` has two indices for each block.
/// Ordering: step 0 sees what the neighbours wrote before the call. After the call they are done with this strip.
/// Failure:  every thread gets the same result: ncclSuccess, or ncclRemoteError once the communicator is stopped. Too
///           few links stop it, and so does a wait of CCL_TIMEOUT_MS. A strip that is held up by an absent one further
///           on waits longer, so that the error names the right rank.
template <class Edges, class Interior>
CCL_DEVICE ncclResult_t iterate_strips(ncclCoopCta block, const ncclDevComm& comm, ncclTeam team, cclPairHandle links,
                                       size_t steps, Edges edges, Interior interior) {
  const uint32_t own = blockIdx.x, blocks = gridDim.x;
  if (static_cast<uint32_t>(links.count) < 2 * blocks) {
    stop(comm, ncclInvalidArgument, "{} strips need {} pairs, but have {}", blocks, 2 * blocks, links.count);
    return ncclRemoteError;
  }
  const int before = own > 0 ? team.rank : (team.rank + team.nRanks - 1) % team.nRanks;
  const int after = own + 1 < blocks ? team.rank : (team.rank + 1) % team.nRanks;
  // Index 2b carries signals to block b from the strip before it, and 2b + 1 from the one after it.
  const pair from_before(comm, team, links, 2 * own, before), from_after(comm, team, links, 2 * own + 1, after);
  const pair to_before(comm, team, links, 2 * ((own + blocks - 1) % blocks) + 1, before);
  const pair to_after(comm, team, links, 2 * ((own + 1) % blocks), after);

  const auto hear = [&](const pair& link, int member, size_t step) {
    // Only an absent strip's neighbours wait in step 0.
    ncclResult_t result = wait(block, link, patience_of(comm));
    if (result == ncclTimeout && step > 0) result = wait(block, link, patience_of(comm));
    if (result == ncclTimeout) {
      stop(comm, ncclTimeout, "step {} of a stencil waited for CCL_TIMEOUT_MS in vain for rank {}", step,
           ncclTeamRankToWorld(comm, team, member));
    }
    return result == ncclSuccess;
  };
  for (size_t step = 0;; ++step) {
    signal(block, to_before);
    signal(block, to_after);
    if (step > 0) interior(step - 1);
    if (!hear(from_before, before, step) || !hear(from_after, after, step)) return ncclRemoteError;
    if (step == steps) return ncclSuccess;
    edges(step);
  }
}

}  // namespace ccl::fused
