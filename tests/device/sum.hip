// Block and warp sums.
#include <ccl_device/sum.hpp>

#include "support/job.hpp"

namespace {

constexpr int kRounds = 20;

__host__ __device__ int input(int thread, int round) { return (thread * 37 + round * 11) % 251; }

template <int Threads, class T>
__global__ void sum_blocks(ccl::wide_t<T>* sums) {
  for (int round = 0; round < kRounds; ++round) {
    sums[round * Threads + threadIdx.x] = ccl::block_sum<Threads>(T(input(threadIdx.x, round)));
  }
}

template <class T>
__global__ void sum_warps(ccl::wide_t<T>* sums, int* width) {
  for (int round = 0; round < kRounds; ++round) {
    sums[round * blockDim.x + threadIdx.x] = ccl::warp_sum(T(input(threadIdx.x, round)));
  }
  if (threadIdx.x == 0) *width = ncclCoopWarp{}.size();
}

/// Requires that each thread, in each round, holds the sum over its run of `width` threads.
template <class W>
void require_sums(const W* sums, int threads, int width) {
  std::vector<W> expected(kRounds * threads);
  for (int i = 0; i < kRounds * threads; ++i) {
    for (int lane = 0; lane < width; ++lane) expected[i] += input(i % threads / width * width + lane, i / threads);
  }
  CAPTURE(threads, width);
  REQUIRE((std::vector<W>(sums, sums + expected.size()) == expected));
}

template <int Threads, class T>
void check_block(test::job& job) {
  auto* sums = job.make_shared<ccl::wide_t<T>>(kRounds * Threads);
  job.launch(0, sum_blocks<Threads, T>, 1, Threads, sums);
  job.sync();
  require_sums(sums, Threads, Threads);
}

}  // namespace

TEST_CASE("sum: every thread gets its block's sum, call after call", "[sum][wave]") {
  test::job job(1);
  check_block<1, float>(job);
  check_block<65, int64_t>(job);
  check_block<96, double>(job);
  check_block<1024, ccl::bfloat16>(job);
}

TEMPLATE_TEST_CASE("sum: every lane gets its warp's sum", "[sum][wave]", int64_t, ccl::bfloat16) {
  constexpr int kThreads = 192;
  test::job job(1);
  auto* sums = job.make_shared<ccl::wide_t<TestType>>(kRounds * kThreads);
  auto* width = job.make_shared<int>(1);
  job.launch(0, sum_warps<TestType>, 1, kThreads, sums, width);
  job.sync();
  require_sums(sums, kThreads, *width);
}
