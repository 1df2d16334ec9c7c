// The GIN benchmark: its parts, and the cost of an idle proxy.
#include "gin.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <stdexcept>
#include <thread>
#include <tuple>

#include "process.hpp"

namespace bench::gin {
namespace {

constexpr const char* kSummary =
    "Times GIN on the direct path and through the proxy, whose transport is chosen by UCX_TLS. Cells' names begin\n"
    "with their part and their path, so --filter picks either: 'latency', 'proxy' or 'latency, proxy'.\n\n"
    "  barrier    a round of the GIN barrier, and of the world barrier\n"
    "  latency    one way, for a put with a signal; and for ccl::signal and ccl::wait\n"
    "  bandwidth  one of many puts in flight\n"
    "  rate       one of many puts of 8 bytes\n"
    "  idle       the CPU time that an idle proxy uses in a second\n"
    "  growth     barriers, sockets and memory for up to 64 ranks; runs only if --filter begins with 'growth'";

constexpr const char* kLegend =
    "; GB/s counts the bytes that are put\n"
    "The baseline of a barrier is the LSA barrier; of a latency, a round trip between a kernel and the host; of\n"
    "bandwidth and rate, hipMemcpyAsync; of an idle proxy, the whole second";

cell measure_idle(stage& on, const std::string& name) {
  on.job(2, {1, 0, 0, 0, path::proxy, 1});
  const auto used = [] {
    const std::vector<double> times = cpu_times("ccl-proxy");
    if (times.empty()) throw std::runtime_error("no thread is named ccl-proxy");
    return std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(times.size());
  };
  const double before = used();
  const double waited =
      microseconds([&] { std::this_thread::sleep_for(std::chrono::milliseconds(on.chosen.quick ? 100 : 2000)); });
  const double share = std::max(used() - before, 1e-3) / waited;  // The clock counts nanoseconds.
  return {name, timing({1e6 * share}), timing({1e6}), 0, {{"% of a core", 100 * share}}};
}

void benchmark(const options& chosen) {
  std::vector<plan> plans;
  if (chosen.filter.rfind("growth", 0) == 0) plan_growth(plans);
  plan_barriers(plans);
  plan_puts(plans, chosen.quick);
  plans.push_back({"idle, proxy", measure_idle});
  const auto unwanted = [&](const plan& each) { return !chosen.wants(each.name); };
  plans.erase(std::remove_if(plans.begin(), plans.end(), unwanted), plans.end());

  report results(chosen, "gin", "baseline", plans.size(), kLegend);
  allow_many_descriptors();  // The connections of all ranks are in this process.
  stage on(chosen);
  for (const plan& each : plans) results.add(each.measure(on, each.name));
  results.finish();
}

}  // namespace

const ranks& stage::job(int count, const resources& wanted) {
  const auto fields = [](const resources& each) {
    return std::tie(each.dev_comms, each.barriers, each.buffers, each.buffer_bytes, each.gin, each.signals);
  };
  if (!job_ || job_->size() != count || fields(wanted) != fields(wanted_)) job_.emplace(count, wanted);
  wanted_ = wanted;
  return *job_;
}

timing stage::sample(double target, int least, const std::function<double(int rounds)>& time) const {
  time(0);  // A kernel's first launch can wait for a peer's spinning kernel, so that launch does nothing.
  time(2);
  const int rounds = chosen.quick ? 2 : rounds_lasting(target, least, time);
  std::vector<double> times(chosen.samples);
  for (double& each : times) each = time(rounds);
  return timing(times);
}

}  // namespace bench::gin

int main(int argc, char** argv) { return bench::run(argc, argv, bench::gin::kSummary, bench::gin::benchmark); }
