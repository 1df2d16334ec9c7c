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
