// The device's view of windows and resource buffers, and lookups by address.
#include <ccl_host/ipc_table.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <random>

#include "support/job.hpp"

namespace {

struct views {
  void *local, *lsa[2], *world[4], *rail[2], *multimem, *looked_up, *past_the_end;
  ncclWindow_t found, not_found;
  void *buffer, *buffers[2];
  int nonzero;
};

__global__ void look(ncclDevComm comm, ncclSymPtr<short> at, ncclDevResourceHandle buffer, int buffer_bytes,
                     views* out) {
  out->local = at.localPtr();
  for (int member = 0; member < 2; ++member) {
    out->lsa[member] = at.lsaPtr(member);
    out->rail[member] = at.peerPtr(ncclTeamRail(comm), member);
    out->buffers[member] = ncclGetResourceBufferPeerPointer(comm, buffer, ncclTeamLsa(comm), member);
    const char* bytes = static_cast<char*>(ncclGetResourceBufferLsaPointer(comm, buffer, member));
    for (int i = 0; i < buffer_bytes; ++i) out->nonzero += bytes[i] != 0;
  }
  for (int rank = 0; rank < 4; ++rank) out->world[rank] = at.peerPtr(rank);
  out->multimem = at.lsaMultimemPtr(comm);
  out->looked_up = ccl::ipc_lookup(comm, at.localPtr(), 4096 - at.offset, 1 - comm.lsaRank);
  out->past_the_end = ccl::ipc_lookup(comm, at.localPtr(), 4097 - at.offset, 1 - comm.lsaRank);
  out->found = ncclFindWindow(ncclCoopThread{}, comm, at.localPtr());
  out->not_found = ncclFindWindow(ncclCoopThread{}, comm, out);
  out->buffer = ncclGetResourceBufferLocalPointer(comm, buffer);
}

struct query {
  uintptr_t address;
  size_t length;
  int peer;
  uintptr_t answer;
};

__global__ void look_up(const ncclGinAnvilSdmaGPUContext* context, query* queries) {
  query& mine = queries[threadIdx.x];
  mine.answer = reinterpret_cast<uintptr_t>(
      ccl::ipc_lookup(context, reinterpret_cast<void*>(mine.address), mine.length, mine.peer));
}

__host__ __device__ constexpr uintptr_t base_of(int entry) { return 0x10000 + uintptr_t{0x1000} * entry; }
void* pointer_to(uintptr_t address) { return reinterpret_cast<void*>(address); }

// flags[0] ends the kernel; flags[1] counts its passes, and flags[2] its wrong answers. Entry 0 is always there.
__global__ void look_up_while_changing(const ncclGinAnvilSdmaGPUContext* context, uint32_t* flags) {
  uint32_t wrong = 0;
  for (uint32_t passes = 1; ccl::arch::load_relaxed(flags) == 0; ++passes) {
    for (int entry = 0; entry < 4; ++entry) {
      const auto found =
          reinterpret_cast<uintptr_t>(ccl::ipc_lookup(context, reinterpret_cast<void*>(base_of(entry) + 8), 8, 63));
      wrong += found != base_of(entry) + 8 + 63 * base_of(entry) && (found != 0 || entry == 0);
    }
    ccl::arch::store_relaxed(flags + 1, passes);
    ccl::arch::pause();
  }
  flags[2] = wrong;
}

struct tracked_context {
  ncclGinAnvilSdmaGPUContext host = {};
  ncclGinAnvilSdmaGPUContext* device;

  explicit tracked_context(test::job& job)
      : device(reinterpret_cast<ncclGinAnvilSdmaGPUContext*>(job.make_window(sizeof host).memory[0])) {
    ncclGinAnvilIpcTableTrackContext(&host, device);
  }
  ~tracked_context() {
    ncclGinAnvilIpcTableUntrackContext(&host);
    for (int entry = 0; entry < 64; ++entry) ncclGinAnvilIpcTableUnregister(pointer_to(base_of(entry)));
  }
};

}  // namespace

TEST_CASE("a kernel and the host see the same addresses, in two LSA teams") {
  setenv("NCCL_LSA_TEAM_SIZE", "2", 1);
  test::job job(4);
  unsetenv("NCCL_LSA_TEAM_SIZE");
  job.make_window(4096);
  ncclDevResourceHandle handle = 0;
  ncclDevResourceRequirements aligned = {nullptr, 3000, 1024, &handle, 0, 0, nullptr, nullptr};
  ncclDevResourceRequirements odd = {&aligned, 5, 0, nullptr, 0, 0, nullptr, nullptr};
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.resourceRequirementsList = &odd;
  const std::vector<ncclDevComm> comms = job.make_dev_comms(requirements);
  const test::window window = job.make_window(4096);
  auto* seen = job.make_shared<views>(4);
  for (int rank = 0; rank < 4; ++rank) {
    job.launch(rank, look, 1, 1, comms[rank], ncclSymPtr<short>(window.handles[rank], 10), handle, 3000, seen + rank);
  }
  job.sync();

  for (int rank = 0; rank < 4; ++rank) {
    const views& view = seen[rank];
    const int first = rank / 2 * 2;
    REQUIRE(view.local == window.memory[rank] + 10);
    for (int peer = 0; peer < 4; ++peer) {
      void* from_host = &handle;
      REQUIRE_OK(ncclGetPeerDevicePointer(window.handles[rank], 10, peer, &from_host));
      REQUIRE(view.world[peer] == from_host);
      REQUIRE(from_host == (peer / 2 == rank / 2 ? static_cast<void*>(window.memory[peer] + 10) : nullptr));
    }
    for (int member = 0; member < 2; ++member) {
      REQUIRE(view.lsa[member] == view.world[first + member]);
      REQUIRE(view.rail[member] == (member == rank / 2 ? view.local : nullptr));
      REQUIRE(view.buffers[member] == seen[first + member].buffer);
    }
    REQUIRE(view.looked_up == view.world[rank ^ 1]);
    REQUIRE(view.found == window.handles[rank]);
    REQUIRE((view.multimem == nullptr && view.past_the_end == nullptr && view.not_found == nullptr));
    REQUIRE((reinterpret_cast<uintptr_t>(view.buffer) % 1024 == 0 && view.nonzero == 0));
  }
}

TEST_CASE("IPC lookups agree with a model, through random changes") {
  const unsigned seed = GENERATE(1, 2, 3);
  INFO("seed " << seed);
  std::mt19937 random(seed);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  test::job job(1);
  const tracked_context context(job);
  auto* queries = job.make_shared<query>(128);
  struct {
    size_t length;
    std::vector<uintptr_t> remotes;
  } model[24] = {};

  for (int step = 0, count = 0; step < 150; ++step) {
    const int entry = below(24);
    auto& slot = model[entry];
    if (below(5) < 2) {
      REQUIRE(ncclGinAnvilIpcTableUnregister(pointer_to(base_of(entry))) == (slot.length > 0 ? 0 : -1));
      count -= slot.length > 0;
      slot = {};
    } else {
      std::vector<uintptr_t> remotes(1 + below(NCCL_GIN_ANVIL_IPC_MAX_RANKS));
      for (uintptr_t& remote : remotes) remote = below(4) == 0 ? 0 : uintptr_t{random()} << 12;
      const size_t length = 1 + below(0x1000);
      REQUIRE(ncclGinAnvilIpcTableRegisterExplicit(pointer_to(base_of(entry)), remotes.data(),
                                                   static_cast<int>(remotes.size()), length) == 0);
      count += slot.length == 0;
      if (slot.length == 0) slot = {length, remotes};
    }
    REQUIRE(context.host.ipcTableCount == count);

    for (int i = 0; i < 128; ++i) {
      queries[i] = {base_of(0) + below(24 * 0x1000), i == 0 ? SIZE_MAX : 1U << below(13), below(68) - 2, 1};
    }
    job.launch(0, look_up, 1, 128, context.device, queries);
    job.sync();
    int wrong = 0;
    for (int i = 0; i < 128; ++i) {
      const query& asked = queries[i];
      const auto& holder = model[(asked.address - base_of(0)) / 0x1000];
      const size_t offset = asked.address % 0x1000;
      const bool hit = offset < holder.length && asked.length <= holder.length - offset &&
                       static_cast<size_t>(asked.peer) < holder.remotes.size() && holder.remotes[asked.peer] != 0;
      wrong += asked.answer != (hit ? holder.remotes[asked.peer] + offset : 0);
    }
    REQUIRE(wrong == 0);
  }
}

TEST_CASE("a running kernel never misses a lasting IPC entry, nor sees a torn one") {
  test::job job(1);
  const tracked_context context(job);
  const auto add = [](int entry) {
    REQUIRE(ncclGinAnvilIpcTableRegisterVmm(pointer_to(base_of(entry)), 64, 0, 64, base_of(entry)) == 0);
  };
  auto* flags = job.make_shared<uint32_t>(3);
  for (int episode = 0; episode < 40; ++episode) {
    // Entry 0 begins last, and moves down when a hole opens.
    for (const int entry : {1, 2, 3, 0}) add(entry);
    std::fill_n(flags, 3, 0);
    job.launch(0, look_up_while_changing, 1, 1, context.device, flags);
    while (__atomic_load_n(flags + 1, __ATOMIC_RELAXED) == 0) sched_yield();
    for (int change = 0; change < 8; ++change) {
      const int entry = 3 - change % 3;
      CHECK(ncclGinAnvilIpcTableUnregister(pointer_to(base_of(entry))) == 0);
      if (change < 5) add(entry);
    }
    __atomic_store_n(flags, 1, __ATOMIC_RELAXED);
    job.sync();
    REQUIRE(flags[2] == 0);
    REQUIRE(ncclGinAnvilIpcTableUnregister(pointer_to(base_of(0))) == 0);
  }
}
