// A plain GEMM whose tiles go to their owners as soon as they are done.
#pragma once

#include <nccl_device.h>

#include <ccl_device/fused/scatter_tiles.hpp>

constexpr int kTile = 64, kTileDepth = 16, kGemmThreads = 256;

/// C is the sum over the ranks of a * b. Each rank owns `rows` of its rows. All are row-major, in whole tiles,
/// and aligned to 16 bytes.
struct Gemm {
  const float* a;
  const float* b;
  size_t rows, columns, depth;

  /// Of one owner.
  __host__ __device__ size_t tiles() const { return rows / kTile * (columns / kTile); }
  __device__ size_t row_of(size_t tile) const { return tile / (columns / kTile) * kTile; }
  __device__ size_t column_of(size_t tile) const { return tile % (columns / kTile) * kTile; }

  /// This rank's part of one of `owner`'s tiles, into rows that are `stride` apart. A thread has 4 x 4 of it.
  __device__ void multiply(int owner, size_t tile, float* to, size_t stride) const {
    __shared__ __align__(16) float left[kTileDepth][kTile + 4], right[kTileDepth][kTile];
    const unsigned y = threadIdx.x / 16 * 4, x = threadIdx.x % 16 * 4;
    // In each step a thread fetches four of a row of a, and four of a row of b.
    const unsigned a_row = threadIdx.x / 4, a_column = threadIdx.x % 4 * 4, b_row = threadIdx.x / 16;
    const float* from_a = a + (owner * rows + row_of(tile) + a_row) * depth + a_column;
    const float* from_b = b + b_row * columns + column_of(tile) + x;
    ccl::floats<4> sums[4] = {};
    for (size_t k = 0; k < depth; k += kTileDepth) {
      const ccl::floats<4> of_a = ccl::load_floats<4>(from_a + k), of_b = ccl::load_floats<4>(from_b + k * columns);
      for (int i = 0; i < 4; ++i) left[a_column + i][a_row] = of_a.at[i];
      ccl::store_floats(&right[b_row][x], of_b);
      __syncthreads();
      for (int step = 0; step < kTileDepth; ++step) {
        for (int i = 0; i < 16; ++i) sums[i / 4].at[i % 4] += left[step][y + i / 4] * right[step][x + i % 4];
      }
      __syncthreads();
    }
    for (int i = 0; i < 4; ++i) ccl::store_floats(to + (y + i) * stride + x, sums[i]);
  }
};

/// What each block's index needs to have two tiles for each rank in flight. More would only crowd the caches.
inline size_t exchange_bytes(int ranks) { return 2 * sizeof(float) * ranks * kTile * kTile; }

/// `c` gets this rank's rows.
static __global__ void __launch_bounds__(kGemmThreads, 2)
    gemm_reduce_scatter(ncclDevComm comm, cclExchangeHandle exchange, Gemm gemm, float* c) {
  const auto compute = [&](int owner, size_t tile, float* to) { gemm.multiply(owner, tile, to, kTile); };
  const auto add_up = [&](size_t tile, auto parts) {
    // A thread adds up the 4 x 4 that it would compute, with all of a part's loads in flight together.
    const size_t y = threadIdx.x / 16 * 4, x = threadIdx.x % 16 * 4;
    ccl::floats<4> totals[4] = {};
#pragma unroll 2
    for (int rank = 0; rank < parts.size(); ++rank) {
      for (int i = 0; i < 4; ++i) {
        const ccl::floats<4> part = ccl::load_floats<4>(parts[rank] + (y + i) * kTile + x);
        for (int j = 0; j < 4; ++j) totals[i].at[j] += part.at[j];
      }
    }
    float* corner = c + gemm.row_of(tile) * gemm.columns + gemm.column_of(tile);
    for (int i = 0; i < 4; ++i) ccl::store_floats(corner + (y + i) * gemm.columns + x, totals[i]);
  };
  ccl::fused::reduce_scatter_tiles<float>(ncclCoopCta{}, comm, exchange, blockIdx.x,
                                          ccl::dda::share(gemm.tiles(), blockIdx.x, gridDim.x, 1),
                                          size_t{kTile} * kTile, compute, add_up);
}
