// The fused operations that run a user's code: tiles that are reduced as they are computed, and a stencil's strips.
#include <ccl_device/fused/scatter_tiles.hpp>
#include <ccl_device/fused/strips.hpp>

#include "device/fused.hpp"

using namespace test;
using namespace test::host;

namespace {

constexpr int kBlocks = 3;
constexpr int kThreads = 48;
constexpr size_t kTiles = 13;

// A tile's part is a copy of `input[owner][tile]`.
__global__ void scatter(ncclDevComm comm, cclExchangeHandle exchange, const float* input, float* output, size_t size) {
  const ncclCoopCta block;
  ccl::fused::reduce_scatter_tiles<float>(
      block, comm, exchange, blockIdx.x, ccl::dda::share(kTiles, blockIdx.x, gridDim.x, 1), size,
      [&](int owner, size_t tile, float* to) {
        for (size_t i = threadIdx.x; i < size; i += blockDim.x) to[i] = input[(owner * kTiles + tile) * size + i];
      },
      [&](size_t tile, auto parts) { ccl::dda::reduce(block, parts, output + tile * size, size); });
}

struct scatterer : resourced<cclExchangeHandle> {
  scatterer(const job& ranks, size_t bytes)
      : resourced(ranks, [&](int rank, cclExchangeHandle* handle, ncclDevResourceRequirements* node) {
          const ncclComm_t comm = ranks.comm(rank);
          REQUIRE_OK(cclExchangeCreateRequirement(comm, ncclTeamWorld(comm), kBlocks, bytes, bytes, handle, node));
        }) {}

  void start(const modelled_job& ranks, int rank, const collective& call, size_t size) const {
    ranks.launch(rank, scatter, kBlocks, kThreads, dev_comms[rank], handles[rank],
                 address_of<float>(ranks, rank, call.send), address_of<float>(ranks, rank, call.recv), size);
  }
};

constexpr size_t kCells = 5;

__host__ __device__ uint64_t mix(uint64_t before, uint64_t own, uint64_t after) {
  return before * 3 + own * 0x9e3779b97f4a7c15U + after * 7 + 1;
}

// Each step's cell depends on three of the step before, so one that is read too early or too late shows for ever.
__global__ void iterate(ncclDevComm comm, cclPairHandle links, ncclSymPtr<uint64_t> cells, size_t steps) {
  const ncclTeam team = ncclTeamLsa(comm);
  const size_t each = gridDim.x * kCells, all = each * team.nRanks;
  const auto update = [&](size_t step, size_t cell) {
    const auto at = [&](size_t buffer, size_t index) -> uint64_t& {
      return cells.lsaPtr(static_cast<int>(index % all / each))[buffer % 2 * each + index % each];
    };
    const size_t index = team.rank * each + blockIdx.x * kCells + cell;
    at(step + 1, index) = mix(at(step, index + all - 1), at(step, index), at(step, index + 1));
  };
  ccl::fused::iterate_strips(
      ncclCoopCta{}, comm, team, links, steps,
      [&](size_t step) {
        if (threadIdx.x >= kThreads - 2) update(step, threadIdx.x % 2 * (kCells - 1));
      },
      [&](size_t step) {
        if (threadIdx.x < kCells - 2) update(step, threadIdx.x + 1);
      });
}

resourced<cclPairHandle> make_links(const job& ranks, int count) {
  return {ranks, [&](int rank, cclPairHandle* handle, ncclDevResourceRequirements* node) {
            REQUIRE_OK(cclPairCreateRequirement(ncclTeamLsa(ranks.comm(rank)), count, handle, node));
          }};
}

__global__ void complain(ncclDevComm comm, ncclResult_t result) {
  ccl::stop(comm, result, "100% of {}, {}, {} and {}, but not {}", INT64_MIN, 7U, short{97}, size_t{1} << 40);
}

}  // namespace

TEST_CASE("tiles: they have the bits of a reduce-scatter, in one round or several", "[fused]") {
  for_each_layout({{1, 0}, kDirect, kMixed}, [](layout shape) {
    constexpr size_t kSize = 301;
    network wire;
    modelled_job ranks(shape);
    wire.scramble(1);
    for (const size_t in_flight : {1, 2, 8}) {
      const scatterer kernel(ranks, in_flight * shape.ranks * kSize * sizeof(float));
      const collective calls[] = {ranks.lay_out({kind::reduce_scatter, kTiles * kSize}),
                                  ranks.lay_out({kind::reduce_scatter, kTiles * kSize})};
      ranks.upload();
      for (const collective& call : calls) {
        for (int rank = 0; rank < shape.ranks; ++rank) kernel.start(ranks, rank, call, kSize);
        ranks.expect(call);
      }
      ranks.verify();
      ranks.forget_arrays();
    }
  });
}

TEST_CASE("tiles: too little room, sizes that differ and an absent rank stop the communicator", "[fused]") {
  const auto stops = [](std::vector<size_t> sizes, ncclResult_t error, const char* words) {
    modelled_job ranks({2, 0}, 1 << 20, {{"CCL_TIMEOUT_MS", error == ncclTimeout ? "2000" : "60000"}});
    const scatterer kernel(ranks, 1024);
    const collective call = ranks.lay_out({kind::reduce_scatter, kTiles * 200});
    for (size_t rank = 0; rank < sizes.size(); ++rank) kernel.start(ranks, static_cast<int>(rank), call, sizes[rank]);
    require_stopped(ranks, 0, error, words);
  };
  stops({129}, ncclInvalidArgument, "a tile has 516 bytes from each of 2 members, but its exchange has room for 1024");
  // These two do not overlap in an inbox. Sizes that do would be a race, though on bytes that nobody reads.
  stops({100, 101}, ncclInvalidUsage, "had sent for another call, or with another shape");
  stops({64}, ncclTimeout, "a reduce-scatter of tiles waited 2000 ms (CCL_TIMEOUT_MS) in vain for rank 1");
}

TEST_CASE("strips: every step sees its neighbours' step before, from kernel to kernel", "[fused]") {
  for (const auto& [size, blocks] : {std::pair{1, 1}, {1, 2}, {2, 1}, {3, kBlocks}}) {
    CAPTURE(size, blocks);
    job ranks(size);
    const size_t each = blocks * kCells, all = each * size;
    const window cells = ranks.make_window(2 * each * sizeof(uint64_t));
    const auto links = make_links(ranks, 2 * blocks);
    std::vector<uint64_t> model(all);
    for (size_t i = 0; i < all; ++i) model[i] = i * i;
    for (int rank = 0; rank < size; ++rank)
      ranks.copy(rank, cells.memory[rank], &model[rank * each], each * sizeof(uint64_t));
    for (const size_t steps : {0, 40, 2}) {
      for (int rank = 0; rank < size; ++rank) {
        ranks.launch(rank, iterate, blocks, kThreads, links.dev_comms[rank], links.handles[rank],
                     ncclSymPtr<uint64_t>(cells.handles[rank]), steps);
      }
      for (size_t step = 0; step < steps; ++step) {
        const std::vector<uint64_t> old = model;
        for (size_t i = 0; i < all; ++i) model[i] = mix(old[(i + all - 1) % all], old[i], old[(i + 1) % all]);
      }
    }
    ranks.sync();
    for (int rank = 0; rank < size; ++rank) {
      REQUIRE(ranks.read<uint64_t>(rank, cells.memory[rank], each) ==
              std::vector<uint64_t>(&model[rank * each], &model[rank * each] + each));
    }
  }
}

TEST_CASE("strips: too few links, or an absent rank, stop the communicator with the reason", "[fused]") {
  for (const int pairs : {3, 4}) {
    const environment limit(settings{{"CCL_TIMEOUT_MS", "2000"}});
    job ranks(4);
    const window cells = ranks.make_window(4096);
    const auto links = make_links(ranks, pairs);
    for (const int rank : {0, 1, 3}) {
      ranks.launch(rank, iterate, 2, kThreads, links.dev_comms[rank], links.handles[rank],
                   ncclSymPtr<uint64_t>(cells.handles[rank]), 100);
    }
    require_stopped(ranks, 2, ncclRemoteError, pairs == 3 ? "2 strips need 4 pairs, but have 3" : "in vain for rank 2");
  }
}

TEST_CASE("a kernel's stop reaches every rank with its numbers, and is never a success", "[fused]") {
  for (const auto& [given, own, others] : {std::tuple{ncclSystemError, ncclSystemError, ncclRemoteError},
                                           {ncclSuccess, ncclInvalidUsage, ncclInvalidUsage}}) {
    job ranks(2);
    ranks.launch(1, complain, 2, 64, ranks.make_dev_comms(0)[1], given);
    const char* text = "on rank 1, 100% of -9223372036854775808, 7, 97 and 1099511627776, but not {}";
    require_stopped(ranks, 1, own, text);
    require_stopped(ranks, 0, others, text);
  }
}
