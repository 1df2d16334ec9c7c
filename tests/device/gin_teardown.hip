// Puts that are still queued when their devComm, window or communicator goes.
#include <chrono>
#include <csignal>

#include <utility>

#include "device/gin.hpp"
#include "device/host_model.hpp"

namespace {

using namespace test;

constexpr size_t kPuts = 40;
constexpr size_t kPutWords = 12000;
constexpr size_t kBytes = kPuts * kPutWords * sizeof(uint64_t);

// Rank 0 leaves without a flush. Rank 1 waits.
__global__ void send_or_receive(gin_rank self, int round) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, 0};
  if (self.comm.rank == 0) {
    fill(block, self.source, {0, kPuts * kPutWords}, 0, round);
    for (size_t i = 0; i < kPuts; ++i) {
      put_on(self, gin, {i * kPutWords, kPutWords}, ncclGin_SignalInc{0}, ncclGin_CounterInc{0}, block);
    }
  } else {
    EXPECT_ON(self, gin.waitSignal(block, 0, kPuts, 64, cuda::memory_order_acquire, ccl::seconds(30)) == ncclSuccess);
    EXPECT_ON(self, holds(block, self.target, {0, kPuts * kPutWords}, 0, round));
  }
}

__global__ void signal_next(gin_rank self, uint32_t signal) {
  ncclGin{self.comm, 0}.signal(ncclTeamWorld(self.comm), next(self), ncclGin_SignalInc{signal});
}

// Signal 1 is sent after signal 0, on another devComm.
__global__ void expect_only_the_second(gin_rank self) {
  const ncclGin gin{self.comm, 0};
  gin.waitSignal(ncclCoopThread{}, 1, 1);
  EXPECT_ON(self, gin.readSignal(0) == 0);
}

__global__ void wait_in_vain(gin_rank self, int* begun) {
  const ncclGin gin{self.comm, 0};
  ccl::arch::store_relaxed(begun, 1);
  EXPECT_ON(self, gin.waitSignal(ncclCoopThread{}, 2, 1, 64, cuda::memory_order_acquire, kAmple) == ncclRemoteError);
}

enum class victim { dev_comm, source, target, communicator };

/// Two ranks of a job in a communicator of their own, which a test may destroy.
struct offspring {
  ncclComm_t comms[2] = {};
  gin_rank views[2];

  explicit offspring(gin_job& job) : views{job.view(0), job.view(1)} {
    const ncclDevCommRequirements requirements = gin_requirements();
    ncclGroupStart();
    for (int rank = 0; rank < 2; ++rank) ncclCommSplit(job.comm(rank), 0, rank, &comms[rank], nullptr);
    REQUIRE_OK(ncclGroupEnd());
    ncclGroupStart();
    for (int rank = 0; rank < 2; ++rank) {
      ncclCommWindowRegister(comms[rank], job.source.memory[rank], kBytes, &views[rank].source, 0);
      ncclCommWindowRegister(comms[rank], job.target.memory[rank], kBytes, &views[rank].target, 0);
      ncclDevCommCreate(comms[rank], &requirements, &views[rank].comm);
    }
    REQUIRE_OK(ncclGroupEnd());
  }

  void finish(int survivor) const {
    ncclResult_t error = ncclInternalError;
    REQUIRE_OK(ncclCommGetAsyncError(comms[survivor], &error));
    INFO(ncclGetLastError(comms[survivor]));
    REQUIRE(error == ncclSuccess);
    for (ncclComm_t comm : comms) REQUIRE_OK(ncclCommDestroy(comm));
  }
};

void check_arrival(gin_job& job, victim what) {
  INFO("victim " << static_cast<int>(what));
  offspring pair(job);
  auto& [comms, views] = pair;
  const int round = static_cast<int>(what);
  job.launch(0, send_or_receive, 1, 128, views[0], round);
  job.sync(0);
  if (what == victim::dev_comm) REQUIRE_OK(ncclDevCommDestroy(comms[0], &views[0].comm));
  if (what == victim::source) REQUIRE_OK(ncclCommWindowDeregister(comms[0], views[0].source));
  if (what == victim::target) REQUIRE_OK(ncclCommWindowDeregister(comms[0], views[0].target));
  if (what == victim::communicator) REQUIRE_OK(ncclCommDestroy(std::exchange(comms[0], nullptr)));
  job.launch(1, send_or_receive, 1, 128, views[1], round);
  job.finish();
  pair.finish(1);
}

}  // namespace

TEST_CASE("queued puts arrive although their devComm, window or communicator goes", "[gin]") {
  for_each_layout({{2, 0}, {2, 1}}, [](layout shape) {
    gin_job job(shape, kBytes);
    job.network.scramble(1);
    for (const victim what : {victim::dev_comm, victim::source, victim::target, victim::communicator}) {
      check_arrival(job, what);
    }
  });
}

TEST_CASE("a devComm connects the ranks that it reaches, so that no first message meets one that leaves", "[gin]") {
  for_each_layout({{6, 2}}, [](layout shape) {
    gin_job job(shape, 4096);
    const size_t before = job.network.connections();
    ncclComm_t comms[6] = {};
    ncclDevComm dev_comms[6];
    ncclGroupStart();
    for (int rank = 0; rank < 6; ++rank) ncclCommSplit(job.comm(rank), 0, rank, &comms[rank], nullptr);
    REQUIRE_OK(ncclGroupEnd());
    REQUIRE(job.network.connections() == before);

    for (const auto& [reach, peers] : {std::pair{NCCL_GIN_CONNECTION_RAIL, 3U}, {NCCL_GIN_CONNECTION_FULL, 5U}}) {
      ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
      requirements.ginConnectionType = reach;
      ncclGroupStart();
      for (int rank = 0; rank < 6; ++rank) ncclDevCommCreate(comms[rank], &requirements, &dev_comms[rank]);
      REQUIRE_OK(ncclGroupEnd());
      REQUIRE(job.network.connections() - before == size_t{6} * peers);
    }
    for (ncclComm_t comm : comms) REQUIRE_OK(ncclCommDestroy(comm));
    REQUIRE(job.network.connections() - before == size_t{6} * 5);
  });
}

TEST_CASE("a signal to a rank that is slow to leave, and whose farewell is lost, stops nothing", "[gin]") {
  for_each_layout({{2, 1}}, [](layout shape) {
    gin_job job(shape, kBytes);
    for (const int leaver : {0, 1}) {
      const int stayer = 1 - leaver;
      offspring pair(job);
      ncclResult_t settled = ncclInternalError;
      job.network.hold();
      job.network.after_next_close([&] {
        job.network.release();
        job.launch(stayer, signal_next, 1, 1, pair.views[stayer], 0U);
        job.sync(stayer);
        settled = ncclCommWindowDeregister(pair.comms[stayer], pair.views[stayer].source);
      });
      REQUIRE_OK(ncclCommDestroy(std::exchange(pair.comms[leaver], nullptr)));
      REQUIRE_OK(settled);
      pair.finish(stayer);
    }
  });
}

TEST_CASE("a late signal for a destroyed devComm lands nowhere, and stops nothing", "[gin]") {
  for_each_layout({{2, 1}}, [](layout shape) {
    gin_job job(shape, 4096);
    const std::vector<ncclDevComm> old = job.dev_comms;
    job.network.hold();
    job.start(0, signal_next, 1, 1, 0);
    job.finish();
    REQUIRE_OK(ncclDevCommDestroy(job.comm(1), &old[1]));
    job.dev_comms = job.make_dev_comms(gin_requirements());
    job.network.release();
    job.start(0, signal_next, 1, 1, 1);
    job.finish();
    job.start(1, expect_only_the_second, 1, 1);
    job.finish();
    REQUIRE(job.async_error(1) == ncclSuccess);
  });
}

TEST_CASE("a silent peer is blamed, but only once the bootstrap could have named a rank that holds it up", "[gin]") {
  for_each_layout({{2, 1}}, [](layout shape) {
    const host::environment limit(host::settings{{"CCL_TIMEOUT_MS", "5000"}});
    gin_job job(shape, kBytes);
    const offspring pair(job);
    job.network.hold();
    const auto began = std::chrono::steady_clock::now();
    job.launch(0, signal_next, 1, 1, pair.views[0], 0U);
    job.sync(0);
    ncclResult_t error = ncclSuccess;
    REQUIRE(eventually(
        [&] { return ncclCommGetAsyncError(pair.comms[1], &error) == ncclSuccess && error != ncclSuccess; }));
    REQUIRE(std::chrono::steady_clock::now() - began >= std::chrono::seconds(6));
    REQUIRE(std::strstr(ncclGetLastError(pair.comms[1]), "rank 1 is lost: it has not answered rank 0's GIN") !=
            nullptr);
    job.network.release();
    for (ncclComm_t comm : pair.comms) REQUIRE_OK(ncclCommAbort(comm));
  });
}

TEST_CASE("a kernel that waits on the proxy of a destroyed devComm stops every rank", "[gin]") {
  for_each_layout({{2, 1}}, [](layout shape) {
    gin_job job(shape, 4096);
    int* begun = job.make_shared<int>(2);
    for (int rank = 0; rank < 2; ++rank) job.start(rank, wait_in_vain, 1, 1, begun + rank);
    REQUIRE(eventually([&] { return peek(begun) != 0 && peek(begun + 1) != 0; }));
    REQUIRE_OK(ncclDevCommDestroy(job.comm(0), &job.dev_comms[0]));
    job.finish();
    for (int rank = 0; rank < 2; ++rank) {
      REQUIRE(job.async_error(rank) == (rank == 0 ? ncclInvalidUsage : ncclRemoteError));
      REQUIRE(std::strstr(ncclGetLastError(nullptr), "rank 0 used GIN on a devComm that was destroyed") != nullptr);
    }
  });
}

TEST_CASE("a proxy leaves the program's signal handlers in place", "[gin]") {
  const auto handler_of = [](int signal) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    return reinterpret_cast<void*>(action.sa_handler);
  };
  const void* before[] = {handler_of(SIGSEGV), handler_of(SIGHUP)};
  for_each_layout({{2, 1}}, [&](layout shape) {
    gin_job job(shape, 4096);
    job.renew();
    REQUIRE(handler_of(SIGSEGV) == before[0]);
    REQUIRE(handler_of(SIGHUP) == before[1]);
  });
}
