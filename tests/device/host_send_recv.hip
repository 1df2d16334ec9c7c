// ncclSend and ncclRecv, within an LSA team and between teams.
#include "device/host_model.hpp"

using namespace test;
using namespace test::host;

namespace {

using transfers = std::vector<transfer>;

void issue_group(modelled_job& ranks, const transfers& calls) {
  REQUIRE_OK(ncclGroupStart());
  for (const transfer& call : calls) {
    REQUIRE_OK(ranks.send(call));
    REQUIRE_OK(ranks.receive(call));
  }
  REQUIRE_OK(ncclGroupEnd());
}

void expect_and_verify(modelled_job& ranks, const transfers& calls) {
  for (const transfer& call : calls) ranks.expect(call);
  ranks.verify();
}

void check_group(modelled_job& ranks, const transfers& calls) {
  ranks.upload();
  issue_group(ranks, calls);
  expect_and_verify(ranks, calls);
}

// Messages of one size follow each other, so only their order can match them.
void first_in_first_out(modelled_job& ranks) {
  transfers calls;
  for (const size_t count : {5, 5, 5, 0, 70001, 70001, 1, 5}) {
    calls.push_back(ranks.lay_out_transfer({0, 1, count, ncclInt8}, [](int rank) {
      return spot{area::plain, 1U + rank};
    }));
  }
  ranks.upload();
  ranks.delay(1, ranks.stream(1), 2000);
  for (const transfer& call : calls) {
    REQUIRE_OK(ranks.send(call));
    ranks.expect(call);
    ranks.spoil(0, call.send, call.count);
  }
  for (const transfer& call : calls) REQUIRE_OK(ranks.receive(call));
  ranks.verify();
}

// Each rank sends first, and far more than any slot holds.
void large_both_ways_and_to_self(modelled_job& ranks) {
  constexpr size_t kCount = (1 << 20) + 1;
  const transfers calls{ranks.lay_out_transfer({0, 1, kCount}), ranks.lay_out_transfer({1, 0, kCount}, in_window),
                        ranks.lay_out_transfer({0, 0, kCount / 4}), ranks.lay_out_transfer({1, 1, 3})};
  ranks.upload();
  REQUIRE_OK(ncclGroupStart());
  for (const transfer& call : calls) REQUIRE_OK(ranks.send(call));
  for (const transfer& call : calls) REQUIRE_OK(ranks.receive(call));
  REQUIRE_OK(ncclGroupEnd());
  expect_and_verify(ranks, calls);
}

void more_than_advance_together(modelled_job& ranks) {
  transfers calls;
  for (int i = 0; i < 300; ++i) calls.push_back(ranks.lay_out_transfer({i % 2, i / 2 % 2, 1U + i % 7}));
  check_group(ranks, calls);
}

// The group starts after the work of all of its streams, and each of them goes on only after the group.
void several_streams_in_a_group(modelled_job& ranks) {
  constexpr size_t kCount = 200000;
  const std::vector<hipStream_t> second = ranks.second_streams();
  const transfers calls{ranks.lay_out_transfer({0, 1, kCount}), ranks.lay_out_transfer({1, 0, kCount})};
  const array fresh = ranks.make_input(ncclFloat32, kCount, in_plain);
  const array copy = ranks.make_output(ncclFloat32, kCount, in_plain);
  ranks.upload();
  for (int rank = 0; rank < 2; ++rank) {
    ranks.delay(rank, ranks.stream(rank), 3000);
    ranks.assign(rank, calls[rank].send, fresh, kCount * sizeof(float));
  }
  REQUIRE_OK(ncclGroupStart());
  REQUIRE_OK(ranks.receive(calls[1], second[0]));
  REQUIRE_OK(ranks.send(calls[0]));
  REQUIRE_OK(ranks.send(calls[1]));
  REQUIRE_OK(ranks.receive(calls[0], second[1]));
  REQUIRE_OK(ncclGroupEnd());
  for (const transfer& call : calls) ranks.expect(call);
  for (int rank = 0; rank < 2; ++rank) ranks.assign(rank, copy, calls[1 - rank].recv, kCount * sizeof(float));
  ranks.verify();
}

// The ranks put the collective at different places in their groups.
void beside_a_collective(modelled_job& ranks) {
  const transfer call = ranks.lay_out_transfer({0, 1, 300000});
  const collective sum = ranks.lay_out({kind::all_reduce, 100});
  ranks.upload();
  REQUIRE_OK(ncclGroupStart());
  REQUIRE_OK(ranks.send(call));
  ranks.run(sum);
  REQUIRE_OK(ranks.receive(call));
  REQUIRE_OK(ncclGroupEnd());
  expect_and_verify(ranks, {call});
}

void in_a_graph(modelled_job& ranks) {
  const transfers calls{ranks.lay_out_transfer({0, 1, 100000}), ranks.lay_out_transfer({1, 0, 9}),
                        ranks.lay_out_transfer({1, 1, 9})};
  const graphs exchange(ranks, hipStreamCaptureModeGlobal, [&] { issue_group(ranks, calls); });
  for (const bool replay : {true, false, true, true}) {
    for (const transfer& call : calls) ranks.randomize(call.send, call.type, call.count);
    ranks.upload();
    replay ? exchange.launch() : issue_group(ranks, calls);
    expect_and_verify(ranks, calls);
  }
}

void with_overlapping_buffers(modelled_job& ranks) {
  constexpr size_t kCount = 300000;
  const array both = ranks.make_input(ncclFloat32, kCount, in_plain);
  ranks.upload();
  issue_group(ranks, {{0, 1, kCount, ncclFloat32, both, both}, {1, 0, kCount, ncclFloat32, both, both}});
  for (int rank = 0; rank < 2; ++rank) ranks.spoil(rank, both, kCount * sizeof(float));
  ranks.verify();
}

}  // namespace

TEST_CASE("two ranks send and receive", "[collective]") {
#define SCENARIO_OF(name) std::pair(#name, &name)
  for_each_layout({{2, 0}, {2, 1}}, [](layout shape) {
    modelled_job ranks(shape, 12 << 20);
    for (const auto& scenario :
         {SCENARIO_OF(first_in_first_out), SCENARIO_OF(large_both_ways_and_to_self),
          SCENARIO_OF(more_than_advance_together), SCENARIO_OF(several_streams_in_a_group),
          SCENARIO_OF(beside_a_collective), SCENARIO_OF(in_a_graph), SCENARIO_OF(with_overlapping_buffers)}) {
      INFO(scenario.first);
      scenario.second(ranks);
      ranks.forget_arrays();
    }
  });
}

TEST_CASE("all ranks exchange in one group, and two go on while the others do nothing", "[collective]") {
  const auto check = [](layout shape) {
    modelled_job ranks(shape, 14 << 20);
    transfers calls;
    for (int from = 0; from < shape.ranks; ++from) {
      for (int to = 0; to < shape.ranks; ++to) calls.push_back(ranks.lay_out_transfer({from, to, 20000U + from + to}));
    }
    check_group(ranks, calls);
    ranks.forget_arrays();
    check_group(ranks, {ranks.lay_out_transfer({shape.ranks - 1, 0, 300000})});
    ranks.check({ranks.lay_out({kind::all_reduce, 100})});
  };
  check({kOnCpu ? 9 : 3, 0});
  if (kOnCpu) for_each_layout({kMixed}, check);
}
