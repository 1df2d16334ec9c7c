// The latency, bandwidth and rate of puts between two ranks. Rank 1 begins, and has the clock.
#include <hip/hip_runtime.h>
#include <nccl_device.h>

#include <algorithm>
#include <stdexcept>
#include <thread>

#include "gin.hpp"

namespace bench::gin {
namespace {

constexpr size_t kKiB = 1024;
constexpr size_t kLargestPut = 4096 * kKiB;
constexpr int kThreads = 512;
constexpr int kMostBlocks = 32;
/// A stream of puts goes to this many places in turn.
constexpr int kSlots = 4;

struct arguments {
  ncclDevComm comm;
  ncclSymPtr<char> from, to;
  /// Of one put.
  size_t bytes;
  int rounds;
  unsigned* errors;

  __device__ bool begins() const { return comm.rank == 1; }
  __device__ int peer() const { return 1 - comm.rank; }
  __device__ bool failed(ncclResult_t result) const {
    if (result != ncclSuccess) atomicAdd(errors, 1U);
    return result != ncclSuccess;
  }
};

__device__ uint64_t pattern(uint64_t seed, size_t word) { return (seed << 32 | word) * 0x9e3779b97f4a7c15; }

__global__ void fill(uint64_t* words, size_t count, uint64_t seed) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += size_t{gridDim.x} * blockDim.x) {
    words[i] = pattern(seed, i);
  }
}

__global__ void check_pattern(const uint64_t* words, size_t count, uint64_t seed, unsigned* errors) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += size_t{gridDim.x} * blockDim.x) {
    if (words[i] != pattern(seed, i)) atomicAdd(errors, 1U);
  }
}

template <class Send, class Receive>
__device__ void take_turns(const arguments& a, Send send, Receive receive) {
  for (int round = 0; round < a.rounds; ++round) {
    if (a.begins()) send();
    if (a.failed(receive())) return;
    if (!a.begins()) send();
  }
}

__global__ __launch_bounds__(kThreads, 1) void ping_pong(arguments a) {
  const ncclCoopCta block;
  const ncclGin gin{a.comm, 0};
  const ncclTeam world = ncclTeamWorld(a.comm);
  ccl::signal_session<ncclCoopCta> arrivals{block, gin, 0};
  const auto send = [&] {
    if (a.bytes == 0) return gin.signal(world, a.peer(), arrivals.increment(), block);
    gin.put(world, a.peer(), a.to, a.from, a.bytes, arrivals.increment(), ncclGin_None{}, block);
  };
  take_turns(a, send, [&] { return arrivals.wait(block, 1, ccl::seconds(kBudgetSeconds)); });
  if (a.rounds > 0) {
    a.failed(gin.flush(block, cuda::memory_order_acquire, ncclGin_None{}, ccl::seconds(kBudgetSeconds)));
  }
}

__global__ void ping_pong_in_a_pair(arguments a, cclPairHandle handle) {
  const ncclCoopCta block;
  const ccl::pair link{a.comm, ncclTeamLsa(a.comm), handle, 0, a.peer()};
  const auto send = [&] { ccl::signal(block, link); };
  take_turns(a, send, [&] { return ccl::wait(block, link, ccl::seconds(kBudgetSeconds)); });
}

// In each round, every coop of rank 1 makes one put. Then each block signals, and waits to hear that all has landed.
template <class Coop>
__global__ __launch_bounds__(kThreads, 1) void stream_puts(arguments a) {
  const ncclCoopCta block;
  const Coop coop;
  const ncclGin gin{a.comm, static_cast<int>(blockIdx.x % a.comm.ginContextCount)};
  const ncclTeam world = ncclTeamWorld(a.comm);
  ccl::signal_session<ncclCoopCta> arrivals{block, gin, blockIdx.x};
  const size_t coops = gridDim.x * blockDim.x / coop.size();
  const size_t number = (blockIdx.x * blockDim.x + threadIdx.x) / coop.size();
  if (a.rounds == 0) return;

  if (a.begins()) {
    for (int round = 0; round < a.rounds; ++round) {
      const size_t offset = (round % kSlots * coops + number) * a.bytes;
      gin.put(world, a.peer(), a.to + offset, a.from + offset, a.bytes, ncclGin_None{}, ncclGin_None{}, coop);
    }
    gin.signal(world, a.peer(), arrivals.increment(), block);
  }
  if (a.failed(arrivals.wait(block, 1, ccl::seconds(kBudgetSeconds)))) return;
  if (!a.begins()) gin.signal(world, a.peer(), arrivals.increment(), block);
}

__global__ void bounce_off_the_host(unsigned* ping, const unsigned* pong, unsigned first, unsigned end) {
  for (unsigned number = first; number != end; ++number) {
    ccl::arch::store_relaxed(ping, number);
    for (uint32_t polls = 0; ccl::arch::load_relaxed(pong) != number; ccl::arch::pause()) {
      if (++polls == 20'000'000) return;  // The host then gives up too.
    }
  }
}

/// A kernel and a host thread bounce a number through pinned memory. Measured once.
timing time_host_trip(const stage& on, const ranks& job) {
  static std::optional<timing> known;
  if (known) return *known;
  const pinned_words words(64);
  unsigned* ping = words.get();
  unsigned* pong = words.get() + 32;
  unsigned next = 1;
  const auto answer = [&] {
    for (uint32_t polls = 1; __atomic_load_n(ping, __ATOMIC_RELAXED) != next; ++polls) {
      if (polls % 4096 != 0) continue;
      std::this_thread::yield();
      if (hipStreamQuery(job[0].stream) != hipErrorNotReady) throw std::runtime_error("a kernel missed the host");
    }
    __atomic_store_n(pong, next++, __ATOMIC_RELAXED);
  };
  BENCH_CHECK(hipSetDevice(job[0].device));
  known = on.sample(2000, 4, [&](int rounds) {
    hipLaunchKernelGGL(bounce_off_the_host, dim3(1), dim3(1), 0, job[0].stream, ping, pong, next, next + rounds + 1);
    BENCH_CHECK(hipGetLastError());
    answer();  // The kernel has started.
    const double time = microseconds([&] {
      for (int round = 0; round < rounds; ++round) answer();
    });
    job.synchronize();
    return time / std::max(rounds, 1);
  });
  return *known;
}

struct traffic {
  void (*kernel)(arguments);
  path route;
  int blocks, threads;
  /// In each round, from all of a sender's coops together.
  int puts;
  size_t bytes_a_put;
};

const ranks& job_for(stage& on, path route) {
  return on.job(2, {1, 0, 2, on.chosen.quick ? 256 * kKiB : kSlots * kLargestPut, route, kMostBlocks});
}

arguments arguments_for(const rank& self, size_t bytes, int rounds) {
  return {self.dev_comms[0], {self.buffers[0].window, 0}, {self.buffers[1].window, 0}, bytes, rounds, self.errors};
}

/// Microseconds a put. Every launch has new data, which is checked where it landed.
timing time_puts(stage& on, const std::string& name, const traffic& load) {
  static uint64_t launches = 0;
  const ranks& job = job_for(on, load.route);
  const bool both_ways = load.kernel == ping_pong;
  const double target = (load.route == path::proxy ? 10000.0 : 3000.0) / load.puts;  // A round has several puts.
  return on.sample(target, both_ways ? 4 : 8 * kSlots, [&](int rounds) {
    const size_t words = std::min(rounds, both_ways ? 1 : kSlots) * load.puts * load.bytes_a_put / sizeof(uint64_t);
    const dim3 grid(std::clamp<size_t>(words / 16384, 1, 64));
    const uint64_t seed = 2 * ++launches;
    job.each([&](const rank& self) {
      auto* from = static_cast<uint64_t*>(self.buffers[0].address);
      hipLaunchKernelGGL(fill, grid, dim3(128), 0, self.stream, from, words, seed + self.index);
    });
    job.synchronize();
    const double time = time_last_rank(job, [&](const rank& self) {
      const arguments a = arguments_for(self, load.bytes_a_put, rounds);
      hipLaunchKernelGGL(load.kernel, dim3(load.blocks), dim3(load.threads), 0, self.stream, a);
    });
    job.each([&](const rank& self) {
      if (self.index == 1 && !both_ways) return;
      const auto* to = static_cast<const uint64_t*>(self.buffers[1].address);
      hipLaunchKernelGGL(check_pattern, grid, dim3(128), 0, self.stream, to, words, seed + 1 - self.index, self.errors);
    });
    job.expect_no_errors(name);
    return time / std::max(rounds, 1) / (both_ways ? 2 : load.puts);
  });
}

cell measure_pair(stage& on, const std::string& name) {
  const ranks& job = job_for(on, path::direct);
  cclPairHandle handle;
  ncclDevResourceRequirements node;
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  BENCH_CHECK(cclPairCreateRequirement(ncclTeamLsa(job[0].comm), 1, &handle, &node));
  requirements.resourceRequirementsList = &node;
  ncclDevComm comms[2];
  BENCH_CHECK(ncclGroupStart());
  job.each([&](const rank& self) { BENCH_CHECK(ncclDevCommCreate(self.comm, &requirements, &comms[self.index])); });
  BENCH_CHECK(ncclGroupEnd());

  const timing time = on.sample(3000, 4, [&](int rounds) {
    const double total = time_last_rank(job, [&](const rank& self) {
      const arguments a{comms[self.index], {}, {}, 0, rounds, self.errors};
      hipLaunchKernelGGL(ping_pong_in_a_pair, dim3(1), dim3(64), 0, self.stream, a, handle);
    });
    job.expect_no_errors(name);
    return total / std::max(rounds, 1) / 2;
  });
  job.each([&](const rank& self) { BENCH_CHECK(ncclDevCommDestroy(self.comm, &comms[self.index])); });
  return {name, time, time_host_trip(on, job), 0};
}

std::string size_name(size_t bytes) {
  if (bytes < kKiB) return std::to_string(bytes) + " B";
  return bytes < kKiB * kKiB ? std::to_string(bytes / kKiB) + " KiB" : std::to_string(bytes / kKiB / kKiB) + " MiB";
}

/// On the direct path the coop copies. The proxy's requests need only one thread.
int threads_for(path route, size_t bytes) { return route == path::direct && bytes > 8 ? kThreads : 1; }

void plan_latency(std::vector<plan>& plans, path route, size_t bytes) {
  const auto measure = [=](stage& on, const std::string& name) -> cell {
    const timing trip = time_host_trip(on, job_for(on, route));
    return {name, time_puts(on, name, {ping_pong, route, 1, threads_for(route, bytes), 1, bytes}), trip, 0};
  };
  plans.push_back({"latency, " + name_of(route) + ", " + size_name(bytes), measure});
}

void plan_bandwidth(std::vector<plan>& plans, path route, size_t bytes, int blocks) {
  const auto measure = [=](stage& on, const std::string& name) -> cell {
    const size_t share = bytes / blocks;
    timing time =
        time_puts(on, name, {stream_puts<ncclCoopCta>, route, blocks, threads_for(route, share), blocks, share});
    for (double* each : {&time.median, &time.min, &time.max}) *each *= blocks;
    return {name, time, time_memcpy(2 * bytes, on.chosen.quick ? 2 : 20, on.chosen.samples), bytes};
  };
  const std::string split = blocks == 1 ? "" : " over " + std::to_string(blocks) + " blocks";
  plans.push_back({"bandwidth, " + name_of(route) + ", " + size_name(bytes) + split, measure});
}

void plan_rate(std::vector<plan>& plans, path route, int blocks, int threads) {
  const int puts = blocks * threads;
  const auto measure = [=](stage& on, const std::string& name) -> cell {
    const timing time = time_puts(on, name, {stream_puts<ncclCoopThread>, route, blocks, threads, puts, 8});
    return {name,
            time,
            time_memcpy(16, on.chosen.quick ? 2 : 20, on.chosen.samples),
            0,
            {{"million puts a second", 1 / time.median}}};
  };
  plans.push_back(
      {"rate, " + name_of(route) + ", " + std::to_string(puts) + (puts == 1 ? " thread" : " threads"), measure});
}

}  // namespace

void plan_puts(std::vector<plan>& plans, bool quick) {
  const size_t largest = quick ? 64 * kKiB : kLargestPut;
  for (const path route : kPaths) {
    for (const size_t bytes : {size_t{0}, size_t{8}, 4 * kKiB, 64 * kKiB}) plan_latency(plans, route, bytes);
    if (route == path::direct) plans.push_back({"latency, direct, pair", measure_pair});
    for (const size_t bytes : {4 * kKiB, 64 * kKiB, 512 * kKiB, kLargestPut}) {
      if (bytes <= largest) plan_bandwidth(plans, route, bytes, 1);
    }
    if (route == path::direct) plan_bandwidth(plans, route, largest, kMostBlocks);
    plan_rate(plans, route, 1, 1);
    plan_rate(plans, route, 4, 64);
  }
}

}  // namespace bench::gin
