// A seeded sequence of the host's collectives, sends and receives, with delays, that checks itself against the model.
#pragma once

#include <algorithm>
#include <numeric>
#include <sstream>

#include "device/host_model.hpp"

namespace test::host {

constexpr int kStepsInSequence = 8;
constexpr size_t kLargestBytes = 512 << 10;
constexpr size_t kSequenceCapacity = (2 * kStepsInSequence + 1) * kLargestBytes;

/// A collective, or else a group of sends and receives.
struct step {
  std::optional<collective> call;
  std::vector<transfer> transfers;
};

class sequence {
 public:
  sequence(modelled_job& ranks, uint32_t seed) : ranks_(ranks), random_(seed) {
    for (step& next : steps_) {
      if (below(6) != 0) {
        story_ << next.call.emplace(draw_collective()) << '\n';
        continue;
      }
      next.transfers.resize(1 + below(6));
      for (transfer& one : next.transfers) {
        one = draw_transfer(next.transfers.size());
        story_ << one.count << " of type " << one.type << " from " << one.from << " to " << one.to << "; ";
      }
      story_ << '\n';
    }
  }

  /// `before` may put other work on the ranks' streams.
  void check(const std::function<void()>& before = [] {}) {
    INFO(story_.str());
    ranks_.upload();
    before();
    for (size_t begin = 0, end = 0; begin < steps_.size(); begin = end) {
      end = std::min(steps_.size(), begin + 1 + below(3));
      issue(begin, end);
    }
    ranks_.verify();
    ranks_.forget_arrays();
  }

 private:
  size_t below(size_t limit) { return random_() % limit; }
  int any_rank() { return static_cast<int>(below(ranks_.size())); }
  ncclDataType_t any_type() { return static_cast<ncclDataType_t>(below(ncclNumTypes)); }

  /// Of any magnitude, and often at or beside a power of two.
  size_t draw_count(ncclDataType_t type, size_t blocks) {
    const size_t most = kLargestBytes / blocks / size_of(type);
    const size_t power = size_t{1} << below(18);
    return std::min(below(3) == 0 ? power - 1 + below(3) : below(2 * power), most - below(16));
  }

  placer draw_placer() {
    const spot first{static_cast<area>(below(2)), below(2) * below(16)};
    std::vector<spot> spots(ranks_.size(), first);
    const size_t style = below(8);
    for (spot& one : spots) {
      if (style == 0) one.in = area::plain;
      if (style == 1) one.shift = below(16);
      if (style == 2) one = {static_cast<area>(below(3)), below(16)};
    }
    if (style == 3) spots[any_rank()].in = area::plain;
    return [spots](int rank) { return spots[rank]; };
  }

  collective draw_collective() {
    collective call{below(4) == 0 ? kind::all_reduce : kKinds[below(std::size(kKinds))], 0, any_type()};
    const bool one_block = call.what == kind::all_reduce || call.what == kind::reduce || call.what == kind::broadcast;
    call.count = draw_count(call.type, one_block ? 1 : ranks_.size());
    call.root = any_rank();
    if (const size_t op = below(ncclNumOps + 2); op < ncclNumOps) {
      call.op = static_cast<ncclRedOp_t>(op);
    } else {
      call.residence = op == ncclNumOps ? ncclScalarDevice : ncclScalarHostImmediate;
    }
    call.in_place = call.what != kind::all_to_all && below(3) == 0;
    call.omits_unused = below(2) == 0;
    const placer send = draw_placer();
    return ranks_.lay_out(call, send, draw_placer());
  }

  transfer draw_transfer(size_t in_group) {
    transfer call{any_rank(), any_rank(), 0, any_type()};
    call.count = draw_count(call.type, in_group);
    return ranks_.lay_out_transfer(call, draw_placer());
  }

  /// Ranks take their turns in any order, some after a delay, and each groups its collectives or not.
  void issue(size_t begin, size_t end) {
    std::vector<int> order(ranks_.size());
    std::iota(order.begin(), order.end(), 0);
    for (size_t i = 1; i < order.size(); ++i) std::swap(order[i], order[below(i + 1)]);
    const bool only_collectives =
        std::all_of(&steps_[0] + begin, &steps_[0] + end, [](const step& s) { return s.call; });
    for (const int rank : order) {
      if (below(4) == 0) ranks_.delay(rank, ranks_.stream(rank), static_cast<int>(below(300)));
      const bool grouped = only_collectives && below(2) == 0;
      if (grouped) REQUIRE_OK(ncclGroupStart());
      for (size_t i = begin; i < end; ++i) issue(steps_[i], rank);
      if (grouped) REQUIRE_OK(ncclGroupEnd());
    }
    for (size_t i = begin; i < end; ++i) {
      const step& done = steps_[i];
      if (done.call) ranks_.expect(*done.call);
      for (const transfer& one : done.transfers) ranks_.expect(one);
    }
  }

  void issue(const step& next, int rank) {
    if (next.call) {
      REQUIRE_OK(ranks_.issue(*next.call, rank));
      return;
    }
    REQUIRE_OK(ncclGroupStart());
    for (const transfer& one : next.transfers) {
      if (one.to == rank) REQUIRE_OK(ranks_.receive(one));
      if (one.from == rank) REQUIRE_OK(ranks_.send(one));
    }
    REQUIRE_OK(ncclGroupEnd());
  }

  modelled_job& ranks_;
  std::mt19937 random_;
  std::array<step, kStepsInSequence> steps_;
  std::ostringstream story_;
};

}  // namespace test::host
