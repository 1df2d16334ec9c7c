#include "support/job.hpp"

#include <chrono>
#include <thread>

namespace test {

job::job(int ranks) : devices_(ranks), comms_(ranks), streams_(ranks) {
  int devices = 0;
  REQUIRE_OK(hipGetDeviceCount(&devices));
  for (int rank = 0; rank < ranks; ++rank) devices_[rank] = rank % devices;
  REQUIRE_OK(ncclCommInitAll(comms_.data(), ranks, devices_.data()));
  for (int rank = 0; rank < ranks; ++rank) {
    select(rank);
    REQUIRE_OK(hipStreamCreateWithFlags(&streams_[rank], hipStreamNonBlocking));
  }
  drained_ = make_shared<uint64_t>(ranks);
}

job::~job() {
  for (ncclComm_t comm : comms_) CHECK(failure_of(ncclCommAbort(comm)) == "");
  for (hipStream_t stream : streams_) CHECK(failure_of(hipStreamDestroy(stream)) == "");
  for (void* memory : memory_) CHECK(failure_of(ncclMemFree(memory)) == "");
  for (void* memory : pinned_) CHECK(failure_of(hipHostFree(memory)) == "");
}

void job::select(int rank) const { REQUIRE_OK(hipSetDevice(devices_[rank])); }

window job::make_window(size_t bytes, unsigned char fill) {
  window made{std::vector<ncclWindow_t>(size()), {}};
  for (int rank = 0; rank < size(); ++rank) {
    select(rank);
    void* memory = nullptr;
    REQUIRE_OK(ncclMemAlloc(&memory, bytes));
    memory_.push_back(memory);
    made.memory.push_back(static_cast<char*>(memory));
    REQUIRE_OK(hipMemsetAsync(memory, fill, bytes, stream(rank)));
    sync(rank);
  }
  ncclGroupStart();
  for (int rank = 0; rank < size(); ++rank) {
    ncclCommWindowRegister(comm(rank), made.memory[rank], bytes, &made.handles[rank], NCCL_WIN_COLL_SYMMETRIC);
  }
  REQUIRE_OK(ncclGroupEnd());
  return made;
}

std::vector<ncclDevComm> job::make_dev_comms(const ncclDevCommRequirements& requirements) {
  std::vector<ncclDevComm> made(size());
  ncclGroupStart();
  for (int rank = 0; rank < size(); ++rank) ncclDevCommCreate(comm(rank), &requirements, &made[rank]);
  REQUIRE_OK(ncclGroupEnd());
  return made;
}

std::vector<ncclDevComm> job::make_dev_comms(int lsa_barriers) {
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.lsaBarrierCount = lsa_barriers;
  return make_dev_comms(requirements);
}

void* job::make_pinned(size_t bytes) {
  void* memory = nullptr;
  REQUIRE_OK(hipHostMalloc(&memory, bytes, hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent));
  pinned_.push_back(memory);
  return std::memset(memory, 0, bytes);
}

// It does not ask the runtime. Under compute-sanitizer, a call that finds its stream drained waits for the other
// kernels and keeps the driver's lock meanwhile, while they may be waiting for a proxy's copy.
void job::sync(int rank) const {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  drained_[rank] = 0;
  REQUIRE_OK(hipStreamWriteValue64(stream(rank), &drained_[rank], 1, 0));
  while (__atomic_load_n(&drained_[rank], __ATOMIC_ACQUIRE) == 0) {
    if (std::chrono::steady_clock::now() > deadline)
      FAIL("rank " << rank << " hangs: " << hipGetErrorName(hipStreamQuery(stream(rank))));
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

void job::sync() const {
  for (int rank = 0; rank < size(); ++rank) sync(rank);
  for (hipStream_t each : streams_) REQUIRE_OK(hipStreamSynchronize(each));
}

void job::copy(int rank, void* to, const void* from, size_t bytes) const {
  select(rank);
  REQUIRE_OK(hipMemcpyAsync(to, from, bytes, hipMemcpyDefault, stream(rank)));
  sync(rank);
}

void job::abort(int rank) {
  REQUIRE_OK(ncclCommAbort(comms_[rank]));
  comms_[rank] = nullptr;
}

}  // namespace test
