// dda::reduce as fused kernels use it: through windows, between barriers, in shares.
#include <algorithm>

#include "device/numeric_reference.hpp"
#include "support/job.hpp"

namespace {

using ccl::bfloat16;

template <class T>
__global__ void all_reduce_bias_relu(ncclDevComm comm, ncclTeam team, ncclSymPtr<T> src, ncclSymPtr<T> dst,
                                     const float* bias, size_t n) {
  const ncclCoopCta block;
  ncclLsaBarrierSession<ncclCoopCta> barrier{block, comm, ncclTeamTagLsa{}, blockIdx.x};
  const auto mine = ccl::dda::share(n, team.rank * gridDim.x + blockIdx.x, team.nRanks * gridDim.x);
  barrier.sync(block, cuda::memory_order_acq_rel);
  ccl::dda::reduce(block, ccl::dda::peers(team, src), ccl::dda::peers(team, dst), mine, ccl::sum{},
                   [=](size_t i, float x) { return fmaxf(x + bias[i], 0.F); });
  barrier.sync(block, cuda::memory_order_acq_rel);
}

template <class T>
__global__ void sum_in_place(ncclDevComm comm, ncclSymPtr<T> array, size_t n) {
  ncclLsaReduceSumCopy(ncclCoopCta{}, array, array, n, ncclTeamLsa(comm));
}

/// An all-reduce in place, over teams of `members` ranks that lie `stride` apart. Rank r's window starts `skew * r`
/// elements into its memory.
struct fused_run {
  int ranks, members, stride, skew;
  size_t n;

  template <class T, class Input, class Bias>
  void check(Input input, Bias bias_at) const {
    CAPTURE(ranks, members, stride, skew, n);
    constexpr size_t kGuard = 64;
    constexpr int kBlocks = 2, kThreads = 64;
    test::job job(ranks);
    const size_t total = n + 2 * kGuard;
    const test::window memory = job.make_window((total + skew * ranks) * sizeof(T));
    const auto start = [&](int rank) { return memory.memory[rank] + skew * rank * sizeof(T); };
    std::vector<ncclWindow_t> windows(ranks);
    REQUIRE_OK(ncclGroupStart());
    for (int r = 0; r < ranks; ++r)
      REQUIRE_OK(ncclCommWindowRegister(job.comm(r), start(r), total * sizeof(T), &windows[r], 0));
    REQUIRE_OK(ncclGroupEnd());
    const std::vector<ncclDevComm> comms = job.make_dev_comms(kBlocks);
    auto* bias = job.make_shared<float>(n + 1);
    for (size_t i = 0; i < n; ++i) bias[i] = bias_at(i);

    std::vector<T> data(total, ccl::convert<T>(-7));
    for (int r = 0; r < ranks; ++r) {
      for (size_t i = 0; i < n; ++i) data[kGuard + i] = ccl::convert<T>(input(r, i));
      job.copy(r, start(r), data.data(), total * sizeof(T));
    }
    for (int r = 0; r < ranks; ++r) {
      const ncclSymPtr<T> array = ncclSymPtr<T>(windows[r]) + kGuard;
      job.launch(r, all_reduce_bias_relu<T>, kBlocks, kThreads, comms[r],
                 ncclTeam{members, r / stride % members, stride}, array, array, bias, n);
    }
    job.sync();

    for (int r = 0; r < ranks; ++r) {
      const int first = r - r / stride % members * stride;
      for (size_t i = 0; i < n; ++i) {
        float sum = 0;
        for (int m = 0; m < members; ++m) sum += input(first + m * stride, i);
        data[kGuard + i] = ccl::convert<T>(std::max(sum + bias[i], 0.F));
      }
      const std::vector<T> found = job.read<T>(r, start(r), total);
      const size_t equal = std::mismatch(found.begin(), found.end(), data.begin(), test::same<T>).first - found.begin();
      CAPTURE(r);
      REQUIRE(equal == total);
    }
  }
};

float mixed_input(int rank, size_t i) { return static_cast<float>((i * 7 + rank * 13) % 61); }
float mixed_bias(size_t i) { return -1.25F * static_cast<float>(i % 101); }

__host__ __device__ uint8_t mark(size_t index) { return static_cast<uint8_t>(index % 251 + (index >> 32) * 17); }

__global__ void add_marks(uint8_t* bytes, ccl::dda::range elements) {
  ccl::dda::reduce(ncclCoopCta{}, bytes, bytes, elements, ccl::sum{}, [](size_t i, uint8_t x) { return x + mark(i); });
}

__global__ void find_unmarked(const uint8_t* bytes, size_t count, unsigned* found) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += size_t{gridDim.x} * blockDim.x) {
    if (bytes[i] != mark(i)) *found = 1;
  }
}

/// The part of 100 elements that would move in packs of four, for each number of arrays, where array `odd` is shifted.
__global__ void find_packs(float* base, int odd, ccl::dda::range* found) {
  for (int count = 1; count <= 64; ++count) {
    const auto arrays = ccl::dda::list([=](int i) { return base + 4 * i + (i == odd ? 1 : 0); }, count);
    const ccl::dda::range packs = ccl::detail::whole_packs<4>(ncclCoopCta{}, arrays, arrays, 100);
    if (threadIdx.x == blockDim.x - 1) found[count - 1] = packs;
  }
}

/// Each warp sums its own rows into shared memory, and each thread then copies a few of the sums out.
__global__ void through_shared_memory(const float* rows, float* sums) {
  constexpr int kEach = 8;
  __shared__ float staged[128 * kEach];
  const ncclCoopWarp warp;
  const unsigned first = (threadIdx.x - warp.thread_rank()) * kEach;
  ccl::dda::reduce(warp, ccl::dda::strided(rows + first, 3, 128 * kEach), staged + first, warp.size() * kEach);
  warp.sync();
  ccl::dda::copy(ncclCoopThread{}, staged, sums, ccl::dda::share(128 * kEach, threadIdx.x, 128, kEach));
}

}  // namespace

TEST_CASE("dda: shares are in order, aligned, near equal, and cover the whole", "[dda]") {
  for (const size_t size : {size_t{0}, size_t{1}, size_t{127}, size_t{129}, size_t{5000}, (size_t{1} << 40) + 3}) {
    for (const size_t parts : {1, 3, 64}) {
      for (const size_t granule : {1, 128, 1000}) {
        CAPTURE(size, parts, granule);
        size_t next = 5;
        for (size_t part = 0; part < parts; ++part) {
          const ccl::dda::range mine = ccl::dda::share({5, 5 + size}, part, parts, granule);
          REQUIRE(mine.begin == next);
          REQUIRE((mine.size() == 0 || (mine.begin - 5) % granule == 0));
          REQUIRE(mine.size() <= size / parts + granule);
          next = mine.end;
        }
        REQUIRE(next == 5 + size);
      }
    }
  }
}

TEST_CASE("dda: a fused all-reduce is exact, however the windows are aligned", "[dda]") {
  const int ranks = GENERATE(1, 2, 3, 8);
  for (const int skew : {0, 1}) fused_run{ranks, ranks, 1, skew, 10'007}.check<bfloat16>(mixed_input, mixed_bias);
}

TEST_CASE("dda: counts around a pack's width are exact", "[dda]") {
  for (const size_t n : {0, 1, 7, 8, 9, 1023}) fused_run{3, 3, 1, 0, n}.check<bfloat16>(mixed_input, mixed_bias);
}

TEST_CASE("dda: peers() reaches the members of a part of the LSA team", "[dda]") {
  fused_run{8, 4, 1, 0, 3001}.check<float>(mixed_input, mixed_bias);
  fused_run{8, 4, 2, 0, 3001}.check<float>(mixed_input, mixed_bias);
}

TEMPLATE_TEST_CASE("dda: a kernel of one call needs no launch bounds for blocks of 1,024", "[dda]", float, bfloat16) {
  constexpr size_t kCount = 70'001;
  test::job job(2);
  const test::window memory = job.make_window(kCount * sizeof(TestType));
  const std::vector<TestType> threes(kCount, TestType(3));
  for (int r = 0; r < 2; ++r) job.copy(r, memory.memory[r], threes.data(), kCount * sizeof(TestType));
  job.launch(0, sum_in_place<TestType>, 1, 1024, job.make_dev_comms(1)[0], ncclSymPtr<TestType>(memory.handles[0]),
             kCount);
  job.sync();
  const std::vector<TestType> sums = job.read<TestType>(1, memory.memory[1], kCount);
  CHECK(std::all_of(sums.begin(), sums.end(), [](float sum) { return sum == 6; }));
}

TEST_CASE("dda: bfloat16 256, 1, 1, 1, 1, 1, 1, 0 sums to 262", "[dda]") {
  // Rounding after each step would give 256.
  const auto input = [](int rank, size_t) { return rank == 0 ? 256.F : rank < 7 ? 1.F : 0.F; };
  for (const size_t n : {8, 4096, 1 << 20}) fused_run{8, 8, 1, 0, n}.check<bfloat16>(input, [](size_t) { return 0.F; });
}

TEST_CASE("dda: arrays that are misaligned alike still move in packs", "[dda][wave]") {
  test::job job(1);
  auto* const base = job.make_shared<float>(512);
  auto* const found = job.make_shared<ccl::dda::range>(64);
  for (const int threads : {7, 64}) {
    for (const int odd : {1, 40}) {
      job.launch(0, find_packs, 1, threads, base + 1, odd, found);
      job.sync();
      for (int count = 1; count <= 64; ++count) {
        CAPTURE(threads, odd, count);
        REQUIRE(found[count - 1].begin == (count <= odd ? 3 : 0));
        REQUIRE(found[count - 1].end == (count <= odd ? 99 : 0));
      }
    }
  }
}

TEST_CASE("dda: warps and single threads can use shared memory", "[dda][wave]") {
  constexpr size_t kCount = 1024;
  test::job job(1);
  auto* rows = job.make_shared<float>(3 * kCount);
  auto* sums = job.make_shared<float>(kCount);
  std::vector<float> expected(kCount);
  for (size_t i = 0; i < 3 * kCount; ++i) expected[i % kCount] += rows[i] = static_cast<float>(i);
  job.launch(0, through_shared_memory, 1, 128, rows, sums);
  job.sync();
  CHECK(std::vector<float>(sums, sums + kCount) == expected);
}

TEST_CASE("dda: indices go past 2^32", "[dda]") {
  constexpr size_t kFirst = (size_t{1} << 32) - 3001, kCount = 6003;
  test::job job(1);
  char* const memory = job.make_window(kCount, 0).memory[0];
  job.launch(0, add_marks, 1, 64, reinterpret_cast<uint8_t*>(reinterpret_cast<uintptr_t>(memory) - kFirst),
             ccl::dda::range(kFirst, kFirst + kCount));
  std::vector<uint8_t> expected(kCount);
  for (size_t i = 0; i < kCount; ++i) expected[i] = mark(kFirst + i);
  CHECK((job.read<uint8_t>(0, memory, kCount) == expected));
}

TEST_CASE("dda: one call covers more than 2^32 elements", "[dda]") {
#ifdef __HIP_PLATFORM_CPU__
  constexpr bool kOnGpu = false;
#else
  constexpr bool kOnGpu = true;
#endif
  if (!kOnGpu) SKIP_BECAUSE("4 GiB are too much for a CPU test");
  constexpr size_t kCount = (size_t{1} << 32) + 4099;
  test::job job(1);
  auto* const bytes = reinterpret_cast<uint8_t*>(job.make_window(kCount, 0).memory[0]);
  auto* const unmarked = job.make_shared<unsigned>(1);
  job.launch(0, add_marks, 1, 512, bytes, ccl::dda::range(kCount));
  job.launch(0, find_unmarked, 1024, 256, bytes, kCount, unmarked);
  job.sync();
  CHECK(*unmarked == 0);
}
