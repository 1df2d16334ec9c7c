// What the tests of the fused operations leave of an exchange: rounds in parts, and the count of rounds.
#include <ccl_device/exchange.hpp>

#include "device/fused.hpp"

using namespace test;
using namespace test::host;

namespace {

constexpr uint32_t kParts = 3;

__host__ __device__ uint32_t value_of(int from, int to, uint32_t round, uint32_t part) {
  return ((round * 64 + from) * 64 + to) * kParts + part;
}

// An inbox has a line for each member and part. With no `parts`, a round is a send and a receive.
__global__ void trade(ncclDevComm comm, cclExchangeHandle handle, uint32_t parts, uint32_t rounds, uint32_t* right) {
  ccl::exchange_session<ncclCoopCta> exchange(ncclCoopCta{}, comm, handle, 0);
  const ncclTeam team = handle.team;
  const auto line_at = [](int member, uint32_t part) { return size_t{member * kParts + part} * CCL_LINE_BYTES; };
  for (uint32_t round = 0; round < rounds; ++round) {
    const auto store = [&](uint32_t part) {
      for (auto to = static_cast<int>(threadIdx.x); to < team.nRanks; to += static_cast<int>(blockDim.x)) {
        char* place = exchange.place(to, line_at(team.rank, part), 0);
        *reinterpret_cast<uint32_t*>(place) = value_of(team.rank, to, round, part);
      }
    };
    const auto take = [&](uint32_t part) {
      for (auto from = static_cast<int>(threadIdx.x); from < team.nRanks; from += static_cast<int>(blockDim.x)) {
        const char* line = exchange.inbox() + line_at(from, part);
        right[from] += *reinterpret_cast<const uint32_t*>(line) == value_of(from, team.rank, round, part);
        exchange.discard(line);
      }
    };
    if (parts > 0) {
      if (exchange.trade_in_parts(parts, store, take) != ncclSuccess) return;
      continue;
    }
    if (!exchange.begin()) return;
    for (uint32_t part = 0; part < kParts; ++part) store(part);
    exchange.send();
    if (exchange.receive() != ncclSuccess) return;
    for (uint32_t part = 0; part < kParts; ++part) take(part);
  }
}

__global__ void send_twice(ncclDevComm comm, cclExchangeHandle handle) {
  ccl::exchange_session<ncclCoopCta> exchange(ncclCoopCta{}, comm, handle, 0);
  exchange.send();
  exchange.send();
}

struct trader : resourced<cclExchangeHandle> {
  job& ranks;
  /// For each rank and sender: the parts that were right.
  uint32_t* right;

  explicit trader(job& all)
      : resourced(all,
                  [&](int rank, cclExchangeHandle* handle, ncclDevResourceRequirements* node) {
                    const size_t bytes = size_t{kParts} * all.size() * CCL_LINE_BYTES;
                    const ncclComm_t comm = all.comm(rank);
                    REQUIRE_OK(cclExchangeCreateRequirement(comm, ncclTeamWorld(comm), 1, bytes, bytes, handle, node));
                  }),
        ranks(all),
        right(all.make_shared<uint32_t>(static_cast<size_t>(all.size()) * all.size())) {}

  void start(int rank, int threads, uint32_t parts, uint32_t rounds = 1) const {
    ranks.launch(rank, trade, 1, threads, dev_comms[rank], handles[rank], parts, rounds,
                 right + ptrdiff_t{rank} * ranks.size());
  }

  void require_right(uint32_t rounds) const {
    ranks.sync();
    const size_t pairs = static_cast<size_t>(ranks.size()) * ranks.size();
    REQUIRE(std::vector<uint32_t>(right, right + pairs) == std::vector<uint32_t>(pairs, rounds * kParts));
  }
};

}  // namespace

TEST_CASE("exchange: parts arrive in order, among members that take them or not", "[fused]") {
  job ranks(3);
  const trader kernel(ranks);
  for (const int threads : {2, 32}) {
    for (int rank = 0; rank < 3; ++rank) kernel.start(rank, threads, rank == threads % 3 ? 0 : kParts, 20);
  }
  kernel.require_right(40);
}

TEST_CASE("exchange: rounds go on past the bits that announce them", "[fused]") {
  for (const uint32_t last : {UINT32_C(0xfffc), UINT32_C(0xfffffffc)}) {
    job ranks(2);
    const trader kernel(ranks);
    for (int rank = 0; rank < 2; ++rank) {
      // As if so many rounds were over: the state, and each member's word in both banks.
      char* index = kernel.dev_comms[rank].ccl.resources + ncclGetResourceBufferOffset(kernel.handles[rank].bufHandle);
      const cclExchangeState state = {last, 0};
      const auto word_of = [](uint32_t round) { return cclExchangeWord{static_cast<uint16_t>(round), 0, 0, 0}; };
      const cclExchangeWord words[] = {word_of(last), word_of(last), word_of(last - 1), word_of(last - 1)};
      ranks.copy(rank, index, &state, sizeof state);
      ranks.copy(rank, index + CCL_LINE_BYTES, words, sizeof words);
    }
    for (int rank = 0; rank < 2; ++rank) kernel.start(rank, 2, rank * kParts, 8);
    kernel.require_right(8);
  }
}

TEST_CASE("exchange: parts that are too many, differ, need GIN or stay away stop with the reason", "[fused]") {
  const auto stops = [](layout shape, std::vector<uint32_t> parts, ncclResult_t error, const char* words) {
    modelled_job ranks(shape, 1 << 20, {{"CCL_TIMEOUT_MS", error == ncclTimeout ? "2000" : "60000"}});
    const trader kernel(ranks);
    for (size_t rank = 0; rank < parts.size(); ++rank) kernel.start(static_cast<int>(rank), 32, parts[rank]);
    require_stopped(ranks, 0, error, words);
    REQUIRE(kernel.right[0] == 0);
  };
  stops({2, 0}, {256}, ncclInvalidArgument, "an exchange has 256 parts, but takes from 1 to 255");
  stops({2, 0}, {2, 3}, ncclInvalidUsage, " parts, and this one in ");
  stops({2, 0}, {3}, ncclTimeout, "an exchange waited 2000 ms (CCL_TIMEOUT_MS) in vain for rank 1");
  for_each_layout({{2, 1}}, [&](layout shape) {
    stops(shape, {3}, ncclInvalidArgument, "an exchange is in parts, but leaves the LSA team");
  });
}

TEST_CASE("exchange: a second send is out of turn", "[fused]") {
  job ranks(2);
  const trader kernel(ranks);
  ranks.launch(0, send_twice, 1, 32, kernel.dev_comms[0], kernel.handles[0]);
  require_stopped(ranks, 0, ncclInvalidUsage, "an exchange began before the round before it had been received");
}
