// GIN with every kind of coop: a call acts once, synchronizes the coop, and gives all of its threads one result.
#include "device/gin.hpp"

namespace {

using namespace test;

constexpr int kThreads = 96;
constexpr size_t kWordsPerCoop = 200;

// No sync is placed by hand. The threads that write a word, put it and read it are all different ones.
template <class Kind>
__global__ void exchange(gin_rank self, int coops) {
  auto coop = Kind::coop();
  const uint32_t number = Kind::number();
  if (Kind::number() >= coops) return;
  const ncclGin gin{self.comm, 0};
  const run sent{2 * number * kWordsPerCoop, kWordsPerCoop};
  const run fetched{sent.first + kWordsPerCoop, kWordsPerCoop};

  EXPECT_ON(self, gin.waitSignal(coop, number, 2, 64, cuda::memory_order_acquire, 1000) == ncclTimeout);
  dawdle(threadIdx.x / 8 + self.comm.rank);
  fill(coop, self.source, {sent.first, 2 * kWordsPerCoop}, self.comm.rank, 1);
  put_on(self, gin, sent, ncclGin_SignalInc{number}, ncclGin_CounterInc{number}, coop);
  EXPECT_ON(self, gin.waitSignal(coop, number, 1, 64, cuda::memory_order_acquire, kAmple) == ncclSuccess);
  EXPECT_ON(self, holds(coop, self.target, sent, previous(self), 1));

  gin.get(ncclTeamWorld(self.comm), previous(self), self.source, fetched.offset(), self.target, fetched.offset(),
          fetched.bytes(), coop);
  gin.flush(coop);
  EXPECT_ON(self, holds(coop, self.target, fetched, previous(self), 1));

  ncclBarrierSession<decltype(coop)> barrier{coop, ncclTeamTagWorld{}, gin, number};
  EXPECT_ON(self, barrier.sync(coop, cuda::memory_order_acq_rel, ncclGinFenceLevel::Put, kAmple) == ncclSuccess);
  EXPECT_ON(self, gin.readSignal(number) == 1 && gin.readCounter(number) == 1);
}

template <class Kind>
void check(gin_job& job, int coops) {
  INFO(Kind::kName);
  fill_sources(job, {0, 2 * kBarriers * kWordsPerCoop}, 0);
  job.renew();
  job.run(exchange<Kind>, 1, kThreads, coops);
}

}  // namespace

TEST_CASE("every kind of coop acts once in GIN, and gets one result", "[gin][wave]") {
  for_each_layout({kDirect, kProxy, kMixed}, [](layout shape) {
    gin_job job(shape, 2 * kBarriers * kWordsPerCoop * sizeof(uint64_t));
    check<blocks>(job, 1);
    check<plain_blocks>(job, 1);
    check<waves>(job, 3);
    check<erased_waves>(job, 3);
    check<wave_pairs>(job, 2);
    // Lanes in lockstep must not wait for each other, so a wave has one coop at work.
    check<alternate_lanes>(job, 1);
    check<tiles<2>>(job, 1);
    check<tiles<1>>(job, 1);
  });
}
