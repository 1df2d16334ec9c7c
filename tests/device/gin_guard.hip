// Bad messages and bad ranges write nothing. The messages are this process's own, changed on their way.
#include "device/gin.hpp"
#include "gin/message.h"

namespace {

using namespace test;

/// The windows are this large, and as much memory again follows each.
constexpr size_t kWindowBytes = 32768;
/// A put that travels in its header, and one whose bytes the target fetches.
constexpr size_t kTiny = CCL_GIN_INLINE_BYTES;
constexpr size_t kLarge = 2 * GIN_EAGER_BYTES;

struct transfer {
  size_t words;
  size_t remote_offset = 0;
  size_t local_offset = 0;
  bool gets = false;
};

__global__ void send(gin_rank self, transfer what) {
  const ncclGin gin{self.comm, 0};
  const ncclTeam world = ncclTeamWorld(self.comm);
  if (what.gets) {
    gin.get(world, 1, self.source, what.remote_offset, self.target, what.local_offset, what.words * 8);
  } else {
    gin.put(world, 1, ncclSymPtr<uint64_t>{self.target, what.remote_offset},
            ncclSymPtr<uint64_t>{self.source, what.local_offset}, what.words, ncclGin_SignalInc{0});
  }
}

// A barrier's arrival follows what was sent before it, but does not wait for that to take effect.
__global__ void expect_signal(gin_rank self, ncclResult_t result) {
  const ncclCoopThread thread;
  const ncclGin gin{self.comm, 0};
  ncclGinBarrier(thread, gin, ncclTeamTagWorld{}, 0, cuda::memory_order_relaxed, ncclGinFenceLevel::None);
  if (self.comm.rank == 0) return;
  const ccl::budget budget = result == ncclTimeout ? ccl::milliseconds(20) : kAmple;
  EXPECT_ON(self, gin.waitSignal(thread, 0, 1, 64, cuda::memory_order_acquire, budget) == result);
}

struct victim {
  gin_job job;

  explicit victim(layout shape) : job(shape, 2 * kWindowBytes) {
    fill_sources(job, {0, 2 * kWindowBytes / 8}, 0);
    job.source = job.register_window(job.source.memory, kWindowBytes);
    job.target = job.register_window(job.target.memory, kWindowBytes);
  }

  void start(transfer what) const {
    job.start(0, send, 1, 1, what);
    job.finish();
  }

  /// Sends a valid transfer, whose message is then changed.
  void start(transfer what, const std::function<void(gin_message&)>& change, size_t cut = 0) {
    job.network.alter_one([=](network::header& header) {
      gin_message message;
      std::memcpy(&message, header.data(), sizeof message);
      if (message.kind != (what.gets ? GIN_GET : GIN_PUT)) return false;
      change(message);
      std::memcpy(header.data(), &message, sizeof message);
      header.resize(sizeof message - cut);
      return true;
    });
    start(what);
    REQUIRE(eventually([&] { return job.network.altered(); }));
  }

  ptrdiff_t bytes_written(int rank) const {
    const auto bytes = job.read<unsigned char>(rank, job.target.memory[rank], 2 * kWindowBytes);
    return std::count_if(bytes.begin(), bytes.end(), [](unsigned char byte) { return byte != kPoison; });
  }

  void expect_drop() const {
    job.run(expect_signal, 1, 1, ncclTimeout);
    for (int rank = 0; rank < 2; ++rank) REQUIRE((bytes_written(rank) == 0 && job.async_error(rank) == ncclSuccess));
  }

  void expect_stop(const std::string& words) const {
    for (int rank = 0; rank < 2; ++rank) {
      REQUIRE(eventually([&] { return job.async_error(rank) != ncclSuccess; }));
      const std::string message = ncclGetLastError(nullptr);
      INFO(message);
      REQUIRE(message.find(words) != std::string::npos);
    }
    job.run(expect_signal, 1, 1, ncclRemoteError);
    for (int rank = 0; rank < 2; ++rank) REQUIRE(bytes_written(rank) == 0);
  }
};

void check_drops(layout shape) {
  {
    INFO("a change that does no harm");
    victim ranks(shape);
    ranks.start({kTiny / 8}, [](gin_message& message) { message.offset = kWindowBytes - kTiny; });
    ranks.job.run(expect_signal, 1, 1, ncclSuccess);
    REQUIRE(ranks.job.read<uint64_t>(1, ranks.job.target.memory[1] + kWindowBytes - kTiny, 1)[0] == stamp(0, 0, 0));
  }
  for (const int half : {0, 1}) {
    INFO("a wrong secret, in half " << half);
    victim ranks(shape);
    ranks.start({(half == 0 ? kTiny : kLarge) / 8}, [=](gin_message& message) { message.secret[half] ^= 1; });
    ranks.expect_drop();
  }
  INFO("a short header");
  victim ranks(shape);
  ranks.start(
      {100}, [](gin_message&) {}, 8);
  ranks.expect_drop();
}

void check_changed_messages(layout shape) {
  const struct {
    const char* what;
    transfer sent;
    void (*change)(gin_message&);
    const char* words;
  } cases[] = {
      {"an unknown window",
       {kLarge / 8},
       [](gin_message& m) { m.window += 1000; },
       "a window that is unknown on rank 1"},
      {"a last byte outside",
       {kTiny / 8},
       [](gin_message& m) { m.offset = kWindowBytes - kTiny + 1; },
       "outside its window"},
      {"an end that wraps around", {100}, [](gin_message& m) { m.offset = UINT64_MAX - 7; }, "outside its window"},
      {"more bytes than came", {100}, [](gin_message& m) { m.rest = m.bytes += 8; }, "rank 0 sent rank 1 a malformed"},
      {"an unknown signal", {100}, [](gin_message& m) { m.put.signal = 1U << 20; }, "names the signal 1048576"},
      {"an unknown context", {kTiny / 8}, [](gin_message& m) { m.context = 1000; }, "rank 0 sent rank 1 a malformed"},
      {"a number beyond the credits", {100}, [](gin_message& m) { m.sequence += GIN_CREDITS; }, "out of turn"},
  };
  for (const auto& each : cases) {
    INFO(each.what);
    victim ranks(shape);
    ranks.start(each.sent, each.change);
    ranks.expect_stop(each.words);
  }
}

void check_bad_ranges(layout shape) {
  const transfer cases[] = {
      {kLarge / 8, kWindowBytes - kLarge + 8}, {100, 0, kWindowBytes - 8},       {1, 0, kWindowBytes},
      {100, kWindowBytes - 8, 0, true},        {100, 0, kWindowBytes - 8, true}, {(size_t{1} << 61) + 1}};
  for (const transfer& each : cases) {
    INFO((each.gets ? "a get of " : "a put of ")
         << each.words << " words, remote offset " << each.remote_offset << ", local offset " << each.local_offset);
    const victim ranks(shape);
    ranks.start(each);
    ranks.expect_stop("outside its window");
  }
}

}  // namespace

TEST_CASE("a message with a wrong secret or a short header is dropped", "[gin]") {
  for_each_layout({{2, 1}}, check_drops);
}

TEST_CASE("a message for a place that is not there writes nothing, and stops the communicator", "[gin]") {
  for_each_layout({{2, 1}}, check_changed_messages);
}

TEST_CASE("a transfer that leaves its window writes nothing, and stops the communicator", "[gin]") {
  for_each_layout({{2, 1}}, check_bad_ranges);
}
