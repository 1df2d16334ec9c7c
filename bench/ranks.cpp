#include "ranks.hpp"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <thread>

namespace bench {
namespace {

[[noreturn]] void die(const char* call, const std::string& cause) {
  std::fprintf(stderr, "%s failed: %s\n", call, cause.c_str());
  std::_Exit(1);
}

void set_up(rank& self, int count, ncclUniqueId id, const resources& wanted) {
  BENCH_CHECK(hipSetDevice(self.device));
  BENCH_CHECK(hipStreamCreateWithFlags(&self.stream, hipStreamNonBlocking));
  BENCH_CHECK(hipMalloc(&self.errors, sizeof *self.errors));
  BENCH_CHECK(hipMemsetAsync(self.errors, 0, sizeof *self.errors, self.stream));
  BENCH_CHECK(ncclCommInitRank(&self.comm, count, id, self.index));

  self.buffers.resize(wanted.buffers);
  for (buffer& each : self.buffers) {
    BENCH_CHECK(ncclMemAlloc(&each.address, wanted.buffer_bytes));
    BENCH_CHECK(hipMemsetAsync(each.address, 0, wanted.buffer_bytes, self.stream));
    BENCH_CHECK(
        ncclCommWindowRegister(self.comm, each.address, wanted.buffer_bytes, &each.window, NCCL_WIN_COLL_SYMMETRIC));
  }

  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.lsaBarrierCount = wanted.barriers;
  if (wanted.gin != path::none) {
    requirements.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
    requirements.ginSignalCount = wanted.signals;
    requirements.worldGinBarrierCount = wanted.barriers;
    requirements.barrierCount = wanted.barriers;
  }
  self.dev_comms.resize(wanted.dev_comms);
  for (ncclDevComm& each : self.dev_comms) {
    BENCH_CHECK(ncclDevCommCreate(self.comm, &requirements, &each));
    if (wanted.gin != path::proxy && each.lsaSize != count) {
      die("ncclDevCommCreate", "the ranks do not form one LSA team");
    }
  }
  BENCH_CHECK(hipStreamSynchronize(self.stream));
}

void tear_down(const rank& self) {
  BENCH_CHECK(hipSetDevice(self.device));
  for (const ncclDevComm& each : self.dev_comms) BENCH_CHECK(ncclDevCommDestroy(self.comm, &each));
  for (const buffer& each : self.buffers) BENCH_CHECK(ncclCommWindowDeregister(self.comm, each.window));
  BENCH_CHECK(ncclCommDestroy(self.comm));
  for (const buffer& each : self.buffers) BENCH_CHECK(ncclMemFree(each.address));
  BENCH_CHECK(hipFree(self.errors));
  BENCH_CHECK(hipStreamDestroy(self.stream));
}

template <class Ranks, class Step>
void in_threads(Ranks& all, Step step) {
  std::vector<std::thread> threads;
  threads.reserve(all.size());
  for (auto& each : all) threads.emplace_back(step, std::ref(each));
  for (std::thread& thread : threads) thread.join();
}

}  // namespace

void check(hipError_t error, const char* call) {
  if (error != hipSuccess) die(call, hipGetErrorString(error));
}

void check(ncclResult_t result, const char* call) {
  if (result != ncclSuccess) die(call, std::string(ncclGetErrorString(result)) + ": " + ncclGetLastError(nullptr));
}

int device_count() {
  int count = 0;
  BENCH_CHECK(hipGetDeviceCount(&count));
  return count;
}

ranks::ranks(int count, const resources& wanted) : ranks_(count) {
  const int devices = device_count();
  for (int i = 0; i < count; ++i) {
    ranks_[i].index = i;
    ranks_[i].device = i % devices;
  }
  if (wanted.gin != path::none) {
    setenv("NCCL_LSA_TEAM_SIZE", wanted.gin == path::proxy ? "1" : "0", 1);  // NOLINT(concurrency-mt-unsafe)
  }
  ncclUniqueId id;
  BENCH_CHECK(ncclGetUniqueId(&id));
  in_threads(ranks_, [&](rank& self) { set_up(self, count, id, wanted); });
}

ranks::~ranks() { in_threads(ranks_, tear_down); }

void ranks::each(const std::function<void(const rank&)>& step) const {
  for (const rank& self : ranks_) {
    BENCH_CHECK(hipSetDevice(self.device));
    step(self);
    BENCH_CHECK(hipGetLastError());
  }
}

void ranks::at_once(const std::function<void(const rank&)>& step) const {
  in_threads(ranks_, [&](const rank& self) {
    BENCH_CHECK(hipSetDevice(self.device));
    step(self);
  });
}

void ranks::synchronize() const {
  for (const rank& self : ranks_) BENCH_CHECK(hipStreamSynchronize(self.stream));
}

void ranks::expect_no_errors(const std::string& cell) const {
  synchronize();
  each([&](const rank& self) {
    unsigned errors = 0;
    BENCH_CHECK(hipMemcpy(&errors, self.errors, sizeof errors, hipMemcpyDeviceToHost));
    if (errors != 0) {
      throw std::runtime_error(cell + ": rank " + std::to_string(self.index) + " found " + std::to_string(errors) +
                               " wrong results or failed waits");
    }
  });
}

pinned_words::pinned_words(size_t count) {
  const size_t bytes = count * sizeof(unsigned);
  BENCH_CHECK(hipHostMalloc(&memory_, bytes, hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent));
  std::memset(memory_, 0, bytes);
}

pinned_words::~pinned_words() { BENCH_CHECK(hipHostFree(memory_)); }

}  // namespace bench
