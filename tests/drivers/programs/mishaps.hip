// One of three ranks meets its fate while the others wait for it:  mishaps PHASE FATE VICTIM RANK 3 ID_FILE
// FATE is kill, exit, abort, freeze; or, after a SIGCONT, nap, which aborts a second later, or faint, which prints its
// error. The two survivors print their error, and then sum in a communicator of their own.
#include <chrono>
#include <csignal>

#include "../../../examples/launch.hpp"

namespace {

constexpr size_t kCount = 1 << 16;
constexpr int kQueuedCalls = 1000;

std::string phase, fate, second_id_file;
int victim;

/// A rank's things. The communicator's abort takes the window and the devComm along.
struct Things {
  ncclComm_t comm = nullptr;
  hipStream_t stream = nullptr;
  int* words = nullptr;
  ncclWindow_t window = nullptr;
  ncclDevComm dev_comm = {};
};

__global__ void meet(ncclDevComm comm) { ncclBarrier(ncclCoopCta{}, ncclTeamTagWorld{}, ncclGin{comm, 0}, 0); }

/// Keeps putting to a rank, and then waits for a signal that only that rank would send.
__global__ void put_and_wait(ncclDevComm comm, ncclSymPtr<int> words, int peer) {
  const ncclGin gin{comm, 0};
  for (int i = 0; i < kQueuedCalls; ++i) {
    gin.put(ncclTeamWorld(comm), peer, words + 1024 * (1 + comm.rank), words, 1024, ncclGin_None{});
  }
  gin.flush(ncclCoopThread{});
  gin.waitSignal(ncclCoopThread{}, 0, 1);
}

ncclResult_t drain(const Things& self) {
  check(hipStreamSynchronize(self.stream));
  ncclResult_t error = ncclSuccess;
  check(ncclCommGetAsyncError(self.comm, &error));
  return error;
}

ncclResult_t sum(const Things& self) {
  return ncclAllReduce(self.words, self.words, kCount, ncclInt, ncclSum, self.comm, self.stream);
}

/// All processes share this clock.
void note_time() {
  const std::chrono::duration<double, std::milli> now = std::chrono::steady_clock::now().time_since_epoch();
  std::printf("time %.3f\n", now.count());
}

/// Late enough for the others to be waiting, as a rule.
[[noreturn]] void meet_fate(const Things& self) {
  usleep(200000);
  note_time();
  if (fate == "exit") std::exit(0);
  if (fate == "faint") {
    std::raise(SIGSTOP);
    while (drain(self) == ncclSuccess) usleep(1000);
    std::printf("woke: %s\n", ncclGetLastError(self.comm));
    std::_Exit(0);
  }
  if (fate == "nap") {
    std::raise(SIGSTOP);
    sleep(1);
  }
  if (fate == "abort" || fate == "nap") check(ncclCommAbort(self.comm));
  std::raise(fate == "kill" ? SIGKILL : SIGSTOP);  // After an abort it stays, so that only the abort can be the cause.
  std::_Exit(1);
}

/// Goes through the phases until one fails.
ncclResult_t live(Things& self, ncclUniqueId id, int rank, int ranks) {
  const auto is_now = [&](const char* name) {
    if (phase == name && rank == victim) meet_fate(self);
    return phase == name;
  };
  if (phase == "init" && rank == victim) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclCommInitRankConfig(&self.comm, ranks, id, rank, &config);
    // Its fate comes when one survivor has joined too, and the other has not.
    read_id(&id, (second_id_file + "-joins").c_str());
    meet_fate(self);
  }
  if (phase == "init" && rank == (victim + 1) % ranks) write_id(id, (second_id_file + "-joins").c_str());
  if (phase == "init" && rank == (victim + 2) % ranks)
    read_id(&id, (second_id_file + std::to_string((victim + 1) % ranks)).c_str());
  if (const ncclResult_t result = ncclCommInitRank(&self.comm, ranks, id, rank); result != ncclSuccess) return result;
  if (is_now("split")) {
    ncclComm_t child = nullptr;
    return ncclCommSplit(self.comm, 0, 0, &child, nullptr);
  }
  is_now("register");
  if (const ncclResult_t result = ncclCommWindowRegister(self.comm, self.words, kCount * sizeof(int), &self.window, 0);
      result != ncclSuccess)
    return result;

  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.barrierCount = requirements.ginSignalCount = 1;
  requirements.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
  is_now("devComm");
  if (const ncclResult_t result = ncclDevCommCreate(self.comm, &requirements, &self.dev_comm); result != ncclSuccess)
    return result;

  if (is_now("barrier")) meet<<<1, 32, 0, self.stream>>>(self.dev_comm);
  if (is_now("put")) put_and_wait<<<1, 1, 0, self.stream>>>(self.dev_comm, ncclSymPtr<int>{self.window, 0}, victim);
  if (is_now("collective") || is_now("finalize")) {
    for (int i = 0; i < kQueuedCalls && sum(self) == ncclSuccess; ++i) continue;
  }
  if (phase == "finalize") ncclCommFinalize(self.comm);  // It waits for the queued calls.
  return drain(self);
}

bool go_on(Things& self, int rank) {
  ncclUniqueId id;
  if (rank == 0) check(ncclGetUniqueId(&id));
  if (!(rank == 0 ? write_id(id, second_id_file.c_str()) : read_id(&id, second_id_file.c_str()))) return false;
  setenv("CCL_TIMEOUT_MS", "100000", 1);
  check(ncclCommInitRank(&self.comm, 2, id, rank));
  std::vector<int> values(kCount, 20 + rank);
  check(hipMemcpy(self.words, values.data(), kCount * sizeof(int), hipMemcpyDefault));
  check(sum(self));
  check(drain(self));
  check(hipMemcpy(values.data(), self.words, kCount * sizeof(int), hipMemcpyDefault));
  check(ncclCommDestroy(self.comm));
  return values == std::vector<int>(kCount, 41);
}

bool survive(ncclUniqueId id, int rank, int ranks) {
  Things self;
  int devices = 0;
  check(hipGetDeviceCount(&devices));
  check(hipSetDevice(rank % devices));
  check(hipStreamCreateWithFlags(&self.stream, hipStreamNonBlocking));
  check(ncclMemAlloc(reinterpret_cast<void**>(&self.words), kCount * sizeof(int)));
  const ncclResult_t result = live(self, id, rank, ranks);
  note_time();
  std::printf("error %d: %s\n", result, ncclGetLastError(self.comm));

  // An abort tells the other survivor too, and must not get ahead of that one's own error.
  const std::string mine = second_id_file + std::to_string(rank),
                    theirs = second_id_file + std::to_string(3 - victim - rank);
  if (!write_id(id, mine.c_str()) || !read_id(&id, theirs.c_str())) return false;
  if (self.comm != nullptr) std::thread([&] { check(ncclCommAbort(self.comm)); }).join();
  const bool right = go_on(self, rank - (rank > victim));
  check(ncclMemFree(self.words));
  check(hipStreamDestroy(self.stream));
  return right;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 7) return 2;
  phase = argv[1];
  fate = argv[2];
  victim = argv[3][0] - '0';
  second_id_file = std::string(argv[6]) + ".second";
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  alarm(200);
  return launch(argc - 3, argv + 3, survive, "went on");
}
