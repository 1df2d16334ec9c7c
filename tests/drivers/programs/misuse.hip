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

__global__ void reach_world(ncclWindow_t window, int peer) {
  *static_cast<char*>(ncclGetPeerPointer(window, 0, peer)) = 1;
}

__global__ void signal_once(ncclDevComm comm, cclPairHandle handle, uint32_t index, int peer) {
  ccl::signal(ncclCoopCta{}, ccl::pair{comm, ncclTeamLsa(comm), handle, index, peer});
}

__global__ void write_rows(ncclSymPtr<float> output, size_t width, size_t rows) {
  ccl::dda::write_locally({output, width}, rows).store<float>(rows - 1, 0, ccl::floats<8>{});
}

// Every value is the last one allowed, until a mistake takes it further.
struct gin_values {
  int peer = 1;
  ncclGinSignal_t remote_signal = 4;
  ncclGinSignal_t local_signal = 4;
  ncclGinCounter_t counter = 5;
  uint32_t barrier = 6;
  size_t to = kBytes - 8;
  size_t from = kBytes - 8;
  size_t window_signal = 8;
  int bits = 64;
};

__global__ void use_gin(ncclDevComm comm, ncclWindow_t window, gin_values values) {
  const ncclGin gin{comm, 0};
  const ncclGinBarrierSession<ncclCoopCta> barrier{ncclCoopCta{}, gin, ncclTeamTagWorld{}, values.barrier};
  gin.put(ncclTeamWorld(comm), values.peer, window, values.to, window, values.from, 8,
          ncclGin_SignalInc{values.remote_signal}, ncclGin_CounterInc{values.counter});
  gin.signal(ncclTeamWorld(comm), 0, ncclGin_VASignalInc{window, values.window_signal});
  gin.waitSignal(ncclCoopCta{}, values.local_signal, 0, values.bits);
}

gin_values gin_values_for(const std::string& mistake) {
  gin_values values;
  values.peer += mistake == "gin-peer";
  values.remote_signal += mistake == "gin-remote-signal";
  values.local_signal += mistake == "gin-local-signal";
  values.counter += mistake == "gin-counter";
  values.barrier += mistake == "gin-barrier";
  values.to += mistake == "gin-destination";
  values.from += 2 * (mistake == "gin-source");
  values.window_signal += mistake == "gin-window-signal";
  values.bits += mistake == "gin-bits";
  return values;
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
  if (mistake != "gin-unasked") {
    requirements.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
    requirements.ginSignalCount = 5;
    requirements.ginCounterCount = 6;
    requirements.worldGinBarrierCount = 7;
  }
  cclPairHandle pairs;
  ncclDevResourceRequirements node;
  check(cclPairCreateRequirement({2, 0, 1}, 3, &pairs, &node));
  requirements.resourceRequirementsList = &node;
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
    signal_once<<<1, 1, 0, streams[1]>>>(dev_comms[1], pairs, mistake == "pair-index" ? 3 : 2,
                                         mistake == "pair-peer" ? 2 : 0);
    write_rows<<<1, 1, 0, streams[1]>>>({windows[1], 0}, mistake == "row-width" ? 13 : 16, mistake == "rows" ? 17 : 16);
    reach_world<<<1, 1, 0, streams[1]>>>(windows[1], mistake == "world-peer" ? 2 : 1);
    use_gin<<<1, 1, 0, streams[1]>>>(dev_comms[1], windows[1], gin_values_for(mistake));
    reach<<<mistake == "index" ? 5 : 4, 1, 0, streams[1]>>>(dev_comms[1], mistake == "window" ? nullptr : windows[1],
                                                            mistake == "peer" ? 2 : 0,
                                                            mistake == "offset" ? kBytes + 1 : kBytes - 1);
    std::puts(hipStreamSynchronize(streams[1]) == hipSuccess ? "ended well" : "a kernel failed");
  }
  for (ncclComm_t comm : comms) ncclCommDestroy(comm);
}
