// Scenarios for test_cpu_runtime.py, each of which needs a process of its own. The first argument picks one.
#include <dirent.h>
#include <hip/hip_runtime.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <string>
#include <vector>

#define EXPECT(condition)                                               \
  do {                                                                  \
    if (!(condition)) {                                                 \
      fprintf(stderr, "line %d: not true: %s\n", __LINE__, #condition); \
      exit(1);                                                          \
    }                                                                   \
  } while (0)
#define OK(call) EXPECT((call) == hipSuccess)

namespace {

__global__ void store_wave_size(int* out) { *out = warpSize; }

__global__ void spin_for_ever() {
  for (;;) cclCpuYield();
}

__global__ void exchange(int* mine, const int* theirs, int rounds) {
  for (int round = 1; round <= rounds; ++round) {
    __atomic_store_n(mine, round, __ATOMIC_RELEASE);
    while (__atomic_load_n(theirs, __ATOMIC_ACQUIRE) < round) cclCpuYield();
  }
}

__global__ void misbehave(char how) {
  if (how == 't' && blockIdx.x == 1 && threadIdx.x == 40) __trap();
  if (how == 'm') __syncwarp(1);
  if (how == 'd' && threadIdx.x == 0) __syncwarp();
  __syncthreads();
  for (;;) cclCpuYield();
}

int entries(const char* path) {
  DIR* folder = opendir(path);
  int count = 0;
  while (readdir(folder) != nullptr) ++count;
  closedir(folder);
  return count;
}

/// The bytes that the runtime's memfd really holds.
size_t backing_bytes() {
  for (int descriptor = 0;; ++descriptor) {
    EXPECT(descriptor < 64);
    char target[64] = {};
    struct stat status {};
    const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
    if (readlink(link.c_str(), target, sizeof target - 1) > 0 && strstr(target, "memfd:ccl-cpu") != nullptr) {
      EXPECT(fstat(descriptor, &status) == 0);
      return static_cast<size_t>(status.st_blocks) * 512;
    }
  }
}

void describe() {
  int count = 0;
  if (const hipError_t error = hipGetDeviceCount(&count); error != hipSuccess) {
    printf("%s: %s\n", hipGetErrorName(error), hipGetErrorString(error));
    return;
  }
  int* wave = nullptr;
  OK(hipSetDevice(count - 1));
  OK(hipMallocManaged(&wave, sizeof *wave));
  store_wave_size<<<1, 1>>>(wave);
  OK(hipDeviceSynchronize());
  printf("%d devices, waves of %d\n", count, *wave);
  for (int device = 0; device < count; ++device) {
    char id[16];
    int found = -1;
    OK(hipDeviceGetPCIBusId(id, sizeof id, device));
    OK(hipDeviceGetByPCIBusId(&found, id));
    EXPECT(found == device);
    EXPECT(cclCpuDeviceTouched(device) == (device == count - 1));
  }
}

void fail_kernel(char how) {
  misbehave<<<3, 64>>>(how);
  const hipError_t error = hipDeviceSynchronize();
  puts(hipGetErrorString(error));
  int* wave = nullptr;
  EXPECT(error == hipErrorLaunchFailure && hipMalloc(&wave, sizeof *wave) == error);
  OK(hipSetDevice(1));
  OK(hipMallocManaged(&wave, sizeof *wave));
  OK(hipSetDevice(0));
  OK(hipDeviceReset());
  store_wave_size<<<1, 1>>>(wave);
  OK(hipDeviceSynchronize());
  EXPECT(*wave == 32);
}

void exit_while_spinning() {
  hipStream_t stream = nullptr;
  OK(hipStreamCreate(&stream));
  spin_for_ever<<<200, 64, 0, stream>>>();
  spin_for_ever<<<1, 1>>>();
  usleep(50'000);
  EXPECT(hipStreamQuery(stream) == hipErrorNotReady);
}

void leave_nothing() {
  const rlimit few{64, 64};
  EXPECT(setrlimit(RLIMIT_NOFILE, &few) == 0);
  int* wave = nullptr;
  OK(hipMalloc(&wave, sizeof *wave));
  store_wave_size<<<1, 1>>>(wave);  // The null stream keeps its thread, and so does a sanitizer.
  OK(hipDeviceSynchronize());
  const int descriptors = entries("/proc/self/fd");
  const int threads = entries("/proc/self/task");
  const size_t bytes = backing_bytes();

  std::vector<void*> allocations(3000);
  for (void*& allocation : allocations) {
    hipIpcMemHandle_t handle;
    OK(hipMalloc(&allocation, 100));
    OK(hipIpcGetMemHandle(&handle, allocation));
  }
  for (int i = 0; i < 20; ++i) {
    hipStream_t stream = nullptr;
    OK(hipStreamCreate(&stream));
    store_wave_size<<<1, 1, 0, stream>>>(wave);
    OK(hipStreamSynchronize(stream));
    OK(hipStreamDestroy(stream));
  }
  for (void* allocation : allocations) OK(hipFree(allocation));

  EXPECT(entries("/proc/self/fd") == descriptors);
  EXPECT(backing_bytes() == bytes);
  // The kernel lists a thread for a moment after it is joined.
  for (int tries = 0; entries("/proc/self/task") > threads; ++tries) {
    EXPECT(tries < 1000);
    usleep(1000);
  }
}

/// One end of a pair of pipes between two processes, forked before the first HIP call.
struct Peer {
  pid_t child;
  int in;
  int out;

  Peer() {
    int down[2];
    int up[2];
    EXPECT(pipe(down) == 0 && pipe(up) == 0);
    child = fork();
    in = child == 0 ? down[0] : up[0];
    out = child == 0 ? up[1] : down[1];
    close(child == 0 ? down[1] : up[1]);
  }

  template <class T>
  T swap(T value) const {
    EXPECT(write(out, &value, sizeof value) == sizeof value && read(in, &value, sizeof value) == sizeof value);
    return value;
  }

  void meet() const { swap('.'); }

  /// Ends the child, and returns in the parent once it is gone.
  void part() const {
    if (child == 0) exit(0);
    int status = -1;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
  }
};

void share_between_processes() {
  constexpr size_t kBytes = 1 << 20;
  constexpr int kRounds = 100;
  const Peer peer;
  int* mine = nullptr;
  void* theirs = nullptr;
  hipIpcMemHandle_t handle;
  OK(hipMalloc(&mine, kBytes));
  OK(hipMemset(mine, 1, kBytes));  // Zeros would take no pages.
  OK(hipMemset(mine, 0, sizeof *mine));
  OK(hipDeviceSynchronize());
  OK(hipIpcGetMemHandle(&handle, mine + 1000));
  handle = peer.swap(handle);
  OK(hipIpcOpenMemHandle(&theirs, handle, hipIpcMemLazyEnablePeerAccess));
  exchange<<<1, 1>>>(mine, static_cast<int*>(theirs), kRounds);
  OK(hipFree(mine));
  peer.meet();
  EXPECT(*static_cast<int*>(theirs) == kRounds);
  EXPECT(backing_bytes() >= kBytes);
  peer.meet();

  // The child's exit lets go of the parent's memory, but not of what the parent has mapped.
  peer.part();
  EXPECT(*static_cast<int*>(theirs) == kRounds);
  OK(hipIpcCloseMemHandle(theirs));
  EXPECT(hipIpcOpenMemHandle(&theirs, handle, hipIpcMemLazyEnablePeerAccess) == hipErrorInvalidValue);
  OK(hipMalloc(&mine, 1));
  EXPECT(backing_bytes() < kBytes);
}

void open_stale_handle() {
  const Peer peer;
  void* memory = nullptr;
  hipIpcMemHandle_t handle;
  OK(hipMalloc(&memory, 100));
  OK(hipIpcGetMemHandle(&handle, memory));
  OK(hipFree(memory));
  OK(hipMalloc(&memory, 100));
  EXPECT(hipIpcOpenMemHandle(&memory, peer.swap(handle), hipIpcMemLazyEnablePeerAccess) == hipErrorInvalidValue);
  peer.meet();
  peer.part();
}

}  // namespace

int main(int argc, char** argv) {
  const std::string scenario = argc > 1 ? argv[1] : "";
  if (scenario == "describe") {
    describe();
  } else if (scenario == "trap" || scenario == "mask" || scenario == "deadlock") {
    fail_kernel(scenario[0]);
  } else if (scenario == "exit-while-spinning") {
    exit_while_spinning();
  } else if (scenario == "leave-nothing") {
    leave_nothing();
  } else if (scenario == "share-between-processes") {
    share_between_processes();
  } else {
    EXPECT(scenario == "open-stale-handle");
    open_stale_handle();
  }
}
