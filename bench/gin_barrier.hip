// The cost of a round of the GIN barrier and of the world barrier, beside the LSA barrier's. All rounds are timed ones.
#include <hip/hip_runtime.h>
#include <nccl_device.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "gin.hpp"
#include "process.hpp"

namespace bench::gin {
namespace {

constexpr int kThreads = 256;
constexpr int kGrowthThreads = 64;
constexpr int kMostBlocks = 16;
constexpr int kDevComms = 12;  // Where a flag falls in the cache moves its cost by a third.

enum class style { lsa, unfenced, fenced, world };

struct arguments {
  ncclDevComm comm;
  int rounds;
  unsigned stamp;
  /// A word for each block of each rank, in host memory: it owes nothing to the barrier under test.
  volatile unsigned* stamps;
  /// A word for each block.
  ncclSymPtr<unsigned> inbox;
  unsigned* errors;
};

// Each block leaves a stamp before its last round. A barrier that let a rank run ahead shows it an old one, and a
// fence that left a put in flight shows it an old inbox.
template <class Round, class Put>
__device__ void run_rounds(const arguments& a, bool fenced, Round round, Put put) {
  volatile unsigned* stamps = a.stamps + blockIdx.x * a.comm.nRanks;
  for (int left = a.rounds; left > 0; --left) {
    if (left == 1 && threadIdx.x == 0) {
      if (fenced) put();
      stamps[a.comm.rank] = a.stamp;
      __threadfence_system();
    }
    if (round() != ncclSuccess) return static_cast<void>(atomicAdd(a.errors, 1U));
  }
  const int peer = static_cast<int>(threadIdx.x);
  if (peer < a.comm.nRanks && stamps[peer] != a.stamp) atomicAdd(a.errors, 1U);
  if (peer == 0 && fenced && a.inbox.localPtr()[blockIdx.x] != a.stamp) atomicAdd(a.errors, 1U);
}

template <style Style>
__global__ __launch_bounds__(kThreads) void meet(arguments a) {
  constexpr auto kOrder = cuda::memory_order_acq_rel;
  const ccl::budget budget = ccl::seconds(kBudgetSeconds);
  const ncclCoopCta block;
  if (a.rounds == 0) return;
  if constexpr (Style == style::lsa) {
    ncclLsaBarrierSession<ncclCoopCta> session{block, a.comm, ncclTeamTagLsa{}, blockIdx.x};
    const auto round = [&] { return session.sync(block, kOrder, budget); };
    run_rounds(a, false, round, [] {});
  } else {
    constexpr bool kFenced = Style != style::unfenced;
    const ncclGinFenceLevel fence = kFenced ? ncclGinFenceLevel::Put | ncclGinFenceLevel::Get : ncclGinFenceLevel::None;
    const ncclGin gin{a.comm, static_cast<int>(blockIdx.x % a.comm.ginContextCount)};
    const auto put = [&] {
      gin.putValue(ncclTeamWorld(a.comm), (a.comm.rank + 1) % a.comm.nRanks, a.inbox + blockIdx.x, a.stamp);
    };
    const auto run = [&](auto&& session) {
      const auto round = [&] { return session.sync(block, kOrder, fence, budget); };
      run_rounds(a, kFenced, round, put);
    };
    if constexpr (Style == style::world) {
      run(ncclBarrierSession<ncclCoopCta>{block, ncclTeamTagWorld{}, gin, blockIdx.x});
    } else {
      run(ncclGinBarrierSession<ncclCoopCta>{block, gin, ncclTeamTagWorld{}, blockIdx.x});
    }
  }
}

using kernel = void (*)(arguments);

struct barrier {
  const char* name;
  kernel function;
};

const barrier kBarriers[] = {
    {"fence None", meet<style::unfenced>}, {"fence Put|Get", meet<style::fenced>}, {"world", meet<style::world>}};

struct shape {
  int ranks, blocks, threads;
  /// On the direct path. Through the proxy, the cache does not show.
  int dev_comms;
  /// How many indices of each kind of barrier the job has.
  int barriers;
};

const ranks& job_for(stage& on, const shape& grid, path route) {
  const int dev_comms = route == path::proxy || on.chosen.quick ? 1 : grid.dev_comms;
  return on.job(grid.ranks, {dev_comms, grid.barriers, 1, NCCL_WIN_REQUIRED_ALIGNMENT, route, 0});
}

timing time_barrier(stage& on, const std::string& name, const shape& grid, path route, kernel function) {
  static unsigned stamp = 0;
  const ranks& job = job_for(on, grid, route);
  const pinned_words stamps(static_cast<size_t>(grid.ranks) * grid.blocks);
  return on.sample(route == path::proxy ? 10'000 : 1000, 4, [&](int rounds) {
    double total = 0;
    for (size_t i = 0; i < job[0].dev_comms.size(); ++i) {
      ++stamp;
      total += time_last_rank(job, [&](const rank& self) {
        const arguments a{self.dev_comms[i], rounds, stamp, stamps.get(), {self.buffers[0].window, 0}, self.errors};
        hipLaunchKernelGGL(function, dim3(grid.blocks), dim3(grid.threads), 0, self.stream, a);
      });
    }
    job.expect_no_errors(name);
    return total / static_cast<double>(job[0].dev_comms.size()) / std::max(rounds, 1);
  });
}

/// Measured once for each shape.
timing time_lsa_barrier(stage& on, const shape& grid) {
  static std::map<std::tuple<int, int, int>, timing> known;
  const std::tuple key{grid.ranks, grid.blocks, grid.threads};
  if (known.count(key) == 0) known.emplace(key, time_barrier(on, "LSA barrier", grid, path::direct, meet<style::lsa>));
  return known.at(key);
}

std::string title(const char* part, path route, int count) {
  return part + (", " + name_of(route)) + ", " + std::to_string(count) + " ranks, ";
}

}  // namespace

void plan_barriers(std::vector<plan>& plans) {
  for (const int count : kRankCounts) {
    for (const path route : kPaths) {
      for (const int blocks : {1, kMostBlocks}) {
        const shape grid{count, blocks, kThreads, kDevComms, kMostBlocks};
        const std::string start = title("barrier", route, count) + std::to_string(blocks);
        for (const barrier& each : kBarriers) {
          const auto measure = [=](stage& on, const std::string& name) -> cell {
            const timing lsa = time_lsa_barrier(on, grid);
            const timing time = time_barrier(on, name, grid, route, each.function);
            return {name, time, lsa, 0, {{"x LSA", time.median / lsa.median}}};
          };
          plans.push_back({start + (blocks == 1 ? " block, " : " blocks, ") + each.name, measure});
        }
      }
    }
  }
}

// Sockets and memory are the whole process's, over the number of ranks. Memory that earlier cells freed may stay
// resident, so it is exact only for the first cell of a run.
void plan_growth(std::vector<plan>& plans) {
  for (int count = 2; count <= kGrowthThreads; count *= 2) {
    for (const path route : kPaths) {
      for (const barrier& each : kBarriers) {
        const auto measure = [=](stage& on, const std::string& name) -> cell {
          static const int sockets_at_start = open_sockets();
          static const double memory_at_start = resident_mebibytes();
          const shape grid{count, 1, kGrowthThreads, 1, 1};
          const timing time = time_barrier(on, name, grid, route, each.function);
          const double sockets = open_sockets() - sockets_at_start;
          const double memory = resident_mebibytes() - memory_at_start;
          return {name,
                  time,
                  time_lsa_barrier(on, grid),
                  0,
                  {{"sockets a rank", sockets / count}, {"MiB a rank", memory / count}}};
        };
        plans.push_back({title("growth", route, count) + each.name, measure});
      }
    }
  }
}

}  // namespace bench::gin
