// Signals, counters and shadows: their values, their contexts, and the session that keeps a base.
#include "device/gin.hpp"

namespace {

using namespace test;

constexpr auto kAcquire = cuda::memory_order_acquire;

__device__ void meet(const gin_rank& self) {
  ncclGinBarrier(ncclCoopCta{}, ncclGinAllContexts{self.comm}, ncclTeamTagWorld{}, 0);
}

// Block c uses context c, and gives it c + 1 of everything.
__global__ void raise_each_context(gin_rank self) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, static_cast<int>(blockIdx.x)};
  const uint64_t amount = blockIdx.x + 1;
  for (uint64_t i = 0; i < amount; ++i) {
    put_on(self, gin, {blockIdx.x * size_t{4}, 4}, ncclGin_SignalInc{kSignals - 1}, ncclGin_CounterInc{kCounters - 1},
           block);
  }
  if (threadIdx.x == 0) gin.increaseSignalShadow(kSignals - 1, amount);
  gin.waitSignalMeetShadow(block, kSignals - 1);
  gin.waitCounter(block, kCounters - 1, amount);
  EXPECT_ON(self, holds(block, self.target, {blockIdx.x * size_t{4}, 4}, previous(self), 0));
}

// Thread c looks at context c, whose last signal, shadow and counter hold `step` * (c + 1). All else is 0.
__global__ void audit_each_context(gin_rank self, uint64_t step) {
  const ncclGin gin{self.comm, static_cast<int>(threadIdx.x)};
  for (uint32_t i = 0; i < kSignals; ++i) {
    const uint64_t expected = i == kSignals - 1 ? step * (threadIdx.x + 1) : 0;
    EXPECT_ON(self, gin.readSignal(i) == expected && *gin.getSignalShadowPtr(i) == expected);
  }
  for (uint32_t i = 0; i < kCounters; ++i) {
    EXPECT_ON(self, gin.readCounter(i) == (i == kCounters - 1 ? step * (threadIdx.x + 1) : 0));
  }
}

void check_contexts(gin_job& job) {
  ncclDevCommRequirements requirements = gin_requirements();
  requirements.ginContextCount = 6;
  job.renew(requirements);
  const uint32_t contexts = job.dev_comms[0].ginContextCount;
  REQUIRE(contexts > 1);
  const std::vector<ncclDevComm> bystanders = job.make_dev_comms(requirements);
  job.run(raise_each_context, contexts, 32);
  job.run(audit_each_context, 1, contexts, 1);
  job.dev_comms = bystanders;
  job.run(audit_each_context, 1, contexts, 0);
}

// Every thread of every rank adds to the same signals of every rank, from divergent code.
__global__ void add_from_everywhere(gin_rank self, uint64_t launches) {
  const ncclGin gin{self.comm, 3};
  const ncclTeam world = ncclTeamWorld(self.comm);
  const int thread = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  for (int i = 0; i < world.nRanks; ++i) {
    const int peer = (thread + i) % world.nRanks;
    if (threadIdx.x % 2 == 0) {
      gin.signal(world, peer, ncclGin_SignalAdd{0, (uint64_t{1} << 32) + world.rank});
    } else {
      gin.signal(world, peer, ncclGin_VASignalAdd{self.words, 8, (uint64_t{1} << 32) + world.rank});
    }
  }
  const uint64_t ranks = world.nRanks;
  const uint64_t total = launches * (gridDim.x * blockDim.x / 2) * ((ranks << 32) + ranks * (ranks - 1) / 2);
  gin.waitSignal(ncclCoopCta{}, 0, total);
  gin.waitSignal(ncclCoopCta{}, self.words, 8, total);
  EXPECT_ON(self, gin.readSignal(0) == total && gin.readSignal(self.words, 8) == total);
}

// Puts a signal and a word at `start`, then moves them on by 5. Only the low `bits` bits count.
__global__ void wrap_around(gin_rank self, uint64_t start, int bits) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, 0};
  const ncclTeam world = ncclTeamWorld(self.comm);
  const uint64_t mask = ~uint64_t{0} >> (64 - bits);
  if (threadIdx.x == 0) {
    gin.resetSignal(1);
    gin.resetSignal(self.words, 0);
  }
  uint64_t value = 0;
  for (int step = 0; step < 2; ++step) {
    const uint64_t gain = step == 0 ? start : 5;
    value += gain;
    meet(self);
    gin.signal(world, next(self), ncclGin_SignalAdd{1, gain}, block);
    gin.signal(world, next(self), ncclGin_VASignalAdd{self.words, 0, gain}, block);
    meet(self);

    EXPECT_ON(self, gin.readSignal(1) == value && gin.readSignal(1, bits, kAcquire) == (value & mask));
    EXPECT_ON(self, gin.readSignal(self.words, 0, bits, kAcquire) == (value & mask));
    // Reached are the value itself, and what lies less than half of the range behind it.
    for (int i = 0; i < 4; ++i) {
      const uint64_t behind = i == 0 ? 0 : i == 1 ? mask / 2 : i == 2 ? mask / 2 + 1 : mask;
      const uint64_t least = (value - behind) & mask;
      const ncclResult_t expected = i < 2 ? ncclSuccess : ncclTimeout;
      EXPECT_ON(self, gin.waitSignal(block, 1, least, bits, kAcquire, 0) == expected);
      EXPECT_ON(self, gin.waitSignal(block, self.words, 0, least, bits, kAcquire, 0) == expected);
    }
    gin.waitSignal(block, 1, (value - 2) & mask, bits);
    EXPECT_ON(self, gin.readSignal(1) == value);
  }
}

__global__ void count_and_reset(gin_rank self) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, 1};
  for (int pass = 0; pass < 2; ++pass) {
    // A put of no bytes acts all the same.
    if (threadIdx.x < 19)
      put_on(self, gin, {threadIdx.x * size_t{2}, threadIdx.x % 3}, ncclGin_SignalInc{4}, ncclGin_CounterInc{2});
    gin.waitCounter(block, 2, 19);
    gin.waitSignal(block, 4, 19);
    EXPECT_ON(self, gin.readCounter(2) == 19 && gin.readCounter(2, 4, kAcquire) == 3 && gin.readSignal(4) == 19);
    EXPECT_ON(self, gin.waitCounter(block, 2, 14, 4, kAcquire, 0) == ncclSuccess);
    EXPECT_ON(self, gin.waitCounter(block, 2, 4, 4, kAcquire, 0) == ncclTimeout);
    EXPECT_ON(self, gin.waitCounter(block, 2, (uint64_t{1} << 56) - 1, 56, kAcquire, 0) == ncclSuccess);
    if (threadIdx.x == 0) {
      *gin.getSignalShadowPtr(4) = 77;
      gin.resetCounter(2);
      gin.resetSignal(4);
    }
    meet(self);
    EXPECT_ON(self, gin.readCounter(2) == 0 && *gin.getSignalShadowPtr(4) == 0);
    block.sync();
  }
}

__global__ void follow_shadows(gin_rank self) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, 2};
  const ncclTeam world = ncclTeamWorld(self.comm);
  const uint64_t sum = blockDim.x * (blockDim.x + 1) / 2;
  gin.increaseSignalShadow(5, threadIdx.x + 1);
  dawdle(threadIdx.x + self.comm.rank);
  gin.signal(world, next(self), ncclGin_SignalAdd{5, threadIdx.x + 1});
  gin.waitSignalMeetShadow(block, 5, 64, kAcquire);
  EXPECT_ON(self, gin.readSignal(5) == sum && *gin.getSignalShadowPtr(5) == sum);

  meet(self);
  gin.signal(world, next(self), ncclGin_SignalAdd{5, 7}, block);
  uint64_t before = 0;
  uint64_t gain = 0;
  gin.waitSignalFollowShadow(block, 5, uint64_t{3}, &before, &gain);
  EXPECT_ON(self, before == sum && gain == 7 && *gin.getSignalShadowPtr(5) == sum + 7);

  meet(self);
  gin.signal(world, next(self), ncclGin_SignalAdd{5, 0x10009}, block);
  uint32_t low_before = 0;
  uint32_t low_gain = 0;
  gin.waitSignalFollowShadow(block, 5, 9U, &low_before, &low_gain, 16, kAcquire);
  EXPECT_ON(self, low_before == sum + 7 && low_gain == 9);

  const uint64_t shadow = sum + 7 + 0x10009;
  EXPECT_ON(self, gin.waitSignalMeetShadow(block, 5, 64, kAcquire, 0) == ncclSuccess);
  EXPECT_ON(self, gin.waitSignalFollowShadow(block, 5, uint64_t{1}, &before, &gain, 64, kAcquire, 1000) == ncclTimeout);
  EXPECT_ON(self, before == shadow && gain == 0 && *gin.getSignalShadowPtr(5) == shadow);
  block.sync();
  if (threadIdx.x == 0) gin.increaseSignalShadow(5, 1);
  EXPECT_ON(self, gin.waitSignalMeetShadow(block, 5, 64, kAcquire, 1000) == ncclTimeout);
}

// A ring with no barrier. The sender runs ahead, and the receiver takes three puts at a time.
__global__ void pass_on(gin_rank self, uint64_t first, uint64_t puts) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, static_cast<int>(blockIdx.x)};
  ccl::signal_session<ncclCoopCta> session{block, gin, 6};
  const size_t base = blockIdx.x * size_t{1024};
  EXPECT_ON(self, session.consumed() == first);
  for (uint64_t i = first; i < first + puts; ++i)
    put_on(self, gin, {base + 5 * i, 5}, session.increment(), ncclGin_None{}, block);
  for (uint64_t i = first; i < first + puts; i += 3) {
    if (i % 2 == 0) {
      session.wait(block, 3);
    } else {
      EXPECT_ON(self, session.wait(block, 3, kAmple) == ncclSuccess);
    }
    EXPECT_ON(self, session.consumed() == i + 3 && holds(block, self.target, {base + 5 * i, 15}, previous(self), 0));
  }
  EXPECT_ON(self, session.wait(block, 1, 1000) == ncclTimeout);
  EXPECT_ON(self, session.wait(block, 0, 0) == ncclSuccess && session.consumed() == first + puts);
}

// Each node of the list gets indices that nothing else uses, barriers included.
__global__ void use_listed_indices(gin_rank self, uint32_t signal, uint32_t counter) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, 0};
  for (uint32_t i = 0; i < 2; ++i) {
    put_on(self, gin, {0, 1}, ncclGin_SignalAdd{signal + i, 40 + i}, ncclGin_CounterInc{counter + i}, block);
    meet(self);
  }
  for (uint32_t i = 0; i < 2; ++i) {
    gin.waitSignal(block, signal + i, 40);
    gin.waitCounter(block, counter + i, 1);
    EXPECT_ON(self, gin.readSignal(signal + i) == 40 + i && gin.readCounter(counter + i) == 1);
  }
}

void check_listed_indices(gin_job& job) {
  ncclGinSignal_t signal = 0;
  ncclGinCounter_t counter = 0;
  ncclDevResourceRequirements node{nullptr, 0, 0, nullptr, 2, 2, &signal, &counter};
  ncclDevResourceRequirements without_outputs{nullptr, 0, 0, nullptr, 2, 2, nullptr, nullptr};
  job.renew([&](int rank) { return rank == 0 ? &node : &without_outputs; });
  job.run(use_listed_indices, 1, 32, signal, counter);
  job.run(audit_each_context, 1, job.dev_comms[0].ginContextCount, 0);
}

}  // namespace

TEST_CASE("signals, counters and shadows hold the right values", "[gin]") {
  for_each_layout({kDirect, kProxy, kMixed}, [](layout shape) {
    gin_job job(shape, 16384);
    fill_sources(job, {0, 2048}, 0);
    check_contexts(job);
    check_listed_indices(job);

    job.renew();
    for (const uint64_t launches : {1, 2}) job.run(add_from_everywhere, 3, 96, launches);
    for (const int bits : {8, 32, 64}) job.run(wrap_around, 1, 64, (~uint64_t{0} >> (64 - bits)) - 2, bits);
    job.run(count_and_reset, 1, 64);
    job.run(follow_shadows, 1, 96);
    for (const uint64_t first : {0, 12, 24}) job.run(pass_on, 2, 64, first, 12);
  });
}
