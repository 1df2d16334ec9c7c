// Each step of a script moves stamps to another rank by one primitive, and checks those that arrive.
#include "device/soak.hpp"

namespace test::soak {
namespace {

constexpr int kThreads = 64;
constexpr auto kBoth = cuda::memory_order_acq_rel;
constexpr ncclGinFenceLevel kFence = ncclGinFenceLevel::Put | ncclGinFenceLevel::Get;

class player {
 public:
  __device__ player(const rank_view& self, const script& plan, int step)
      : self_(self),
        comm_(self.comm),
        move_(plan.steps[step]),
        step_(step),
        round_(plan.number * kSteps + step),
        words_(area_of(blockIdx.x)),
        gin_(self.comm, move_.distance % self.comm.ginContextCount) {}

  __device__ void play() const {
    if (comm_.rank == move_.late_rank && threadIdx.x == step_ * 5U % kThreads) dawdle();
    fill(block_, self_.source, words_, comm_.rank, round_);
    block_.sync();
    switch (move_.what) {
      case primitive::lsa_barrier: return by_lsa_barrier();
      case primitive::pair: return by_pair();
      case primitive::mailbox: return by_mailbox();
      case primitive::signal: return by_signal();
      case primitive::get: return by_get();
      case primitive::world_barrier: return by_fence(world_barrier());
      case primitive::gin_barrier:
        return by_fence(ncclGinBarrierSession<ncclCoopCta>{block_, gin_, ncclTeamTagWorld{}, blockIdx.x});
      case primitive::grid_barrier: return by_grid_barrier();
      case primitive::all_reduce:
        return self_.workspace.usesGin ? by_all_reduce<ccl::dda::gin_session>() : by_all_reduce<ccl::dda::session>();
    }
  }

 private:
  __device__ run area_of(unsigned block) const {
    return {(step_ * kBlocks + block) * kAreaWords + move_.words.first, move_.words.count};
  }
  __device__ int ahead(ncclTeam team) const { return (team.rank + move_.distance) % team.nRanks; }
  __device__ int behind(ncclTeam team) const {
    return (team.rank + team.nRanks - move_.distance % team.nRanks) % team.nRanks;
  }
  __device__ ncclBarrierSession<ncclCoopCta> world_barrier() const {
    return {block_, ncclTeamTagWorld{}, gin_, blockIdx.x};
  }

  __device__ void dawdle() const {
    const auto now = [] { return ccl::arch::read_clock(ccl::arch::time_unit::nanoseconds); };
    for (const uint64_t end = now() + uint64_t{1000} * move_.late_microseconds; now() < end;) ccl::arch::pause();
  }

  template <class Timed>
  __device__ void repeat(Timed call) const {
    ncclResult_t result = ncclTimeout;
    while (result == ncclTimeout) result = call(move_.impatient ? ccl::microseconds(20) : kAmple);
    EXPECT_ON(self_, result == ncclSuccess);
  }

  /// `call` takes a budget, or none.
  template <class Call>
  __device__ void await(Call call) const {
    if (move_.impatient) return repeat(call);
    call();
  }

  __device__ void expect_from(ncclTeam team, run words) const {
    EXPECT_ON(self_, holds(block_, self_.target, words, ncclTeamRankToWorld(comm_, team, behind(team)), round_));
  }

  __device__ void store_ahead() const {
    uint64_t* theirs = ncclSymPtr<uint64_t>(self_.target).lsaPtr(ahead(ncclTeamLsa(comm_)));
    for (size_t i = words_.first + threadIdx.x; i < words_.first + words_.count; i += kThreads) {
      theirs[i] = stamp(comm_.rank, round_, i);
    }
  }

  template <class Remote = ncclGin_None>
  __device__ void put_ahead(Remote remote = {}) const {
    const ncclTeam world = ncclTeamWorld(comm_);
    gin_.put(world, ahead(world), self_.target, words_.offset(), self_.source, words_.offset(), words_.bytes(), remote,
             ncclGin_None{}, block_);
  }

  __device__ void by_lsa_barrier() const {
    ncclLsaBarrierSession<ncclCoopCta> barrier{block_, comm_, ncclTeamTagLsa{}, blockIdx.x};
    store_ahead();
    await([&](auto... budget) { return barrier.sync(block_, kBoth, budget...); });
    expect_from(ncclTeamLsa(comm_), words_);
  }

  __device__ void by_pair() const {
    const ncclTeam team = ncclTeamLsa(comm_);
    const ccl::pair to{comm_, team, self_.pairs, blockIdx.x, ahead(team)};
    const ccl::pair from{comm_, team, self_.pairs, blockIdx.x, behind(team)};
    store_ahead();
    ccl::signal(block_, to);
    await([&](auto... budget) { return ccl::wait(block_, from, budget...); });
    expect_from(team, words_);
  }

  __device__ void by_mailbox() const {
    const ncclTeam team = ncclTeamLsa(comm_);
    ncclLLA2ASession<ncclCoopCta> mail{block_, comm_, team, self_.mailboxes, blockIdx.x, team.nRanks};
    if (threadIdx.x == 0) mail.bcast(team.rank, stamp(team.rank, round_, blockIdx.x));
    block_.sync();  // Lanes in lockstep would otherwise wait for the one that sends.
    if (const int sender = static_cast<int>(threadIdx.x); sender < team.nRanks) {
      uint64_t value = 0;
      repeat([&](ccl::budget budget) { return mail.recv(sender, value, budget); });
      EXPECT_ON(self_, value == stamp(sender, round_, blockIdx.x));
    }
    mail.endEpoch(block_);
  }

  __device__ void by_signal() const {
    const ncclGinSignal_t signal = step_ * kBlocks + blockIdx.x;
    put_ahead(ncclGin_SignalInc{signal});
    await(
        [&](auto... budget) { return gin_.waitSignal(block_, signal, 1, 64, cuda::memory_order_acquire, budget...); });
    expect_from(ncclTeamWorld(comm_), words_);
    block_.sync();
    if (threadIdx.x == 0) gin_.resetSignal(signal);
  }

  __device__ void by_get() const {
    const ncclTeam world = ncclTeamWorld(comm_);
    world_barrier().sync(block_, kBoth);
    gin_.get(world, behind(world), self_.source, words_.offset(), self_.target, words_.offset(), words_.bytes(),
             block_);
    await([&](auto... budget) { return gin_.flush(block_, cuda::memory_order_acquire, ncclGin_None{}, budget...); });
    expect_from(world, words_);
  }

  template <class Barrier>
  __device__ void by_fence(Barrier&& barrier) const {
    put_ahead();
    await([&](auto... budget) { return barrier.sync(block_, kBoth, kFence, budget...); });
    expect_from(ncclTeamWorld(comm_), words_);
  }

  __device__ void by_grid_barrier() const {
    const ccl::grid_barrier barrier{comm_, self_.grid};
    put_ahead();
    await([&](auto... budget) { return barrier.sync(block_, budget...); });
    expect_from(ncclTeamWorld(comm_), area_of((blockIdx.x + 1) % kBlocks));
  }

  template <class Session>
  __device__ void by_all_reduce() const {
    const Session session{comm_, self_.workspace, blockIdx.x, move_.algorithm};
    const ncclSymPtr<uint64_t> source(self_.source), target(self_.target);
    const ccl::dda::range elements{words_.first, words_.first + words_.count};
    repeat([&](ccl::budget budget) {
      return ccl::dda::all_reduce(block_, session.within(budget), source, target, elements);
    });
    for (size_t i = elements.begin + threadIdx.x; i < elements.end; i += kThreads) {
      uint64_t sum = 0;
      for (int rank = 0; rank < comm_.nRanks; ++rank) sum += stamp(rank, round_, i);
      EXPECT_ON(self_, target.localPtr()[i] == sum);
    }
  }

  const rank_view& self_;
  const ncclDevComm& comm_;
  const move& move_;
  const int step_, round_;
  const run words_;
  const ncclGin gin_;
  const ncclCoopCta block_ = {};
};

__global__ void __launch_bounds__(kThreads) follow(rank_view self, script plan, int steps) {
  for (int step = 0; step < steps; ++step) player(self, plan, step).play();
}

}  // namespace

void start(const job& ranks, int rank, const rank_view& self, const script& plan, int steps) {
  ranks.launch(rank, follow, kBlocks, kThreads, self, plan, steps);
}

}  // namespace test::soak
