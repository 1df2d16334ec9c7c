// How the time and the memory of set-up grow: with ranks, with windows, and over life cycles.
#include <malloc.h>

#include <cstdlib>
#include <optional>

#include "clock.hpp"
#include "process.hpp"
#include "ranks.hpp"
#include "report.hpp"

namespace bench {
namespace {

constexpr const char* kSummary =
    "Times set-up with all ranks in this process, in LSA teams of 8. Each cell is set beside a smaller job.\n\n"
    "  ranks    a rank's share of an init and a devComm\n"
    "  windows  one registration on 8 ranks, as the windows pile up\n"
    "  cycles   an init, a window, a devComm and a destroy on 2 ranks: the last tenth of them beside the first";

constexpr const char* kLegend = "; a ratio of 1 is linear growth. Memory is the host's resident memory";

constexpr size_t kWindowBytes = 4096;

/// Communicators that one thread drives, in groups.
class job {
 public:
  job(int count, int most_windows) : comms_(count), memory_(count) {
    std::vector<int> devices(count);
    for (int rank = 0; rank < count; ++rank) devices[rank] = rank % device_count();
    BENCH_CHECK(ncclCommInitAll(comms_.data(), count, devices.data()));
    for (int rank = 0; rank < count && most_windows > 0; ++rank) {
      BENCH_CHECK(hipSetDevice(devices[rank]));
      BENCH_CHECK(ncclMemAlloc(&memory_[rank], most_windows * kWindowBytes));
    }
  }

  ~job() {
    for (ncclComm_t comm : comms_) BENCH_CHECK(ncclCommDestroy(comm));
    for (void* memory : memory_) BENCH_CHECK(ncclMemFree(memory));
  }
  job(const job&) = delete;
  job& operator=(const job&) = delete;

  void add_dev_comm() {
    ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
    requirements.lsaBarrierCount = 16;
    each<ncclDevComm>([&](size_t rank, auto* made) { return ncclDevCommCreate(comms_[rank], &requirements, made); });
  }

  void add_window(int number) {
    each<ncclWindow_t>([&](size_t rank, auto* made) {
      char* address = static_cast<char*>(memory_[rank]) + number * kWindowBytes;
      return ncclCommWindowRegister(comms_[rank], address, kWindowBytes, made, NCCL_WIN_DEFAULT);
    });
  }

 private:
  template <class Made, class Call>
  void each(Call call) {
    std::vector<Made> made(comms_.size());
    BENCH_CHECK(ncclGroupStart());
    for (size_t rank = 0; rank < made.size(); ++rank) BENCH_CHECK(call(rank, &made[rank]));
    BENCH_CHECK(ncclGroupEnd());
  }

  std::vector<ncclComm_t> comms_;
  std::vector<void*> memory_;
};

struct cost {
  double microseconds, mebibytes, sockets;
};

/// What `work` takes and keeps, over the number of things that it makes.
cost cost_of(int things, const std::function<void()>& work) {
  const auto held = [] {
    malloc_trim(0);
    return cost{0, resident_mebibytes(), static_cast<double>(open_sockets())};
  };
  const cost before = held();
  const double time = microseconds(work);
  const cost after = held();
  return {time / things, (after.mebibytes - before.mebibytes) / things, (after.sockets - before.sockets) / things};
}

cost cost_of_ranks(int count) {
  std::optional<job> made;
  return cost_of(count, [&] { made.emplace(count, 0).add_dev_comm(); });
}

cost cost_of_windows(int count) {
  job made(8, count);
  return cost_of(count, [&] {
    for (int number = 0; number < count; ++number) made.add_window(number);
  });
}

cost cost_of_cycles(int count) {
  return cost_of(count, [&] {
    for (int cycle = 0; cycle < count; ++cycle) {
      job made(2, 1);
      made.add_window(0);
      made.add_dev_comm();
    }
  });
}

/// A large job and a small one.
using comparison = std::function<std::pair<cost, cost>()>;

cell measure(const std::string& name, int samples, const comparison& compare) {
  std::vector<double> times, baselines;
  std::pair<cost, cost> last;
  for (int sample = 0; sample < samples; ++sample) {
    last = compare();
    times.push_back(last.first.microseconds);
    baselines.push_back(last.second.microseconds);
  }
  return {name,
          timing(times),
          timing(baselines),
          0,
          {{"KiB each", 1024 * last.first.mebibytes},
           {"KiB each in the smaller", 1024 * last.second.mebibytes},
           {"sockets each", last.first.sockets}}};
}

void benchmark(const options& chosen) {
  const int ranks = chosen.quick ? 24 : 80, tenth = chosen.quick ? 2 : 100;
  const auto of = [](cost (*find)(int), int large, int small) {
    return [=] { return std::pair<cost, cost>{find(large), find(small)}; };
  };
  const auto early_and_late = [=] {
    const cost early = cost_of_cycles(tenth);
    cost_of_cycles(8 * tenth);
    return std::pair{cost_of_cycles(tenth), early};
  };
  const auto name = [](const char* what, int large, int small) {
    return what + (", " + std::to_string(large)) + " beside " + std::to_string(small);
  };
  const std::pair<std::string, comparison> all[] = {
      {name("ranks", ranks, 8), of(cost_of_ranks, ranks, 8)},
      {name("ranks", ranks, 16), of(cost_of_ranks, ranks, 16)},
      {name("windows", 10 * tenth, tenth), of(cost_of_windows, 10 * tenth, tenth)},
      {name("cycles", 10 * tenth, tenth), early_and_late}};

  size_t wanted = 0;
  for (const auto& each : all) wanted += chosen.wants(each.first) ? 1 : 0;
  report results(chosen, "setup", "smaller", wanted, kLegend);
  allow_many_descriptors();
  setenv("NCCL_LSA_TEAM_SIZE", "8", 1);  // NOLINT(concurrency-mt-unsafe)
  cost_of_ranks(16);                     // Loads the kernels and UCX.
  for (const auto& [title, compare] : all) {
    if (chosen.wants(title)) results.add(measure(title, chosen.samples, compare));
  }
  results.finish();
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) { return bench::run(argc, argv, bench::kSummary, bench::benchmark); }
