// cclAllReduceRmsNorm, beside ncclAllReduce and a norm kernel.
#include <deque>

#include "fused.hpp"
#include "fused_data.hpp"

#ifndef BENCH_NCCL
#include <ccl_host/fused.h>
#endif

namespace bench {
namespace {

constexpr float kEps = 1e-5F;
constexpr int kThreads = 512, kVectorsOfAThread = 2;
constexpr uint32_t kResidualSeed = 50, kWeightSeed = 51;

struct arrays {
  element *input, *sums, *residual_in, *weight, *residual_out, *output;
  size_t tokens, hidden;
};

__device__ float sum_of_32(float value) {
#ifdef BENCH_NCCL
  for (int distance = 1; distance < 32; distance *= 2) value += __shfl_xor_sync(~0U, value, distance);
  return value;
#else
  return ccl::tile_reduce(ncclCoopTile<32>{}, value);
#endif
}

// A block for each row, which it reads once and keeps in registers.
__global__ void __launch_bounds__(kThreads) normalize(arrays a) {
  __shared__ float partial[kThreads / 32];
  const size_t vectors = a.hidden / kPerVector, first = blockIdx.x * vectors;
  eight x[kVectorsOfAThread] = {};
  uint4 weights[kVectorsOfAThread] = {};
  float squares = 0;
  for (int v = 0; v < kVectorsOfAThread; ++v) {
    const size_t i = threadIdx.x + v * kThreads;
    if (i >= vectors) continue;
    x[v] = widen(reinterpret_cast<const uint4*>(a.sums)[first + i]);
    const eight residual = widen(reinterpret_cast<const uint4*>(a.residual_in)[first + i]);
    weights[v] = reinterpret_cast<const uint4*>(a.weight)[i];
    for (int j = 0; j < kPerVector; ++j) x[v].at[j] += residual.at[j];
    for (const float value : x[v].at) squares += value * value;
    reinterpret_cast<uint4*>(a.residual_out)[first + i] = narrow(x[v]);
  }
  squares = sum_of_32(squares);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = squares;
  __syncthreads();
  squares = 0;
  for (const float value : partial) squares += value;
  const float factor = rsqrtf(squares / static_cast<float>(a.hidden) + kEps);
  for (int v = 0; v < kVectorsOfAThread; ++v) {
    const size_t i = threadIdx.x + v * kThreads;
    const eight weight = widen(weights[v]);
    for (int j = 0; j < kPerVector; ++j) x[v].at[j] *= factor * weight.at[j];
    if (i < vectors) reinterpret_cast<uint4*>(a.output)[first + i] = narrow(x[v]);
  }
}

__global__ void fill(arrays a, uint32_t rank) {
  sweep(a.tokens * a.hidden, [&](size_t i) {
    a.input[i] = narrow(value_of(rank, i));
    a.residual_in[i] = narrow(value_of(kResidualSeed, i));
    a.residual_out[i] = a.output[i] = narrow(-1.0F);
    if (i < a.hidden) a.weight[i] = narrow(value_of(kWeightSeed, i));
  });
}

// A thread for each row.
__global__ void count_wrong(arrays a, int ranks, unsigned* errors) {
  sweep(a.tokens, [&](size_t row) {
    const auto x = [&](size_t i) {
      float total = value_of(kResidualSeed, row * a.hidden + i);
      for (int rank = 0; rank < ranks; ++rank) total += value_of(rank, row * a.hidden + i);
      return total;
    };
    float squares = 0;
    for (size_t i = 0; i < a.hidden; ++i) squares += x(i) * x(i);
    const float factor = rsqrtf(squares / static_cast<float>(a.hidden) + kEps);
    for (size_t i = 0; i < a.hidden; ++i) {
      const float expected = x(i) * factor * value_of(kWeightSeed, i);
      const bool is_close = fabsf(widen(a.output[row * a.hidden + i]) - expected) <= expected / 128;
      if (!is_close || widen(a.residual_out[row * a.hidden + i]) != x(i)) atomicAdd(errors, 1U);
    }
  });
}

cell measure(const ranks& job, size_t tokens, size_t hidden, bool on_windows, const options& chosen) {
  const size_t count = tokens * hidden;
  std::deque<device_array<element>> plain;
  std::vector<arrays> all;
  job.each([&](const rank& self) {
    const auto memory = [&](int index) {
      return on_windows ? buffer_of<element>(self, index) : plain.emplace_back(count).get();
    };
    all.push_back(
        {memory(0), memory(1), memory(2), plain.emplace_back(hidden).get(), memory(3), memory(4), tokens, hidden});
  });
  const auto launch_norm = [&](const rank& self) {
    hipLaunchKernelGGL(normalize, dim3(tokens), dim3(kThreads), 0, self.stream, all[self.index]);
  };
  job.each(launch_norm);
  const trial norm = {"norm", calls_for(count * sizeof(element), chosen),
                      [&](const rank& self) {
                        hipLaunchKernelGGL(fill, dim3(kSweepBlocks), dim3(kSweepThreads), 0, self.stream,
                                           all[self.index], self.index);
                      },
                      [&](const rank& self) {
                        hipLaunchKernelGGL(count_wrong, dim3(kSweepBlocks), dim3(kSweepThreads), 0, self.stream,
                                           all[self.index], job.size(), self.errors);
                      }};
  const timing unfused = norm.time(job, chosen, [&](const rank& self) {
    const arrays& a = all[self.index];
    BENCH_CHECK(ncclAllReduce(a.input, a.sums, count, ncclBfloat16, ncclSum, self.comm, self.stream));
    launch_norm(self);
  });
#ifdef BENCH_NCCL
  return {"", unfused, unfused, 0};
#else
  const timing fused = norm.time(job, chosen, [&](const rank& self) {
    const arrays& a = all[self.index];
    BENCH_CHECK(cclAllReduceRmsNorm(a.input, a.residual_in, a.weight, a.residual_out, a.output, tokens, hidden, kEps,
                                    ncclBfloat16, self.comm, self.stream));
  });
  return {"", fused, unfused, 0};
#endif
}

}  // namespace

void plan_norms(std::vector<fused_plan>& plans, int ranks, const options& chosen) {
  for (const bool on_windows : {true, false}) {
    for (const size_t hidden : {4096, 7168}) {
      for (const size_t tokens : {1, 4, 16, 32, 64, 128, 256, 512, 1024, 8192}) {
        if (chosen.quick && tokens > 1) continue;
        const std::string name = std::to_string(ranks) + " ranks, norm, " + (on_windows ? "windows" : "plain") +
                                 ", hidden " + std::to_string(hidden) + ", tokens " + std::to_string(tokens);
        plans.push_back({name, ranks, tokens * hidden * sizeof(element),
                         [=](const bench::ranks& job) { return measure(job, tokens, hidden, on_windows, chosen); }});
      }
    }
  }
}

}  // namespace bench
