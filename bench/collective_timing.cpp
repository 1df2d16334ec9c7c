#include "collective_timing.hpp"

#include <algorithm>
#include <numeric>

#include "clock.hpp"
#include "collective_data.hpp"

namespace bench {
namespace {

constexpr size_t kMostCalls = 100, kFewestCalls = 2, kBytesOfARun = size_t{640} << 20;
/// Beside a graph, the eager runs are this many times shorter.
constexpr int kEagerShare = 5;

ncclResult_t issue(const call& c, operands buffers, const rank& self) {
  const auto [send, recv] = buffers;
  const ncclDataType_t type = c.type.id;
  switch (c.what.id) {
    case kind::all_reduce: return ncclAllReduce(send, recv, c.count, type, c.op.id, self.comm, self.stream);
    case kind::reduce_scatter: return ncclReduceScatter(send, recv, c.count, type, c.op.id, self.comm, self.stream);
    case kind::all_gather: return ncclAllGather(send, recv, c.count, type, self.comm, self.stream);
    case kind::alltoall: return ncclAlltoAll(send, recv, c.count, type, self.comm, self.stream);
    case kind::broadcast: return ncclBroadcast(send, recv, c.count, type, c.root, self.comm, self.stream);
    case kind::reduce: return ncclReduce(send, recv, c.count, type, c.op.id, c.root, self.comm, self.stream);
    case kind::gather: return ncclGather(send, recv, c.count, type, c.root, self.comm, self.stream);
    case kind::scatter: return ncclScatter(send, recv, c.count, type, c.root, self.comm, self.stream);
    case kind::sendrecv: break;
  }
  BENCH_CHECK(ncclGroupStart());
  BENCH_CHECK(ncclSend(send, c.count, type, (self.index + 1) % c.ranks, self.comm, self.stream));
  BENCH_CHECK(ncclRecv(recv, c.count, type, (self.index + c.ranks - 1) % c.ranks, self.comm, self.stream));
  return ncclGroupEnd();
}

/// Runs of one call. Every rank is idle between two of its steps, so nothing here can wait behind a spinning kernel.
class trial {
 public:
  trial(const ranks& job, const std::vector<operands>& memory, const call& made, bool checks)
      : job_(job), memory_(memory), made_(made), checks_(checks) {}

  /// Gives `run` new inputs, and counts what is wrong after it.
  void checked(bool repeats, const std::function<void()>& run) {
    const pattern data{++seed_, repeats && made_.in_place};
    job_.each([&](const rank& self) { prepare(made_, data, self.index, operands_of(self), self.stream); });
    job_.synchronize();
    run();
    job_.each([&](const rank& self) {
      ncclResult_t async_error = ncclSuccess;
      BENCH_CHECK(ncclCommGetAsyncError(self.comm, &async_error));
      check(async_error, made_.what.name);
      if (checks_) count_wrong(made_, data, self.index, operands_of(self), self.errors, self.stream);
    });
  }

  size_t take_wrong() const {
    size_t total = 0;
    job_.synchronize();
    job_.each([&](const rank& self) {
      unsigned wrong = 0;
      BENCH_CHECK(hipMemcpy(&wrong, self.errors, sizeof wrong, hipMemcpyDeviceToHost));
      BENCH_CHECK(hipMemsetAsync(self.errors, 0, sizeof wrong, self.stream));
      total += wrong;
    });
    return total;
  }

  /// NCCL's first call of a kind waits for the peers' calls, so each rank has a thread.
  void run_untimed(int calls) const {
    job_.at_once([&](const rank& self) { enqueue(self, calls); });
    job_.synchronize();
  }

  /// Adds the slowest rank's time to `eager`, and the ranks' mean to `host`.
  void time_eagerly(int calls, std::vector<double>& eager, std::vector<double>& host) const {
    std::vector<double> done(job_.size()), returned(job_.size());
    job_.at_once([&](const rank& self) {
      // This call takes a new thread's costs, and lines the ranks up.
      enqueue(self, 1);
      BENCH_CHECK(hipStreamSynchronize(self.stream));
      done[self.index] = microseconds([&] {
        returned[self.index] = microseconds([&] { enqueue(self, calls); });
        BENCH_CHECK(hipStreamSynchronize(self.stream));
      });
    });
    eager.push_back(*std::max_element(done.begin(), done.end()) / calls);
    host.push_back(std::accumulate(returned.begin(), returned.end(), 0.0) / job_.size() / calls);
  }

  std::vector<double> time_graphs(int calls, int replays, int samples) {
    const graphs recorded(job_, [&](const rank& self) { enqueue(self, calls); });
    std::vector<double> times(samples);
    for (double& time : times) {
      checked(true, [&] {
        for (int i = 0; i < replays; ++i) time += recorded.replay() / replays / calls;
      });
    }
    return times;
  }

 private:
  [[nodiscard]] operands operands_of(const rank& self) const {
    if (!made_.in_place) return memory_[self.index];
    char* const whole = memory_[self.index].recv;
    char* const own = whole + self.index * made_.block_bytes();
    return {made_.what.receives_blocks ? own : whole, made_.what.sends_blocks ? own : whole};
  }

  void enqueue(const rank& self, int calls) const {
    const operands buffers = operands_of(self);
    for (int i = 0; i < calls; ++i) check(issue(made_, buffers, self), made_.what.name);
  }

  const ranks& job_;
  const std::vector<operands>& memory_;
  const call& made_;
  bool checks_;
  /// Goes on from trial to trial, so that what an earlier one left in a library's scratch memory is wrong too.
  static inline unsigned seed_ = 0;
};

}  // namespace

measurement measure(const ranks& job, const std::vector<operands>& memory, const call& made,
                    const collective_options& chosen) {
  const int fitting = static_cast<int>(std::clamp(kBytesOfARun / made.bytes(), kFewestCalls, kMostCalls));
  const int calls = chosen.calls != 0 ? chosen.calls : fitting;
  trial runs(job, memory, made, chosen.checks != 0);

  // One call comes alone even without checks: on a shared GPU, a kernel's first launch must not queue behind another.
  for (int i = 0; i < std::max(chosen.checks, 1); ++i) runs.checked(false, [&] { runs.run_untimed(1); });
  if (chosen.warm_ups != 0) runs.checked(true, [&] { runs.run_untimed(chosen.warm_ups); });

  std::vector<double> eager, host;
  const int eager_calls = chosen.replays == 0 ? calls : std::max(calls / kEagerShare, 1);
  for (int i = 0; i < chosen.samples; ++i) runs.checked(true, [&] { runs.time_eagerly(eager_calls, eager, host); });
  const timing time(chosen.replays == 0 ? eager : runs.time_graphs(calls, chosen.replays, chosen.samples));
  return {time, timing(eager), timing(host), runs.take_wrong()};
}

}  // namespace bench
