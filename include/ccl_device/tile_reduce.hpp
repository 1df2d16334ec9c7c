// A reduction over a tile's lanes whose bits are the same on every backend, unlike those of sum.hpp.
#pragma once

#include <ccl_device/coop.hpp>
#include <ccl_device/numeric_ops.hpp>

namespace ccl {

/// The reduction of `value` over the tile, in every lane.
///
/// Callers:  all lanes of the tile.
/// Ordering: none.
/// Bits:     neighbours are joined first, then neighbouring pairs, and so on. `op` must be commutative.
template <int N, class Op = sum>
CCL_DEVICE float tile_reduce(ncclCoopTile<N> tile, float value, Op op = {}) {
  const ncclCoopMask_t lanes = tile.laneMask();
  CCL_UNROLL
  for (int distance = 1; distance < N; distance *= 2) {
    const uint32_t other = arch::wave_shuffle(lanes, detail::bit_cast<uint32_t>(value), arch::lane_id() ^ distance);
    value = op(value, detail::bit_cast<float>(other));
  }
  return value;
}

}  // namespace ccl
