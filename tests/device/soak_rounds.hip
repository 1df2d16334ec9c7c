// Where each primitive counts its rounds, and how the soak moves them on.
#include "device/soak.hpp"
#include "support/library_state.h"

namespace test::soak {
namespace {

template <class T>
T* in_buffer(const ncclDevComm& comm, ncclDevResourceHandle buffer, size_t offset) {
  return reinterpret_cast<T*>(comm.ccl.resources + ncclGetResourceBufferOffset(buffer) + offset);
}

void add_barrier(counter& to, const ncclDevComm& comm, ncclLsaBarrierHandle handle, int index) {
  auto* barrier = in_buffer<cclBarrier>(comm, handle.bufHandle, index * CCL_BARRIER_BYTES(handle.nRanks));
  for (int member = 0; member < handle.nRanks; ++member) {
    to.add(comm.rank, &barrier->progress[member].round);
    to.add(comm.rank, &barrier->arrivals[member]);
  }
}

void add_barrier(counter& to, const ncclDevComm& comm, ncclGinBarrierHandle handle, int index) {
  add_barrier(to, comm, ncclLsaBarrierHandle{handle.bufHandle, handle.nBarriers, std::min(handle.nRanks, comm.lsaSize)},
              index);
  if (comm.ccl.gin.farBarriers == nullptr) return;
  auto* far = reinterpret_cast<cclGinFarBarrier*>(comm.ccl.gin.farBarriers + handle.cclFarOffset +
                                                  index * CCL_GIN_FAR_BARRIER_BYTES(handle.nRanks));
  to.add(comm.rank, &far->passed);
  for (int member = 0; member < handle.nRanks; ++member)
    to.add(comm.rank, reinterpret_cast<uint32_t*>(far + 1) + member);
}

void add_pairs(counter& to, const ncclDevComm& comm, cclPairHandle handle, int index) {
  auto* pairs = in_buffer<cclPairs>(comm, handle.bufHandle, index * CCL_PAIRS_BYTES(handle.nRanks));
  for (int distance = 1; distance <= handle.nRanks; ++distance) {
    const int member = (comm.lsaRank + distance) % handle.nRanks;
    to.add(comm.rank, &pairs->progress[member].sent);
    to.add(comm.rank, &pairs->progress[member].consumed);
    to.add(comm.rank, &pairs->signals[member]);
  }
}

/// Through GIN, the low halves of context 0's signals count the rounds too.
void add_workspace(counter& to, const ncclDevComm& comm, const cclWorkspaceHandle& handle, int index) {
  to.add(comm.rank, &in_buffer<cclWorkspaceState>(comm, handle.bufHandle, size_t{handle.bytes} * index)->round);
  for (int member = 0; member < handle.team.nRanks && handle.usesGin; ++member) {
    auto* signals = in_buffer<uint64_t>(comm, comm.ccl.gin.contexts, sizeof(cclGinContext));
    to.add(comm.rank, signals + handle.signals + index * handle.team.nRanks + member);
  }
}

}  // namespace

void counter::leap(const job& ranks, std::mt19937& random) {
  const auto read = [&](const auto& word) { return ranks.read<uint32_t>(word.first, word.second, 1)[0]; };
  const uint32_t since = read(words_[0]) % CCL_RESTAMP_ROUNDS;
  if (since < 2 || since > CCL_RESTAMP_ROUNDS / 2) return;
  // Banks and headers go by a round's low bits, which must stay.
  const uint32_t distance = (CCL_RESTAMP_ROUNDS - since - 2 - random() % 4) & ~3U;
  for (const auto& word : words_) {
    const uint32_t value = read(word) + distance;
    ranks.copy(word.first, word.second, &value, sizeof value);
  }
  ++leaps_;
}

std::vector<counter> counters_of(const job& ranks, const std::vector<rank_view>& views, int index) {
  std::vector<counter> counters;
  const auto count = [&](const char* name, auto add) {
    counter& made = counters.emplace_back(name);
    for (const rank_view& view : views) add(made, view.comm, view);
  };
  using comm = const ncclDevComm&;
  using view = const rank_view&;
  count("LSA barrier", [&](counter& to, comm c, view) { add_barrier(to, c, c.lsaBarrier, index); });
  count("GIN barrier", [&](counter& to, comm c, view) { add_barrier(to, c, c.worldGinBarrier, index); });
  count("inner stage", [&](counter& to, comm c, view) { add_barrier(to, c, c.ccl.gin.innerBarrier, index); });
  count("outer stage", [&](counter& to, comm c, view) { add_barrier(to, c, c.ccl.gin.outerBarrier, index); });
  count("pair", [&](counter& to, comm c, view v) { add_pairs(to, c, v.pairs, index); });
  count("mailbox", [&](counter& to, comm c, view v) {
    to.add(c.rank, in_buffer<uint32_t>(c, v.mailboxes.bufHandle, index * CCL_MAILBOX_BYTES(v.mailboxes.nSlots)));
  });
  count("workspace", [&](counter& to, comm c, view v) { add_workspace(to, c, v.workspace, index); });
  if (index < library_workspace(ranks.comm(0))->count) {
    count("host's workspace", [&](counter& to, comm c, view) {
      add_workspace(to, *library_dev_comm(ranks.comm(c.rank)), *library_workspace(ranks.comm(c.rank)), index);
    });
  }
  if (index == 0) count("grid barrier", [&](counter& to, comm c, view v) { add_barrier(to, c, v.grid.members, 0); });
  return counters;
}

}  // namespace test::soak
