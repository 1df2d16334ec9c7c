// The fused operations, each beside the sequence of kernels and collectives that it replaces.
#include "fused.hpp"

#include <algorithm>

namespace bench {

int calls_for(size_t bytes, const options& chosen) {
  return chosen.quick ? 1 : static_cast<int>(std::clamp<size_t>((size_t{640} << 20) / bytes, 4, 100));
}

timing trial::time(const ranks& job, const options& chosen, const step& enqueue) const {
  const auto checked = [&](const std::function<void()>& run) {
    job.each(prepare);
    job.synchronize();
    run();
    job.synchronize();
    job.each([&](const rank& self) {
      ncclResult_t async_error = ncclSuccess;
      BENCH_CHECK(ncclCommGetAsyncError(self.comm, &async_error));
      bench::check(async_error, name.c_str());
      check(self);
    });
    job.expect_no_errors(name);
  };
  // NCCL's first call of a kind waits for the peers' calls, and cannot be captured.
  job.each(prepare);
  job.synchronize();
  job.at_once(enqueue);
  const graphs recorded(job, [&](const rank& self) {
    for (int i = 0; i < calls; ++i) enqueue(self);
  });
  std::vector<double> times(chosen.samples);
  for (double& each : times) checked([&] { each = recorded.replay() / calls; });
  return timing(times);
}

namespace {

void benchmark(const options& chosen) {
  std::vector<fused_plan> plans;
  for (const int ranks : kRankCounts) {
    plan_norms(plans, ranks, chosen);
    plan_moe(plans, ranks, chosen);
#ifndef BENCH_NCCL
    plan_loops(plans, ranks, chosen);
#endif
  }
  const auto unwanted = [&](const fused_plan& each) { return !chosen.wants(each.name); };
  plans.erase(std::remove_if(plans.begin(), plans.end(), unwanted), plans.end());

  report results(chosen, "fused", "unfused", plans.size(), "; against NCCL, both columns are the unfused sequence");
  size_t most_bytes = NCCL_WIN_REQUIRED_ALIGNMENT;
  for (const fused_plan& each : plans) most_bytes = std::max(most_bytes, each.buffer_bytes);
  for (auto plan = plans.begin(); plan != plans.end();) {
    const ranks job(plan->ranks, {0, 0, kFusedBuffers, most_bytes});
    for (; plan != plans.end() && plan->ranks == job.size(); ++plan) {
      cell result = plan->measure(job);
      result.name = plan->name;
      results.add(result);
    }
  }
  results.finish();
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::run(argc, argv, "Times the fused operations in graphs, beside their unfused sequences.",
                    bench::benchmark);
}
