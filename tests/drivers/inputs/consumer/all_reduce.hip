// A user's program: three ranks all-reduce and add a bias in one kernel, and check every sum.
// WITH_CHEVRONS also uses `<<<>>>` and `extern __shared__`, which a plain C++ compiler lacks.
#include <hip/hip_runtime.h>
#include <nccl.h>
#include <nccl_device.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#ifndef CCL_MAJOR
#error "the real NCCL's header won the search"
#endif

#define CHECK(call)                                                                       \
  do {                                                                                    \
    if (const int status = (call); status != 0) {                                         \
      std::fprintf(stderr, "%s gave %d. %s\n", #call, status, ncclGetLastError(nullptr)); \
      std::exit(1);                                                                       \
    }                                                                                     \
  } while (false)

constexpr int kRanks = 3;
constexpr int kCount = 1001;
constexpr float kBias = 0.5f;

template <class Epilogue>
__global__ void all_reduce(ncclDevComm comm, ncclWindow_t input, float* output, int count, Epilogue epilogue) {
  if (count == 0) return;
#ifdef WITH_CHEVRONS
  extern __shared__ float sums[];
#else
  __shared__ float sums[kCount];
#endif
  const ncclCoopCta block;
  ncclLsaBarrierSession<ncclCoopCta> barrier(block, comm, ncclTeamTagLsa(), 0);
  if (barrier.sync(block, cuda::memory_order_acq_rel, ccl::seconds(30)) != ncclSuccess) return;
  ncclLsaReduceSum(block, ncclSymPtr<float>(input), &sums[0], count, comm);
  if (barrier.sync(block, cuda::memory_order_acq_rel, ccl::seconds(30)) != ncclSuccess) return;
  for (int i = block.thread_rank(); i < count; i += block.size()) output[i] = epilogue(sums[i]);
}

struct Rank {
  ncclDevComm dev_comm;
  ncclWindow_t window;
  hipStream_t stream;
  void* input;
  float* output;
};

void launch(const Rank& rank, int count) {
  const auto add_bias = [] __device__(float sum) { return sum + kBias; };
#ifdef WITH_CHEVRONS
  all_reduce<<<1, 128, kCount * sizeof(float), rank.stream>>>(rank.dev_comm, rank.window, rank.output, count, add_bias);
#else
  hipLaunchKernelGGL(all_reduce, dim3(1), dim3(128), 0, rank.stream, rank.dev_comm, rank.window, rank.output, count,
                     add_bias);
#endif
  CHECK(hipGetLastError());
}

int main() {
  int device_count = 0;
  CHECK(hipGetDeviceCount(&device_count));
  int devices[kRanks];
  for (int r = 0; r < kRanks; ++r) devices[r] = r % device_count;
  ncclComm_t comms[kRanks];
  CHECK(ncclCommInitAll(comms, kRanks, devices));

  Rank ranks[kRanks] = {};
  std::vector<float> values(kCount);
  const size_t bytes = kCount * sizeof(float);
  for (int r = 0; r < kRanks; ++r) {
    CHECK(hipSetDevice(devices[r]));
    CHECK(hipStreamCreateWithFlags(&ranks[r].stream, hipStreamNonBlocking));
    CHECK(ncclMemAlloc(&ranks[r].input, bytes));
    CHECK(hipMalloc(&ranks[r].output, bytes));
    for (int i = 0; i < kCount; ++i) values[i] = static_cast<float>((r + 1) * i);
    CHECK(hipMemcpy(ranks[r].input, values.data(), bytes, hipMemcpyHostToDevice));
    CHECK(hipMemset(ranks[r].output, 0xff, bytes));
    launch(ranks[r], 0);  // On a shared GPU, a kernel's first launch may wait for a peer's that spins.
    CHECK(hipDeviceSynchronize());
  }

  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.lsaBarrierCount = 1;
  CHECK(ncclGroupStart());
  for (int r = 0; r < kRanks; ++r) {
    CHECK(ncclCommWindowRegister(comms[r], ranks[r].input, bytes, &ranks[r].window, NCCL_WIN_COLL_SYMMETRIC));
    CHECK(ncclDevCommCreate(comms[r], &requirements, &ranks[r].dev_comm));
  }
  CHECK(ncclGroupEnd());

  for (int r = 0; r < kRanks; ++r) {
    CHECK(hipSetDevice(devices[r]));
    launch(ranks[r], kCount);
  }
  for (const Rank& rank : ranks) CHECK(hipStreamSynchronize(rank.stream));

  int exact = 0;
  for (int r = 0; r < kRanks; ++r) {
    CHECK(hipMemcpy(values.data(), ranks[r].output, bytes, hipMemcpyDeviceToHost));
    for (int i = 0; i < kCount; ++i) exact += values[i] == static_cast<float>(kRanks * (kRanks + 1) / 2 * i) + kBias;
    CHECK(ncclCommDestroy(comms[r]));
    CHECK(ncclMemFree(ranks[r].input));
    CHECK(hipFree(ranks[r].output));
    CHECK(hipStreamDestroy(ranks[r].stream));
  }
  std::printf("%d of %d sums are exact\n", exact, kRanks * kCount);
  return exact != kRanks * kCount;
}
