// Heat on a torus, in one kernel for all steps. Each rank has a band of rows, and each block a strip of that.
#pragma once

#include <nccl_device.h>

#include <ccl_device/fused/strips.hpp>
#include <vector>

/// Two buffers, each with a band's `rows` between two halo rows. A strip has two rows or more.
struct Band {
  ncclSymPtr<float> cells;
  unsigned rows, width;

  __host__ __device__ size_t row_at(size_t step, unsigned row) const { return (step % 2 * (rows + 2) + row) * width; }

  /// The block's rows, of those from 1 to `rows`.
  __device__ unsigned first() const { return 1 + blockIdx.x * rows / gridDim.x; }
  __device__ unsigned last() const { return (blockIdx.x + 1) * rows / gridDim.x; }

  /// Takes `count` rows through `step`, and stores them at `halo` too unless that is null.
  __device__ void update(size_t step, unsigned row, unsigned count, float* halo = nullptr) const {
    const float* __restrict__ above = cells.localPtr() + row_at(step, row - 1);
    float* __restrict__ next = cells.localPtr() + row_at(step + 1, row);
    for (unsigned i = threadIdx.x; i < count * width; i += blockDim.x) {
      const unsigned x = i % width, start = width + i - x;
      const float sides = above[start + (x > 0 ? x : width) - 1] + above[start + (x + 1 < width ? x + 1 : 0)];
      const float value = (sides + (above[i] + above[i + 2 * width])) / 4;
      next[i] = value;
      if (halo != nullptr) halo[i] = value;
    }
  }
};

static __global__ void __launch_bounds__(512, 2)
    diffuse(ncclDevComm comm, cclPairHandle links, Band band, size_t steps) {
  const ncclTeam team = ncclTeamLsa(comm);
  float* const before = band.cells.lsaPtr((team.rank + team.nRanks - 1) % team.nRanks);
  float* const after = band.cells.lsaPtr((team.rank + 1) % team.nRanks);
  const auto edges = [&](size_t step) {
    band.update(step, band.first(), 1, band.first() == 1 ? before + band.row_at(step + 1, band.rows + 1) : nullptr);
    band.update(step, band.last(), 1, band.last() == band.rows ? after + band.row_at(step + 1, 0) : nullptr);
  };
  const auto interior = [&](size_t step) { band.update(step, band.first() + 1, band.last() - band.first() - 1); };
  ccl::fused::iterate_strips(ncclCoopCta{}, comm, team, links, steps, edges, interior);
}

/// The same on the host, for a whole torus.
inline void diffuse_on_host(std::vector<float>& torus, size_t width, size_t steps) {
  const size_t size = torus.size();
  for (size_t step = 0; step < steps; ++step) {
    const std::vector<float> old = torus;
    for (size_t i = 0; i < size; ++i) {
      const size_t start = i - i % width;
      const float sides = old[start + (i + width - 1) % width] + old[start + (i + 1) % width];
      torus[i] = (sides + (old[(i + size - width) % size] + old[(i + width) % size])) / 4;
    }
  }
}

/// Both buffers of a rank's band, with its part of `torus` in the first.
inline std::vector<float> band_of(const std::vector<float>& torus, size_t rank, size_t rows, size_t width) {
  std::vector<float> cells(2 * (rows + 2) * width);
  for (size_t i = 0; i < cells.size() / 2; ++i)
    cells[i] = torus[(rank * rows * width + torus.size() - width + i) % torus.size()];
  return cells;
}
