// The cost of one round of ncclLsaBarrierSession, untimed and timed.
#include <hip/hip_runtime.h>
#include <nccl_device.h>

#include <algorithm>

#include "clock.hpp"

namespace {

constexpr int kThreads = 256;
constexpr int kMostBlocks = 16;
constexpr int kDevComms = 12;  // Where a flag falls in the cache moves its cost by a third.
constexpr uint64_t kBudgetCycles = 60'000'000'000;

enum class style { relaxed, acq_rel, new_session };

template <style Style, bool Timed>
__global__ __launch_bounds__(kThreads) void meet(ncclDevComm comm, int rounds, ncclWindow_t stamps, unsigned stamp,
                                                 unsigned* errors) {
  const ncclCoopCta block;
  const auto stamp_of = [&](int peer) {
    return static_cast<volatile unsigned*>(ncclGetLsaPointer(stamps, blockIdx.x * sizeof stamp, peer));
  };
  const auto sync = [&](ncclLsaBarrierSession<ncclCoopCta>& session) {
    constexpr auto kOrder = Style == style::relaxed ? cuda::memory_order_relaxed : cuda::memory_order_acq_rel;
    if constexpr (Timed) {
      if (session.sync(block, kOrder, kBudgetCycles) != ncclSuccess) atomicAdd(errors, 1U);
    } else {
      session.sync(block, kOrder);
    }
  };
  const auto run = [&](int count) {
    if constexpr (Style == style::new_session) {
      for (int i = 0; i < count; ++i) {
        ncclLsaBarrierSession<ncclCoopCta> session{block, comm, ncclTeamTagLsa{}, blockIdx.x};
        sync(session);
      }
    } else {
      ncclLsaBarrierSession<ncclCoopCta> session{block, comm, ncclTeamTagLsa{}, blockIdx.x};
      for (int i = 0; i < count; ++i) sync(session);
    }
  };

  if (rounds == 0) return;
  // Each block leaves a stamp before its last round. A barrier that let a rank run ahead shows it an old one.
  run(rounds - 1);
  if (threadIdx.x == 0) {
    *stamp_of(comm.lsaRank) = stamp;
    __threadfence_system();
  }
  run(1);
  const int peer = static_cast<int>(threadIdx.x);
  if (peer < comm.lsaSize) {
    __threadfence_system();
    if (*stamp_of(peer) != stamp) atomicAdd(errors, 1U);
  }
}

using kernel = void (*)(ncclDevComm, int, ncclWindow_t, unsigned, unsigned*);

struct plan {
  std::string name;
  int ranks, blocks;
  kernel untimed, timed;
};

template <style Style>
plan plan_for(const char* name, int ranks, int blocks) {
  return {std::to_string(ranks) + " ranks, " + std::to_string(blocks) + (blocks == 1 ? " block, " : " blocks, ") + name,
          ranks, blocks, meet<Style, false>, meet<Style, true>};
}

/// Microseconds a round.
double time_rounds(const bench::ranks& job, const plan& cell, kernel function, int dev_comm, int rounds) {
  static unsigned stamp = 0;
  ++stamp;
  const double time = bench::time_last_rank(job, [&](const bench::rank& self) {
    hipLaunchKernelGGL(function, dim3(cell.blocks), dim3(kThreads), 0, self.stream, self.dev_comms[dev_comm], rounds,
                       self.buffers[0].window, stamp, self.errors);
  });
  return time / std::max(rounds, 1);
}

bench::cell measure(const bench::ranks& job, const plan& cell, int dev_comms, const bench::options& chosen) {
  // A kernel's first launch can wait for a peer's spinning kernel, so that launch does nothing.
  time_rounds(job, cell, cell.untimed, 0, 0);
  time_rounds(job, cell, cell.timed, 0, 0);

  const auto time = [&](int count) { return time_rounds(job, cell, cell.untimed, 0, count); };
  const int rounds = chosen.quick ? 2 : bench::rounds_lasting(3000, 2, time);

  std::vector<double> untimed(chosen.samples), timed(chosen.samples);
  for (int sample = 0; sample < chosen.samples; ++sample) {
    for (int i = 0; i < dev_comms; ++i) {
      untimed[sample] += time_rounds(job, cell, cell.untimed, i, rounds) / dev_comms;
      timed[sample] += time_rounds(job, cell, cell.timed, i, rounds) / dev_comms;
    }
  }
  job.expect_no_errors(cell.name);
  return {cell.name, bench::timing(untimed), bench::timing(timed), 0};
}

void benchmark(const bench::options& chosen) {
  std::vector<plan> cells;
  for (const int ranks : bench::kRankCounts) {
    for (const int blocks : {1, kMostBlocks}) {
      for (const plan& cell :
           {plan_for<style::relaxed>("relaxed", ranks, blocks), plan_for<style::acq_rel>("acq_rel", ranks, blocks),
            plan_for<style::new_session>("acq_rel, new session", ranks, blocks)}) {
        if (chosen.wants(cell.name)) cells.push_back(cell);
      }
    }
  }

  bench::report report(chosen, "barrier", "timed", cells.size());
  const int dev_comms = chosen.quick ? 1 : kDevComms;
  for (auto cell = cells.begin(); cell != cells.end();) {
    const bench::ranks job(cell->ranks, {dev_comms, kMostBlocks, 1, NCCL_WIN_REQUIRED_ALIGNMENT});
    for (; cell != cells.end() && cell->ranks == job.size(); ++cell) report.add(measure(job, *cell, dev_comms, chosen));
  }
  report.finish();
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run(argc, argv, "Times one round of the LSA barrier, in blocks of 256 threads.", benchmark);
}
