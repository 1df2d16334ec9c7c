// Aborts that find another thread's set-up call stuck in the runtime, where a free waits for the device's kernels.
#include <future>

#include "device/gin.hpp"

using namespace test;

namespace {

constexpr std::chrono::seconds kLong(30);

__global__ void wait_for(ncclDevComm comm, const int* release, bool heeds_stop) {
  while (ccl::arch::load_relaxed(release) == 0 && !(heeds_stop && ccl::stopped(comm))) ccl::arch::pause();
}

/// Two ranks on the given devices. Rank 1 has a kernel that waits, and something retired that a set-up call will free.
class stuck_job {
 public:
  ncclComm_t comms[2] = {};

  stuck_job(int device_of_1, bool heeds_stop) {
    const int devices[] = {0, device_of_1};
    const ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
    ncclDevComm made[2][2];
    REQUIRE_OK(ncclCommInitAll(comms, 2, devices));
    ncclGroupStart();
    for (int i = 0; i < 4; ++i) ncclDevCommCreate(comms[i % 2], &requirements, &made[i % 2][i / 2]);
    REQUIRE_OK(ncclGroupEnd());
    REQUIRE_OK(ncclDevCommDestroy(comms[1], &made[1][1]));
    REQUIRE_OK(hipSetDevice(device_of_1));
    REQUIRE_OK(hipHostMalloc(&release_, sizeof(int), hipHostMallocMapped | hipHostMallocCoherent));
    *release_ = 0;
    REQUIRE_OK(hipStreamCreateWithFlags(&stream_, hipStreamNonBlocking));
    hipLaunchKernelGGL(wait_for, dim3(1), dim3(1), 0, stream_, made[1][0], release_, heeds_stop);
  }

  /// Makes `call` on both ranks, and aborts rank 0 meanwhile. Requires that this ends rank 0's, with no other help.
  template <class Call>
  void abort_during(Call call) {
    auto zero = std::async(std::launch::async, call, 0), one = std::async(std::launch::async, call, 1);
    const bool is_stuck = zero.wait_for(std::chrono::milliseconds(500)) == std::future_status::timeout;
    auto abort = std::async(std::launch::async, ncclCommAbort, comms[0]);
    const bool ends = abort.wait_for(kLong) == std::future_status::ready;
    __atomic_store_n(release_, 1, __ATOMIC_RELAXED);
    CHECK(is_stuck);
    CHECK(ends);
    CHECK(abort.get() == ncclSuccess);
    CHECK(zero.get() != ncclSuccess);
    CHECK(one.get() == ncclRemoteError);
    REQUIRE_OK(hipStreamSynchronize(stream_));
    REQUIRE_OK(ncclCommAbort(comms[1]));
    REQUIRE_OK(hipStreamDestroy(stream_));
    REQUIRE_OK(hipHostFree(release_));
  }

 private:
  int* release_ = nullptr;
  hipStream_t stream_ = nullptr;
};

}  // namespace

TEST_CASE("an abort reaches a peer whose kernel holds up a call of the aborting rank", "[collective]") {
  stuck_job job(0, true);
  job.abort_during([&](int rank) {
    const ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
    ncclDevComm dev_comm;
    return ncclDevCommCreate(job.comms[rank], &requirements, &dev_comm);
  });
}

TEST_CASE("an abort of the parent ends a split whose child waits for a rank", "[collective]") {
  int devices = 0;
  REQUIRE_OK(hipGetDeviceCount(&devices));
  if (devices < 2) SKIP_BECAUSE("it needs a second device, whose kernel holds up one rank alone");
  stuck_job job(1, false);
  std::string errors[2];
  job.abort_during([&](int rank) {
    ncclComm_t child = nullptr;
    const ncclResult_t result = ncclCommSplit(job.comms[rank], 0, -rank, &child, nullptr);
    errors[rank] = failure_of(result);
    return result;
  });
  // The child has the ranks the other way round.
  for (const std::string& error : errors) CHECK(error.find("rank 0 called ncclCommAbort") != std::string::npos);
}
