#include <nccl_device.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <memory>
#include <vector>

#include "self_test.h"

namespace {

constexpr int kBlocks = 2, kThreads = 128, kRounds = 16;
constexpr size_t kCount = 50001;

/// One rank's window.
struct Data {
  int marks[kBlocks][2][CCL_MAX_LSA_RANKS];
  int rounds_right[kBlocks];
  float values[kCount];
};

/// Each round, every rank marks all its peers before the barrier, and must find all their marks after it.
__global__ void meet(ncclDevComm comm, ncclSymPtr<Data> data, ccl::nanoseconds budget) {
  const ncclCoopCta block;
  ncclLsaBarrierSession<ncclCoopCta> barrier{block, comm, ncclTeamTagLsa{}, blockIdx.x};
  const int peer = static_cast<int>(threadIdx.x);
  for (int round = 1; round <= kRounds; ++round) {
    if (peer < comm.lsaSize) data.lsaPtr(peer)->marks[blockIdx.x][round % 2][comm.lsaRank] = round;
    if (barrier.sync(block, cuda::memory_order_acq_rel, budget) != ncclSuccess) return;
    const bool is_right = peer >= comm.lsaSize || data.localPtr()->marks[blockIdx.x][round % 2][peer] == round;
    if (__syncthreads_and(is_right) != 0 && peer == 0) ++data.localPtr()->rounds_right[blockIdx.x];
  }
}

__global__ void all_reduce_and_halve(ncclDevComm comm, cclWorkspaceHandle workspace, ncclSymPtr<float> values) {
  const ccl::dda::session session{comm, workspace, blockIdx.x};
  ccl::dda::all_reduce(ncclCoopCta{}, session, values, values, ccl::dda::share(kCount, blockIdx.x, gridDim.x),
                       ccl::sum{}, [](size_t, float sum) { return sum / 2; });
}

[[noreturn]] void give_up(const char* cause) {
  std::printf("self-test  FAILED: %s\n", cause);
  std::fflush(stdout);
  std::_Exit(1);
}

void check(ncclResult_t result) {
  if (result != ncclSuccess) give_up(ncclGetLastError(nullptr));
}

void check(hipError_t error) {
  if (error != hipSuccess) give_up(hipGetErrorString(error));
}

float input_of(int rank, size_t i) { return static_cast<float>((i * 7 + static_cast<size_t>(rank) * 13) % 1021); }

struct Outcome {
  int team_size;
  bool barrier;
  bool all_reduce;
};

/// Runs both kernels on `data`.
void exercise(ncclComm_t comm, Data& data) {
  hipStream_t stream = nullptr;
  const auto finish = [&] {
    ncclResult_t error = ncclSuccess;
    check(hipGetLastError());
    check(hipStreamSynchronize(stream));
    check(ncclCommGetAsyncError(comm, &error));
    check(error);
  };
  void* memory = nullptr;
  check(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  check(ncclMemAlloc(&memory, sizeof data));
  check(hipMemcpyAsync(memory, &data, sizeof data, hipMemcpyDefault, stream));
  finish();
  ncclWindow_t window = nullptr;
  check(ncclCommWindowRegister(comm, memory, sizeof data, &window, NCCL_WIN_DEFAULT));

  cclWorkspaceHandle workspace;
  ncclDevResourceRequirements node;
  ncclDevCommRequirements wanted = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  wanted.lsaBarrierCount = kBlocks;
  wanted.resourceRequirementsList = &node;
  ncclDevComm dev_comm;
  check(cclWorkspaceCreateRequirement(comm, ncclTeamLsa(comm), kBlocks, 0, &workspace, &node));
  check(ncclDevCommCreate(comm, &wanted, &dev_comm));

  meet<<<kBlocks, kThreads, 0, stream>>>(dev_comm, ncclSymPtr<Data>{window, 0}, ccl::milliseconds(30000));
  finish();
  all_reduce_and_halve<<<kBlocks, kThreads, 0, stream>>>(dev_comm, workspace,
                                                         ncclSymPtr<float>{window, offsetof(Data, values)});
  finish();
  check(hipMemcpyAsync(&data, memory, sizeof data, hipMemcpyDefault, stream));
  finish();
  check(hipStreamDestroy(stream));
  check(ncclMemFree(memory));
}

Outcome run_rank(ncclUniqueId id, int rank, int ranks, int device) {
  ncclComm_t comm = nullptr;
  check(hipSetDevice(device));
  check(ncclCommInitRank(&comm, ranks, id, rank));
  const ncclTeam team = ncclTeamLsa(comm);
  const auto data = std::make_unique<Data>();
  for (size_t i = 0; i < kCount; ++i) data->values[i] = input_of(rank, i);
  exercise(comm, *data);
  check(ncclCommDestroy(comm));

  Outcome outcome{team.nRanks, std::count(data->rounds_right, data->rounds_right + kBlocks, kRounds) == kBlocks, true};
  for (size_t i = 0; i < kCount; ++i) {
    float sum = 0;
    for (int member = 0; member < team.nRanks; ++member) sum += input_of(rank - team.rank + member, i);
    outcome.all_reduce &= data->values[i] == sum / 2;
  }
  return outcome;
}

}  // namespace

bool self_test() {
  int devices = 0;
  ncclUniqueId id;
  check(hipGetDeviceCount(&devices));
  check(ncclGetUniqueId(&id));
  std::vector<std::future<Outcome>> ranks(std::max(devices, 2));
  const int count = static_cast<int>(ranks.size());
  for (int rank = 0; rank < count; ++rank) {
    ranks[rank] = std::async(std::launch::async, run_rank, id, rank, count, rank % devices);
  }
  Outcome all{0, true, true};
  for (std::future<Outcome>& rank : ranks) {
    const Outcome outcome = rank.get();
    all = {outcome.team_size, all.barrier && outcome.barrier, all.all_reduce && outcome.all_reduce};
  }
  std::printf("self-test  %d ranks, in LSA teams of %d%s\n", count, all.team_size,
              all.team_size == 1 ? ", so none has reached another" : "");
  std::printf("           barrier: %s\n", all.barrier ? "right" : "WRONG");
  std::printf("           fused all-reduce: %s\n", all.all_reduce ? "right" : "WRONG");
  return all.barrier && all.all_reduce;
}
