// GIN between ranks that a driver starts one by one:  gin_ranks SCENARIO RANK RANKS ID_FILE
// A rank that finds something wrong prints it and exits with 1.
#include <atomic>
#include <map>

#include "../../../examples/launch.hpp"

namespace {

using Word = uint64_t;
using Words = std::vector<Word>;

constexpr size_t kMiB = 1 << 20;
constexpr size_t kWordsInMiB = kMiB / sizeof(Word);
constexpr int kThreads = 64;

void require(bool condition, const char* text, int line) {
  if (condition) return;
  std::printf("line %d: %s does not hold\n", line, text);
  std::_Exit(1);
}
#define REQUIRE(...) require(__VA_ARGS__, #__VA_ARGS__, __LINE__)

__host__ __device__ Word word_of(Word rank, Word round, Word i) { return (rank + 1) << 48 | round << 32 | i; }

Words words_of(int rank, int round, size_t count) {
  Words words(count);
  for (size_t i = 0; i < count; ++i) words[i] = word_of(rank, round, i);
  return words;
}

__host__ __device__ int left_of(ncclTeam team) { return (team.rank + team.nRanks - 1) % team.nRanks; }
__host__ __device__ int right_of(ncclTeam team) { return (team.rank + 1) % team.nRanks; }

ncclDevCommRequirements gin_requirements(int queue_depth = 0) {
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
  requirements.ginQueueDepth = queue_depth;
  requirements.ginSignalCount = 1;
  requirements.worldGinBarrierCount = 1;
  requirements.barrierCount = 1;
  return requirements;
}

// A barrier of the host threads, since registering a window is collective.
void meet(const Rank& self) { const Buffer<int> token(self, {0}); }

ncclWindow_t register_window(const Rank& self, void* memory, size_t bytes) {
  ncclWindow_t window = nullptr;
  check(ncclCommWindowRegister(self.comm, memory, bytes, &window, NCCL_WIN_DEFAULT));
  return window;
}

Words read_words(const Rank& self, const void* memory, size_t count) {
  Words words(count);
  self.copy(words.data(), memory, count * sizeof(Word));
  return words;
}

// The buffers hold a MiB and a word. The receiver reads from the end, which a late put would write last.
__global__ void put_large_then_small(ncclDevComm comm, ncclSymPtr<Word> from, ncclSymPtr<Word> to, Word* wrong) {
  const ncclCoopCta block;
  const ncclTeam world = ncclTeamWorld(comm);
  const ncclGin gin{comm, 0};
  ncclGinBarrierSession<ncclCoopCta> barrier{block, gin, ncclTeamTagWorld{}, 0};
  const Word* received = to.localPtr();
  for (int round = 1; round <= 10; ++round) {
    Word* sent = from.localPtr();
    for (size_t i = threadIdx.x; i <= kWordsInMiB; i += kThreads) sent[i] = word_of(world.rank, round, i);
    barrier.sync(block, cuda::memory_order_acq_rel, ncclGinFenceLevel::None);
    gin.put(world, right_of(world), to, from, kWordsInMiB, ncclGin_None{}, ncclGin_None{}, block);
    gin.put(world, right_of(world), to + kWordsInMiB, from + kWordsInMiB, 1, ncclGin_StrongSignalInc{0}, ncclGin_None{},
            block);
    gin.waitSignal(block, 0, round);
    for (size_t back = threadIdx.x; back <= kWordsInMiB; back += kThreads) {
      wrong[threadIdx.x] += received[kWordsInMiB - back] != word_of(left_of(world), round, kWordsInMiB - back);
    }
    gin.flush(block);
  }
}

bool strong_signal(ncclUniqueId id, int rank, int ranks) {
  const Rank self(id, rank, ranks, gin_requirements());
  const Buffer<Word> from(self, Words(kWordsInMiB + 1));
  const Buffer<Word> to(self, Words(kWordsInMiB + 1));
  const Buffer<Word> wrong(self, Words(kThreads));
  put_large_then_small<<<1, kThreads, 0, self.stream>>>(self.dev_comm, from.start(), to.start(), wrong.data());
  self.finish();
  return wrong.read() == Words(kThreads);
}

constexpr int kCrowdBlocks = 8;
constexpr int kPutsPerBlock = 1000;

// Puts of one word and of two take turns, since only the first kind fits in a request.
__global__ void crowd_the_queue(ncclDevComm comm, ncclSymPtr<Word> from, ncclSymPtr<Word> to, Word* signal) {
  const ncclTeam world = ncclTeamWorld(comm);
  const ncclGin gin{comm, 0};
  for (int put = 0; put < kPutsPerBlock; ++put) {
    const size_t at = (blockIdx.x * kPutsPerBlock + put) * 3 / 2;
    gin.put(world, right_of(world), to + at, from + at, 1 + put % 2, ncclGin_SignalInc{0});
  }
  gin.flush(ncclCoopThread{});
  constexpr size_t kShare = kPutsPerBlock * 3 / 2;
  for (size_t i = 0; i < kShare; ++i) from.localPtr()[blockIdx.x * kShare + i] = 0;
  if (blockIdx.x != 0) return;
  gin.waitSignal(ncclCoopThread{}, 0, kCrowdBlocks * kPutsPerBlock);
  *signal = gin.readSignal(0);
}

bool full_queue(ncclUniqueId id, int rank, int ranks) {
  constexpr size_t kCount = kCrowdBlocks * kPutsPerBlock * 3 / 2;
  const Rank self(id, rank, ranks, gin_requirements(4));
  const Buffer<Word> from(self, words_of(rank, 0, kCount));
  const Buffer<Word> to(self, Words(kCount));
  const Buffer<Word> signal(self, {0});
  crowd_the_queue<<<kCrowdBlocks, 1, 0, self.stream>>>(self.dev_comm, from.start(), to.start(), signal.data());
  self.finish();
  REQUIRE(signal.read()[0] == kCrowdBlocks * kPutsPerBlock);
  return to.read() == words_of(left_of(ncclTeamWorld(self.comm)), 0, kCount);
}

__global__ void pass_right(ncclDevComm comm, ncclSymPtr<Word> from, ncclSymPtr<Word> to, size_t count) {
  const ncclCoopCta block;
  const ncclTeam world = ncclTeamWorld(comm);
  const ncclGin gin{comm, 0};
  gin.put(world, right_of(world), to, from, count, ncclGin_None{}, ncclGin_None{}, block);
  ncclGinBarrier(block, gin, ncclTeamTagWorld{}, 0);
}

bool huge_window(ncclUniqueId id, int rank, int ranks) {
  constexpr size_t kBytes = 4098 * kMiB;
  constexpr size_t kSource = 4097 * kMiB;
  constexpr size_t kCount = 16;
  const Rank self(id, rank, ranks, gin_requirements());
  char* memory = nullptr;
  check(ncclMemAlloc(reinterpret_cast<void**>(&memory), kBytes));
  const Words low = words_of(rank, 0, 2 * kWordsInMiB);  // Where an offset that was cut to 32 bits would lead.
  self.copy(memory, low.data(), 2 * kMiB);
  self.copy(memory + kSource, words_of(rank, 1, kCount).data(), kCount * sizeof(Word));
  const ncclWindow_t window = register_window(self, memory, kBytes);

  for (const size_t offset : {2048 * kMiB - 32, 4096 * kMiB - 32, 4096 * kMiB + 4096}) {
    pass_right<<<1, kThreads, 0, self.stream>>>(self.dev_comm, {window, kSource}, {window, offset}, kCount);
    self.finish();
    REQUIRE(read_words(self, memory + offset, kCount) == words_of(left_of(ncclTeamWorld(self.comm)), 1, kCount));
  }
  REQUIRE(read_words(self, memory, low.size()) == low);
  check(ncclMemFree(memory));
  return true;
}

// Four windows lie side by side in one allocation, further along on each rank.
bool windows_in_one_allocation(ncclUniqueId id, int rank, int ranks) {
  const Rank self(id, rank, ranks, gin_requirements());
  Words expected = words_of(rank, 0, 8 * kWordsInMiB);
  Word* memory = nullptr;
  check(hipMalloc(&memory, 8 * kMiB));
  self.copy(memory, expected.data(), 8 * kMiB);
  const auto start_of = [](int window, int owner) { return window * kWordsInMiB + 512 * owner; };
  ncclWindow_t windows[4];
  for (int i = 0; i < 4; ++i) windows[i] = register_window(self, memory + start_of(i, rank), kMiB);
  check(ncclCommWindowDeregister(self.comm, windows[0]));

  pass_right<<<1, kThreads, 0, self.stream>>>(self.dev_comm, {windows[1], 0}, {windows[2], 0}, kWordsInMiB);
  self.finish();
  const int left = left_of(ncclTeamWorld(self.comm));
  for (size_t i = 0; i < kWordsInMiB; ++i) expected[start_of(2, rank) + i] = word_of(left, 0, start_of(1, left) + i);
  REQUIRE(read_words(self, memory, expected.size()) == expected);
  meet(self);
  check(hipFree(memory));
  return true;
}

enum class Kind { gin, world };

// Calls `body` with a timed sync of that kind of barrier.
template <class Body>
__device__ void with_barrier(const ncclGin& gin, Kind kind, ccl::budget budget, Body body) {
  const ncclCoopCta block;
  if (kind == Kind::gin) {
    ncclGinBarrierSession<ncclCoopCta> barrier{block, gin, ncclTeamTagWorld{}, 0};
    body([&] { return barrier.sync(block, cuda::memory_order_acq_rel, ncclGinFenceLevel::Put, budget); });
  } else {
    ncclBarrierSession<ncclCoopCta> barrier{block, ncclTeamTagWorld{}, gin, 0};
    body([&] { return barrier.sync(block, cuda::memory_order_acq_rel, ncclGinFenceLevel::Put, budget); });
  }
}

// Each thread counts its syncs that gave `expected`.
__global__ void count_results(ncclDevComm comm, Kind kind, int syncs, ccl::budget budget, ncclResult_t expected,
                              Word* counts) {
  Word count = 0;
  with_barrier(ncclGin{comm, 0}, kind, budget, [&](auto sync) {
    for (int i = 0; i < syncs; ++i) count += sync() == expected;
  });
  counts[threadIdx.x] = count;
}

// Each thread counts the rounds after which the left-hand neighbour's note of that very round was here.
__global__ void count_rounds_in_step(ncclDevComm comm, Kind kind, int rounds, ncclSymPtr<Word> notes, Word* counts) {
  const ncclTeam world = ncclTeamWorld(comm);
  const ncclGin gin{comm, 0};
  Word count = 0;
  with_barrier(gin, kind, ccl::seconds(30), [&](auto sync) {
    for (int round = 0; round < rounds; ++round) {
      const ncclSymPtr<Word> note = notes + round;
      gin.putValue(world, right_of(world), note, word_of(world.rank, round, 0), ncclGin_None{}, ncclCoopCta{});
      if (sync() != ncclSuccess) return;
      count += *note.localPtr() == word_of(left_of(world), round, 0);
    }
  });
  counts[threadIdx.x] = count;
}

struct BarrierRank {
  Rank self;
  Buffer<Word> counts{self, Words(kThreads)};

  BarrierRank(ncclUniqueId id, int rank, int ranks) : self(id, rank, ranks, gin_requirements()) {}

  bool counted(Word expected) const {
    self.finish();
    return counts.read() == Words(kThreads, expected);
  }

  bool syncs_give(ncclResult_t expected, Kind kind, int syncs, ccl::budget budget) const {
    count_results<<<1, kThreads, 0, self.stream>>>(self.dev_comm, kind, syncs, budget, expected, counts.data());
    return counted(syncs);
  }

  cclFailure_t last_failure() const {
    cclFailure_t failure;
    check(cclDevCommLastFailure(self.comm, &self.dev_comm, &failure));
    return failure;
  }
};

// The absent rank enters late, when the others have destroyed that devComm. Its arrival must not reach the next one.
bool absent_rank(ncclUniqueId id, int rank, int ranks) {
  BarrierRank me(id, rank, ranks);
  const ncclDevCommRequirements requirements = gin_requirements();
  REQUIRE(me.syncs_give(ncclSuccess, Kind::gin, 64, ccl::seconds(30)));
  check(ncclDevCommDestroy(me.self.comm, &me.self.dev_comm));

  for (const int absent : {0, 0, ranks - 1, ranks - 1}) {
    check(ncclDevCommCreate(me.self.comm, &requirements, &me.self.dev_comm));
    REQUIRE(me.last_failure().primitive == cclPrimitiveNone);
    if (rank != absent) {
      REQUIRE(me.syncs_give(ncclTimeout, Kind::gin, 1, 0));
      do {  // On a busy machine, others may be late too.
        REQUIRE(me.syncs_give(ncclTimeout, Kind::gin, 1, 200000000));
      } while (me.last_failure().nMissing > 1);
      const cclFailure_t failure = me.last_failure();
      REQUIRE(failure.primitive == cclPrimitiveGinBarrier && failure.round == 1);
      REQUIRE(failure.nMissing == 1 && failure.missing[0] == absent);
      check(ncclDevCommDestroy(me.self.comm, &me.self.dev_comm));
    }
    meet(me.self);
    if (rank == absent) {
      REQUIRE(me.syncs_give(ncclSuccess, Kind::gin, 1, ccl::seconds(30)));
      check(ncclDevCommDestroy(me.self.comm, &me.self.dev_comm));
    }
  }
  check(ncclDevCommCreate(me.self.comm, &requirements, &me.self.dev_comm));
  return me.syncs_give(ncclSuccess, Kind::gin, 64, ccl::seconds(30));
}

// With teams of two, the late rank's partner times out in the world barrier's LSA stage, and others in its GIN stage.
bool late_rank(ncclUniqueId id, int rank, int ranks) {
  constexpr int kRounds = 1000;
  const BarrierRank me(id, rank, ranks);
  for (const Kind kind : {Kind::gin, Kind::world}) {
    const Buffer<Word> notes(me.self, Words(kRounds));
    if (rank != 1) {
      REQUIRE(me.syncs_give(ncclTimeout, kind, 2, ccl::milliseconds(20)));
      REQUIRE(me.syncs_give(ncclTimeout, kind, 1, ccl::milliseconds(20)));
    }
    meet(me.self);
    REQUIRE(me.syncs_give(ncclSuccess, kind, 1, ccl::seconds(30)));
    count_rounds_in_step<<<1, kThreads, 0, me.self.stream>>>(me.self.dev_comm, kind, kRounds, notes.start(),
                                                             me.counts.data());
    REQUIRE(me.counted(kRounds));
  }
  return true;
}

bool watched_set_up(ncclUniqueId id, int rank, int ranks) {
  BarrierRank me(id, rank, ranks);
  std::atomic<bool> done{false};
  std::thread watcher([&] {
    for (; !done; usleep(100)) {
      ncclResult_t error = ncclInternalError;
      check(ncclCommGetAsyncError(me.self.comm, &error));
      check(error);
    }
  });
  const ncclDevCommRequirements requirements = gin_requirements();
  for (int i = 0; i < 100; ++i) {
    check(ncclDevCommDestroy(me.self.comm, &me.self.dev_comm));
    check(ncclDevCommCreate(me.self.comm, &requirements, &me.self.dev_comm));
    REQUIRE(me.syncs_give(ncclSuccess, Kind::gin, 1, ccl::seconds(30)));
  }
  done = true;
  watcher.join();
  return true;
}

// The window goes with the communicator. Deregistering it first would make a peer's later put an error.
ncclWindow_t lasting_window(const Rank& self, size_t bytes) {
  void* memory = nullptr;
  check(ncclMemAlloc(&memory, bytes));
  return register_window(self, memory, bytes);
}

__global__ void flood(ncclDevComm comm, ncclWindow_t window, int peer, int puts) {
  const ncclGin gin{comm, 0};
  for (int i = 0; i < puts; ++i) gin.put(ncclTeamWorld(comm), peer, window, 0, window, 0, kMiB, ncclGin_SignalInc{0});
  gin.flush(ncclCoopThread{});
}

__global__ void await_puts(ncclDevComm comm, int puts) { ncclGin{comm, 0}.waitSignal(ncclCoopThread{}, 0, puts); }

// Rank 0 leaves one communicator after another while the others' puts pour in, and at first before they do.
bool flooded_leaver(ncclUniqueId id, int rank, int ranks) {
  const ncclDevCommRequirements requirements = gin_requirements();
  Rank self(id, rank, ranks, lsa_barriers(0));
  const ncclComm_t parent = self.comm;
  for (int round = 0; round < 20; ++round) {
    check(ncclCommSplit(parent, 0, 0, &self.comm, nullptr));
    const ncclWindow_t window = lasting_window(self, kMiB);
    check(ncclDevCommCreate(self.comm, &requirements, &self.dev_comm));
    if (rank == 0) await_puts<<<1, 1, 0, self.stream>>>(self.dev_comm, round / 4 * 5);
    if (rank != 0) flood<<<1, 1, 0, self.stream>>>(self.dev_comm, window, 0, 300);
    self.finish();
    check(ncclCommDestroy(self.comm));
  }
  self.comm = parent;
  return true;
}

// The even ranks leave before any put. The odd ones wait for the file GO_FILE, if that is set.
bool departed_ranks(ncclUniqueId id, int rank, int ranks) {
  const Rank self(id, rank, ranks, gin_requirements());
  const ncclWindow_t window = lasting_window(self, kMiB);
  if (rank % 2 == 0) return true;
  ncclComm_t child = nullptr;
  REQUIRE(ncclCommSplit(self.comm, 0, 0, &child, nullptr) == ncclRemoteError);  // So one of them has gone.
  for (const char* go = std::getenv("GO_FILE"); go != nullptr && access(go, F_OK) != 0;) usleep(1000);
  for (int peer = 0; peer < ranks; peer += 2) flood<<<1, 1, 0, self.stream>>>(self.dev_comm, window, peer, 1000);
  self.finish();
  return true;
}

// None of its waits has a budget, so only a stop can end it.
__global__ void exchange_until_stopped(ncclDevComm comm, ncclSymPtr<Word> parts, size_t count) {
  const ncclCoopThread thread;
  const ncclTeam world = ncclTeamWorld(comm);
  const ncclGin gin{comm, 0};
  const ncclSymPtr<Word> mine = parts + world.rank * count;
  for (Word round = 1; !ccl::stopped(comm); ++round) {
    for (int peer = 0; peer < world.nRanks; ++peer) {
      if (peer != world.rank) gin.put(world, peer, mine, mine, count, ncclGin_SignalInc{0});
    }
    gin.waitSignal(thread, 0, round * (world.nRanks - 1));
    ncclGinBarrier(thread, gin, ncclTeamTagWorld{}, 0);
  }
}

bool endless_traffic(ncclUniqueId id, int rank, int ranks) {
  constexpr size_t kCount = kWordsInMiB / 16;
  const Rank self(id, rank, ranks, gin_requirements());
  const Buffer<Word> parts(self, Words(ranks * kCount));
  exchange_until_stopped<<<1, 1, 0, self.stream>>>(self.dev_comm, parts.start(), kCount);
  check(hipGetLastError());
  check(hipStreamSynchronize(self.stream));
  ncclResult_t error = ncclSuccess;
  check(ncclCommGetAsyncError(self.comm, &error));
  std::printf("error %d: %s\n", error, ncclGetLastError(self.comm));
  return error != ncclSuccess;
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, RankMain> scenarios = {
      {"strong_signal", strong_signal},   {"full_queue", full_queue},
      {"huge_window", huge_window},       {"windows_in_one_allocation", windows_in_one_allocation},
      {"absent_rank", absent_rank},       {"late_rank", late_rank},
      {"watched_set_up", watched_set_up}, {"endless_traffic", endless_traffic},
      {"flooded_leaver", flooded_leaver}, {"departed_ranks", departed_ranks}};
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  REQUIRE(argc == 5 && scenarios.count(argv[1]) == 1);
  alarm(200);
  return launch(argc - 1, argv + 1, scenarios.at(argv[1]), "right");
}
