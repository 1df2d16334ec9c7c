// A program with no kernel and nothing but NCCL's calls: one thread drives all ranks through an all-reduce.
//
//   $ host_all_reduce [ranks]
//   4 ranks, 100000 floats: every sum is exact
#include <hip/hip_runtime.h>
#include <nccl.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

void check(ncclResult_t result) {
  if (result == ncclSuccess) return;
  std::fprintf(stderr, "%s\n", ncclGetLastError(nullptr));
  std::_Exit(1);
}

void check(hipError_t error) {
  if (error == hipSuccess) return;
  std::fprintf(stderr, "%s\n", hipGetErrorString(error));
  std::_Exit(1);
}

constexpr size_t kCount = 100000;
constexpr size_t kBytes = kCount * sizeof(float);

int main(int argc, char** argv) {
  const int ranks = argc > 1 ? static_cast<int>(std::strtol(argv[1], nullptr, 10)) : 4;
  if (ranks < 1 || ranks > 16) {
    std::fprintf(stderr, "usage: %s [ranks, from 1 to 16]\n", argv[0]);
    return 2;
  }
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);  // Ranks that share a GPU each need a hardware queue.
  setenv("GPU_MAX_HW_QUEUES", "32", 0);

  // Ranks take the devices in turn, and share them if there are too few.
  int device_count = 0;
  check(hipGetDeviceCount(&device_count));
  std::vector<int> devices(ranks);
  for (int rank = 0; rank < ranks; ++rank) devices[rank] = rank % device_count;
  std::vector<ncclComm_t> comms(ranks);
  check(ncclCommInitAll(comms.data(), ranks, devices.data()));

  std::vector<hipStream_t> streams(ranks);
  std::vector<float*> data(ranks);
  std::vector<float> host(kCount), expected(kCount);
  for (int rank = 0; rank < ranks; ++rank) {
    for (size_t i = 0; i < kCount; ++i) expected[i] += host[i] = static_cast<float>((i + 7 * rank) % 101);
    check(hipSetDevice(devices[rank]));
    check(hipStreamCreateWithFlags(&streams[rank], hipStreamNonBlocking));
    check(hipMalloc(&data[rank], kBytes));
    check(hipMemcpyAsync(data[rank], host.data(), kBytes, hipMemcpyHostToDevice, streams[rank]));
    check(hipStreamSynchronize(streams[rank]));
  }

  check(ncclGroupStart());
  for (int rank = 0; rank < ranks; ++rank) {
    check(ncclAllReduce(data[rank], data[rank], kCount, ncclFloat, ncclSum, comms[rank], streams[rank]));
  }
  check(ncclGroupEnd());

  bool exact = true;
  for (int rank = 0; rank < ranks; ++rank) {
    check(hipSetDevice(devices[rank]));
    check(hipMemcpyAsync(host.data(), data[rank], kBytes, hipMemcpyDeviceToHost, streams[rank]));
    check(hipStreamSynchronize(streams[rank]));
    ncclResult_t error = ncclSuccess;
    check(ncclCommGetAsyncError(comms[rank], &error));
    check(error);
    exact &= host == expected;
  }

  for (int rank = 0; rank < ranks; ++rank) {
    check(hipSetDevice(devices[rank]));
    check(ncclCommDestroy(comms[rank]));
    check(hipFree(data[rank]));
    check(hipStreamDestroy(streams[rank]));
  }
  std::printf("%d ranks, %zu floats: %s\n", ranks, kCount, exact ? "every sum is exact" : "WRONG");
  return exact ? 0 : 1;
}
