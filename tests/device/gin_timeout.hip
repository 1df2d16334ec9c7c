// GIN waits that fail: by their budget, or because the communicator stops.
#include <future>
#include <thread>

#include "device/gin_barrier.hpp"

namespace {

using namespace test;

constexpr int kThreads = 96;
constexpr auto kAcquire = cuda::memory_order_acquire;

struct attempt {
  ncclResult_t results[kThreads];
  int failures;
  bool was_open, is_open;
  cclFailure_t record;
};

void expect_everywhere(const attempt& seen, ncclResult_t result) {
  REQUIRE(std::count(std::begin(seen.results), std::end(seen.results), result) == kThreads);
}

std::vector<int> missing(const cclFailure_t& record) { return {record.missing, record.missing + record.nMissing}; }

// Makes `tries` timed syncs at index 1, and reports on the last. If the round is new, `words` are put before it.
template <class Session>
__global__ void try_barrier(gin_rank self, ccl::budget budget, int tries, run words, attempt* out) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, 2};
  Session session = make_session<Session>(gin, {over::world}, 1);
  const bool was_open = session.is_open(block);
  if (words.count != 0 && !was_open) put_on(self, gin, words, ncclGin_None{}, ncclGin_None{}, block);
  int failures = 0;
  ncclResult_t result = ncclInProgress;
  for (int i = 0; i < tries; ++i) {
    result = session.sync(block, cuda::memory_order_acq_rel, ncclGinFenceLevel::Put, budget);
    failures += result != ncclSuccess;
  }
  if (result == ncclSuccess) EXPECT_ON(self, holds(block, self.target, words, previous(self), 0));
  out->results[threadIdx.x] = result;
  const bool is_open = session.is_open(block);
  if (threadIdx.x != kThreads - 1) return;
  out->failures = failures;
  out->was_open = was_open;
  out->is_open = is_open;
  out->record = ccl::last_failure(self.comm);
}

// Fails `failures` times in one session, says so, and then waits for as long as it takes.
template <class Session>
__global__ void persist(gin_rank self, int failures, int* gave_up) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, 2};
  Session session = make_session<Session>(gin, {over::world}, 1);
  for (int i = 0; i <= failures; ++i) {
    if (i == failures && threadIdx.x == 0) ccl::arch::store_relaxed(gave_up, failures);
    const ccl::budget budget = i < failures ? ccl::microseconds(100) : kAmple;
    const ncclResult_t result = session.sync(block, cuda::memory_order_acq_rel, ncclGinFenceLevel::None, budget);
    EXPECT_ON(self, result == (i < failures ? ncclTimeout : ncclSuccess));
  }
}

template <class Session>
struct attempts {
  static constexpr bool kInStages = std::is_same_v<Session, world_barrier>;

  gin_job& job;
  attempt* out = job.make_shared<attempt>(job.size());
  run words = {};

  void start(int rank, ccl::budget budget, int tries = 1) const {
    job.start(rank, try_barrier<Session>, 1, kThreads, budget, tries, words, out + rank);
  }

  void expect(int rank, ncclResult_t result) const {
    INFO("rank " << rank);
    job.finish();
    expect_everywhere(out[rank], result);
    REQUIRE(out[rank].is_open == (result != ncclSuccess));
    const cclFailure_t record = job.last_failure(rank);
    REQUIRE((record.primitive == out[rank].record.primitive && missing(record) == missing(out[rank].record)));
    REQUIRE(job.async_error(rank) == ncclSuccess);
  }

  void pass_together(int rounds) const {
    for (int rank = 0; rank < job.size(); ++rank) start(rank, kAmple, rounds);
    for (int rank = 0; rank < job.size(); ++rank) {
      expect(rank, ncclSuccess);
      REQUIRE(out[rank].failures == 0);
    }
  }

  /// A barrier in stages can only tell ranks of other LSA teams which team is late.
  bool blames(int rank, int absent) const {
    const std::vector<int> named = missing(out[rank].record);
    const int team = job.dev_comms[0].lsaSize;
    if (!kInStages || rank / team == absent / team) return named == std::vector<int>{absent};
    return !named.empty() && named.front() / team == absent / team && named.back() / team == absent / team;
  }

  /// Arrivals take time to travel, so the others try until none but the absent rank is named.
  void time_out_without(int absent, ccl::budget budget, uint32_t round) const {
    INFO("rank " << absent << " is absent");
    REQUIRE(eventually([&] {
      bool named = true;
      for (int rank = 0; rank < job.size(); ++rank) {
        if (rank != absent) start(rank, budget);
      }
      for (int rank = 0; rank < job.size(); ++rank) {
        if (rank == absent) continue;
        expect(rank, ncclTimeout);
        const cclFailure_t& record = out[rank].record;
        REQUIRE(
            (record.primitive == cclPrimitiveGinBarrier || (kInStages && record.primitive == cclPrimitiveLsaBarrier)));
        REQUIRE((record.result == ncclTimeout && record.index == 1 && record.round == round));
        named &= blames(rank, absent);
      }
      return named;
    }));
  }

  void check_absences() const {
    INFO((kInStages ? "world barrier" : "GIN barrier"));
    job.renew();
    pass_together(64);
    REQUIRE(out[0].record.primitive == cclPrimitiveNone);
    for (int again = 0; again < 4; ++again) {
      job.renew();
      const int absent = (again + 1) % job.size();
      time_out_without(absent, 0, 1);
      if (again == 1) time_out_without(absent, 200'000'000, 1);
      start(absent, 0);  // Its arrival is still on its way when the next devComm is made.
      job.finish();
    }
  }

  void check_resumption() const {
    INFO((kInStages ? "world barrier" : "GIN barrier"));
    job.renew();
    start(0, ccl::microseconds(100), 2);
    expect(0, ncclTimeout);
    REQUIRE((out[0].failures == 2 && !out[0].was_open));
    start(0, 1000);
    expect(0, ncclTimeout);
    REQUIRE(out[0].was_open);
    time_out_without(job.size() - 1, ccl::microseconds(100), 1);
    pass_together(1001);
    time_out_without(0, 0, 1002);
    pass_together(1);

    int* gave_up = job.make_shared<int>(job.size());
    job.start(0, persist<Session>, 1, kThreads, 3, gave_up);
    REQUIRE(eventually([&] { return peek(gave_up) == 3; }));
    for (int rank = 1; rank < job.size(); ++rank) job.start(rank, persist<Session>, 1, kThreads, 0, gave_up + rank);
    job.finish();
    time_out_without(1, 0, 1004);
  }

  /// All are present, but their puts are not delivered.
  void check_fence() {
    INFO((kInStages ? "world barrier" : "GIN barrier"));
    job.renew();
    words = {0, 2000};
    fill_sources(job, words, 0);
    job.network.hold();
    for (int rank = 0; rank < job.size(); ++rank) start(rank, ccl::milliseconds(2), 2);
    for (int rank = 0; rank < job.size(); ++rank) expect(rank, ncclTimeout);
    job.network.release();
    pass_together(1);
    words = {};
    time_out_without(0, 0, 2);
  }
};

enum class wait_for { signal, word, counter, session, flush, request, count };
constexpr uint64_t kAwaited = 3;
constexpr int kContext = 2;

// If `begins`, first starts what a flush and a request wait for.
__global__ void try_wait(gin_rank self, wait_for what, bool begins, ccl::budget budget, ncclGinRequest_t* saved,
                         attempt* out) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, kContext};
  const ncclTeam world = ncclTeamWorld(self.comm);
  ncclGinRequest_t request = *saved;
  if (begins) {
    gin.get(world, previous(self), self.source, 0, self.target, 0, 800, block);
    gin.flushAsync(world, previous(self), &request, block);
  }
  ncclResult_t result = ncclInProgress;
  const uint64_t start = ccl::arch::read_clock(budget.unit);
  switch (what) {
    case wait_for::signal: result = gin.waitSignal(block, 5, kAwaited, 64, kAcquire, budget); break;
    case wait_for::word: result = gin.waitSignal(block, self.words, 16, kAwaited, 64, kAcquire, budget); break;
    case wait_for::counter: result = gin.waitCounter(block, 6, kAwaited, 56, kAcquire, budget); break;
    case wait_for::session:
      result = ccl::signal_session<ncclCoopCta>{block, gin, 7}.wait(block, kAwaited, budget);
      break;
    case wait_for::flush: result = gin.flush(block, kAcquire, ncclGin_None{}, budget); break;
    default: result = gin.wait(request, block, ncclGin_None{}, kAcquire, budget);
  }
  out->results[threadIdx.x] = result;
  if (result == ncclSuccess && what >= wait_for::flush) {
    EXPECT_ON(self, holds(block, self.target, {0, 100}, previous(self), 0));
  }
  if (threadIdx.x != 0) return;
  const uint64_t spent =
      ccl::arch::in_units(ccl::arch::read_clock(budget.unit) - start, budget.unit, self.comm.ccl.state);
  EXPECT_ON(self, result != ncclTimeout || spent >= budget.amount);
  *saved = request;
  out->record = ccl::last_failure(self.comm);
}

__global__ void raise_everything(gin_rank self) {
  const ncclGin gin{self.comm, kContext};
  put_on(self, gin, {200, 2}, ncclGin_SignalInc{5}, ncclGin_CounterInc{6});
  gin.signal(ncclTeamWorld(self.comm), next(self), ncclGin_VASignalInc{self.words, 16});
  gin.signal(ncclTeamWorld(self.comm), next(self), ncclGin_SignalInc{7});
}

struct waits {
  gin_job& job;
  attempt* out = job.make_shared<attempt>(1);
  ncclGinRequest_t* request = job.make_shared<ncclGinRequest_t>(1);

  void expect(wait_for what, ccl::budget budget, ncclResult_t result, bool begins = false) const {
    INFO("wait " << static_cast<int>(what));
    job.start(0, try_wait, 1, kThreads, what, begins, budget, request, out);
    job.finish();
    expect_everywhere(*out, result);
  }

  void expect_timeout(wait_for what, cclPrimitive_t primitive, uint32_t index, bool begins = false) const {
    expect(what, 0, ncclTimeout, begins);
    expect(what, ccl::milliseconds(2), ncclTimeout);
    for (const cclFailure_t& record : {out->record, job.last_failure(0)}) {
      REQUIRE(record.primitive == primitive);
      REQUIRE(record.index == index);
      REQUIRE(record.result == ncclTimeout);
      if (what < wait_for::flush)
        REQUIRE((record.round == kAwaited && record.slot == kContext && record.nMissing == 0));
    }
    REQUIRE(job.async_error(0) == ncclSuccess);
  }

  void check(layout shape) const {
    job.renew();
    fill_sources(job, {0, 100}, 0);
    job.run(raise_everything, 1, kAwaited - 1);
    expect_timeout(wait_for::signal, cclPrimitiveGinSignal, 5);
    expect_timeout(wait_for::word, cclPrimitiveGinSignal, CCL_FAILURE_WINDOW_SIGNAL);
    expect_timeout(wait_for::counter, cclPrimitiveGinCounter, 6);
    expect_timeout(wait_for::session, cclPrimitiveGinSignal, 7);
    job.run(raise_everything, 1, 1);
    for (const wait_for what : {wait_for::signal, wait_for::word, wait_for::counter}) {
      expect(what, kAmple, ncclSuccess);
      expect(what, 0, ncclSuccess);
    }
    expect(wait_for::session, kAmple, ncclSuccess);

    for (const wait_for what : {wait_for::flush, wait_for::request}) {
      job.renew();
      if (shape.uses_proxy()) {
        job.network.hold();
        expect_timeout(what, cclPrimitiveGinFlush, kContext, true);
        job.network.release();
      }
      expect(what, kAmple, ncclSuccess, !shape.uses_proxy());
    }
  }
};

constexpr int kWaysToWait = 13;

// Each block waits in its own way for what never comes. The last two do so only through a network that is held.
__global__ void wait_in_vain(gin_rank self, int* begun) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, static_cast<int>(blockIdx.x % 4)};
  const ncclTeam world = ncclTeamWorld(self.comm);
  const uint32_t way = blockIdx.x;
  uint64_t before = 0;
  uint64_t gain = 0;
  ncclGinRequest_t request;
  if (way >= 11) gin.get(world, previous(self), self.source, 0, self.target, 0, 800, block);
  if (threadIdx.x == 0) {
    if (way == 3) gin.increaseSignalShadow(way, 1);
    ccl::arch::store_relaxed(begun + way, 1);
  }
  if (way == 0) gin.waitSignal(block, way, 1);
  if (way == 1) gin.waitSignal(block, self.words, 0, 1);
  if (way == 2) gin.waitCounter(block, 0, 1);
  if (way == 3) gin.waitSignalMeetShadow(block, way);
  if (way == 4) gin.waitSignalFollowShadow(block, way, uint64_t{1}, &before, &gain);
  if (way == 5) ccl::signal_session<ncclCoopCta>{block, gin, way}.wait(block, 1);
  if (way == 6) ncclGinBarrier(block, gin, ncclTeamTagWorld{}, 0);
  if (way == 7) ncclBarrier(block, ncclTeamTagWorld{}, gin, 0);
  if (way == 8) EXPECT_ON(self, gin.waitSignal(block, way, 1, 64, kAcquire, kAmple) == ncclRemoteError);
  if (way == 9) EXPECT_ON(self, gin.waitCounter(block, 0, 1, 56, kAcquire, kAmple) == ncclRemoteError);
  if (way == 10) {
    gin_barrier session{block, gin, ncclTeamTagWorld{}, 1};
    EXPECT_ON(self, session.sync(block, cuda::memory_order_acq_rel, ncclGinFenceLevel::Put, kAmple) == ncclRemoteError);
  }
  if (way == 11) gin.flush(block);
  if (way == 12) {
    gin.flushAsync(world, previous(self), &request, block);
    gin.wait(request, block);
  }

  // A signal now would vouch for data that never came.
  gin.signal(world, world.rank, ncclGin_SignalInc{kSignals - 1}, block);
  EXPECT_ON(self, gin.readSignal(kSignals - 1) == 0 && ccl::stopped(self.comm));
}

/// Each of its signals would vouch for data that a failed call has left undefined.
__global__ void signal_after_stopping(gin_rank self) {
  const ncclGin gin{self.comm, 0};
  const ncclTeam world = ncclTeamWorld(self.comm);
  ccl::stop(self.comm, ncclInvalidUsage, "the test stops");
  put_on(self, gin, {0, 4}, ncclGin_SignalInc{0});
  gin.signal(world, next(self), ncclGin_SignalInc{0});
  gin.signal(world, next(self), ncclGin_VASignalInc{self.words, 0});
}

__global__ void expect_no_signal(gin_rank self) { EXPECT_ON(self, ncclGin{self.comm, 0}.readSignal(0) == 0); }

__global__ void time_out_at_once(gin_rank self) {
  const ncclCoopCta block;
  gin_barrier session{block, ncclGin{self.comm, 0}, ncclTeamTagWorld{}, blockIdx.x};
  EXPECT_ON(self, session.sync(block, cuda::memory_order_relaxed, ncclGinFenceLevel::None, 0) == ncclTimeout);
}

__global__ void put_until_held(gin_rank self, int puts, int* issued) {
  const ncclGin gin{self.comm, 1};
  for (int i = 1; i <= puts; ++i) {
    put_on(self, gin, {0, 4}, ncclGin_SignalInc{0});
    ccl::arch::store_relaxed(issued, i);
  }
  const cclFailure_t record = ccl::last_failure(self.comm);
  EXPECT_ON(self, record.primitive == cclPrimitiveGinQueue && record.index == 1 && record.result == ncclRemoteError);
  ccl::arch::store_relaxed(issued, -1);
}

}  // namespace

TEST_CASE("a timed GIN barrier succeeds with all present, and otherwise names the absent rank", "[gin]") {
  for_each_layout({{2, 1}, kDirect, kProxy, {8, 2}}, [](layout shape) {
    gin_job job(shape, 4096);
    attempts<gin_barrier>{job}.check_absences();
    attempts<world_barrier>{job}.check_absences();
  });
}

TEST_CASE("a kernel that has stopped its communicator sends no signal, by any way", "[gin]") {
  for_each_layout({kDirect, kProxy, kMixed}, [](layout shape) {
    gin_job job(shape, 4096);
    job.start(0, signal_after_stopping, 1, 1);
    job.sync(0);
    // Only the peer is asked: a question to rank 0 would end its proxy's work at once.
    REQUIRE(eventually([&] { return job.async_error(1) == ncclInvalidUsage; }));
    job.start(1, expect_no_signal, 1, 1);
    job.finish();
    REQUIRE(job.read<uint64_t>(1, job.words.memory[1], 1)[0] == 0);
  });
}

TEST_CASE("a GIN wait that timed out leaves a record, and can be taken up again", "[gin]") {
  for_each_layout({kDirect, kProxy, kMixed}, [](layout shape) {
    gin_job job(shape, 16384);
    waits{job}.check(shape);
    attempts<gin_barrier>{job}.check_resumption();
    attempts<world_barrier>{job}.check_resumption();
    if (!shape.uses_proxy()) return;
    attempts<gin_barrier>{job}.check_fence();
    attempts<world_barrier>{job}.check_fence();
  });
}

TEST_CASE("an abort ends every GIN wait, and a rank that saw it signals no more", "[gin]") {
  for_each_layout({{2, 0}, {2, 1}, kMixed}, [](layout shape) {
    gin_job job(shape, 4096);
    const int ways = shape.uses_proxy() ? kWaysToWait : kWaysToWait - 2;
    int* begun = job.make_shared<int>(ways);
    job.network.hold();
    job.start(0, wait_in_vain, ways, 64, begun);
    for (int way = 0; way < ways; ++way) REQUIRE(eventually([&] { return peek(begun + way) != 0; }));
    job.abort(shape.ranks - 1);
    job.finish();
    REQUIRE(job.last_failure(0).result == ncclRemoteError);
    REQUIRE(job.async_error(0) == ncclRemoteError);
  });
}

TEST_CASE("an abort ends a put that a full queue holds back", "[gin]") {
  for_each_layout({{2, 1}}, [](layout shape) {
    gin_job job(shape, 4096);
    int* issued = job.make_shared<int>(1);
    ncclDevCommRequirements requirements = gin_requirements();
    requirements.ginQueueDepth = 3;
    job.renew(requirements);
    job.network.pause_proxies(2);
    job.start(0, put_until_held, 1, 1, 100, issued);
    REQUIRE(eventually([&] { return peek(issued) >= 4; }));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    REQUIRE(peek(issued) == 4);

    // The abort may wait for its own proxy, so another thread lets that go on, once the kernel is through.
    std::future<bool> ended = std::async(std::launch::async, [&] {
      const bool through = eventually([&] { return peek(issued) == -1; });
      job.network.resume_proxies();
      return through;
    });
    job.abort(0);
    REQUIRE(ended.get());
    job.finish();
  });
}

TEST_CASE("peers hear of an abort while the aborting rank's proxy is stuck", "[gin]") {
  for_each_layout({{2, 1}}, [](layout shape) {
    gin_job job(shape, 4096);
    job.network.pause_proxies(2);
    std::future<bool> heard = std::async(std::launch::async, [&, comm = job.comm(0)] {
      bool stopped = false;
      eventually([&] { return cclCommStopped(comm, &stopped) == ncclSuccess && stopped; });
      job.network.resume_proxies();
      return stopped;
    });
    job.abort(1);
    REQUIRE(heard.get());
  });
}

TEST_CASE("timed GIN barriers end although the proxy is stuck and the queues are short", "[gin]") {
  for_each_layout({{2, 1}}, [](layout shape) {
    gin_job job(shape, 4096);
    ncclDevCommRequirements requirements = gin_requirements();
    requirements.ginQueueDepth = 1;
    job.renew(requirements);
    job.network.pause_proxies(2);
    job.start(0, time_out_at_once, kBarriers, 32);
    job.finish();
    job.network.resume_proxies();
  });
}
