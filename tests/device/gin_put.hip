// Puts and gets move the right bytes: at any size and offset, in every spelling, and in any window.
#include "device/gin.hpp"

namespace {

using namespace test;

struct piece {
  size_t to, from, bytes;
};

constexpr size_t kWindowBytes = 6 * kMiB;

// One piece a block at a time. A put goes `hop` ranks up, and a get fetches from as far down.
__global__ void move_pieces(gin_rank self, const piece* pieces, int count, int hop, bool gets) {
  const ncclCoopCta block;
  const ncclGin gin{self.comm, 0};
  const ncclTeam world = ncclTeamWorld(self.comm);
  for (int i = static_cast<int>(blockIdx.x); i < count; i += static_cast<int>(gridDim.x)) {
    const piece each = pieces[i];
    if (gets) {
      gin.get(world, (world.rank + world.nRanks - hop) % world.nRanks, self.source, each.from, self.target, each.to,
              each.bytes, block);
    } else {
      gin.put(world, (world.rank + hop) % world.nRanks, self.target, each.to, self.source, each.from, each.bytes,
              ncclGin_SignalInc{0}, ncclGin_CounterInc{0}, block);
    }
  }
  if (gets) return gin.flush(block);
  gin.waitSignal(block, 0, count);
  gin.waitCounter(block, 0, count);
  EXPECT_ON(self, gin.readSignal(0) == static_cast<uint64_t>(count) && gin.readCounter(0) == gin.readSignal(0));
}

/// Sizes around each threshold, with guard bytes between the pieces.
std::vector<piece> awkward_pieces() {
  constexpr size_t kShifts[][2] = {{0, 0}, {1, 1}, {3, 8}, {8, 5}, {4, 12}};
  std::vector<piece> pieces;
  size_t end = 0;
  const auto add = [&](size_t bytes, const size_t* shifts) {
    pieces.push_back({(end + 31) / 16 * 16 + shifts[0], 16 * pieces.size() + shifts[1], bytes});
    end = pieces.back().to + bytes;
  };
  for (const size_t bytes : {0, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 33, 255, 4097, 8191, 8192, 8193}) {
    for (const size_t* shifts : kShifts) add(bytes, shifts);
  }
  add(65537, kShifts[2]);
  add(kMiB - 1, kShifts[4]);
  add(4 * kMiB + 5, kShifts[1]);
  pieces.push_back({kWindowBytes - 11, kWindowBytes - 11, 11});
  pieces.push_back({kWindowBytes, kWindowBytes, 0});
  return pieces;
}

void check_pieces(gin_job& job, int hop, bool gets) {
  INFO((gets ? "gets" : "puts") << " over " << hop << " ranks");
  const std::vector<piece> pieces = awkward_pieces();
  piece* shared = job.make_shared<piece>(pieces.size());
  std::copy(pieces.begin(), pieces.end(), shared);
  job.renew();
  job.run(move_pieces, 2, 128, shared, pieces.size(), hop, gets);
  for (int rank = 0; rank < job.size(); ++rank) {
    const std::vector<uint64_t> sent = stamps({0, kWindowBytes / 8}, (rank + job.size() - hop) % job.size(), 0);
    std::vector<unsigned char> expected(kWindowBytes, kPoison);
    for (const piece each : pieces) {
      std::memcpy(expected.data() + each.to, reinterpret_cast<const char*>(sent.data()) + each.from, each.bytes);
    }
    REQUIRE(first_difference(job.read<unsigned char>(rank, job.target.memory[rank], kWindowBytes), expected) == -1);
  }
}

// Signal or word k, and the words of the target from 4 * k, belong to tag k.
__global__ void use_every_tag(gin_rank self) {
  const ncclCoopThread thread;
  const ncclGin gin{self.comm, 1};
  const ncclTeam world = ncclTeamWorld(self.comm);
  const ncclSymPtr<uint64_t> target{self.target};
  const int peer = next(self);
  put_on(self, gin, {0, 3}, ncclGin_WeakSignalInc{0});
  put_on(self, gin, {4, 3}, ncclGin_StrongSignalAdd{1, 10}, ncclGin_WeakCounterInc{1});
  put_on(self, gin, {8, 3}, ncclGin_VASignalInc{self.words, 2 * 8}, ncclGin_CounterInc{1});
  put_on(self, gin, {12, 3}, ncclGin_WeakVASignalAdd{self.words, 3 * 8, 30});
  gin.putValue(world, peer, target + 16, stamp(world.rank, 0, 16), ncclGin_SignalInc{4});
  gin.putValue(world, peer, target + 20, stamp(world.rank, 0, 20), ncclGin_WeakSignalAdd{5, 50});
  gin.putValue(world, peer, target + 24, stamp(world.rank, 0, 24), ncclGin_WeakVASignalInc{self.words, 6 * 8});
  gin.putValue(world, peer, target + 28, stamp(world.rank, 0, 28), ncclGin_StrongVASignalAdd{self.words, 7 * 8, 70});
  gin.signal(world, peer, ncclGin_SignalAdd{9, 90});
  gin.signal(world, peer, ncclGin_StrongVASignalInc{self.words, 10 * 8});
  gin.signal(world, peer, ncclGin_VASignalAdd{self.words, 11 * 8, 110});
  gin.signal(world, peer, ncclGin_StrongSignalInc{8});

  for (uint32_t k = 0; k < 12; ++k) {
    const uint64_t value = k % 2 == 0 ? 1 : 10 * k;
    const bool in_window = k % 4 >= 2;
    if (in_window) {
      gin.waitSignal(thread, self.words, k * size_t{8}, value);
    } else {
      gin.waitSignal(thread, k, value);
    }
    EXPECT_ON(self, gin.readSignal(k) == (in_window ? 0 : value));
    EXPECT_ON(self, gin.readSignal(self.words, k * size_t{8}) == (in_window ? value : 0));
    const size_t words = k < 4 ? 3 : k < 8 ? 1 : 0;
    EXPECT_ON(self, holds(thread, self.target, {4 * k, words}, previous(self), 0));
  }
  gin.waitCounter(thread, 1, 2);
  EXPECT_ON(self, gin.readCounter(0) == 0 && gin.readCounter(1) == 2);
}

struct three_bytes {
  unsigned char bytes[3];
};

static_assert(sizeof(ncclGinRequest_t) == 16);
static_assert(sizeof(ncclGinDescriptorSmem) == 64 && alignof(ncclGinDescriptorSmem) == 16);
static_assert(std::is_same_v<ncclGin, ncclGin_BackendMask<NCCL_GIN_BACKEND_MASK_ALL>>);

// Every optional argument is spelled out. Words 0 to 15 of the target are filled, and the values go after them.
__global__ void spell_everything_out(gin_rank self) {
  __shared__ ncclGinDescriptorSmem scratch;
  const ncclGin_DescriptorSmem descriptor{&scratch};
  const ncclCoopCta block;
  const ncclGin_BackendOne<NCCL_NET_DEVICE_GIN_PROXY> gin{self.comm, 2, NCCL_GIN_RESOURCE_SHARING_CTA};
  const ncclTeam world = ncclTeamWorld(self.comm);
  const ncclSymPtr<uint64_t> source{self.source};
  const ncclSymPtr<uint64_t> target{self.target};
  const int peer = next(self);
  constexpr auto kThread = cuda::thread_scope_thread;
  constexpr auto kDevice = cuda::thread_scope_device;
  constexpr auto kSystem = cuda::thread_scope_system;
  EXPECT_ON(self, gin.comm.rank == self.comm.rank);

  gin.put(world, peer, self.target, 0, self.source, 0, 32, ncclGin_None{}, ncclGin_None{}, block, descriptor, kSystem,
          kSystem, ncclGinOptFlagsMaySkipCreditCheck, ncclGin_SegmentMixed{});
  gin.put(world, peer, target + 4, source + 4, 4, ncclGin_None{}, ncclGin_CounterInc{0}, block, descriptor, kThread,
          kDevice, ncclGinOptFlagsAggregateRequests, ncclGin_SegmentHostNuma{});
  if (threadIdx.x == 0) {
    gin.put(world, peer, target + 8, source + 8, 4);
    gin.putValue(world, peer, self.target, 128, uint8_t{0x11});
    gin.putValue(world, peer, self.target, 131, three_bytes{{0x21, 0x22, 0x23}});
    gin.putValue(world, peer, ncclSymPtr<float>{self.target, 136}, -2.0F);
  }
  gin.putValue(world, peer, self.target, 141, uint16_t{0x3231}, ncclGin_None{}, block, descriptor, kThread, kSystem,
               ncclGinOptFlagsDefault);
  gin.putValue(world, peer, ncclSymPtr<uint64_t>{self.target, 145}, uint64_t{0x4847464544434241}, ncclGin_None{}, block,
               descriptor, cuda::thread_scope_block, kDevice, ncclGinOptFlagsDefault);
  gin.signal(world, peer, ncclGin_StrongSignalInc{0}, block, descriptor, kThread, kDevice, ncclGinOptFlagsDefault);

  gin.get(world, previous(self), self.source, 96, self.target, 96, 32, block, descriptor, ncclGinOptFlagsDefault,
          ncclGin_SegmentDevice{});
  ncclGinRequest_t request;
  gin.flushAsync(world, previous(self), &request, block, ncclGinOptFlagsDefault, descriptor);
  gin.wait(request, block, descriptor, cuda::memory_order_acquire);
  gin.flush(block, cuda::memory_order_acq_rel, descriptor);
  gin.waitCounter(block, 0, 1, 56, cuda::memory_order_relaxed);
  gin.waitSignal(block, 0, 1, 64, cuda::memory_order_acquire);
  EXPECT_ON(self, holds(block, self.target, {0, 16}, previous(self), 0));
}

void check_spellings(gin_job& job) {
  job.renew();
  job.run(use_every_tag, 1, 1);
  job.renew();
  job.run(spell_everything_out, 1, 64);
  constexpr int _ = kPoison;
  const std::vector<unsigned char> values{0x11, _,    _, 0x21, 0x22, 0x23, _,    _,    0,    0,    0,    0xc0, _,
                                          0x31, 0x32, _, _,    0x41, 0x42, 0x43, 0x44, 0x45, 0x46, 0x47, 0x48, _};
  for (int rank = 0; rank < job.size(); ++rank) {
    REQUIRE(job.read<unsigned char>(rank, job.target.memory[rank] + 128, values.size()) == values);
  }
}

// The peer is the next member of a team other than the world.
__global__ void put_in_team(gin_rank self, bool rail) {
  const ncclGin gin{self.comm, 0};
  const ncclTeam team = rail ? ncclTeamRail(self.comm) : ncclTeamLsa(self.comm);
  const int before = (team.rank + team.nRanks - 1) % team.nRanks;
  gin.put(team, (team.rank + 1) % team.nRanks, self.target, 0, self.source, 0, 80, ncclGin_SignalInc{0});
  gin.get(team, before, self.source, 80, self.target, 80, 80);
  ncclGinRequest_t request;
  gin.flushAsync(team, before, &request);
  gin.wait(request);
  gin.waitSignal(ncclCoopThread{}, 0, 1);
  EXPECT_ON(self, holds(ncclCoopThread{}, self.target, {0, 20}, ncclTeamRankToWorld(self.comm, team, before), 0));
}

void check_teams(gin_job& job) {
  job.renew();
  job.run(put_in_team, 1, 1, false);
  ncclDevCommRequirements rails_only = gin_requirements();
  rails_only.ginConnectionType = NCCL_GIN_CONNECTION_RAIL;
  rails_only.worldGinBarrierCount = 0;
  job.renew(rails_only);
  job.run(put_in_team, 1, 1, true);
}

// Rank 0 sends, and the last rank waits.
__global__ void put_once(gin_rank self, ncclWindow_t to, ncclWindow_t from, piece what, uint64_t count) {
  const ncclGin gin{self.comm, 0};
  const int last = self.comm.nRanks - 1;
  if (self.comm.rank == 0) {
    gin.put(ncclTeamWorld(self.comm), last, to, what.to, from, what.from, what.bytes, ncclGin_SignalInc{0},
            ncclGin_None{}, ncclCoopCta{});
  }
  if (self.comm.rank == last) gin.waitSignal(ncclCoopCta{}, 0, count);
}

__global__ void get_once(gin_rank self, ncclWindow_t to, ncclWindow_t from, piece what) {
  const ncclGin gin{self.comm, 0};
  gin.get(ncclTeamWorld(self.comm), self.comm.nRanks - 1, from, what.from, to, what.to, what.bytes);
  gin.flush(ncclCoopThread{});
}

// Four windows lie in one allocation from hipMalloc, further along on each rank.
void check_windows_in_one_allocation(gin_job& job) {
  constexpr size_t kAllocation = 8 * kMiB;
  const int last = job.size() - 1;
  std::vector<char*> allocations(job.size());
  for (int rank = 0; rank <= last; ++rank) {
    job.select(rank);
    REQUIRE_OK(hipMalloc(&allocations[rank], kAllocation));
    job.copy(rank, allocations[rank], stamps({0, kAllocation / 8}, rank, 0).data(), kAllocation);
  }
  std::vector<window> windows;
  for (size_t i = 0; i < 4; ++i) {
    std::vector<char*> memory = allocations;
    for (int rank = 0; rank <= last; ++rank) memory[rank] += i * kMiB + rank * size_t{4096};
    windows.push_back(job.register_window(memory, kMiB));
  }
  job.renew();
  for (int rank = 0; rank <= last; ++rank) {
    REQUIRE_OK(ncclCommWindowDeregister(job.comm(rank), windows[0].handles[rank]));
  }
  for (const int rank : {0, last}) {
    job.start(rank, put_once, 1, 128, windows[2].handles[rank], windows[1].handles[rank], piece{0, 0, kMiB}, 1);
  }
  job.finish();

  for (int rank = 0; rank <= last; ++rank) {
    std::vector<uint64_t> expected = stamps({0, kAllocation / 8}, rank, 0);
    if (rank == last) {
      const std::vector<uint64_t> sent = stamps({kMiB / 8, kMiB / 8}, 0, 0);
      std::copy(sent.begin(), sent.end(), expected.begin() + (windows[2].memory[last] - allocations[last]) / 8);
    }
    REQUIRE(first_difference(job.read<uint64_t>(rank, allocations[rank], kAllocation / 8), expected) == -1);
    for (size_t i = 1; i < 4; ++i) REQUIRE_OK(ncclCommWindowDeregister(job.comm(rank), windows[i].handles[rank]));
  }
  for (char* allocation : allocations) REQUIRE_OK(hipFree(allocation));
}

void check_far_offsets(layout shape) {
  constexpr size_t kHuge = (size_t{4} << 30) + 2 * kMiB;
  constexpr size_t kLow = 4096;
  gin_job job(shape, kLow);
  fill_sources(job, {0, kLow / 8}, 0);
  std::vector<char*> memory(2);
  for (int rank = 0; rank < 2; ++rank) {
    job.select(rank);
    void* allocation = nullptr;
    REQUIRE_OK(ncclMemAlloc(&allocation, kHuge));
    memory[rank] = static_cast<char*>(allocation);
    job.copy(rank, allocation, stamps({0, kLow / 8}, kSpoilt, 0).data(), kLow);
  }
  const window huge = job.register_window(memory, kHuge);

  uint64_t count = 0;
  for (const piece far : {piece{(size_t{1} << 31) - 32, 0, 64}, piece{(size_t{1} << 32) - 32, 64, 64},
                          piece{(size_t{1} << 32) + 64, 128, 8}}) {
    INFO("offset " << far.to);
    const std::vector<uint64_t> sent = stamps({far.from / 8, far.bytes / 8}, 0, 0);
    ++count;
    for (int rank = 0; rank < 2; ++rank) {
      job.start(rank, put_once, 1, 32, huge.handles[rank], job.source.handles[rank], far, count);
    }
    job.finish();
    REQUIRE(job.read<uint64_t>(1, memory[1] + far.to, sent.size()) == sent);
    job.start(0, get_once, 1, 1, job.target.handles[0], huge.handles[0], piece{0, far.to, far.bytes});
    job.finish();
    REQUIRE(job.read<uint64_t>(0, job.target.memory[0], sent.size()) == sent);
  }
  REQUIRE(first_difference(job.read<uint64_t>(1, memory[1], kLow / 8), stamps({0, kLow / 8}, kSpoilt, 0)) == -1);
  for (char* allocation : memory) REQUIRE_OK(ncclMemFree(allocation));
}

}  // namespace

TEST_CASE("puts and gets move the right bytes", "[gin]") {
  for_each_layout({{2, 0}, {2, 1}, kMixed}, [](layout shape) {
    gin_job job(shape, kWindowBytes);
    fill_sources(job, {0, kWindowBytes / 8}, 0);
    for (const bool gets : {false, true}) {
      check_pieces(job, 1, gets);
      if (shape.ranks == 2) check_pieces(job, 0, gets);
    }
    check_spellings(job);
    check_teams(job);
    check_windows_in_one_allocation(job);
  });
  for_each_layout({kUneven}, [](layout shape) {
    gin_job job(shape, 4096);
    fill_sources(job, {0, 512}, 0);
    check_spellings(job);
    check_teams(job);
  });
}

TEST_CASE("puts and gets reach beyond 4 GiB", "[gin]") { for_each_layout({{2, 0}, {2, 1}}, check_far_offsets); }
