// The cost of ncclLsaCopy, ncclLsaReduceSum and ncclLsaReduceSumCopy, beside a device-to-device copy.
//
// They are used as in an all-gather, a reduce-scatter and an all-reduce of a buffer: each rank takes its share. There
// are no barriers, since the inputs never change, so the times are those of these functions alone.
#include <hip/hip_bf16.h>
#include <hip/hip_runtime.h>
#include <nccl_device.h>

#include <algorithm>
#include <type_traits>

#include "clock.hpp"

namespace {

constexpr int kThreads = 512;
constexpr int kBlocksOfAllRanks = 128;
constexpr size_t kKiB = 1024, kMiB = kKiB * kKiB;

enum class function { copy, reduce_sum, reduce_sum_copy };

struct arguments {
  ncclDevComm comm;
  bench::buffer input, output;
  size_t count, per_rank, per_block;
  unsigned* errors;
};

/// Whole numbers below 32, whose sums are exact in bfloat16 in any order.
__device__ float input_value(int rank, size_t index) {
  return static_cast<float>((static_cast<uint32_t>(index) * 8 + rank + 1) * 0x9e3779b1U >> 27);
}

template <class T>
__global__ void fill(arguments a) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < a.count; i += size_t{gridDim.x} * blockDim.x) {
    static_cast<T*>(a.input.address)[i] = T(input_value(a.comm.rank, i));
  }
}

template <class T, function Function>
__global__ __launch_bounds__(kThreads) void move(arguments a) {
  const size_t first = a.comm.rank * a.per_rank + blockIdx.x * a.per_block;
  const ncclSymPtr<T> input(a.input.window, first * sizeof(T)), output(a.output.window, first * sizeof(T));
  const ncclTeam team = ncclTeamLsa(a.comm);
  if constexpr (Function == function::copy) {
    ncclLsaCopy<T>(ncclCoopCta(), static_cast<T*>(a.input.address) + first, output, a.per_block, team);
  } else if constexpr (Function == function::reduce_sum) {
    ncclLsaReduceSum<T>(ncclCoopCta(), input, static_cast<T*>(a.output.address) + first, a.per_block, team);
  } else {
    ncclLsaReduceSumCopy<T>(ncclCoopCta(), input, output, a.per_block, team);
  }
}

/// Checks every element of the output, and leaves NaN in it for the next run.
template <class T, function Function>
__global__ void check_and_poison(arguments a) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < a.count; i += size_t{gridDim.x} * blockDim.x) {
    T& element = static_cast<T*>(a.output.address)[i];
    const auto owner = static_cast<int>(i / a.per_rank);
    if (Function == function::reduce_sum && owner != a.comm.rank) continue;
    float expected = 0;
    for (int rank = 0; rank < a.comm.nRanks; ++rank) {
      if (Function != function::copy || rank == owner) expected += input_value(rank, i);
    }
    if (static_cast<float>(element) != expected) atomicAdd(a.errors, 1U);
    element = T(__uint_as_float(0x7fc00000));
  }
}

using kernel = void (*)(arguments);

struct plan {
  std::string name;
  int ranks;
  size_t bytes, element_bytes;
  /// Read plus written, by all ranks together.
  size_t traffic;
  kernel fill, move, check;
};

template <class T, function Function>
void add_plans(std::vector<plan>& cells, const char* name, int ranks, const bench::options& chosen) {
  for (const size_t bytes : {kKiB, 32 * kKiB, 256 * kKiB, 4 * kMiB, 16 * kMiB, 64 * kMiB}) {
    const std::string size =
        bytes < kMiB ? std::to_string(bytes / kKiB) + " KiB" : std::to_string(bytes / kMiB) + " MiB";
    const std::string title =
        std::to_string(ranks) + " ranks, " + name + (std::is_same_v<T, float> ? ", float, " : ", bfloat16, ") + size;
    if (!chosen.wants(title) || (chosen.quick && bytes > 32 * kKiB)) continue;
    const size_t traffic = bytes * (Function == function::reduce_sum_copy ? 2 * ranks : ranks + 1);
    cells.push_back(
        {title, ranks, bytes, sizeof(T), traffic, fill<T>, move<T, Function>, check_and_poison<T, Function>});
  }
}

bench::cell measure(const bench::ranks& job, const plan& cell, const bench::options& chosen) {
  const int calls = chosen.quick ? 2 : 100;
  const size_t count = cell.bytes / cell.element_bytes;
  const size_t per_rank = count / job.size();
  const size_t blocks = std::clamp<size_t>(cell.bytes / job.size() / 16 / kThreads, 1, kBlocksOfAllRanks / job.size());
  const auto launch = [&](const bench::rank& self, kernel function) {
    const arguments a{self.dev_comms[0], self.buffers[0],   self.buffers[1], count,
                      per_rank,          per_rank / blocks, self.errors};
    hipLaunchKernelGGL(function, dim3(blocks), dim3(kThreads), 0, self.stream, a);
  };

  job.each([&](const bench::rank& self) { launch(self, cell.fill); });
  job.synchronize();
  std::vector<hipGraphExec_t> graphs(job.size());
  job.each([&](const bench::rank& self) {
    hipGraph_t graph = nullptr;
    BENCH_CHECK(hipStreamBeginCapture(self.stream, hipStreamCaptureModeThreadLocal));
    for (int i = 0; i < calls; ++i) launch(self, cell.move);
    BENCH_CHECK(hipStreamEndCapture(self.stream, &graph));
    BENCH_CHECK(hipGraphInstantiate(&graphs[self.index], graph, nullptr, nullptr, 0));
    BENCH_CHECK(hipGraphDestroy(graph));
  });

  const auto timed_run = [&] {
    const double time = bench::microseconds([&] {
      job.each([&](const bench::rank& self) { BENCH_CHECK(hipGraphLaunch(graphs[self.index], self.stream)); });
      job.synchronize();
    });
    job.each([&](const bench::rank& self) { launch(self, cell.check); });
    job.expect_no_errors(cell.name);
    return time / calls;
  };
  timed_run();
  std::vector<double> times(chosen.samples);
  std::generate(times.begin(), times.end(), timed_run);
  for (hipGraphExec_t graph : graphs) BENCH_CHECK(hipGraphExecDestroy(graph));
  return {cell.name, bench::timing(times), bench::time_memcpy(cell.traffic, calls, chosen.samples), cell.traffic};
}

template <function Function>
void add_types(std::vector<plan>& cells, const char* name, int ranks, const bench::options& chosen) {
  add_plans<float, Function>(cells, name, ranks, chosen);
  add_plans<__hip_bfloat16, Function>(cells, name, ranks, chosen);
}

void benchmark(const bench::options& chosen) {
  std::vector<plan> cells;
  for (const int ranks : bench::kRankCounts) {
    add_types<function::copy>(cells, "Copy", ranks, chosen);
    add_types<function::reduce_sum>(cells, "ReduceSum", ranks, chosen);
    add_types<function::reduce_sum_copy>(cells, "ReduceSumCopy", ranks, chosen);
  }

  bench::report report(chosen, "reduce_copy", "memcpy", cells.size(),
                       "; GB/s counts all ranks' bytes, read plus written");
  size_t most_bytes = NCCL_WIN_REQUIRED_ALIGNMENT;
  for (const plan& cell : cells) most_bytes = std::max(most_bytes, cell.bytes);
  for (auto cell = cells.begin(); cell != cells.end();) {
    const bench::ranks job(cell->ranks, {1, 0, 2, most_bytes});
    for (; cell != cells.end() && cell->ranks == job.size(); ++cell) report.add(measure(job, *cell, chosen));
  }
  report.finish();
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run(argc, argv, "Times the LSA copy and reduce functions, in graphs of 100 kernels a rank.", benchmark);
}
