// The examples' GEMM and stencil, beside the same computation followed by ccl's reduce-scatter, or its sends and
// receives.
#include <deque>

#include "examples/gemm.hpp"
#include "examples/stencil.hpp"
#include "fused.hpp"
#include "fused_data.hpp"

namespace bench {
namespace {

constexpr int kBlocksOfAllRanks = 256, kStencilThreads = 512;

/// A devComm for each rank with one resource.
template <class Handle>
class resourced {
 public:
  std::vector<Handle> handles;
  std::vector<ncclDevComm> dev_comms;

  template <class Ask>
  resourced(const ranks& job, Ask ask) : handles(job.size()), dev_comms(job.size()), job_(job) {
    job.at_once([&](const rank& self) {
      ncclDevResourceRequirements node;
      BENCH_CHECK(ask(self.comm, &handles[self.index], &node));
      ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
      requirements.resourceRequirementsList = &node;
      BENCH_CHECK(ncclDevCommCreate(self.comm, &requirements, &dev_comms[self.index]));
    });
  }
  ~resourced() {
    for (int i = 0; i < job_.size(); ++i) BENCH_CHECK(ncclDevCommDestroy(job_[i].comm, &dev_comms[i]));
  }
  resourced(const resourced&) = delete;
  resourced& operator=(const resourced&) = delete;

 private:
  const ranks& job_;
};

__global__ void fill(float* values, size_t count, uint32_t seed) {
  sweep(count, [&](size_t i) { values[i] = value_of(seed, i); });
}

__global__ void __launch_bounds__(kGemmThreads, 2) multiply_alone(Gemm gemm, int ranks, float* partial) {
  const ccl::dda::range tiles = ccl::dda::share(gemm.tiles(), blockIdx.x, gridDim.x, 1);
  for (int owner = 0; owner < ranks; ++owner) {
    for (size_t tile = tiles.begin; tile < tiles.end; ++tile) {
      float* corner = partial + (owner * gemm.rows + gemm.row_of(tile)) * gemm.columns + gemm.column_of(tile);
      gemm.multiply(owner, tile, corner, gemm.columns);
    }
  }
}

// Rank r's factors have the seeds 2r and 2r + 1.
__global__ void check_product(Gemm gemm, int rank, int ranks, const float* c, unsigned* errors) {
  sweep(gemm.rows * gemm.columns, [&](size_t i) {
    float expected = 0;
    for (int peer = 0; peer < ranks; ++peer) {
      for (size_t k = 0; k < gemm.depth; ++k) {
        expected += value_of(2 * peer, (rank * gemm.rows + i / gemm.columns) * gemm.depth + k) *
                    value_of(2 * peer + 1, k * gemm.columns + i % gemm.columns);
      }
    }
    if (c[i] != expected) atomicAdd(errors, 1U);
  });
}

cell measure_gemm(const ranks& job, const Gemm& shape, const options& chosen) {
  const int ranks = job.size();
  const auto blocks = static_cast<int>(std::min<size_t>(shape.tiles(), kBlocksOfAllRanks / ranks));
  const size_t own = shape.rows * shape.columns, bytes = exchange_bytes(ranks);
  const auto gemm_of = [&](const rank& self) {
    return Gemm{buffer_of<float>(self, 0), buffer_of<float>(self, 1), shape.rows, shape.columns, shape.depth};
  };
  const auto multiply = [&](const rank& self) {
    multiply_alone<<<blocks, kGemmThreads, 0, self.stream>>>(gemm_of(self), ranks, buffer_of<float>(self, 2));
  };
  const auto prepare = [&](const rank& self) {
    const size_t counts[] = {ranks * shape.rows * shape.depth, shape.depth * shape.columns, 0, own};
    for (const int i : {0, 1, 3}) {
      fill<<<kSweepBlocks, kSweepThreads, 0, self.stream>>>(buffer_of<float>(self, i), counts[i], 2 * self.index + i);
    }
  };
  const auto check = [&](const rank& self) {
    check_product<<<kSweepBlocks, kSweepThreads, 0, self.stream>>>(shape, self.index, ranks, buffer_of<float>(self, 3),
                                                                   self.errors);
  };
  const trial gemm = {"GEMM", chosen.quick ? 1 : 10, prepare, check};
  job.each(multiply);
  const timing unfused = gemm.time(job, chosen, [&](const rank& self) {
    multiply(self);
    BENCH_CHECK(ncclReduceScatter(buffer_of<float>(self, 2), buffer_of<float>(self, 3), own, ncclFloat, ncclSum,
                                  self.comm, self.stream));
  });
  const resourced<cclExchangeHandle> exchange(job, [&](ncclComm_t comm, auto* handle, auto* node) {
    return cclExchangeCreateRequirement(comm, ncclTeamLsa(comm), blocks, bytes, 0, handle, node);
  });
  const timing fused = gemm.time(job, chosen, [&](const rank& self) {
    gemm_reduce_scatter<<<blocks, kGemmThreads, 0, self.stream>>>(
        exchange.dev_comms[self.index], exchange.handles[self.index], gemm_of(self), buffer_of<float>(self, 3));
  });
  return {"", fused, unfused, 0};
}

__global__ void step_alone(Band band, size_t step) { band.update(step, band.first(), band.last() - band.first() + 1); }

__global__ void count_differences(const float* found, const float* expected, size_t count, unsigned* errors) {
  sweep(count, [&](size_t i) {
    if (found[i] != expected[i]) atomicAdd(errors, 1U);
  });
}

void trade_halos(const rank& self, int ranks, const Band& band, size_t step) {
  const int before = (self.index + ranks - 1) % ranks, after = (self.index + 1) % ranks;
  const auto row = [&](unsigned index) { return buffer_of<float>(self, 0) + band.row_at(step, index); };
  BENCH_CHECK(ncclGroupStart());
  BENCH_CHECK(ncclSend(row(1), band.width, ncclFloat, before, self.comm, self.stream));
  BENCH_CHECK(ncclSend(row(band.rows), band.width, ncclFloat, after, self.comm, self.stream));
  BENCH_CHECK(ncclRecv(row(band.rows + 1), band.width, ncclFloat, after, self.comm, self.stream));
  BENCH_CHECK(ncclRecv(row(0), band.width, ncclFloat, before, self.comm, self.stream));
  BENCH_CHECK(ncclGroupEnd());
}

/// The time is that of all steps.
cell measure_stencil(const ranks& job, unsigned rows, unsigned width, const options& chosen) {
  const size_t steps = chosen.quick ? 4 : 100, count = size_t{rows + 2} * width;
  const auto blocks = static_cast<int>(std::min<unsigned>(rows / 2, kBlocksOfAllRanks / job.size()));
  std::vector<float> start(size_t{rows} * width * job.size());
  for (size_t i = 0; i < start.size(); ++i) start[i] = value_of(0, i);
  std::vector<float> end = start;
  diffuse_on_host(end, width, steps);
  std::deque<device_array<float>> first, last;
  job.each([&](const rank& self) {
    first.emplace_back(band_of(start, self.index, rows, width));
    last.emplace_back(band_of(end, self.index, rows, width));
  });

  const auto band = [&](const rank& self) { return Band{ncclSymPtr<float>(self.buffers[0].window), rows, width}; };
  const auto prepare = [&](const rank& self) {
    BENCH_CHECK(hipMemcpyAsync(buffer_of<float>(self, 0), first[self.index].get(), 2 * count * sizeof(float),
                               hipMemcpyDeviceToDevice, self.stream));
  };
  const auto check = [&](const rank& self) {
    count_differences<<<kSweepBlocks, kSweepThreads, 0, self.stream>>>(buffer_of<float>(self, 0),
                                                                       last[self.index].get(), count, self.errors);
  };
  const trial stencil = {"stencil", 1, prepare, check};
  job.each([&](const rank& self) { step_alone<<<blocks, kStencilThreads, 0, self.stream>>>(band(self), 0); });
  const timing unfused = stencil.time(job, chosen, [&](const rank& self) {
    for (size_t step = 0; step < steps; ++step) {
      step_alone<<<blocks, kStencilThreads, 0, self.stream>>>(band(self), step);
      trade_halos(self, job.size(), band(self), step + 1);
    }
  });
  const resourced<cclPairHandle> links(job, [&](ncclComm_t comm, auto* handle, auto* node) {
    return cclPairCreateRequirement(ncclTeamLsa(comm), 2 * blocks, handle, node);
  });
  const timing fused = stencil.time(job, chosen, [&](const rank& self) {
    diffuse<<<blocks, kStencilThreads, 0, self.stream>>>(links.dev_comms[self.index], links.handles[self.index],
                                                         band(self), steps);
  });
  return {"", fused, unfused, 0};
}

}  // namespace

void plan_loops(std::vector<fused_plan>& plans, int ranks, const options& chosen) {
  const std::string lead = std::to_string(ranks) + " ranks, ";
  const std::vector<size_t> sides = chosen.quick ? std::vector<size_t>{64} : std::vector<size_t>{1024, 2048};
  for (const size_t side : sides) {
    const Gemm shape = {nullptr, nullptr, std::max<size_t>(side / ranks, kTile), side, chosen.quick ? 16U : 256U};
    const size_t height = shape.rows * ranks;
    plans.push_back(
        {lead + "GEMM, " + std::to_string(height) + " x " + std::to_string(side) + " x " + std::to_string(shape.depth),
         ranks, height * side * sizeof(float),
         [=](const bench::ranks& job) { return measure_gemm(job, shape, chosen); }});
  }
  for (const size_t side : sides) {
    const auto rows = static_cast<unsigned>(chosen.quick ? 4 : side / ranks), width = static_cast<unsigned>(side);
    plans.push_back({lead + "stencil, " + std::to_string(rows * ranks) + " x " + std::to_string(width), ranks,
                     2 * sizeof(float) * (rows + 2) * width,
                     [=](const bench::ranks& job) { return measure_stencil(job, rows, width, chosen); }});
  }
}

}  // namespace bench
