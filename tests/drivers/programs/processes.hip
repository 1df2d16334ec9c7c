// Scenarios whose ranks are processes:  processes SCENARIO RANKS
// A rank that finds something wrong prints it and exits with 1. What the driver checks is printed as "rank N: text".
#include <dlfcn.h>
#include <nccl_device.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

namespace {

constexpr size_t kMiB = 1 << 20;

struct shared_page {
  pthread_barrier_t barrier;
  sem_t noticed;
  ncclUniqueId id;
};

shared_page* shared;
int rank, ranks;
ncclComm_t comm;
hipStream_t stream;

void require(bool condition, const char* text, int line) {
  if (condition) return;
  std::printf("rank %d, line %d: %s does not hold. Last error: %s\n", rank, line, text, ncclGetLastError(nullptr));
  std::_Exit(1);
}
#define REQUIRE(...) require(__VA_ARGS__, #__VA_ARGS__, __LINE__)
#define OK(call) REQUIRE(static_cast<int>(call) == 0)

void meet() { pthread_barrier_wait(&shared->barrier); }
void report(ncclResult_t result) { std::printf("rank %d: error %d: %s\n", rank, result, ncclGetLastError(nullptr)); }

void share_new_id() {
  meet();
  if (rank == 0) OK(ncclGetUniqueId(&shared->id));
  meet();
}

void init() {
  share_new_id();
  OK(ncclCommInitRank(&comm, ranks, shared->id, rank));
}

void copy(void* to, const void* from, size_t bytes) {
  OK(hipMemcpyAsync(to, from, bytes, hipMemcpyDefault, stream));
  OK(hipStreamSynchronize(stream));
}

ncclWindow_t register_with(void* buffer, size_t bytes, int first_word) {
  ncclWindow_t window = nullptr;
  copy(buffer, &first_word, sizeof first_word);
  OK(ncclCommWindowRegister(comm, buffer, bytes, &window, 0));
  return window;
}

char* address_of(ncclWindow_t window, int peer) {
  void* address = nullptr;
  OK(ncclGetLsaDevicePointer(window, 0, peer, &address));
  return static_cast<char*>(address);
}

int first_word(ncclWindow_t window, int peer) {
  int word = 0;
  copy(&word, address_of(window, peer), sizeof word);
  return word;
}

ncclDevComm make_dev_comm() {
  ncclDevComm made;
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.lsaBarrierCount = 2;
  OK(ncclDevCommCreate(comm, &requirements, &made));
  return made;
}

// One address range over several physical allocations, as a growing allocator makes.
char* map_segments(int count, hipMemAllocationHandleType sharing) {
  hipMemAllocationProp properties = {};
  properties.type = hipMemAllocationTypePinned;
  properties.requestedHandleType = sharing;
  properties.location.type = hipMemLocationTypeDevice;
  OK(hipGetDevice(&properties.location.id));
  void* base = nullptr;
  OK(hipMemAddressReserve(&base, 2 * kMiB * count, 0, nullptr, 0));
  for (int i = 0; i < count; ++i) {
    hipMemGenericAllocationHandle_t handle;
    OK(hipMemCreate(&handle, 2 * kMiB, &properties, 0));
    OK(hipMemMap(static_cast<char*>(base) + 2 * kMiB * i, 2 * kMiB, 0, handle, 0));
    OK(hipMemRelease(handle));
  }
  const hipMemAccessDesc access = {properties.location, hipMemAccessFlagsProtReadWrite};
  OK(hipMemSetAccess(base, 2 * kMiB * count, &access, 1));
  return static_cast<char*>(base);
}

char* allocate(int kind, size_t bytes) {
  void* memory = nullptr;
  if (kind % 3 == 0) OK(hipMalloc(&memory, bytes));
  if (kind % 3 == 1) OK(ncclMemAlloc(&memory, bytes));
  if (kind % 3 == 2) memory = map_segments(static_cast<int>(bytes / kMiB + 2) / 2, hipMemHandleTypePosixFileDescriptor);
  return static_cast<char*>(memory);
}

__global__ void all_reduce(ncclDevComm dev_comm, ncclSymPtr<int> data, size_t count) {
  const ncclCoopCta block;
  const ncclTeam team = ncclTeamLsa(dev_comm);
  ncclLsaBarrierSession<ncclCoopCta> barrier{block, dev_comm, ncclTeamTagLsa{}, blockIdx.x};
  const auto mine = ccl::dda::share(count, blockIdx.x * team.nRanks + team.rank, size_t{gridDim.x} * team.nRanks);
  barrier.sync(block, cuda::memory_order_acquire);
  ccl::dda::reduce(block, ccl::dda::peers(team, data), ccl::dda::peers(team, data), mine);
  barrier.sync(block, cuda::memory_order_release);
}

// Every rank has each kind of memory in turn, each at its own offset. The VMM buffers span 14 allocations.
void sums() {
  constexpr size_t kCount = 26 * kMiB / sizeof(int) + 3;
  init();
  const ncclDevComm dev_comm = make_dev_comm();
  std::vector<int> values(kCount);
  for (int kind = rank; kind < rank + 3; ++kind) {
    char* buffer = allocate(kind, 30 * kMiB) + 3 * kMiB + sizeof(int) * 1025 * rank;
    for (size_t i = 0; i < kCount; ++i) values[i] = static_cast<int>(i) * (rank + 1);
    copy(buffer, values.data(), kCount * sizeof(int));
    const ncclWindow_t window = register_with(buffer, kCount * sizeof(int), 0);
    all_reduce<<<2, 128, 0, stream>>>(dev_comm, {window, 0}, kCount);
    copy(values.data(), buffer, kCount * sizeof(int));
    for (size_t i = 0; i < kCount; ++i) REQUIRE(values[i] == static_cast<int>(i) * (ranks * (ranks + 1) / 2));
  }
}

void one_import() {
  init();
  const int peer = (rank + 1) % ranks;
  for (int kind = 0; kind < 2; ++kind) {
    char* memory = allocate(kind, 8 * kMiB) + size_t{4096} * rank;
    ncclWindow_t windows[4];
    for (int i = 0; i < 4; ++i) windows[i] = register_with(memory + i * kMiB, kMiB, 10 * rank + i);
    for (int i = 0; i < 4; ++i) {
      REQUIRE(first_word(windows[i], peer) == 10 * peer + i);
      REQUIRE(address_of(windows[i], peer) == address_of(windows[0], peer) + i * kMiB);
    }
    OK(ncclCommWindowDeregister(comm, windows[0]));
    make_dev_comm();  // Releases what was retired.
    for (int i = 1; i < 4; ++i) REQUIRE(first_word(windows[i], peer) == 10 * peer + i);
  }
}

void reused_address() {
  init();
  int reuses = 0;
  char* previous = nullptr;
  for (int round = 0; round < 12; ++round) {
    const int kind = round / 6;
    char* memory = allocate(kind, round % 6 < 3 ? 4 * kMiB : 1000);
    reuses += memory == previous;
    previous = memory;
    const ncclWindow_t window = register_with(memory, 1000, 100 * round + rank);
    for (int peer = 0; peer < ranks; ++peer) REQUIRE(first_word(window, peer) == 100 * round + peer);
    meet();
    OK(ncclCommWindowDeregister(comm, window));
    OK(kind == 0 ? static_cast<int>(hipFree(memory)) : static_cast<int>(ncclMemFree(memory)));
  }
  std::printf("rank %d: %d addresses came again\n", rank, reuses);
}

void wrong_memory() {
  init();
  void* managed = nullptr;
  OK(hipMallocManaged(&managed, 4096, hipMemAttachGlobal));
  char* good = allocate(1, 4096);
  for (void* wrong : {managed, static_cast<void*>(map_segments(1, hipMemHandleTypeNone))}) {
    ncclWindow_t window = nullptr;
    report(ncclCommWindowRegister(comm, rank == 1 ? wrong : good, 4096, &window, 0));
  }
  REQUIRE(first_word(register_with(good, 4096, rank), 1) == 1);
}

void wrong_settings() {
  for (const char* value : {"many", "1"}) {
    if (rank == 1) setenv("NCCL_LSA_TEAM_SIZE", value, 1);
    share_new_id();
    report(ncclCommInitRank(&comm, ranks, shared->id, rank));
  }
  unsetenv("NCCL_LSA_TEAM_SIZE");
  init();
}

void outlived_owner() {
  init();
  char* memory = allocate(1, kMiB);
  const ncclWindow_t window = register_with(memory, kMiB, 40 + rank);
  if (rank == 0) {
    OK(ncclMemFree(memory));
    OK(ncclCommDestroy(comm));
    comm = nullptr;
  }
  meet();
  if (rank != 0) REQUIRE(first_word(window, 0) == 40);
}

// The rank `dying` exits without a word, after `leaving`, if any, has left cleanly.
void death(int leaving, int dying) {
  init();
  const ncclDevComm dev_comm = make_dev_comm();
  const ncclWindow_t window = register_with(allocate(1, 4096), 4096, 0);
  if (rank == leaving) OK(ncclCommDestroy(comm));
  if (rank == dying && fork() == 0) {  // A worker that outlives its rank, until the survivors have noticed.
    REQUIRE(ncclCommDestroy(comm) == ncclInvalidArgument);
    alarm(100);
    sem_wait(&shared->noticed);
    std::_Exit(0);
  }
  if (rank != leaving && rank != dying) all_reduce<<<2, 128, 0, stream>>>(dev_comm, {window, 0}, 0);
  meet();
  if (rank == dying && leaving >= 0) sleep(1);  // The others find their new hub meanwhile.
  if (rank == leaving || rank == dying) std::_Exit(0);

  OK(hipStreamSynchronize(stream));
  ncclResult_t error = ncclSuccess;
  OK(ncclCommGetAsyncError(comm, &error));
  report(error);
  sem_post(&shared->noticed);
  OK(ncclCommAbort(comm));
  std::_Exit(0);
}

void other_namespace() {
  setenv("CCL_TIMEOUT_MS", "1000", 1);
  if (rank == 1 && unshare(CLONE_NEWNET) != 0) std::printf("rank 1: no right to make a network namespace\n");
  share_new_id();
  report(ncclCommInitRank(&comm, ranks, shared->id, rank));
}

}  // namespace

#ifdef __HIP_PLATFORM_CPU__
/// Stands in for a launcher that shows each process a device of its own, as number 0.
hipError_t hipDeviceGetPCIBusId(char* id, int length, int device) {
  int devices = 0;
  OK(hipGetDeviceCount(&devices));
  const auto real = reinterpret_cast<hipError_t (*)(char*, int, int)>(dlsym(RTLD_NEXT, "cclHipDeviceGetPCIBusId"));
  if (devices > 1) return real(id, length, device);
  std::printf("rank %d: sees bus %d alone\n", rank, rank);
  std::snprintf(id, length, "0001:%02x:00.0", rank);
  return hipSuccess;
}
#endif

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> scenarios = {{"sums", sums},
                                                       {"one_import", one_import},
                                                       {"reused_address", reused_address},
                                                       {"wrong_memory", wrong_memory},
                                                       {"wrong_settings", wrong_settings},
                                                       {"outlived_owner", outlived_owner},
                                                       {"first_dies", [] { death(-1, 0); }},
                                                       {"second_dies", [] { death(-1, 1); }},
                                                       {"first_leaves_second_dies", [] { death(0, 1); }},
                                                       {"other_namespace", other_namespace}};
  REQUIRE(argc == 3 && scenarios.count(argv[1]) == 1);
  ranks = static_cast<int>(std::strtol(argv[2], nullptr, 10));
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  shared = static_cast<shared_page*>(mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  pthread_barrierattr_t attributes;
  pthread_barrierattr_init(&attributes);
  pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  OK(pthread_barrier_init(&shared->barrier, &attributes, ranks));
  OK(sem_init(&shared->noticed, 1, 0));

  for (rank = 0; rank < ranks; ++rank) {
    if (fork() != 0) continue;
    alarm(100);
    int devices = 0;
    OK(hipGetDeviceCount(&devices));
    OK(hipSetDevice(rank % devices));
    OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    scenarios.at(argv[1])();
    meet();  // Users keep their own memory until their peers are done with it.
    OK(ncclCommDestroy(comm));
    return 0;
  }
  for (int status = 0; wait(&status) > 0;) {
    if (status != 0) return 1;
  }
  return 0;
}
