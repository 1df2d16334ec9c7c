// Kernels that a user might get wrong, on two ranks:  misuse MISTAKE
// It prints "ended well", "a kernel failed", or how many words were stale.
#define CCL_CHECKED
#include <nccl_device.h>

#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

constexpr int kThreads = 128;
constexpr size_t kBytes = 2 * kThreads * sizeof(int) + sizeof(int);

void check(int result) {
  if (result == 0) return;
  std::printf("set-up failed with %d: %s\n", result, ncclGetLastError(nullptr));
  std::exit(2);
}

__global__ void reach(ncclDevComm comm, ncclWindow_t window, int peer, size_t offset) {
  const ncclLsaBarrierSession<ncclCoopCta> barrier{ncclCoopCta{}, comm, ncclTeamTagLsa{}, blockIdx.x};
  *static_cast<char*>(ncclGetLsaPointer(window, offset, peer)) = 1;
}

// Readers touch the old values, all waves write, and each thread then reads what another wave of the peer wrote.
__global__ void hand_over(ncclDevComm comm, ncclSymPtr<int> cells, cuda::memory_order order, int rounds) {
  const ncclCoopCta block;
  ncclLsaBarrierSession<ncclCoopCta> barrier{block, comm, ncclTeamTagLsa{}, 0};
  const int* mine = cells.localPtr() + (kThreads - 1 - threadIdx.x);
  int stale = 0;
  for (int round = 1; round <= rounds; ++round) {
    stale += *mine != round - 1;
    barrier.sync(block, order);
    cells.lsaPtr(1 - comm.lsaRank)[threadIdx.x] = round;
    barrier.sync(block, order);
    stale += *mine != round;
  }
  atomicAdd(cells.localPtr() + 2 * kThreads, stale);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string mistake = argc == 2 ? argv[1] : "";
  int device_count = 0;
  check(hipGetDeviceCount(&device_count));
  const int devices[] = {0, 1 % device_count};
  ncclComm_t comms[2];
  ncclDevComm dev_comms[2];
  ncclWindow_t windows[2];
  hipStream_t streams[2];
  void* memory[2];
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.lsaBarrierCount = 4;
  check(ncclCommInitAll(comms, 2, devices));
  check(ncclGroupStart());
  for (int rank = 0; rank < 2; ++rank) {
    check(hipSetDevice(devices[rank]));
    check(hipStreamCreateWithFlags(&streams[rank], hipStreamNonBlocking));
    check(ncclMemAlloc(&memory[rank], kBytes));
    check(hipMemsetAsync(memory[rank], 0, kBytes, streams[rank]));
    check(hipStreamSynchronize(streams[rank]));
    check(ncclCommWindowRegister(comms[rank], memory[rank], kBytes, &windows[rank], 0));
    check(ncclDevCommCreate(comms[rank], &requirements, &dev_comms[rank]));
  }
  check(ncclGroupEnd());

  if (mistake == "relaxed" || mistake == "acq_rel") {
    const auto order = mistake == "relaxed" ? cuda::memory_order_relaxed : cuda::memory_order_acq_rel;
    for (int rank = 0; rank < 2; ++rank) {
      check(hipSetDevice(devices[rank]));
      hand_over<<<1, kThreads, 0, streams[rank]>>>(dev_comms[rank], {windows[rank], 0}, order, 200);
    }
    int stale = 0;
    check(hipStreamSynchronize(streams[0]));
    check(hipStreamSynchronize(streams[1]));
    check(hipMemcpy(&stale, static_cast<char*>(memory[1]) + kBytes - sizeof stale, sizeof stale, hipMemcpyDefault));
    std::printf("%d stale words\n", stale);
  } else {
    reach<<<mistake == "index" ? 5 : 4, 1, 0, streams[1]>>>(dev_comms[1], mistake == "window" ? nullptr : windows[1],
                                                            mistake == "peer" ? 2 : 0,
                                                            mistake == "offset" ? kBytes + 1 : kBytes - 1);
    std::puts(hipStreamSynchronize(streams[1]) == hipSuccess ? "ended well" : "a kernel failed");
  }
  for (ncclComm_t comm : comms) ncclCommDestroy(comm);
}
