// One thread drives two ranks: an all-reduce in place, a kernel that sums the results, and an all-to-all of its sums.
#include "common.h"

int main() {
  int version = 0, device_count = 0, devices[kRanks];
  NCCLCHECK(ncclGetVersion(&version));
  require(version == NCCL_VERSION_CODE, "matching the library's version");
  require(ncclCommWindowRegister != nullptr && ncclCommWindowDeregister != nullptr && ncclDevCommCreate != nullptr &&
              ncclDevCommDestroy != nullptr && ncclCommQueryProperties != nullptr,
          "finding the weak functions");
  CUDACHECK(GPU(GetDeviceCount)(&device_count));
  for (int r = 0; r < kRanks; ++r) devices[r] = r % device_count;
  ncclComm_t comms[kRanks];
  NCCLCHECK(ncclCommInitAll(comms, kRanks, devices));
  ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;
  NCCLCHECK(ncclCommQueryProperties(comms[0], &properties));
  require(properties.deviceApiSupport, "finding the device API");

  Rank ranks[kRanks] = {};
  float values[kCount];
  for (int r = 0; r < kRanks; ++r) {
    Rank& rank = ranks[r];
    rank.device = devices[r];
    rank.comm = comms[r];
    CUDACHECK(GPU(SetDevice)(rank.device));
    CUDACHECK(GPU(StreamCreateWithFlags)(&rank.stream, GPU(StreamNonBlocking)));
    NCCLCHECK(ncclMemAlloc(reinterpret_cast<void**>(&rank.shared), sizeof values));
    CUDACHECK(GPU(Malloc)(&rank.plain, sizeof values));
    for (int i = 0; i < kCount; ++i) values[i] = static_cast<float>((r + 1) * i);
    CUDACHECK(GPU(Memcpy)(rank.shared, values, sizeof values, GPU(MemcpyHostToDevice)));
    launch_sum(rank, 0);  // On a shared GPU, a kernel's first launch may wait for a peer's that spins.
    CUDACHECK(GPU(DeviceSynchronize)());
  }

  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.lsaBarrierCount = NCCL_DEVICE_CTA_COUNT;
  NCCLCHECK(ncclGroupStart());
  for (Rank& rank : ranks) {
    NCCLCHECK(ncclCommWindowRegister(rank.comm, rank.shared, sizeof values, &rank.window, NCCL_WIN_COLL_SYMMETRIC));
    NCCLCHECK(ncclDevCommCreate(rank.comm, &requirements, &rank.dev_comm));
  }
  NCCLCHECK(ncclGroupEnd());

  for (const Rank& rank : ranks) {
    NCCLCHECK(ncclAllReduce(rank.shared, rank.shared, kCount, ncclFloat, ncclSum, rank.comm, rank.stream));
  }
  for (const Rank& rank : ranks) {
    CUDACHECK(GPU(SetDevice)(rank.device));
    launch_sum(rank, kCount);
  }
  NCCLCHECK(ncclGroupStart());
  for (const Rank& rank : ranks) NCCLCHECK(exchange(rank));
  NCCLCHECK(ncclGroupEnd());
  for (const Rank& rank : ranks) CUDACHECK(GPU(StreamSynchronize)(rank.stream));

  int exact = 0;
  for (int r = 0; r < kRanks; ++r) {
    const Rank& rank = ranks[r];
    CUDACHECK(GPU(Memcpy)(values, rank.shared, sizeof values, GPU(MemcpyDeviceToHost)));
    for (int i = 0; i < kCount; ++i) exact += values[i] == static_cast<float>(6 * (r * kBlock + i % kBlock));
    CUDACHECK(GPU(StreamDestroy)(rank.stream));
    NCCLCHECK(ncclCommWindowDeregister(rank.comm, rank.window));
    NCCLCHECK(ncclDevCommDestroy(rank.comm, &rank.dev_comm));
    NCCLCHECK(ncclCommFinalize(rank.comm));
    NCCLCHECK(ncclCommDestroy(rank.comm));
    NCCLCHECK(ncclMemFree(rank.shared));
    CUDACHECK(GPU(Free)(rank.plain));
  }
  std::printf("%d of %d sums are exact\n", exact, kRanks * kCount);
  return exact != kRanks * kCount;
}
