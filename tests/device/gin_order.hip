// What GIN promises about order. Through the proxy, each check runs over a network that delays and reorders.
#include <thread>

#include "device/gin.hpp"

namespace {

using namespace test;

constexpr size_t kWindowWords = 5 * kMiB / 8;
constexpr size_t kLargeWords = kMiB / 8;
constexpr int kRounds = 4;

// A large put, a middling one and a value go unsignalled. A strong signal follows, spelled anew in each round.
__global__ void signal_strongly(gin_rank self, int round) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, 0};
  const ncclTeam world = ncclTeamWorld(self.comm);
  const size_t value = kLargeWords + 100;
  const run last{value + 1, 1};
  const run all{0, last.first + (round == 3 ? 0 : 1)};
  fill(block, self.source, all, world.rank, round);
  put_on(self, gin, {0, kLargeWords}, ncclGin_None{}, ncclGin_None{}, block);
  put_on(self, gin, {kLargeWords, 100}, ncclGin_None{}, ncclGin_None{}, block);
  gin.putValue(world, next(self), self.target, value * 8, stamp(world.rank, round, value), ncclGin_None{}, block);
  if (round == 1) put_on(self, gin, last, ncclGin_StrongSignalInc{1}, ncclGin_None{}, block);
  if (round == 2) put_on(self, gin, last, ncclGin_SignalAdd{2, 1}, ncclGin_None{}, block);
  if (round == 3) gin.signal(world, next(self), ncclGin_StrongSignalInc{3}, block);
  if (round == 4) put_on(self, gin, last, ncclGin_StrongVASignalInc{self.words, 0}, ncclGin_None{}, block);

  if (round == 4) {
    gin.waitSignal(block, self.words, 0, 1);
  } else {
    gin.waitSignal(block, round, 1);
  }
  EXPECT_ON(self, holds(block, self.target, all, previous(self), round));
}

// Block b puts 8^(b + 1) words with a weak signal of its own. Thread 0 polls for it without a wait.
__global__ void signal_weakly(gin_rank self, int round) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, 1};
  const size_t count = size_t{8} << 3 * blockIdx.x;
  fill(block, self.source, {count, count}, self.comm.rank, round);
  put_on(self, gin, {count, count}, ncclGin_WeakSignalInc{blockIdx.x}, ncclGin_None{}, block);
  if (threadIdx.x == 0) {
    while (gin.readSignal(blockIdx.x) < static_cast<uint64_t>(round) && !ccl::stopped(self.comm)) ccl::arch::pause();
  }
  block.sync();
  EXPECT_ON(self, holds(block, self.target, {count, count}, previous(self), round));
}

// Threads of all blocks put without a signal, and meet on a local word. The last block to come signals for them all,
// and also puts words that the others wrote and released as far as the device.
__global__ void signal_for_others(gin_rank self, int round) {
  constexpr size_t kSlice = 1500;
  const ncclCoopCta block;
  const ncclGin gin{self.comm, 2};
  const size_t half = gridDim.x * 8 * kSlice;
  if (threadIdx.x % 8 == 0) {
    const run slice{(blockIdx.x * 8 + threadIdx.x / 8) * kSlice, kSlice};
    fill(ncclCoopThread{}, self.source, slice, self.comm.rank, round);
    put_on(self, gin, slice);
  }
  fill(block, self.source, {half + blockIdx.x * kSlice, kSlice}, self.comm.rank, round);
  block.sync();
  if (threadIdx.x == 0) {
    cuda::atomic_ref<uint32_t, cuda::thread_scope_device> come(*ncclSymPtr<uint32_t>(self.words, 64).localPtr());
    if (come.fetch_add(1, cuda::memory_order_acq_rel) + 1 == gridDim.x * round) {
      put_on(self, gin, {half, gridDim.x * kSlice}, ncclGin_StrongSignalInc{0}, ncclGin_None{}, ncclCoopThread{},
             ncclGin_None{}, cuda::thread_scope_device, cuda::thread_scope_system);
    }
  }
  gin.waitSignal(block, 0, round);
  EXPECT_ON(self, holds(block, self.target, {0, half + gridDim.x * kSlice}, previous(self), round));
}

// Values and signals take turns. Whoever has seen k signals can read value k. Each signal counts once, although
// the waits that land them keep giving up.
__global__ void signal_each_value(gin_rank self) {
  constexpr uint64_t kValues = 40;
  const ncclGin gin{self.comm, 3};
  const ncclSymPtr<uint64_t> slots{self.target};
  for (uint64_t k = 1; k <= kValues; ++k) {
    const uint64_t value = stamp(self.comm.rank, 0, k);
    gin.putValue(ncclTeamWorld(self.comm), next(self), slots + k, value);
    gin.signal(ncclTeamWorld(self.comm), next(self), ncclGin_SignalInc{0});
  }
  for (uint64_t k = 1; k <= kValues; ++k) {
    while (gin.waitSignal(ncclCoopThread{}, 0, k, 64, cuda::memory_order_acquire, ccl::microseconds(k)) ==
           ncclTimeout) {
    }
    EXPECT_ON(self, holds(ncclCoopThread{}, self.target, {k, 1}, previous(self), 0));
  }
  ncclGinBarrier(ncclCoopThread{}, gin, ncclTeamTagWorld{}, 0);
  EXPECT_ON(self, gin.readSignal(0) == kValues);
}

enum class completion { counter, flush, timed_flush, request };

__device__ void complete(const gin_rank& self, const ncclGin& gin, completion how, int peer, uint64_t counted) {
  const ncclCoopCta block;
  if (how == completion::counter) gin.waitCounter(block, 0, counted);
  if (how == completion::flush) gin.flush(block);
  if (how == completion::timed_flush) {
    EXPECT_ON(self, gin.flush(block, cuda::memory_order_acquire, ncclGin_None{}, kAmple) == ncclSuccess);
  }
  if (how == completion::request) {
    ncclGinRequest_t request;
    gin.flushAsync(ncclTeamWorld(self.comm), peer, &request, block);
    gin.wait(request, block);
  }
}

constexpr uint64_t kSlices = 4;
constexpr size_t kSmallWords = 3000;
constexpr size_t kSliceWords = kSmallWords + 4 * kMiB / 8;

/// Calls `move(words, coop)` for 4 MiB with the whole block, and then for three small slices with a thread each.
template <class Move>
__device__ void move_slices(Move move) {
  move(run{kSmallWords, kSliceWords - kSmallWords}, ncclCoopCta{});
  const run small = threadIdx.x == 1 ? run{0, 1} : threadIdx.x == 70 ? run{1, 299} : run{300, kSmallWords - 300};
  if (threadIdx.x == 1 || threadIdx.x == 70 || threadIdx.x == 255) move(small, ncclCoopThread{});
}

// Sources are spoilt as soon as they may be.
__global__ void reuse_sources(gin_rank self, completion how, int round) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, 0};
  fill(block, self.source, {0, kSliceWords}, self.comm.rank, round);
  move_slices(
      [&](run words, auto coop) { put_on(self, gin, words, ncclGin_WeakSignalInc{5}, ncclGin_CounterInc{0}, coop); });
  complete(self, gin, how, next(self), kSlices * round);
  fill(block, self.source, {0, kSmallWords}, kSpoilt, round);
  fill(block, self.source, {kSmallWords, kSliceWords - kSmallWords}, kSpoilt, round);
  gin.waitSignal(block, 5, kSlices * round);
  EXPECT_ON(self, holds(block, self.target, {0, kSliceWords}, previous(self), round));
}

__global__ void read_gets(gin_rank self, completion how, int round) {
  const ncclGin gin{self.comm, 1};
  move_slices([&](run words, auto coop) {
    gin.get(ncclTeamWorld(self.comm), previous(self), self.source, words.offset(), self.target, words.offset(),
            words.bytes(), coop);
  });
  complete(self, gin, how, previous(self), 0);
  EXPECT_ON(self, holds(ncclCoopCta{}, self.target, {0, kSmallWords}, previous(self), round));
  EXPECT_ON(self, holds(ncclCoopCta{}, self.target, {kSmallWords, kSliceWords - kSmallWords}, previous(self), round));
}

__global__ void put_and_leave(gin_rank self, run words) {
  const ncclGin gin{self.comm, 0};
  put_on(self, gin, {words.first, words.count - 2});
  put_on(self, gin, {words.first + words.count - 2, 1});
  const size_t last = words.first + words.count - 1;
  gin.putValue(ncclTeamWorld(self.comm), next(self), self.target, last * 8, stamp(self.comm.rank, 50, last));
}

void check_completion_without_calls(gin_job& job) {
  constexpr run kSent{0, 3000};
  fill_sources(job, kSent, 50);
  job.run(put_and_leave, 1, 1, kSent);
  for (int rank = 0; rank < job.size(); ++rank) {
    const std::vector<uint64_t> sent = stamps(kSent, (rank + job.size() - 1) % job.size(), 50);
    REQUIRE(eventually([&] { return job.read<uint64_t>(rank, job.target.memory[rank], kSent.count) == sent; }));
  }
}

constexpr int kCrowdBlocks = 8;

// Rank 0 puts through a short queue. A put of one word travels in its request; a longer one is read later.
// `begun` tells the host that the first put is near.
__global__ void crowd_the_queue(gin_rank self, size_t puts, size_t words, int* begun) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, 0};
  const run mine{blockIdx.x * puts * words, puts * words};
  if (self.comm.rank == 0) {
    fill(block, self.source, mine, 0, 1);
    block.sync();
    if (blockIdx.x == 0 && threadIdx.x == 0) ccl::arch::store_relaxed(begun, 1);
    for (size_t i = threadIdx.x; i < puts; i += blockDim.x) {
      put_on(self, gin, {mine.first + i * words, words}, ncclGin_SignalInc{0});
    }
    gin.flush(block);
    fill(block, self.source, mine, kSpoilt, 1);
  } else {
    gin.waitSignal(block, 0, kCrowdBlocks * puts);
    EXPECT_ON(self, gin.readSignal(0) == kCrowdBlocks * puts);
    EXPECT_ON(self, holds(block, self.target, {0, kCrowdBlocks * puts * words}, 0, 1));
  }
}

void check_crowd(gin_job& job, bool pauses, size_t puts, size_t words) {
  int* begun = job.make_shared<int>(1);
  ncclDevCommRequirements requirements = gin_requirements();
  requirements.ginQueueDepth = 4;
  job.renew(requirements);
  if (pauses) job.network.pause_proxies(2);
  job.start(0, crowd_the_queue, kCrowdBlocks, 32, puts, words, begun);
  job.start(1, crowd_the_queue, 1, 32, puts, words, begun);
  if (pauses) {
    REQUIRE(eventually([&] { return peek(begun) != 0; }));
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    REQUIRE(hipStreamQuery(job.stream(0)) == hipErrorNotReady);
    job.network.resume_proxies();
  }
  job.finish();
}

}  // namespace

TEST_CASE("signals publish, counters and flushes free, and gets land", "[gin]") {
  for_each_layout({{2, 0}, {2, 1}, kMixed}, [](layout shape) {
    gin_job job(shape, kWindowWords * sizeof(uint64_t));
    job.network.scramble(shape.ranks);
    for (int round = 1; round <= kRounds; ++round) job.run(signal_strongly, 1, 256, round);
    for (int round = 1; round <= kRounds; ++round) job.run(signal_weakly, 5, 64, round);
    for (int round = 1; round <= kRounds; ++round) job.run(signal_for_others, 3, 64, round);
    job.run(signal_each_value, 1, 1);

    int round = 0;
    for (const completion how :
         {completion::counter, completion::flush, completion::timed_flush, completion::request}) {
      INFO("completion " << static_cast<int>(how));
      job.run(reuse_sources, 1, 256, how, ++round);
      if (how == completion::counter) continue;
      fill_sources(job, {0, kSliceWords}, 10 + round);
      job.run(read_gets, 1, 256, how, 10 + round);
    }
    if (!CCL_TEST_TSAN) check_completion_without_calls(job);  // It has to read what is still landing.
    REQUIRE((job.network.overtakes() > 0) == shape.uses_proxy());
  });
}

TEST_CASE("a full queue holds the kernel back and drops nothing", "[gin]") {
  for_each_layout({{2, 0}, {2, 1}}, [](layout shape) {
    gin_job job(shape, kCrowdBlocks * size_t{1000} * sizeof(uint64_t));
    check_crowd(job, shape.uses_proxy(), 1000, 1);
    check_crowd(job, shape.uses_proxy(), 50, 20);
  });
}
