// One thread's part in an LSA barrier: telling members of this rank's arrival, and watching for theirs.
#pragma once

#include <ccl_device/arch/round.hpp>
#include <ccl_device/arch/wave.hpp>
#include <ccl_device/failure.hpp>
#include <ccl_device/resource.hpp>

namespace ccl::detail {

/// Where barrier `index` lies in the resource window.
CCL_DEVICE size_t barrier_offset(ncclLsaBarrierHandle handle, uint32_t index) {
  check_below("an LSA barrier's index", index, handle.nBarriers);
  return ncclGetResourceBufferOffset(handle.bufHandle) + size_t{index} * CCL_BARRIER_BYTES(handle.nRanks);
}

/// Thread p of a coop serves member p, and further ones if the coop is smaller than the team. Nothing here
/// synchronizes the coop.
///
/// A round takes a few hundred cycles of one wave, so each instruction and branch shows. A *usual* round has one
/// member a thread, was not open before, meets no stop and ends within microseconds; it runs from registers. All
/// else is left to await_carefully.
class lsa_server {
 public:
  CCL_DEVICE lsa_server(const ncclDevComm& comm, ncclTeam team, ncclLsaBarrierHandle handle, uint32_t index, int thread,
                        int threads, cclPrimitive_t primitive)
      : comm_(comm),
        primitive_(primitive),
        team_(team),
        index_(index),
        offset_(barrier_offset(handle, index)),
        first_(thread),
        step_(threads) {
    check_below("the last member of a barrier's team", team.nRanks - 1, handle.nRanks);
    check_below("the LSA rank of a barrier's first member", ncclTeamRankToLsa(comm, team, 0), comm.lsaSize);
    check_below("the LSA rank of a barrier's last member", ncclTeamRankToLsa(comm, team, team.nRanks - 1),
                comm.lsaSize);
    if (serves()) load_progress();
  }

  CCL_DEVICE bool serves() const { return first_ < team_.nRanks; }

  CCL_DEVICE cclBarrier* local() const {
    return reinterpret_cast<cclBarrier*>(arch::in_global_memory(comm_.ccl.resources) + offset_);
  }

  /// What any thread can know of this rank's progress, once the coop has synchronized.
  CCL_DEVICE uint32_t saved_round() const { return arch::load_nearby(&local()->progress[team_.rank].round); }
  CCL_DEVICE bool saved_open() const { return arch::load_nearby(&local()->progress[team_.rank].open) != 0; }

  /// The same as a thread that serves knows it, at any time.
  CCL_DEVICE uint32_t round() const { return round_; }
  CCL_DEVICE bool is_open() const { return open_ != 0; }

  /// Loads what announce needs. Any thread may.
  CCL_DEVICE void recall(bool after_fence) {
    stopped_ = arch::load_nearby(saw_stop_);
    // Loading again makes the constructor's loads dead code, so that a session's first fence has none to wait for.
    if (after_fence && !announced_) load_progress();
    announced_ = true;
  }

  /// A fence waits for its own wave's loads, and the last acquire has emptied the L1. So servers recall only after
  /// their fence. Before the coop's sync its last threads, if they are in another wave, start to fetch the same words
  /// (later, they would queue behind the fence); after the sync they give the values to `keep_warm`.
  struct warmth {
    uint32_t stopped, round;
    char* resources;
  };

  CCL_DEVICE warmth start_warming() const {
    const int member = step_ - 1 - first_;
    warmth words = {};
    if (member >= team_.nRanks || first_ < arch::wave_size()) return words;
    words.stopped = arch::load_nearby(&comm_.ccl.state->sawStop);
    if (announced_) return words;
    words.round = arch::load_nearby(&local()->progress[member].round);
    words.resources = arch::load_nearby(resources_of(member));
    return words;
  }

  CCL_DEVICE void keep_warm(warmth words) {
    arch::keep(words.stopped ^ words.round ^ static_cast<uint32_t>(reinterpret_cast<uintptr_t>(words.resources)));
    announced_ = true;
    round_ = 0;  // Only a server has a use for it. Saying so lets the compiler drop the constructor's load.
  }

  /// Opens the next round, unless one is open, and tells this thread's first member. That may be this rank itself.
  /// After a stop the round still opens, but nobody is told.
  CCL_DEVICE void announce(bool release) {
    round_ += 1 - open_;
    if ((stopped_ | open_) == 0) tell(peer_resources_, round_, release);
    arch::store_nearby(&local()->progress[first_].round, round_);
  }

  /// The same for this thread's further members.
  CCL_DEVICE void announce_to_rest(bool release) const {
    if (open_ != 0) return;
    CCL_NO_UNROLL
    for (int member = first_ + step_; member < team_.nRanks; member += step_) {
      if (stopped_ == 0) tell(arch::load_nearby(resources_of(member)), round_, release);
      arch::store_nearby(&local()->progress[member].round, round_);
    }
  }

  /// Whether the round is a usual one whose member has come.
  CCL_DEVICE bool await_usually(bool acquire) const {
    const bool usual = ((stopped_ | open_) == 0) & (round_ % kRoundsPerStopCheck != 0) & (team_.nRanks <= step_);
    int polls = usual ? arch::kPollsPerCheck : 0;
    CCL_NO_UNROLL
    while (!has_arrived(first_, round_, acquire) && --polls > 0) arch::pause();
    return polls > 0;
  }

  /// Returns those of this thread's members that it gave up on, a bit each. This rank's own bit stands for a stop.
  /// It closes the round; if the wait fails, the session opens it again.
  CCL_DEVICE uint64_t await_carefully(bool acquire, budget timeout) {
    deadline patience(timeout);
    uint64_t missing = 0;
    CCL_NO_UNROLL
    for (int member = first_; member < team_.nRanks; member += step_) {
      const bool fine = member == team_.rank
                            ? !notices_stop(comm_, round_)
                            : patience.poll(comm_, [&] { return has_arrived(member, round_, acquire); });
      missing |= uint64_t{!fine} << member;
    }
    set_open(false);
    return missing;
  }

  /// All members that have not arrived yet.
  CCL_DEVICE uint64_t absent() const {
    uint64_t missing = 0;
    CCL_NO_UNROLL
    for (int member = 0; member < team_.nRanks; ++member)
      missing |= uint64_t{!has_arrived(member, round_, false)} << member;
    return missing;
  }

  /// Records the failure of the round that this thread has waited for, and returns its result.
  CCL_DEVICE ncclResult_t record(uint64_t missing) const {
    const uint64_t peers = missing & ~(uint64_t{1} << team_.rank);
    return record_failure(comm_, {primitive_, index_, round_, 0, peers, team_});
  }

  CCL_DEVICE void set_open(bool open) {
    open_ = open;
    CCL_NO_UNROLL
    for (int member = first_; member < team_.nRanks; member += step_) {
      arch::store_nearby(&local()->progress[member].open, open_);
    }
  }

 private:
  CCL_DEVICE void load_progress() {
    round_ = arch::load_nearby(&local()->progress[first_].round);
    open_ = arch::load_nearby(&local()->progress[first_].open);
    peer_resources_ = arch::load_nearby(resources_of(first_));
  }

  CCL_DEVICE char* const* resources_of(int member) const {
    return &comm_.resourceWindow->parts[ncclTeamRankToLsa(comm_, team_, member)].base;
  }

  CCL_DEVICE void tell(char* resources, uint32_t round, bool release) const {
    auto* word = reinterpret_cast<uint32_t*>(resources + (offset_ + sizeof(uint32_t) * team_.rank));  // `arrivals`
    if (release) {
      arch::store_round(word, round);
    } else {
      arch::store_relaxed(word, round);
    }
  }

  /// With the session's fence_acquire, this pairs with the fenced store in tell. A member may be one round ahead.
  CCL_DEVICE bool has_arrived(int member, uint32_t round, bool acquire) const {
    const uint32_t* word = &local()->arrivals[member];
    return has_reached(acquire ? arch::load_round(word, round) : arch::load_relaxed(word), round);
  }

  const ncclDevComm comm_;
  const cclPrimitive_t primitive_;
  const ncclTeam team_;
  const uint32_t index_;
  const size_t offset_;
  const int first_;
  const int step_;
  /// The shift gives 0, but keeps the address in registers: ptxas would otherwise fetch it anew in each round.
  const uint32_t* const saw_stop_ = &comm_.ccl.state->sawStop + (first_ >> 20);

  bool announced_ = false;
  uint32_t stopped_ = 0;
  uint32_t round_ = 0;
  uint32_t open_ = 0;
  char* peer_resources_ = nullptr;
};

}  // namespace ccl::detail
