// The end of a tensor-parallel layer in three ways, from three launches to one. docs/tutorial.md walks through it.
// The ranks are one LSA team.
//
//   $ rms_norm [ranks]
//   4 ranks: all three ways agree
#include <ccl_host/fused.h>

#include <ccl_device/fused/rms_norm.hpp>
#include <ccl_device/sum.hpp>
#include <cmath>
#include <numeric>

#include "launch.hpp"

constexpr size_t kTokens = 6, kHidden = 1024, kCount = kTokens * kHidden;
constexpr int kBlocks = 3, kThreads = 128;
constexpr float kEps = 1e-6F;

using Norm = ccl::fused::rms_norm<float>;

/// A rank's part of the layer's output. It stands for the last step of your own computation.
struct Partial {
  const float* gate;
  const float* up;

  __device__ float operator()(size_t i) const { return fmaxf(gate[i], 0.0F) * up[i]; }
};

__global__ void compute(Partial partial, float* sums) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < kCount; i += size_t{gridDim.x} * blockDim.x) {
    sums[i] = partial(i);
  }
}

__global__ void normalize(const float* sums, Norm norm, float* output) {
  const ccl::dda::range rows = ccl::dda::share(kTokens, blockIdx.x, gridDim.x, 1);
  ccl::fused::add_and_normalize(ncclCoopCta{}, sums + rows.begin * kHidden, rows, norm, output);
}

void in_three_launches(Rank& self, Partial partial, float* sums, Norm norm, float* output) {
  compute<<<kBlocks, kThreads, 0, self.stream>>>(partial, sums);
  check(ncclAllReduce(sums, sums, kCount, ncclFloat, ncclSum, self.comm, self.stream));
  normalize<<<kBlocks, kThreads, 0, self.stream>>>(sums, norm, output);
}

void in_two_launches(Rank& self, Partial partial, float* sums, Norm norm, float* output) {
  compute<<<kBlocks, kThreads, 0, self.stream>>>(partial, sums);
  check(cclAllReduceRmsNorm(sums, norm.residual_in, norm.weight, norm.residual_out.address, output, kTokens, kHidden,
                            kEps, ncclFloat, self.comm, self.stream));
}

cclWorkspaceHandle make_workspace(Rank& self) {
  cclWorkspaceHandle workspace;
  ncclDevResourceRequirements node;
  check(cclWorkspaceCreateRequirement(self.comm, ncclTeamWorld(self.comm), kBlocks, 0, &workspace, &node));
  check(cclWorkspaceReserveRows(2 * kHidden, &workspace, &node));
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.resourceRequirementsList = &node;
  check(ncclDevCommCreate(self.comm, &requirements, &self.dev_comm));
  return workspace;
}

__global__ __launch_bounds__(kThreads) void fused(ncclDevComm comm, cclWorkspaceHandle workspace, Partial partial,
                                                  Norm norm, float* output) {
  const ccl::dda::session session{comm, workspace, blockIdx.x};
  const ccl::dda::range rows = ccl::dda::share(kTokens, blockIdx.x, gridDim.x, 1);
  ccl::fused::all_reduce_rms_norm(ncclCoopCta{}, session, partial, norm, output, rows);
}

// With an epilogue of its own, which gives each row a mean of 0.
__global__ void centered(ncclDevComm comm, cclWorkspaceHandle workspace, Partial partial, float* output) {
  static_assert(kHidden == 8 * kThreads);
  const ccl::dda::session session{comm, workspace, blockIdx.x};
  const ccl::dda::range rows = ccl::dda::share(kTokens, blockIdx.x, gridDim.x, 1);
  const auto center = [](auto sums, ccl::dda::range some, auto writers) {
    for (size_t row = some.begin; row < some.end; ++row) {
      ccl::floats<8> x = sums.load(row, 8 * threadIdx.x);
      float total = 0;
      for (const float value : x.at) total += value;
      total = ccl::block_sum<kThreads>(total);
      for (float& value : x.at) value -= total / kHidden;
      writers[0].template store<float>(row, 8 * threadIdx.x, x);
    }
  };
  ccl::dda::all_reduce_rows(ncclCoopCta{}, session, partial, kHidden, rows, {{output, kHidden}}, center);
}

bool is_centered(const std::vector<float>& rows, const std::vector<float>& sums) {
  for (size_t first = 0; first < kCount; first += kHidden) {
    const double mean = std::accumulate(&sums[first], &sums[first] + kHidden, 0.0) / kHidden;
    for (size_t i = first; i < first + kHidden; ++i) {
      if (!(std::abs(rows[i] - (sums[i] - mean)) < 1e-4)) return false;
    }
  }
  return true;
}

std::vector<float> pattern(size_t count, int seed) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = std::sin(static_cast<float>(i * 7 + seed));
  return values;
}

bool run_rank(ncclUniqueId id, int rank, int ranks) {
  Rank self(id, rank, ranks);
  const std::vector<float> zeros(kCount);
  const Buffer<float> gate(self, pattern(kCount, rank)), up(self, pattern(kCount, 20 + rank));
  const Buffer<float> residual(self, pattern(kCount, 40)), weight(self, pattern(kHidden, 41));
  const Buffer<float> sums(self, zeros), new_residual(self, zeros), output(self, zeros);
  const Partial partial = {gate.data(), up.data()};
  const Norm norm = {residual.data(), weight.data(), new_residual.data(), kHidden, kEps};
  const cclWorkspaceHandle workspace = make_workspace(self);
  const auto take_output = [&] {
    self.finish();
    std::vector<float> values = output.read();
    output.write(zeros);
    return values;
  };

  in_three_launches(self, partial, sums.data(), norm, output.data());
  const std::vector<float> expected = take_output(), all_reduced = sums.read();
  in_two_launches(self, partial, sums.data(), norm, output.data());
  bool agree = take_output() == expected && expected != zeros;
  fused<<<kBlocks, kThreads, 0, self.stream>>>(self.dev_comm, workspace, partial, norm, output.data());
  agree &= take_output() == expected;
  centered<<<kBlocks, kThreads, 0, self.stream>>>(self.dev_comm, workspace, partial, output.data());
  return is_centered(take_output(), all_reduced) && agree;
}

int main(int argc, char** argv) {
  setenv("CUDA_MODULE_LOADING", "EAGER", 0);  // Else a first launch may wait for a peer's kernel on the same GPU.
  return launch(argc, argv, run_rank, "all three ways agree");
}
