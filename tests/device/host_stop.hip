// How the host's data calls end when ranks disagree, stay away, abort or leave.
#include <ccl_host/alloc.h>

#include <list>
#include <thread>

#include "device/host_model.hpp"

using namespace test;
using namespace test::host;

namespace {

void require_stop(modelled_job& ranks, int rank, ncclResult_t error, const std::string& words) {
  CAPTURE(rank, words);
  REQUIRE(eventually([&] { return ranks.async_error(rank) != ncclSuccess; }));
  CHECK(ranks.async_error(rank) == error);
  CHECK(last_error_has(words));
}

struct mismatch {
  const char* what;
  collective usual, odd;
};

/// The last rank makes the odd call. A good call follows, which must drain.
void check_mismatch(layout shape, const mismatch& calls, const placer& where) {
  CAPTURE(shape, calls.usual, calls.odd);
  const size_t capacity = (calls.usual.count + calls.odd.count) * (shape.ranks + 1) * sizeof(float) + 8192;
  modelled_job ranks(shape, capacity, {{"CCL_TIMEOUT_MS", "20000"}});
  const collective usual = ranks.lay_out(calls.usual, where), odd = ranks.lay_out(calls.odd, where);
  const collective good = ranks.lay_out({kind::all_reduce, 8});
  const int last = shape.ranks - 1;
  ranks.upload();
  for (int rank = 0; rank < last; ++rank) {
    REQUIRE_OK(ranks.issue(usual, rank));
    if (rank == 0) REQUIRE_OK(ranks.issue(good, rank));
  }
  REQUIRE_OK(ranks.issue(odd, last));
  for (int rank = 0; rank < shape.ranks; ++rank) {
    ranks.sync(rank);
    CHECK(ranks.async_error(rank) != ncclSuccess);  // Else the rank would take its output for good.
    require_stop(ranks, rank, ncclInvalidUsage, std::string("differ in their ") + calls.what);
    CHECK(last_error_has("rank " + std::to_string(last)));
    CHECK(ranks.issue(good, rank) == ncclInvalidUsage);
    CHECK(last_error_has("stopped"));
  }
}

/// Communicators of the same ranks, for a test to end by itself.
std::vector<ncclComm_t> split_off(const job& ranks) {
  std::vector<ncclComm_t> children(ranks.size());
  REQUIRE_OK(ncclGroupStart());
  for (int rank = 0; rank < ranks.size(); ++rank) ncclCommSplit(ranks.comm(rank), 0, 0, &children[rank], nullptr);
  REQUIRE_OK(ncclGroupEnd());
  return children;
}

}  // namespace

TEST_CASE("collectives that differ stop every rank, and the difference is named", "[collective]") {
  constexpr size_t kLarge = 1 << 18;
  const collective scaled{kind::all_reduce, 8, ncclFloat32, ncclSum, 0, ncclScalarHostImmediate};
  std::vector<mismatch> mismatches{
      {"count", {kind::all_reduce, 8}, {kind::all_reduce, kLarge}},
      {"root", {kind::broadcast, 8}, {kind::broadcast, 8, ncclFloat32, ncclSum, 1}},
      {"count", {kind::all_reduce, 8}, {kind::all_reduce, 9}},
      {"count", {kind::all_reduce, 8}, {kind::all_reduce, 0}},
      {"count", {kind::all_gather, kLarge / 2}, {kind::all_gather, kLarge / 2 - 1}},
      {"count", {kind::broadcast, kLarge}, {kind::broadcast, 1}},
      {"type", {kind::all_reduce, 8}, {kind::all_reduce, 8, ncclInt32}},
      {"type", {kind::all_reduce, 8, ncclInt32}, {kind::all_reduce, 8, ncclUint32}},
      {"type", {kind::all_reduce, kLarge, ncclFloat16}, {kind::all_reduce, kLarge, ncclBfloat16}},
      {"type", {kind::all_gather, 8}, {kind::all_gather, 8, ncclInt32}},
      {"type", {kind::all_to_all, 8}, {kind::all_to_all, 8, ncclFloat64}},
      {"op", {kind::all_reduce, 8}, {kind::all_reduce, 8, ncclFloat32, ncclAvg}},
      {"op", {kind::reduce, kLarge, ncclFloat32, ncclMin}, {kind::reduce, kLarge, ncclFloat32, ncclMax}},
      {"op", {kind::all_reduce, 8}, scaled},
      {"root", {kind::reduce, kLarge}, {kind::reduce, kLarge, ncclFloat32, ncclSum, 1}},
      {"root", {kind::gather, 8, ncclFloat32, ncclSum, 1}, {kind::gather, 8}},
      {"root", {kind::scatter, 8}, {kind::scatter, 8, ncclFloat32, ncclSum, 1}},
      {"kind", {kind::all_reduce, kLarge}, {kind::broadcast, kLarge}}};
  for (int i = 0; i < 8; ++i) mismatches.push_back({"kind", {kKinds[i], 8}, {kKinds[(i + 1) % 8], 8}});
  for (size_t i = 0; i < (kOnCpu ? mismatches.size() : 2); ++i) {
    check_mismatch({kOnCpu ? 3 : 2, 0}, mismatches[i], i % 2 == 0 ? in_window : in_plain);
  }
}

TEST_CASE("collectives that differ between LSA teams stop every rank", "[collective]") {
  for_each_layout({{2, 1}}, [](layout shape) {
    check_mismatch(shape, {"count", {kind::all_reduce, 8}, {kind::all_reduce, 1 << 19}}, in_plain);
  });
  if (!kOnCpu) return;
  for_each_layout({kMixed}, [](layout shape) {
    check_mismatch(shape, {"kind", {kind::all_gather, 8}, {kind::gather, 8}}, in_window);
    check_mismatch(shape, {"root", {kind::broadcast, 8}, {kind::broadcast, 8, ncclFloat32, ncclSum, 3}}, in_plain);
  });
}

TEST_CASE("a receive that differs from its send stops every rank, and stays within its buffer", "[collective]") {
  const auto check = [](layout shape, const char* what, size_t sent, size_t received, ncclDataType_t type) {
    CAPTURE(shape, sent, received);
    modelled_job ranks(shape, 8 << 20, {{"CCL_TIMEOUT_MS", "20000"}});
    const transfer send = ranks.lay_out_transfer({0, 1, sent});
    const transfer receive = ranks.lay_out_transfer({0, 1, received, type});
    ranks.upload();
    REQUIRE_OK(ranks.send(send));
    REQUIRE_OK(ranks.receive(receive));
    ranks.spoil(1, receive.recv, received * size_of(type));
    ranks.sync(1);
    CHECK(ranks.async_error(1) != ncclSuccess);
    for (int rank = 0; rank < shape.ranks; ++rank) {
      require_stop(ranks, rank, ncclInvalidUsage, std::string("differ in their ") + what);
    }
    ranks.compare();
  };
  check({2, 0}, "count", 500000, 8, ncclFloat32);
  if (!kOnCpu) return;
  for_each_layout({kDirect, kProxy}, [&](layout shape) {
    check(shape, "count", 8, 9, ncclFloat32);
    check(shape, "count", 0, 500000, ncclFloat32);
    check(shape, "type", 8, 8, ncclInt32);
  });
}

TEST_CASE("a rank that stays away is named, and the queued calls drain", "[collective]") {
  // The set-up calls have the same limit, and a busy CPU needs a long one. So the jobs wait side by side.
  const std::string limit = kOnCpu ? "3000" : "1000";
  std::list<modelled_job> jobs;
  const auto start = [&](layout shape, size_t count, bool receives) {
    modelled_job& ranks = jobs.emplace_back(shape, 5 << 20, settings{{"CCL_TIMEOUT_MS", limit.c_str()}});
    const int absent = shape.ranks - 1;
    const collective sum = ranks.lay_out({kind::all_reduce, count});
    const transfer message = ranks.lay_out_transfer({absent, 0, 8});
    // Were each of these to wait out the limit, the streams would take over a minute.
    for (int rank = 0; rank < absent; ++rank) {
      ranks.hold(rank);
      for (int i = 0; i < 70; ++i) REQUIRE_OK(receives ? ranks.receive(message) : ranks.issue(sum, rank));
    }
  };
  start({kOnCpu ? 3 : 2, 0}, 8, false);
  if (kOnCpu) {
    start({2, 0}, 1 << 19, false);
    start({2, 0}, 8, true);
    for_each_layout({kProxy}, [&](layout shape) { start(shape, 8, false); });
  }
  for (modelled_job& ranks : jobs) ranks.release();
  for (modelled_job& ranks : jobs) {
    ranks.sync();
    const std::string words = "waited " + limit + " ms (CCL_TIMEOUT_MS) in vain for rank ";
    const collective next = ranks.lay_out({kind::all_reduce, 8});
    for (int rank = 0; rank < ranks.size(); ++rank) {
      REQUIRE(eventually([&] { return ranks.async_error(rank) != ncclSuccess; }));
      const ncclResult_t error = ranks.async_error(rank);
      CHECK((error == ncclTimeout || error == ncclRemoteError));
      CHECK(last_error_has(words + std::to_string(ranks.size() - 1)));
      CHECK(ranks.issue(next, rank) == error);
    }
  }
}

TEST_CASE("an abort ends the queued calls of every rank", "[collective]") {
  const auto check = [](layout shape) {
    modelled_job ranks(shape, 8 << 20);
    const collective small = ranks.lay_out({kind::all_reduce, 8}), large = ranks.lay_out({kind::all_gather, 1 << 18});
    const transfer message = ranks.lay_out_transfer({1, 2, 1 << 18});
    ranks.upload();
    REQUIRE_OK(ranks.send(message));
    for (int i = 0; i < 40; ++i) REQUIRE_OK(ranks.issue(i % 2 == 0 ? large : small, i / 20));
    ranks.abort(0);
    ranks.sync();
    for (const int rank : {1, 2}) {
      require_stop(ranks, rank, ncclRemoteError, "rank 0");
      CHECK(ranks.issue(small, rank) == ncclRemoteError);
    }
    CHECK(ranks.receive(message) == ncclRemoteError);
  };
  check(kDirect);
  if (kOnCpu) for_each_layout({kProxy}, check);
}

TEST_CASE("an async error that the user sets stops no call", "[collective]") {
  modelled_job ranks({2, 0});
  const collective queued = ranks.lay_out({kind::all_reduce, 1000}), next = ranks.lay_out({kind::all_reduce, 1000});
  ranks.upload();
  ranks.hold(1);
  ranks.run(queued);
  for (int rank = 0; rank < 2; ++rank) REQUIRE_OK(ncclCommSetAsyncError(ranks.comm(rank), ncclTimeout));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // Rank 0 waits long enough to look for a stop.
  ranks.release();
  ranks.compare();
  for (int rank = 0; rank < 2; ++rank) {
    CHECK(ranks.async_error(rank) == ncclTimeout);
    REQUIRE_OK(ncclCommSetAsyncError(ranks.comm(rank), ncclSuccess));
  }
  ranks.run(next);
  ranks.verify();
}

TEST_CASE("finalize and destroy let the queued calls finish, in a group too", "[collective]") {
  const auto check = [](layout shape, bool grouped) {
    CAPTURE(grouped);
    modelled_job ranks(shape, 8 << 20);
    const std::vector<ncclComm_t> children = split_off(ranks);
    const collective sum = ranks.lay_out({kind::all_reduce, 300000});
    const transfer message = ranks.lay_out_transfer({0, 1, 100000});
    ranks.upload();
    ranks.delay(1, ranks.stream(1), 20000);
    ranks.expect(sum);
    ranks.expect(message);
    if (grouped) REQUIRE_OK(ncclGroupStart());
    for (int rank = 0; rank < 2; ++rank) {
      REQUIRE_OK(ncclAllReduce(ranks.address(rank, sum.send), ranks.address(rank, sum.recv), sum.count, sum.type,
                               sum.op, children[rank], ranks.stream(rank)));
    }
    REQUIRE_OK(ncclSend(ranks.address(0, message.send), message.count, message.type, 1, children[0], ranks.stream(0)));
    REQUIRE_OK(ncclRecv(ranks.address(1, message.recv), message.count, message.type, 0, children[1], ranks.stream(1)));
    REQUIRE_OK(ncclCommDestroy(children[0]));
    REQUIRE_OK(ncclCommFinalize(children[1]));
    if (!grouped) {
      std::vector<char> received(message.count * sizeof(float));
      REQUIRE_OK(
          cclMemcpy(received.data(), ranks.address(1, message.recv), received.size(), 1));  // Waits for no stream.
      CHECK(std::memcmp(received.data(), ranks.model(1, message.recv), received.size()) == 0);
      CHECK(ncclBcast(ranks.address(1, sum.recv), 1, sum.type, 0, children[1], ranks.stream(1)) == ncclInvalidUsage);
      CHECK(last_error_has("ncclCommFinalize"));
    }
    REQUIRE_OK(ncclCommDestroy(children[1]));
    if (grouped) REQUIRE_OK(ncclGroupEnd());
    ranks.verify();
  };
  check({2, 0}, false);
  if (!kOnCpu) return;
  check({2, 0}, true);
  for_each_layout({{2, 1}}, [&](layout shape) {
    check(shape, false);
    check(shape, true);
  });
}
