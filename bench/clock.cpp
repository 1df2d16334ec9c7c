#include "clock.hpp"

#include <algorithm>
#include <chrono>

namespace bench {

double microseconds(const std::function<void()>& run) {
  const auto start = std::chrono::steady_clock::now();
  run();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

double time_last_rank(const ranks& job, const std::function<void(const rank&)>& launch) {
  hipEvent_t start = nullptr, stop = nullptr;
  job.each([&](const rank& self) {
    const bool last = self.index == job.size() - 1;
    if (last) {
      BENCH_CHECK(hipEventCreate(&start));
      BENCH_CHECK(hipEventCreate(&stop));
      BENCH_CHECK(hipEventRecord(start, self.stream));
    }
    launch(self);
    if (last) BENCH_CHECK(hipEventRecord(stop, self.stream));
  });
  job.synchronize();
  float milliseconds = 0;
  BENCH_CHECK(hipEventElapsedTime(&milliseconds, start, stop));
  BENCH_CHECK(hipEventDestroy(start));
  BENCH_CHECK(hipEventDestroy(stop));
  return 1e3 * milliseconds;
}

graphs::graphs(const ranks& job, const std::function<void(const rank&)>& enqueue) : job_(job), graphs_(job.size()) {
  std::vector<hipGraph_t> captured(job.size());
  job.synchronize();
  job.at_once([&](const rank& self) {
    BENCH_CHECK(hipStreamBeginCapture(self.stream, hipStreamCaptureModeThreadLocal));
    enqueue(self);
    BENCH_CHECK(hipStreamEndCapture(self.stream, &captured[self.index]));
  });
  job.each([&](const rank& self) {
    BENCH_CHECK(hipGraphInstantiate(&graphs_[self.index], captured[self.index], nullptr, nullptr, 0));
    BENCH_CHECK(hipGraphDestroy(captured[self.index]));
#ifdef __HIP_PLATFORM_NVIDIA__
    // Else the first launch does this, while the peers' kernels spin.
    BENCH_CHECK(cudaGraphUpload(graphs_[self.index], self.stream));
#endif
  });
  job.synchronize();
  replay();
}

graphs::~graphs() {
  job_.synchronize();
  for (hipGraphExec_t graph : graphs_) BENCH_CHECK(hipGraphExecDestroy(graph));
}

double graphs::replay() const {
  return time_last_rank(job_, [&](const rank& self) { BENCH_CHECK(hipGraphLaunch(graphs_[self.index], self.stream)); });
}

timing time_memcpy(size_t traffic, int calls, int samples) {
  char* memory = nullptr;
  hipStream_t stream = nullptr;
  BENCH_CHECK(hipMalloc(&memory, traffic));
  BENCH_CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  BENCH_CHECK(hipMemsetAsync(memory, 0x5a, traffic, stream));
  const auto run = [&] {
    for (int i = 0; i < calls; ++i) {
      BENCH_CHECK(hipMemcpyAsync(memory + traffic / 2, memory, traffic / 2, hipMemcpyDeviceToDevice, stream));
    }
    BENCH_CHECK(hipStreamSynchronize(stream));
  };
  run();
  std::vector<double> times(samples);
  for (double& time : times) time = microseconds(run) / calls;
  BENCH_CHECK(hipStreamDestroy(stream));
  BENCH_CHECK(hipFree(memory));
  return timing(times);
}

int rounds_lasting(double target, int least, const std::function<double(int rounds)>& time) {
  int rounds = least;
  while (rounds * time(rounds) < target / 3) rounds *= 4;
  return std::max(least, static_cast<int>(target / time(rounds)));
}

}  // namespace bench
