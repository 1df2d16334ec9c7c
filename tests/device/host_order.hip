// When the host's collectives run: among streams, in graphs and groups, and beside ranks that are late.
#include "device/host_model.hpp"

using namespace test;
using namespace test::host;

namespace {

using streams = std::vector<hipStream_t>;

streams own_streams(const job& ranks) {
  streams own(ranks.size());
  for (int rank = 0; rank < ranks.size(); ++rank) own[rank] = ranks.stream(rank);
  return own;
}

bool has_a_device_for_each(int ranks) {
  int devices = 0;
  REQUIRE_OK(hipGetDeviceCount(&devices));
  return devices >= ranks;
}

/// Two all-reduces, of which the second reads the first one's output.
std::array<collective, 2> make_chain(modelled_job& ranks, size_t count, const placer& where) {
  const collective first = ranks.lay_out({kind::all_reduce, count, ncclFloat64}, where);
  collective second = first;
  std::swap(second.send, second.recv);
  return {first, second};
}

/// Rank 0 is late for the first call, and the last rank for the second.
void check_issue_order(
    modelled_job& ranks, const streams& first, const streams& second, const std::function<void()>& between = [] {}) {
  const auto chain = make_chain(ranks, 1000, in_plain);
  ranks.upload();
  ranks.delay(0, first[0], 5000);
  ranks.run(chain[0], first);
  between();
  ranks.delay(ranks.size() - 1, second.back(), 5000);
  ranks.run(chain[1], second);
  ranks.verify();
}

void check_long_chain(modelled_job& ranks, size_t bytes, const std::function<streams(int)>& streams_of, bool grouped) {
  const auto chain = make_chain(ranks, bytes / sizeof(double), in_plain);
  ranks.upload();
  ranks.delay(0, streams_of(0)[0], 2000);
  for (int i = 0; i < 20; ++i) {
    if (grouped && i % 4 == 0) REQUIRE_OK(ncclGroupStart());
    ranks.run(chain[i % 2], streams_of(i));
    if (grouped && i % 4 == 3) REQUIRE_OK(ncclGroupEnd());
  }
  ranks.verify();
  ranks.forget_arrays();
}

}  // namespace

TEST_CASE("a rank may overwrite its buffers as soon as its stream has passed the call", "[collective]") {
  modelled_job ranks({4, 0}, 8 << 20);
  for (const auto where : {in_window, in_plain}) {
    std::vector<collective> calls;
    for (int round = 0; round < 2; ++round) {
      for (const size_t count : {4096, 4, 1 << 18, 1024})
        calls.push_back(ranks.lay_out({kind::all_reduce, count}, where));
    }
    for (const kind what : kKinds) calls.push_back(ranks.lay_out({what, 9000, ncclFloat32, ncclSum, 1}, where));
    ranks.upload();
    for (size_t i = 0; i < calls.size(); ++i) {
      ranks.delay(3, ranks.stream(3), 500);
      ranks.run(calls[i]);
      // A peer that reads late spoils its own result, and one that writes late shows in a spoilt output.
      for (int rank = 0; rank < 4; ++rank) {
        ranks.spoil(rank, calls[i].send, calls[i].count * sizeof(float));
        if (i / 4 == 1 && rank != 3) ranks.spoil(rank, calls[i].recv, calls[i].count * sizeof(float));
      }
    }
    ranks.verify();
    ranks.forget_arrays();
  }
}

TEST_CASE("a root that runs ahead of a late rank overwrites nothing", "[collective]") {
  modelled_job ranks({3, 0}, 16 << 20);
  std::mt19937 random(29);
  std::vector<collective> calls(43, {kind::broadcast, 100});
  for (size_t i = 3; i < calls.size(); ++i) {
    calls[i] = {kKinds[random() % 8], size_t{1} << random() % 16, ncclFloat32, ncclSum, static_cast<int>(random() % 3)};
  }
  for (collective& call : calls) call = ranks.lay_out(call, random() % 2 == 0 ? in_window : in_plain);
  ranks.upload();
  ranks.delay(1, ranks.stream(1), 20000);
  for (int rank = 0; rank < 3; ++rank) {
    for (const collective& call : calls) REQUIRE_OK(ranks.issue(call, rank));
  }
  for (const collective& call : calls) ranks.expect(call);
  ranks.verify();
}

TEST_CASE("calls keep their order across streams, even one that is destroyed", "[collective]") {
  modelled_job ranks({2, 0});
  streams& second = ranks.second_streams();
  check_issue_order(ranks, own_streams(ranks), second);
  check_issue_order(ranks, second, own_streams(ranks), [&] {
    for (hipStream_t stream : second) REQUIRE_OK(hipStreamDestroy(stream));
    second.clear();
  });
  // The new streams may have the handles of the old.
  check_issue_order(ranks, ranks.second_streams(), own_streams(ranks));
}

TEST_CASE("the null stream of the communicator's device takes part in the order", "[collective]") {
  const int count = has_a_device_for_each(2) ? 2 : 1;
  modelled_job ranks({count, 0});
  check_issue_order(ranks, streams(count, nullptr), own_streams(ranks));
}

TEST_CASE("one thread chains all-reduces on all ranks, with no group and no wait", "[collective]") {
  const int count = kOnCpu ? 8 : 2;
  constexpr size_t kLarge = CCL_TEST_TSAN ? 256 << 10 : 4 << 20, kUsual = kOnCpu ? 64 << 10 : kLarge;
  for (const bool after_a_destroy : {false, true}) {
    modelled_job ranks({count, 0}, 9 << 20);
    const streams own = own_streams(ranks), second = ranks.second_streams();
    const auto alternating = [&](int i) { return i % 2 == 0 ? own : second; };
    const auto switching = [&](int i) { return i < 10 ? own : second; };
    const auto null_first = [&](int i) { return i < 10 ? streams(count, nullptr) : own; };
    check_long_chain(ranks, after_a_destroy ? kUsual : kLarge, alternating, false);
    if (after_a_destroy) continue;
    check_long_chain(ranks, kUsual, alternating, true);
    check_long_chain(ranks, kUsual, switching, false);
    if (has_a_device_for_each(count)) check_long_chain(ranks, kUsual, null_first, false);
  }
}

TEST_CASE("a data call waits for no peer, and a group's calls start at its outermost end", "[collective]") {
  modelled_job ranks({2, 0});
  std::vector<collective> calls;
  for (const kind what : kKinds) calls.push_back(ranks.lay_out({what, 50}));
  ranks.upload();
  REQUIRE_OK(ncclGroupStart());
  REQUIRE_OK(ncclGroupStart());
  for (const collective& call : calls) REQUIRE_OK(ranks.issue(call, 0));
  REQUIRE_OK(ncclGroupEnd());
  ranks.verify();
  REQUIRE_OK(ncclGroupEnd());
  CHECK(hipStreamQuery(ranks.stream(0)) == hipErrorNotReady);
  for (const collective& call : calls) {
    REQUIRE_OK(ranks.issue(call, 1));
    ranks.expect(call);
  }
  ranks.verify();

  INFO("a scalar on the device is read when the call runs");
  collective scaled{kind::all_reduce, 50};
  scaled.residence = ncclScalarDevice;
  scaled = ranks.lay_out(scaled);
  const array later = ranks.make_input(ncclFloat32, 1, in_plain);
  ranks.upload();
  ranks.hold(0);
  ranks.assign(0, scaled.scalars, later, sizeof(float));
  ranks.run(scaled);
  ranks.release();
  ranks.verify();
}

TEST_CASE("graphs and eager calls may follow each other in any order, with no warm-up", "[collective]") {
  const auto check = [](layout shape) {
    modelled_job ranks(shape, 4 << 20);
    collective scaled{kind::all_reduce, 3000};
    scaled.residence = ncclScalarDevice;
    const std::vector<collective> one{ranks.lay_out({kind::all_reduce, 100})};
    const std::vector<collective> eager{ranks.lay_out({kind::all_reduce, 100})};
    const std::vector<collective> three{ranks.lay_out(scaled), ranks.lay_out({kind::all_reduce, 300000}),
                                        ranks.lay_out({kind::all_reduce, 300000}, in_window)};
    const auto issue = [&](const std::vector<collective>& calls) {
      for (int rank = 0; rank < ranks.size(); ++rank) {
        for (const collective& call : calls) REQUIRE_OK(ranks.issue(call, rank));
      }
    };
    const graphs a(ranks, hipStreamCaptureModeGlobal, [&] { issue(one); });
    const graphs b(ranks, hipStreamCaptureModeThreadLocal, [&] {
      REQUIRE_OK(ncclGroupStart());
      issue(three);
      REQUIRE_OK(ncclGroupEnd());
    });
    for (const auto* calls : {&one, &eager, &three, &three, &one}) {
      for (const collective& call : *calls) ranks.randomize(call.send, call.type, call.count);
      ranks.randomize(three[0].scalars, ncclFloat32, 1);
      ranks.upload();
      calls == &eager ? issue(eager) : (calls == &one ? a : b).launch();
      for (const collective& call : *calls) ranks.expect(call);
      ranks.verify();
    }
  };
  for_each_layout({{2, 0}, {2, 1}}, check);
}

TEST_CASE("calls on two streams of one capture keep their order", "[collective]") {
  modelled_job ranks({2, 0});
  const streams second = ranks.second_streams();
  const auto chain = make_chain(ranks, 1000, in_plain);
  const auto link = [&](const streams& earlier, const streams& later) {
    for (int rank = 0; rank < 2; ++rank) {
      hipEvent_t event = nullptr;
      ranks.select(rank);
      REQUIRE_OK(hipEventCreateWithFlags(&event, hipEventDisableTiming));
      REQUIRE_OK(hipEventRecord(event, earlier[rank]));
      REQUIRE_OK(hipStreamWaitEvent(later[rank], event, 0));
      REQUIRE_OK(hipEventDestroy(event));
    }
  };
  ranks.upload();
  ranks.run(chain[0], second);  // The capture must not come to depend on this call,
  ranks.verify();
  const graphs both(ranks, hipStreamCaptureModeRelaxed, [&] {
    link(own_streams(ranks), second);
    ranks.delay(0, ranks.stream(0), 5000);
    for (int rank = 0; rank < 2; ++rank) REQUIRE_OK(ranks.issue(chain[1], rank));
    for (int rank = 0; rank < 2; ++rank) REQUIRE_OK(ranks.issue(chain[0], rank, second[rank]));
    link(second, own_streams(ranks));
  });
  for (int replay = 0; replay < 2; ++replay) {
    both.launch();
    ranks.expect(chain[1]);
    ranks.expect(chain[0]);
  }
  ranks.verify();
  ranks.run(chain[1], second);  // nor this one on the capture.
  ranks.verify();
}
