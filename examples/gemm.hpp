// A plain GEMM whose tiles go to their owners as soon as they are done.
#pragma once

#include <nccl_device.h>

#include <ccl_device/fused/scatter_tiles.hpp>

constexpr int kTile = 64, kTileDepth = 16, kGemmThreads = 256;

/// C is the sum over the ranks of a * b. Each rank owns `rows` of its rows. All are row-major, in whole tiles.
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
    __shared__ float left[kTileDepth][kTile + 4], right[kTileDepth][kTile];
    const size_t y = threadIdx.x / 16 * 4, x = threadIdx.x % 16 * 4;
    ccl::floats<4> sums[4] = {};
    for (size_t k = 0; k < depth; k += kTileDepth) {
      for (unsigned i = threadIdx.x; i < kTile * kTileDepth; i += kGemmThreads) {
        left[i % kTileDepth][i / kTileDepth] =
            a[(owner * rows + row_of(tile) + i / kTileDepth) * depth + k + i % kTileDepth];
        right[i / kTile][i % kTile] = b[(k + i / kTile) * columns + column_of(tile) + i % kTile];
      }
      __syncthreads();
      for (int step = 0; step < kTileDepth; ++step) {
        for (int i = 0; i < 16; ++i) sums[i / 4].at[i % 4] += left[step][y + i / 4] * right[step][x + i % 4];
      }
      __syncthreads();
    }
    for (int i = 0; i < 4; ++i) ccl::store_floats(to + (y + i) * stride + x, sums[i]);
  }
};

/// What each block's index needs for all of its tiles to be in flight.
inline size_t exchange_bytes(const Gemm& gemm, int ranks, int blocks) {
  return ccl::dda::share(gemm.tiles(), 0, blocks, 1).size() * ranks * kTile * kTile * sizeof(float);
}

/// `c` gets this rank's rows.
static __global__ void __launch_bounds__(kGemmThreads, 2)
    gemm_reduce_scatter(ncclDevComm comm, cclExchangeHandle exchange, Gemm gemm, float* c) {
  const auto compute = [&](int owner, size_t tile, float* to) { gemm.multiply(owner, tile, to, kTile); };
  const auto add_up = [&](size_t tile, auto parts) {
    for (unsigned i = threadIdx.x * 4; i < kTile * kTile; i += kGemmThreads * 4) {
      ccl::floats<4> total = ccl::load_floats<4>(parts[0] + i);
      for (int rank = 1; rank < parts.size(); ++rank) {
        const ccl::floats<4> part = ccl::load_floats<4>(parts[rank] + i);
        for (int j = 0; j < 4; ++j) total.at[j] += part.at[j];
      }
      ccl::store_floats(c + (gemm.row_of(tile) + i / kTile) * gemm.columns + gemm.column_of(tile) + i % kTile, total);
    }
  };
  ccl::fused::reduce_scatter_tiles<float>(ncclCoopCta{}, comm, exchange, blockIdx.x,
                                          ccl::dda::share(gemm.tiles(), blockIdx.x, gridDim.x, 1),
                                          size_t{kTile} * kTile, compute, add_up);
}
