// All-reduce, residual and RMSNorm, bit for bit against a model that knows one row at a time.
#include <ccl_device/fused/rms_norm.hpp>

#include "device/fused.hpp"

using namespace test;
using namespace test::host;

namespace {

constexpr float kEps = 1e-5F;

enum class stored { plain, fp8, fp8_per_row };

struct layer {
  size_t tokens, hidden;
  ncclDataType_t type = ncclBfloat16;
  stored form = stored::plain;
  bool in_place = false;
  array input = {}, residual_in = {}, weight = {}, residual_out = {}, output = {}, scales = {};
};

/// With the same values on all ranks.
array make_replica(modelled_job& ranks, ncclDataType_t type, size_t count, const placer& where) {
  array made = ranks.make_input(type, count, where);
  for (int rank = 1; rank < ranks.size(); ++rank)
    std::copy_n(ranks.model(0, made), count * size_of(type), ranks.model(rank, made));
  return made;
}

/// All but the input lie at `where`, and that too unless it has a place of its own.
layer lay_out(modelled_job& ranks, layer call, const placer& where = in_plain, const placer& of_input = {}) {
  const size_t count = call.tokens * call.hidden;
  call.input = ranks.make_input(call.type, count, of_input ? of_input : where);
  call.residual_in = make_replica(ranks, call.type, count, where);
  call.weight = make_replica(ranks, call.type, call.hidden, where);
  call.residual_out = call.in_place ? call.residual_in : ranks.make_output(call.type, count, where);
  const bool is_plain = call.form == stored::plain;
  call.output =
      call.in_place && is_plain ? call.input : ranks.make_output(is_plain ? call.type : ncclFloat8e4m3, count, where);
  call.scales = ranks.make_output(ncclFloat32, call.tokens + 1, where);
  for (int rank = 0; rank < ranks.size(); ++rank)
    set(ranks, rank, call.scales, ncclFloat32, 0, 0.03F);  // Some saturate.
  return call;
}

float tree_of(std::vector<float> lanes) {
  for (size_t distance = 1; distance < lanes.size(); distance *= 2) {
    for (size_t i = 0; i < lanes.size(); i += 2 * distance) lanes[i] = plus(lanes[i], lanes[i + distance]);
  }
  return lanes[0];
}

float factor_of(const std::vector<float>& x) {
  std::vector<float> tiles(32);
  double exact = 0;
  for (size_t first = 0; first < x.size(); first += 256) {
    std::vector<float> lanes(32);
    for (size_t i = first; i < first + 256 && i < x.size(); ++i) {
      lanes[i / 8 % 32] = plus(lanes[i / 8 % 32], times(x[i], x[i]));
      exact += double{x[i]} * x[i];
    }
    tiles[first / 256 % 32] = plus(tiles[first / 256 % 32], tree_of(lanes));
  }
  const float factor = 1 / std::sqrt(plus(tree_of(tiles) / static_cast<float>(x.size()), kEps));
  REQUIRE(std::abs(factor * std::sqrt(exact / static_cast<double>(x.size()) + kEps) - 1) < 1e-6);
  return factor;
}

void expect_row(modelled_job& ranks, const layer& call, int rank, size_t row, std::vector<float> x) {
  const size_t first = row * call.hidden;
  std::vector<float> weight(call.hidden);
  float peak = 0;
  for (size_t i = 0; i < call.hidden; ++i) {
    x[i] = plus(x[i], get(ranks, rank, call.residual_in, call.type, first + i));
    weight[i] = get(ranks, rank, call.weight, call.type, i);
    peak = std::max(peak, std::abs(times(x[i], weight[i])));
    set(ranks, rank, call.residual_out, call.type, first + i, x[i]);
  }
  const float factor = factor_of(x);
  if (call.form == stored::fp8_per_row) set(ranks, rank, call.scales, ncclFloat32, row, scale_for(times(peak, factor)));
  const float scale = get(ranks, rank, call.scales, ncclFloat32, call.form == stored::fp8_per_row ? row : 0);
  for (size_t i = 0; i < call.hidden; ++i) {
    const float value = times(times(x[i], factor), weight[i]);
    if (call.form == stored::plain) {
      set(ranks, rank, call.output, call.type, first + i, value);
    } else {
      set(ranks, rank, call.output, ncclFloat8e4m3, first + i, times(value, 1 / scale));
    }
  }
}

void expect(modelled_job& ranks, const layer& call) {
  for (size_t row = 0; row < call.tokens; ++row) {
    std::vector<float> sums(call.hidden);
    for (int rank = 0; rank < ranks.size(); ++rank) {
      for (size_t i = 0; i < call.hidden; ++i) {
        const float value = get(ranks, rank, call.input, call.type, row * call.hidden + i);
        sums[i] = rank == 0 ? value : plus(sums[i], value);
      }
    }
    for (int rank = 0; rank < ranks.size(); ++rank) expect_row(ranks, call, rank, row, sums);
  }
}

ncclResult_t issue(const modelled_job& ranks, const layer& call, int rank, float eps = kEps) {
  const auto at = [&](const array& which) { return which.empty() ? nullptr : ranks.address(rank, which); };
  if (call.form == stored::plain) {
    return cclAllReduceRmsNorm(at(call.input), at(call.residual_in), at(call.weight), at(call.residual_out),
                               at(call.output), call.tokens, call.hidden, eps, call.type, ranks.comm(rank),
                               ranks.stream(rank));
  }
  return cclAllReduceRmsNormFp8(at(call.input), at(call.residual_in), at(call.weight), at(call.residual_out),
                                at(call.output), reinterpret_cast<float*>(at(call.scales)),
                                call.form == stored::fp8 ? cclScalePerTensor : cclScalePerRow, call.tokens, call.hidden,
                                eps, call.type, ranks.comm(rank), ranks.stream(rank));
}

void issue_all(const modelled_job& ranks, const layer& call) {
  for (int rank = 0; rank < ranks.size(); ++rank) REQUIRE_OK(issue(ranks, call, rank));
}

void check(modelled_job& ranks, const layer& shape, const placer& where = in_plain, const placer& of_input = {}) {
  CAPTURE(shape.tokens, shape.hidden, shape.type, shape.form, shape.in_place);
  const layer call = lay_out(ranks, shape, where, of_input);
  ranks.upload();
  issue_all(ranks, call);
  expect(ranks, call);
  ranks.verify();
  ranks.forget_arrays();
}

using bf16 = ccl::bfloat16;

// The input goes through a callable, as it would from the registers of a kernel that computes it.
__global__ void normalize_nothing(size_t hidden, size_t first_row, ncclResult_t* result) {
  float* const none = nullptr;
  const ccl::fused::rms_norm<float> layer = {none, none, none, hidden, 0};
  const ncclResult_t found = ccl::fused::add_and_normalize(ncclCoopCta{}, none, {first_row, 1}, layer, none);
  if (threadIdx.x == 0) *result = found;
}

__global__ void normalize_within(ncclDevComm comm, cclWorkspaceHandle workspace, bf16* data,
                                 ccl::fused::rms_norm<bf16> norm, size_t tokens, ccl::dda::algorithm algorithm,
                                 ccl::budget budget, ncclResult_t* results) {
  if (results[blockIdx.x] == ncclSuccess) return;
  const ccl::dda::session session{comm, workspace, blockIdx.x, algorithm};
  const ncclResult_t result = ccl::fused::all_reduce_rms_norm(
      ncclCoopCta{}, session.within(budget), [=](size_t i) { return data[i]; }, norm, data,
      ccl::dda::share(tokens, blockIdx.x, gridDim.x, 1));
  __syncthreads();
  if (threadIdx.x == 0) results[blockIdx.x] = result;
}

__global__ void normalize_in_parts(ncclDevComm comm, cclWorkspaceHandle workspace, bf16* data,
                                   ccl::fused::rms_norm<bf16> norm, size_t tokens, uint32_t blocks) {
  const ccl::dda::session session{comm, workspace, blockIdx.x};
  for (size_t row = 0; row < tokens; ++row) {
    ccl::fused::all_reduce_rms_norm_in_parts(
        ncclCoopCta{}, session, [=](size_t i) { return data[i]; }, norm, data, row, blocks);
  }
}

__global__ void sum_part(ncclDevComm comm, cclWorkspaceHandle workspace, const float* row, ccl::dda::range columns) {
  ccl::floats<8> sums;
  ccl::dda::all_reduce_row_part(ncclCoopCta{}, ccl::dda::session{comm, workspace, 0}, row, 64, 0, columns, sums, [] {});
}

__global__ void take_rows(ncclDevComm comm, cclWorkspaceHandle workspace, ccl::dda::range rows, bool joined) {
  const ccl::dda::session session{comm, workspace, 0};
  float* const none = nullptr;
  ccl::floats<8> sums[1];
  if (joined) {
    ccl::dda::all_reduce_joined_rows(ncclCoopCta{}, session, none, 256, rows, sums, [] {});
  } else {
    const ccl::fused::rms_norm<float> layer = {none, none, none, 256, 0};
    ccl::fused::all_reduce_rms_norm(ncclCoopCta{}, session, none, layer, none, rows);
  }
}

struct own_kernel : resourced<cclWorkspaceHandle> {
  static constexpr int kBlocks = 2;
  ccl::dda::algorithm algorithm = ccl::dda::algorithm::one_shot;

  own_kernel(const job& ranks, size_t room, size_t bytes = 0)
      : resourced(ranks, [&](int rank, cclWorkspaceHandle* handle, ncclDevResourceRequirements* node) {
          REQUIRE_OK(cclWorkspaceCreateRequirement(ranks.comm(rank), ncclTeamLsa(ranks.comm(rank)), kBlocks, bytes,
                                                   handle, node));
          REQUIRE_OK(cclWorkspaceReserveRows(room, handle, node));
        }) {}

  void start(const modelled_job& ranks, const layer& call, int rank, int threads, ccl::budget budget,
             ncclResult_t* results) const {
    ranks.launch(rank, normalize_within, kBlocks, threads, dev_comms[rank], handles[rank],
                 address_of<bf16>(ranks, rank, call.input), operands_of(ranks, call, rank), call.tokens, algorithm,
                 budget, results);
  }

  void start_in_parts(const modelled_job& ranks, const layer& call, int rank, int threads,
                      uint32_t crew = kBlocks) const {
    ranks.launch(rank, normalize_in_parts, kBlocks, threads, dev_comms[rank], handles[rank],
                 address_of<bf16>(ranks, rank, call.input), operands_of(ranks, call, rank), call.tokens, crew);
  }

  static ccl::fused::rms_norm<bf16> operands_of(const modelled_job& ranks, const layer& call, int rank) {
    return {address_of<bf16>(ranks, rank, call.residual_in), address_of<bf16>(ranks, rank, call.weight),
            address_of<bf16>(ranks, rank, call.residual_out), call.hidden, kEps};
  }
};

}  // namespace

TEST_CASE("fused norm: every type, output, shape and alignment is exact", "[fused]") {
  modelled_job ranks({3, 0}, 4 << 20);
  for (const ncclDataType_t type : {ncclFloat16, ncclBfloat16, ncclFloat32}) {
    for (const stored form : {stored::plain, stored::fp8, stored::fp8_per_row}) {
      check(ranks, {5, 520, type, form, form == stored::fp8}, in_window);
      check(ranks, {4, 259, type, form, form == stored::plain});
    }
    check(ranks, {2, 512, type}, [](int rank) { return spot{rank == 1 ? area::plain : area::window, size_t(rank)}; });
  }
  check(ranks, {0, 4096});
  check(ranks, {400, 1});
  check(ranks, {4, 32768, ncclBfloat16, stored::fp8_per_row, true}, in_window);
  check(ranks, {1, 32767, ncclFloat16});
}

TEST_CASE("fused norm: the algorithm, the buffers and the teams change no bit", "[fused]") {
  for (const settings& chosen : {one_shot_only(), two_shot_only(), no_flag_in_data()}) {
    modelled_job ranks({2, 0}, 4 << 20, chosen);
    for (const auto where : {in_window, in_plain}) check(ranks, {14, 7168, ncclBfloat16, stored::plain, true}, where);
  }
  for_each_layout({{1, 0}, {9, 0}, kMixed}, [](layout shape) {
    modelled_job ranks(shape);
    check(ranks, {1, 4096});
    check(ranks, {7, 1000, ncclFloat16, stored::fp8_per_row}, in_window);
  });
}

TEST_CASE("fused norm: a row that stays in registers is exact", "[fused][wave]") {
  const size_t most = kOnCpu ? 256 : 7168;
  for (const int size : {2, 3, 8}) {
    CAPTURE(size);
    modelled_job ranks({size, 0});
    check(ranks, {2, most, ncclBfloat16, stored::plain, true});
    check(ranks, {1, 408, ncclFloat16, stored::fp8_per_row}, in_window);
    check(ranks, {3, 131, ncclFloat32, stored::fp8});
    check(ranks, {1, 5});
    if (!kOnCpu) check(ranks, {size == 3 ? 43U : 15U, 1024, ncclFloat16, stored::fp8_per_row});  // To start early.
    check(ranks, {2, 64}, [](int rank) { return spot{area::plain, size_t(rank % 2)}; });
  }
}

TEST_CASE("fused norm: a pair's few rows in one block's registers are exact", "[fused][wave]") {
  modelled_job ranks({2, 0}, 8 << 20);
  // The last block has fewer. With 1,280 elements a thread's two runs lie in rows that are no neighbours.
  check(ranks, {kOnCpu ? 5U : 127U, kOnCpu ? 256U : 4096U, ncclBfloat16, stored::plain, true});
  check(ranks, {kOnCpu ? 6U : 380U, kOnCpu ? 256U : 1280U, ncclFloat16, stored::fp8_per_row}, in_window);
  check(ranks, {kOnCpu ? 4U : 1000U, 256, ncclFloat32, stored::fp8}, [](int rank) {
    return spot{area::plain, size_t(rank)};
  });

  // Here some rows begin among the threads' first runs, and end among their second ones.
  const own_kernel kernel(ranks, 1);
  const layer call = lay_out(ranks, {5, 512, ncclBfloat16, stored::plain, true});
  ranks.upload();
  ncclResult_t* results = ranks.make_shared<ncclResult_t>(2 * own_kernel::kBlocks);
  std::fill_n(results, 2 * own_kernel::kBlocks, ncclTimeout);
  for (int rank = 0; rank < 2; ++rank)
    kernel.start(ranks, call, rank, 96, ccl::seconds(60), results + rank * own_kernel::kBlocks);
  expect(ranks, call);
  ranks.verify();  // The room of one float would have refused any other way.
}

TEST_CASE("fused norm: a row that a crew shares is exact", "[fused][wave]") {
  for (const int size : {3, 8}) {
    CAPTURE(size);
    modelled_job ranks({size, 0});
    check(ranks, {1, kOnCpu ? 768 : 7168, ncclBfloat16, stored::plain, true});
    check(ranks, {1, kOnCpu ? 520 : 4096, ncclFloat16, stored::fp8_per_row}, in_window);
    check(ranks, {2, 771, ncclFloat32, stored::fp8_per_row});
    check(ranks, {1, 257, ncclFloat32, stored::fp8}, [](int rank) { return spot{area::plain, size_t(rank % 2)}; });
  }

  // The second block has half a row, three elements, and nothing. The rounds pass one that the general code ends.
  modelled_job ranks({3, 0});
  const own_kernel kernel(ranks, 1);
  for (const auto& [tokens, hidden] : {std::pair<size_t, size_t>{3, 512}, {3, 259}, {1030, 8}}) {
    CAPTURE(hidden);
    const layer call = lay_out(ranks, {tokens, hidden, ncclBfloat16, stored::plain, true});
    ranks.upload();
    for (int rank = 0; rank < ranks.size(); ++rank) kernel.start_in_parts(ranks, call, rank, 64);
    expect(ranks, call);
    ranks.verify();
    ranks.forget_arrays();
  }
}

TEST_CASE("fused norm: parts that do not suit their blocks stop with the reason", "[fused]") {
  for (const auto& [threads, crew, words] :
       {std::tuple{32, 2U, "part of a row has 256 elements, but 32 threads and this workspace take at most 128"},
        {72, 2U, "RMSNorm in parts has a hidden size of 512 and 2 blocks of 72 threads"},
        {64, 0U, "RMSNorm in parts has a hidden size of 512 and 0 blocks of 64 threads"}}) {
    modelled_job ranks({3, 0});
    const layer call = lay_out(ranks, {1, 512});
    ranks.upload();
    own_kernel(ranks, 1).start_in_parts(ranks, call, 0, threads, crew);
    require_stopped(ranks, 0, ncclInvalidArgument, words);
    ranks.compare();
  }
}

TEST_CASE("fused norm: columns that leave the row or differ, and too few ranks for parts, are named", "[fused]") {
  struct mistake {
    int ranks;
    ccl::dda::range columns;
    ncclResult_t error;
    const char* words;
  };
  for (const mistake each : {mistake{3, {SIZE_MAX - 7, 8}, ncclInvalidArgument, "columns -8 to 8 are no part of a row"},
                             {3, {60, 68}, ncclInvalidArgument, "columns 60 to 68 are no part of a row of 64 elements"},
                             {3, {8, 16}, ncclInvalidUsage, "differ in their blocks' rows or columns"},
                             {2, {0, 8}, ncclInvalidArgument, "needs 3 to 8 members in one LSA team"}}) {
    modelled_job ranks({each.ranks, 0});
    const array row = ranks.make_input(ncclFloat32, 64, in_plain);
    ranks.upload();
    const own_kernel kernel(ranks, 1);
    for (int rank = 0; rank < (each.error == ncclInvalidUsage ? each.ranks : 1); ++rank) {
      ranks.launch(rank, sum_part, 1, 32, kernel.dev_comms[rank], kernel.handles[rank],
                   address_of<float>(ranks, rank, row), rank == 0 ? each.columns : ccl::dda::range{0, 8});
    }
    require_stopped(ranks, 0, each.error, each.words);
  }
}

TEST_CASE("fused norm: rows that are reversed, or too many or few to join, are named", "[fused]") {
  struct mistake {
    ccl::dda::range rows;
    bool joined;
    const char* words;
  };
  for (const mistake each : {mistake{{3, 1}, false, "the rows run from 3 to 1, but must be in order"},
                             {(size_t{1} << 56) + 2, false, "the rows run from 0 to 72057594037927938"},
                             {{3, 1}, true, "the rows run from 3 to 1"},
                             {{3, 3}, true, "0 x 256 elements cannot stay in registers, which take from 1 to 256"},
                             {{3, 5}, true, "2 x 256 elements cannot stay in registers"}}) {
    job ranks(2);
    const own_kernel kernel(ranks, 256);
    ranks.launch(0, take_rows, 1, 32, kernel.dev_comms[0], kernel.handles[0], each.rows, each.joined);
    require_stopped(ranks, 0, ncclInvalidArgument, each.words);
  }
}

TEST_CASE("fused norm: owners use each array where it lies, or stage it", "[fused]") {
  const auto shifted = [](int /*rank*/) { return spot{area::window, 1}; };
  const auto unlike = [](int rank) { return spot{rank == 1 ? area::other_window : area::window}; };
  const std::pair<placer, placer> places[] = {
      {in_window, in_window}, {in_plain, in_window}, {in_window, in_plain}, {shifted, in_window}, {unlike, in_window}};
  modelled_job ranks({5, 0}, 4 << 20, no_flag_in_data());
  for (const auto& [outputs, input] : places) {
    check(ranks, {23, 520, ncclBfloat16, stored::fp8_per_row}, outputs, input);
    check(ranks, {2, 77, ncclFloat32, stored::plain, true}, outputs, input);
  }
  // The stage has room for less than a row of each rank.
  check(ranks, {8, 12288, ncclFloat32});
}

TEST_CASE("fused norm: it replays in a graph, in order with the other collectives", "[fused]") {
  modelled_job ranks({3, 0});
  const layer call = lay_out(ranks, {3, 1024, ncclFloat32, stored::plain, true}, in_window);
  collective between = {kind::all_reduce, 1000, ncclFloat32, ncclAvg};
  between.send = between.recv = call.output;
  ranks.upload();
  const graphs recorded(ranks, hipStreamCaptureModeGlobal, [&] {
    issue_all(ranks, call);
    for (int rank = 0; rank < ranks.size(); ++rank) REQUIRE_OK(ranks.issue(between, rank));
  });
  for (int replay = 0; replay < 3; ++replay) {
    recorded.launch();
    expect(ranks, call);
    ranks.expect(between);
  }
  ranks.verify();
}

TEST_CASE("fused norm: a kernel of any size gets the same bits, and takes up a call that timed out", "[fused][wave]") {
  using ccl::dda::algorithm;
  struct way {
    algorithm chosen;
    size_t tokens;
    int threads;
  };
  for (const int size : {2, 3}) {
    modelled_job ranks({size, 0});
    own_kernel kernel(ranks, 1200, 40 << 10);  // So that all ways but the last take several chunks.
    const int blocks = size * own_kernel::kBlocks;
    ncclResult_t* results = ranks.make_shared<ncclResult_t>(blocks);
    for (const way each : {way{algorithm::one_shot, 11, 32},
                           {algorithm::two_shot, 11, 96},
                           {algorithm::direct, 31, 256},
                           {algorithm::one_shot, 2, 64}}) {
      CAPTURE(size, each.chosen, each.tokens);
      const layer call = lay_out(ranks, {each.tokens, 600, ncclBfloat16, stored::plain, true});
      ranks.upload();
      kernel.algorithm = each.chosen;
      std::fill_n(results, blocks, ncclTimeout);
      int launches = 0;
      // The ranks take turns, so each gets at most two rounds further.
      for (; std::count(results, results + blocks, ncclSuccess) < blocks; ++launches) {
        REQUIRE(launches < 60);
        kernel.start(ranks, call, launches % size, each.threads, 0, results + launches % size * own_kernel::kBlocks);
        ranks.sync();
      }
      REQUIRE(launches > (each.tokens > 2 ? 2 * size : size));
      expect(ranks, call);
      ranks.verify();
      ranks.forget_arrays();
    }
  }
}

TEST_CASE("fused norm: a kernel with too little room, or an odd block, stops with the reason", "[fused]") {
  for (const auto& [threads, words] :
       {std::pair{
            64,
            "on rank 0, a row has 600 elements, but needs 1 or more, and cclWorkspaceReserveRows made room for 512"},
        {40, "on rank 0, RMSNorm has a hidden size of 600 and 40 threads"}}) {
    modelled_job ranks({1, 0});
    const layer call = lay_out(ranks, {2, 600});
    ranks.upload();
    ncclResult_t* results = ranks.make_shared<ncclResult_t>(2);
    results[0] = results[1] = ncclTimeout;
    own_kernel(ranks, 512).start(ranks, call, 0, threads, 0, results);
    require_stopped(ranks, 0, ncclInvalidArgument, words);
    REQUIRE(results[0] == ncclRemoteError);
    ranks.compare();
  }
}

TEST_CASE("fused norm: the local half refuses an odd block, hidden size or range", "[fused]") {
  job alone(1);
  for (const auto& [threads, hidden, first_row] :
       {std::tuple{1, 8, 0}, {48, 8, 0}, {32, 0, 0}, {32, 32769, 0}, {32, 8, 2}}) {
    auto* result = alone.make_shared<ncclResult_t>(1);
    alone.launch(0, normalize_nothing, 1, threads, hidden, first_row, result);
    alone.sync();
    REQUIRE(*result == ncclInvalidArgument);
  }
}

TEST_CASE("fused norm: a bad argument is named, and the communicator goes on", "[fused]") {
  modelled_job ranks({1, 0});
  const layer good = lay_out(ranks, {2, 64, ncclBfloat16, stored::fp8_per_row});
  ranks.upload();
  const auto refused = [&](const char* words, const std::function<void(layer&)>& spoil, float eps = kEps) {
    layer call = good;
    spoil(call);
    CHECK(issue(ranks, call, 0, eps) == ncclInvalidArgument);
    CHECK(last_error_has(words));
  };
  refused("hidden is 0", [](layer& call) { call.hidden = 0; });
  refused("hidden is 32769, but must be from 1 to 32768", [](layer& call) { call.hidden = 32769; });
  refused("tokens is 18446744073709551615", [](layer& call) { call.tokens = SIZE_MAX; });
  refused("`input` needs", [](layer& call) { call.tokens = size_t{1} << 34; });
  refused("the type is float64", [](layer& call) { call.type = ncclFloat64; });
  refused("the type is 15", [](layer& call) { call.type = static_cast<ncclDataType_t>(15); });
  refused(
      "eps is -1", [](layer&) {}, -1);
  refused(
      "eps is nan", [](layer&) {}, NAN);
  refused("`weight` is NULL", [](layer& call) { call.weight = {}; });
  refused("`scales` is NULL", [](layer& call) { call.scales = {}; });
  refused("and `output`, at", [](layer& call) { call.output = call.input; });
  refused("and `residualOut`, at", [](layer& call) { call.residual_out = call.weight; });
  refused("in place, they must be equal", [](layer& call) {
    call.residual_out = call.residual_in;
    call.residual_out[0].offset += 2;
  });
  refused("`residualOut`, at", [](layer& call) {
    call.form = stored::plain;
    call.output = call.residual_out;
  });
  issue_all(ranks, good);
  expect(ranks, good);
  ranks.verify();
}

TEST_CASE("fused norm: ranks that differ, or stay away, are named", "[fused]") {
  {
    modelled_job ranks({2, 0});
    REQUIRE_OK(issue(ranks, lay_out(ranks, {2, 512}), 0));
    REQUIRE_OK(issue(ranks, lay_out(ranks, {1, 1024}), 1));
    require_stopped(ranks, 0, ncclInvalidUsage, "all-reduce of rows (2 of 512 elements, bfloat16)");
  }
  {
    modelled_job ranks({2, 0});
    REQUIRE_OK(issue(ranks, lay_out(ranks, {1, 16, ncclFloat32}), 0));
    REQUIRE_OK(ranks.issue(ranks.lay_out({kind::all_reduce, 16}), 1));
    require_stopped(ranks, 0, ncclInvalidUsage, "differ in their kind");
  }
  {
    modelled_job ranks({2, 0}, 1 << 20, no_flag_in_data());
    REQUIRE_OK(issue(ranks, lay_out(ranks, {2, 512}), 0));
    REQUIRE_OK(issue(ranks, lay_out(ranks, {2, 512, ncclBfloat16, stored::fp8}), 1));
    require_stopped(ranks, 0, ncclInvalidUsage, "differ in their outputs");
  }
  {
    modelled_job ranks({3, 0});
    for (int rank = 0; rank < 3; ++rank) REQUIRE_OK(issue(ranks, lay_out(ranks, {1, rank == 2 ? 256U : 768U}), rank));
    require_stopped(ranks, 0, ncclInvalidUsage, "all-reduce of rows (1 of 768 elements, bfloat16)");
  }
  modelled_job ranks({2, 0}, 1 << 20, {{"CCL_TIMEOUT_MS", "2000"}});
  REQUIRE_OK(issue(ranks, lay_out(ranks, {2, 512}), 0));
  require_stopped(ranks, 0, ncclTimeout, "in vain for rank 1");
}
