#include <map>

#include "support/coops.hpp"
#include "support/job.hpp"

namespace {

struct wide_value {
  uint32_t words[4];
};

struct findings {
  int number, rank, size, lanes, wrong;
};

template <class Kind>
__global__ void examine(findings* out) {
  __shared__ int passed[256];
  auto coop = Kind::coop();
  findings mine = {Kind::number(), coop.thread_rank(), coop.size(), ncclCoopCoalesced(coop).size(), 0};
  mine.wrong += coop.num_threads() != coop.size();

  for (int round = 0; round < 6; ++round) {
    // Everyone learns who the root is, and reads what it wrote before the sync.
    const int root = round * 29 % coop.size();
    const uint32_t me = threadIdx.x;
    const wide_value got = ncclCoopBcast(coop, wide_value{{me, me + 1, me + 2, ~me}}, root, round % 2 == 0);
    mine.wrong += got.words[1] != got.words[0] + 1 || got.words[3] != ~got.words[0];
    mine.wrong += (got.words[0] == me) != (coop.thread_rank() == root);
    mine.wrong += ncclCoopBcast(coop, static_cast<char>(coop.thread_rank()), root) != static_cast<char>(root);
    if (coop.thread_rank() == root) {
      test::dawdle(round * 8);
      passed[me] = round + 1;
    }
    coop.sync();
    mine.wrong += passed[got.words[0]] != round + 1;
    coop.sync();
    if constexpr (ccl::detail::kVotes<decltype(coop)>) {
      const bool raised = (round + mine.number) % 2 == 0;
      mine.wrong += coop.sync_or(raised && coop.thread_rank() == root) != raised;
    }
  }
  out[threadIdx.x] = mine;
}

template <class Kind>
void check_kind(test::job& job, int threads, int wave) {
  INFO(Kind::kName << " in a block of " << threads);
  auto* out = job.make_shared<findings>(threads);
  job.launch(0, examine<Kind>, 1, threads, out);
  job.sync();
  std::map<int, int> members;
  std::map<std::pair<int, int>, int> lanes;
  for (int thread = 0; thread < threads; ++thread) {
    REQUIRE(out[thread].rank == members[out[thread].number]++);
    ++lanes[{out[thread].number, thread / wave}];
  }
  for (int thread = 0; thread < threads; ++thread) {
    REQUIRE(out[thread].size == members[out[thread].number]);
    REQUIRE(out[thread].lanes == lanes[{out[thread].number, thread / wave}]);
    REQUIRE(out[thread].wrong == 0);
  }
}

__global__ void coalesce(int* wrong) {
  static_assert(ncclCoopIsThread(ncclCoopThread{}) && !ncclCoopIsThread(ncclCoopWarp{}));
  static_assert(ncclCoopWithinWarp(ncclCoopTile<8>{}) && !ncclCoopWithinWarp(ncclCoopCta{}));
  if (threadIdx.x % 3 != 0) return;
  const ncclCoopLanes active = ncclCoopCoalesced();
  const unsigned leader = ncclCoopBcast(active, static_cast<unsigned>(threadIdx.x), 0);
  wrong[threadIdx.x] = leader % 3 != 0 || leader > threadIdx.x || active.thread_rank() >= active.size() ? 1 : -1;
}

__global__ void count_atomically(unsigned* words, float* total) {
  cuda::atomic_ref<unsigned, cuda::thread_scope_device> sum(words[0]), bits(words[1]), most(words[2]), turn(words[3]);
  const unsigned me = blockIdx.x * blockDim.x + threadIdx.x;
  sum.fetch_add(me, cuda::memory_order_relaxed);
  bits.fetch_or(1U << me % 32);
  most.fetch_max(me);
  cuda::atomic_ref<float>(*total) += 0.5F;
  if (threadIdx.x != 0) return;
  while (turn.load(cuda::memory_order_acquire) != blockIdx.x) {
  }
  words[4] = words[4] * 10 + blockIdx.x;
  cuda::atomic_thread_fence(cuda::memory_order_release, cuda::thread_scope_device);
  turn.store(blockIdx.x + 1, cuda::memory_order_release);
}

}  // namespace

TEST_CASE("every coop numbers, meets, votes and broadcasts", "[wave]") {
  test::job job(1);
  int wave = 0;
  REQUIRE_OK(hipDeviceGetAttribute(&wave, hipDeviceAttributeWarpSize, 0));
  for (const int threads : {32, 64, 96, 256}) {
    check_kind<test::blocks>(job, threads, wave);
    check_kind<test::plain_blocks>(job, threads, wave);
    check_kind<test::waves>(job, threads, wave);
    check_kind<test::erased_waves>(job, threads, wave);
    check_kind<test::tiles<1>>(job, threads, wave);
    check_kind<test::tiles<8>>(job, threads, wave);
    check_kind<test::alternate_lanes>(job, threads, wave);
    check_kind<test::wave_pairs>(job, threads, wave);
  }
}

TEST_CASE("the coalesced lanes are active ones, the caller among them", "[wave]") {
  test::job job(1);
  int* wrong = job.make_shared<int>(96);
  job.launch(0, coalesce, 1, 96, wrong);
  job.sync();
  for (int thread = 0; thread < 96; thread += 3) REQUIRE(wrong[thread] == -1);
}

TEST_CASE("cuda::atomic_ref works on every backend") {
  test::job job(1);
  char* memory = job.make_window(64, 0).memory[0];
  job.launch(0, count_atomically, 4, 64, reinterpret_cast<unsigned*>(memory), reinterpret_cast<float*>(memory + 32));
  REQUIRE(job.read<unsigned>(0, memory, 5) == std::vector<unsigned>{255 * 256 / 2, ~0U, 255, 4, 123});
  REQUIRE(job.read<float>(0, memory + 32, 1)[0] == 128);
}
