// Mixture-of-experts dispatch and combine, bit for bit against a model that sorts the tokens on the host.
#include <ccl_device/fused/moe.hpp>
#include <map>

#include "device/fused.hpp"

using namespace test;
using namespace test::host;

namespace {

cclMoeConfig_t config_of(int experts, int top_k, int hidden, int tokens, ncclDataType_t type = ncclBfloat16,
                         bool fp8 = false, int capacity = 0) {
  cclMoeConfig_t config = CCL_MOE_CONFIG_INITIALIZER;
  config.experts = experts;
  config.topK = top_k;
  config.hidden = hidden;
  config.maxTokens = tokens;
  config.capacity = capacity;
  config.type = type;
  config.fp8 = fp8;
  return config;
}

using routing = std::function<int32_t(int rank, int token, int slot)>;

/// With masked slots, and experts that a token names twice.
routing scattered(int experts, unsigned seed) {
  return [experts, random = std::minstd_rand(seed)](int, int, int) mutable {
    return random() % 6 == 0 ? -1 : static_cast<int32_t>(random() % experts);
  };
}

/// A layer on every rank, and its arrays. The experts' outputs are random, and not a function of their rows.
class layer {
 public:
  modelled_job& ranks;
  std::vector<cclMoe_t> moes;
  std::vector<int> tokens_of;
  array tokens, ids, weights, rows, scales, counts, outputs, result;

  layer(modelled_job& job, const cclMoeConfig_t& config, const placer& of_outputs = in_window)
      : ranks(job), moes(job.size()) {
    ncclGroupStart();
    for (int rank = 0; rank < ranks.size(); ++rank) cclMoeCreate(ranks.comm(rank), &config, &moes[rank]);
    REQUIRE_OK(ncclGroupEnd());
    shape_ = moes[0].handle.config;
    each_ = moes[0].handle.localExperts;
    hidden_ = shape_.hidden;
    groups_ = (hidden_ + 127) / 128;
    const size_t most = shape_.maxTokens, packed = each_ * shape_.capacity;
    tokens = ranks.make_input(shape_.type, most * hidden_, in_plain);
    ids = ranks.make_output(ncclInt32, most * shape_.topK, in_plain);
    weights = ranks.make_input(ncclFloat32, most * shape_.topK, in_plain);
    rows = ranks.make_output(shape_.fp8 ? ncclFloat8e4m3 : shape_.type, packed * hidden_, in_plain);
    scales = ranks.make_output(ncclFloat32, packed * groups_, in_plain);
    counts = ranks.make_output(ncclInt32, each_, in_plain);
    outputs = ranks.make_input(shape_.type, packed * hidden_, of_outputs);
    result = ranks.make_output(shape_.type, most * hidden_, in_plain);
  }

  /// Uploads new tokens.
  void route(const std::vector<int>& sizes, const routing& choose) {
    tokens_of = sizes;
    ranks.randomize(tokens, shape_.type, shape_.maxTokens * hidden_);
    for (int rank = 0; rank < ranks.size(); ++rank) {
      for (int slot = 0; slot < sizes[rank] * shape_.topK; ++slot) {
        words(rank, ids)[slot] = choose(rank, slot / shape_.topK, slot % shape_.topK);
      }
    }
    ranks.upload();
  }

  ncclResult_t dispatch(int rank, cclMoeHalves_t halves = cclMoeSendAndReceive) const {
    return cclMoeDispatch(&moes[rank], ranks.address(rank, tokens), address_of<int32_t>(ranks, rank, ids),
                          tokens_of[rank], ranks.address(rank, rows), address_of<float>(ranks, rank, scales),
                          address_of<int32_t>(ranks, rank, counts), halves, ranks.stream(rank));
  }

  ncclResult_t combine(int rank, cclMoeHalves_t halves = cclMoeSendAndReceive) const {
    return cclMoeCombine(&moes[rank], ranks.address(rank, outputs), address_of<float>(ranks, rank, weights),
                         tokens_of[rank], ranks.address(rank, result), halves, ranks.stream(rank));
  }

  void issue() const {
    for (int rank = 0; rank < ranks.size(); ++rank) REQUIRE_OK(dispatch(rank));
    for (int rank = 0; rank < ranks.size(); ++rank) REQUIRE_OK(combine(rank));
  }

  void expect(bool combines = true) {
    for (int rank = 0; rank < ranks.size(); ++rank) expect_no_rows(rank);
    for (int rank = 0; rank < ranks.size(); ++rank) {
      for (int token = 0; token < tokens_of[rank]; ++token) expect_token(rank, token, combines);
    }
  }

  size_t output_bytes() const { return each_ * shape_.capacity * hidden_ * size_of(shape_.type); }

  void expect_no_rows(int rank) { std::fill_n(words(rank, counts), each_, 0); }

  void check(const std::vector<int>& sizes, const routing& choose) {
    route(sizes, choose);
    issue();
    expect();
    ranks.verify();
  }

 private:
  int32_t* words(int rank, const array& of) { return reinterpret_cast<int32_t*>(ranks.model(rank, of)); }

  void expect_row(int from, size_t token, int to, size_t row) {
    for (size_t group = 0; group < groups_; ++group) {
      const size_t end = std::min(hidden_, (group + 1) * 128);
      const auto value = [&](size_t i) { return get(ranks, from, tokens, shape_.type, token * hidden_ + i); };
      float peak = 0;
      for (size_t i = group * 128; i < end; ++i) peak = std::max(peak, std::abs(value(i)));
      if (shape_.fp8) set(ranks, to, scales, ncclFloat32, row * groups_ + group, scale_for(peak));
      for (size_t i = group * 128; i < end; ++i) {
        set(ranks, to, rows, shape_.fp8 ? ncclFloat8e4m3 : shape_.type, row * hidden_ + i,
            shape_.fp8 ? times(value(i), 1 / scale_for(peak)) : value(i));
      }
    }
  }

  void expect_token(int rank, size_t token, bool combines) {
    std::map<int32_t, size_t> row_at;
    std::vector<float> total(hidden_);
    for (size_t slot = token * shape_.topK; slot < (token + 1) * shape_.topK; ++slot) {
      const int32_t id = words(rank, ids)[slot];
      if (id < 0) continue;
      const auto owner = static_cast<int>(id / each_);
      if (row_at.count(id) == 0) {
        row_at[id] = id % each_ * shape_.capacity + words(owner, counts)[id % each_]++;
        expect_row(rank, token, owner, row_at[id]);
      }
      const float weight = get(ranks, rank, weights, ncclFloat32, slot);
      for (size_t i = 0; i < hidden_; ++i) {
        total[i] = plus(total[i], times(get(ranks, owner, outputs, shape_.type, row_at[id] * hidden_ + i), weight));
      }
    }
    for (size_t i = 0; i < hidden_ && combines; ++i)
      set(ranks, rank, result, shape_.type, token * hidden_ + i, total[i]);
  }

  cclMoeConfig_t shape_;
  size_t each_, hidden_, groups_;
};

using session = ccl::fused::moe_session<ccl::bfloat16>;

__global__ void send_by_hand(ncclDevComm comm, cclMoeHandle handle, const ccl::bfloat16* tokens, const int32_t* ids,
                             int count) {
  session(ncclCoopCta{}, comm, handle, blockIdx.x).dispatch_send(tokens, ids, count);
}

__global__ void receive_within(ncclDevComm comm, cclMoeHandle handle, ccl::fused::expert_inputs into,
                               ccl::budget budget, ncclResult_t* result) {
  const ncclResult_t outcome = session(ncclCoopCta{}, comm, handle, blockIdx.x).dispatch_receive(into, budget);
  if (blockIdx.x == 0 && threadIdx.x == blockDim.x - 1) *result = outcome;
}

// One session for the whole layer, whose experts' outputs are already there.
__global__ void run_whole(ncclDevComm comm, cclMoeHandle handle, const ccl::bfloat16* tokens, const int32_t* ids,
                          int count, ccl::fused::expert_inputs into, const ccl::bfloat16* outputs, const float* weights,
                          ccl::bfloat16* result, cclMoeHalves_t halves) {
  const session moe(ncclCoopCta{}, comm, handle, blockIdx.x);
  if (moe.dispatch(tokens, ids, count, into, halves) == ncclSuccess) moe.combine(outputs, weights, result, count);
}

void start_whole(const layer& moe, int rank, int threads, cclMoeHalves_t halves = cclMoeSendAndReceive) {
  const cclMoe_t& own = moe.moes[rank];
  const auto rows = [&](const array& of) { return address_of<ccl::bfloat16>(moe.ranks, rank, of); };
  const ccl::fused::expert_inputs into = {rows(moe.rows), nullptr, address_of<int32_t>(moe.ranks, rank, moe.counts)};
  moe.ranks.launch(rank, run_whole, own.handle.blocks, threads, own.devComm, own.handle, rows(moe.tokens),
                   address_of<int32_t>(moe.ranks, rank, moe.ids), moe.tokens_of[rank], into, rows(moe.outputs),
                   address_of<float>(moe.ranks, rank, moe.weights), rows(moe.result), halves);
}

void start_sending(const layer& moe, int rank, int threads, int extra_blocks = 0) {
  const cclMoe_t& own = moe.moes[rank];
  moe.ranks.launch(rank, send_by_hand, own.handle.blocks + extra_blocks, threads, own.devComm, own.handle,
                   address_of<ccl::bfloat16>(moe.ranks, rank, moe.tokens),
                   address_of<int32_t>(moe.ranks, rank, moe.ids), moe.tokens_of[rank]);
}

}  // namespace

TEST_CASE("MoE: every type is exact, with fp8 too, however the tokens are routed", "[fused][wave]") {
  modelled_job ranks({3, 0}, 4 << 20);
  for (const ncclDataType_t type : {ncclFloat16, ncclBfloat16, ncclFloat32}) {
    for (const bool fp8 : {false, true}) {
      CAPTURE(type, fp8);
      layer moe(ranks, config_of(6, 5, 528, 35, type, fp8));
      moe.check({35, 0, 7}, scattered(6, type + 1));
      if (type == ncclBfloat16) {
        moe.check({35, 35, 35}, [](int, int, int) { return 4; });
        moe.check({0, 0, 0}, scattered(6, 1));
        moe.check({2, 1, 3}, [](int, int, int) { return -1; });
        moe.check({33, 32, 31}, [](int, int token, int slot) { return (token + slot) % 6; });
      }
      for (const cclMoe_t& each : moe.moes) REQUIRE_OK(cclMoeDestroy(&each));
      ranks.forget_arrays();
    }
  }
}

TEST_CASE("MoE: it is exact at its limits, on one rank or many, and between teams", "[fused]") {
  for_each_layout({{1, 0}, {8, 0}, kMixed, {2, 1}}, [](layout shape) {
    modelled_job ranks(shape, 4 << 20);
    std::vector<int> sizes(shape.ranks, 9);
    sizes[0] = 12;
    layer(ranks, config_of(1024, 32, 16, 12, ncclFloat16, false, 16)).check(sizes, scattered(1024, 1));
    ranks.forget_arrays();
    std::vector<int> many = sizes;
    many[0] = 70;  // With so many experts, they are routed 32 at a time.
    layer(ranks, config_of(1024, 2, 16, 70, ncclFloat16, false, 16)).check(many, scattered(1024, 1));
    ranks.forget_arrays();
    layer moe(ranks, config_of(8, 3, 656, 12, ncclBfloat16, true));
    for (unsigned seed = 1; seed <= 3; ++seed) moe.check(sizes, scattered(8, seed));
  });
}

TEST_CASE("MoE: a graph follows new routes, and its halves need no peer to be running", "[fused]") {
  for_each_layout({kDirect, kProxy}, [](layout shape) {
    network wire;
    modelled_job ranks(shape);
    layer moe(ranks, config_of(6, 2, 256, 8));
    wire.scramble(1);
    moe.route({8, 3, 5}, scattered(6, 1));
    const graphs recorded(ranks, hipStreamCaptureModeGlobal, [&] { moe.issue(); });
    for (unsigned seed = 2; seed < 5; ++seed) {
      moe.route({8, 3, 5}, scattered(6, seed));
      recorded.launch();
      moe.expect();
      ranks.verify();
    }

    moe.route({1, 8, 0}, scattered(6, 5));
    for (const auto call : {&layer::dispatch, &layer::dispatch, &layer::combine}) {
      for (const cclMoeHalves_t half : {cclMoeSend, cclMoeReceive}) {
        for (int rank = 0; rank < ranks.size(); ++rank) {
          REQUIRE_OK((moe.*call)(rank, half));
          ranks.sync(rank);
        }
      }
    }
    moe.expect();
    ranks.verify();
  });
}

namespace {

/// Each block then has more rows than it looks up at once, and enough to lend them.
constexpr int kManyTokens = 150;
cclMoeConfig_t config_that_lends() { return config_of(12, 4, kOnCpu ? 192 : 4096, kManyTokens); }

}  // namespace

TEST_CASE("MoE: ranks that lend their outputs, from any window, work with ranks that copy", "[fused]") {
  const auto apart = [](int rank) {
    return spot{rank == 0 ? area::window : rank == 1 ? area::other_window : area::plain};
  };
  modelled_job ranks({3, 0}, kOnCpu ? 4 << 20 : 40 << 20);
  for (const placer& where : {placer(in_window), placer(apart)}) {
    layer moe(ranks, config_that_lends(), where);
    moe.route({kManyTokens, kManyTokens, 7}, scattered(12, 1));
    for (int rank = 0; rank < 3; ++rank) REQUIRE_OK(moe.dispatch(rank));
    REQUIRE_OK(moe.combine(2, cclMoeSend));
    moe.expect();
    for (const int rank : {0, 1}) {
      REQUIRE_OK(moe.combine(rank));
      ranks.spoil(rank, moe.outputs, moe.output_bytes());  // It must wait for the rank that reads late.
    }
    ranks.delay(2, ranks.stream(2), 20000);
    REQUIRE_OK(moe.combine(2, cclMoeReceive));
    ranks.verify();
    ranks.forget_arrays();
  }
}

TEST_CASE("MoE: outputs that return in parts are exact, beside ranks that lend or take halves", "[fused][wave]") {
  modelled_job ranks({3, 0}, kOnCpu ? 4 << 20 : 48 << 20);
  const auto in_parts = [](layer& moe) {
    for (cclMoe_t& each : moe.moes) each.handle.leastPartedBytes = 1;
  };
  {
    // Rank 2 gets more entries than it picks from at once, and has fewer tokens than there are parts.
    layer moe(ranks, config_of(12, 10, kOnCpu ? 176 : 2032, 400, ncclBfloat16), in_plain);
    in_parts(moe);
    moe.check({400, 37, 3}, [random = scattered(12, 1)](int rank, int token, int slot) {
      return slot < 4 ? 8 + slot : random(rank, token, slot);
    });
    ranks.forget_arrays();
  }
  layer moe(ranks, config_that_lends(), [](int rank) { return spot{rank == 1 ? area::window : area::plain}; });
  in_parts(moe);
  moe.route({kManyTokens, kManyTokens, 0}, scattered(12, 2));
  for (int rank = 0; rank < 3; ++rank) REQUIRE_OK(moe.dispatch(rank));
  for (const int rank : {0, 1}) REQUIRE_OK(moe.combine(rank));
  for (const cclMoeHalves_t half : {cclMoeSend, cclMoeReceive}) REQUIRE_OK(moe.combine(2, half));
  moe.expect();
  ranks.verify();

  moe.route({kManyTokens, 1, kManyTokens - 1}, scattered(12, 3));
  for (int rank = 0; rank < 3; ++rank) start_whole(moe, rank, 32 * (rank + 2));
  moe.expect();
  ranks.verify();
}

TEST_CASE("MoE: a masked slot's weight is not used", "[fused]") {
  modelled_job ranks({2, 0});
  layer moe(ranks, config_of(4, 2, 64, 2));
  for (int rank = 0; rank < 2; ++rank) set(ranks, rank, moe.weights, ncclFloat32, 1, NAN);
  moe.check({2, 1}, [](int, int, int slot) { return slot == 1 ? -1 : 3; });
}

TEST_CASE("MoE: a rank that has lent its outputs names the one that does not receive", "[fused]") {
  modelled_job ranks({2, 0}, kOnCpu ? 4 << 20 : 40 << 20, {{"CCL_TIMEOUT_MS", "2000"}});
  layer moe(ranks, config_that_lends());
  moe.route({kManyTokens, kManyTokens}, scattered(12, 1));
  for (int rank = 0; rank < 2; ++rank) REQUIRE_OK(moe.dispatch(rank));
  REQUIRE_OK(moe.combine(1, cclMoeSend));
  REQUIRE_OK(moe.combine(0));
  require_stopped(ranks, 0, ncclTimeout,
                  "on rank 0, MoE combine waited for CCL_TIMEOUT_MS in vain for rank 1 to receive");
}

TEST_CASE("MoE: a kernel's receive times out, names the late rank, and succeeds later", "[fused][wave]") {
  for_each_layout({{2, 0}, {2, 1}}, [](layout shape) {
    modelled_job ranks(shape);
    layer moe(ranks, config_of(4, 2, 400, 40, ncclBfloat16, true));
    moe.route({40, 3}, scattered(4, 1));
    ncclResult_t* result = ranks.make_shared<ncclResult_t>(1);
    const auto receive = [&](int rank, ccl::budget budget) {
      const cclMoe_t& own = moe.moes[rank];
      const ccl::fused::expert_inputs into = {ranks.address(rank, moe.rows), address_of<float>(ranks, rank, moe.scales),
                                              address_of<int32_t>(ranks, rank, moe.counts)};
      ranks.launch(rank, receive_within, own.handle.blocks, 64, own.devComm, own.handle, into, budget, result);
      ranks.sync(rank);
      return *result;
    };
    start_sending(moe, 0, 96);
    REQUIRE(receive(0, ccl::milliseconds(1)) == ncclTimeout);
    cclFailure_t record;
    REQUIRE_OK(cclDevCommLastFailure(ranks.comm(0), &moe.moes[0].devComm, &record));
    char text[100];
    REQUIRE(std::strstr(cclFailureDescribe(&record, text, sizeof text), "timed out in round 1, waiting for rank 1"));
    start_sending(moe, 1, 32);
    for (const int rank : {0, 1}) REQUIRE(receive(rank, ccl::seconds(60)) == ncclSuccess);
    moe.expect(false);
    ranks.verify();
  });
}

TEST_CASE("MoE: an expert's capacity may be met, and exceeding it names the expert and writes no row", "[fused]") {
  modelled_job ranks({2, 0});
  layer moe(ranks, config_of(4, 1, 256, 8, ncclBfloat16, false, 5));
  moe.check({3, 2}, [](int, int, int) { return 3; });
  moe.route({3, 3}, [](int, int, int) { return 3; });
  for (int rank = 0; rank < 2; ++rank) REQUIRE_OK(moe.dispatch(rank));
  require_stopped(ranks, 1, ncclInvalidArgument,
                  "on rank 1, MoE dispatch found that expert 3 has 6 tokens, but a capacity of 5");
  moe.expect_no_rows(1);
  ranks.compare();
}

TEST_CASE("MoE: a combine behind a dispatch that overflowed by far sends nothing", "[fused]") {
  for_each_layout({{2, 0}, {2, 1}}, [](layout shape) {
    modelled_job ranks(shape);
    layer moe(ranks, config_of(2, 1, 256, 200, ncclBfloat16, false, 1), in_plain);
    moe.check({1, 0}, [](int, int, int) { return 1; });
    moe.route({200, 200}, [](int, int, int) { return 1; });
    ranks.hold(1);
    moe.issue();
    ranks.release();
    require_stopped(ranks, 1, ncclInvalidArgument, "expert 1 has 400 tokens, but a capacity of 1");

    const cclMoe_t& own = moe.moes[1];
    for (int index = 0; index < own.handle.blocks; ++index) {
      const char* notes = own.devComm.ccl.resources + ncclGetResourceBufferOffset(own.handle.exchange.bufHandle) +
                          own.handle.notesAt + index * own.handle.notesBytes;
      REQUIRE(ranks.read<cclMoeNotes>(1, notes, 1)[0].entries <= 1);  // The room for origins.
    }
    moe.expect_no_rows(1);
    ranks.compare();
  });
}

TEST_CASE("MoE: an expert that does not exist is named, and no row is written", "[fused]") {
  for (const int32_t id : {4, -2, INT32_MIN}) {
    modelled_job ranks({2, 0});
    layer moe(ranks, config_of(4, 2, 256, 40));
    moe.route({2, 40}, [&](int rank, int token, int slot) { return rank == 1 && token == 35 && slot == 1 ? id : 0; });
    for (int rank = 0; rank < 2; ++rank) REQUIRE_OK(moe.dispatch(rank));
    require_stopped(ranks, 1, ncclInvalidArgument,
                    "on rank 1, MoE dispatch found expert " + std::to_string(id) + " in slot 1 of token 35");
    for (int rank = 0; rank < 2; ++rank) moe.expect_no_rows(rank);
    ranks.compare();
  }
}

TEST_CASE("MoE: calls that are out of turn, differ or are missing stop the communicator with the reason", "[fused]") {
  const auto stops = [](ncclResult_t error, const char* words, const std::function<void(layer&)>& misuse) {
    modelled_job ranks({2, 0}, 1 << 20, {{"CCL_TIMEOUT_MS", error == ncclTimeout ? "2000" : "60000"}});
    layer moe(ranks, config_of(4, 2, 64, 4));
    moe.check({2, 2}, scattered(4, 1));
    misuse(moe);
    require_stopped(ranks, 0, error, words);
  };
  stops(ncclInvalidUsage, "MoE dispatch was to be received, but had not been sent",
        [](layer& moe) { REQUIRE_OK(moe.dispatch(0, cclMoeReceive)); });
  stops(ncclInvalidUsage, "MoE combine began before the round before it had been received", [](layer& moe) {
    REQUIRE_OK(moe.dispatch(0, cclMoeSend));
    REQUIRE_OK(moe.combine(0, cclMoeSend));
  });
  stops(ncclInvalidUsage, "on rank 0, MoE dispatch found that rank 1 had sent for another call", [](layer& moe) {
    REQUIRE_OK(moe.combine(1, cclMoeSend));
    moe.ranks.sync(1);  // The two calls write the same bytes, which nobody reads.
    REQUIRE_OK(moe.dispatch(0));
  });
  stops(ncclInvalidArgument, "MoE combine has 3 tokens, but the dispatch before it had 2", [](layer& moe) {
    moe.tokens_of[0] = 3;
    REQUIRE_OK(moe.combine(0));
  });
  stops(ncclInvalidArgument, "MoE dispatch has 5 tokens, but must have from 0 to maxTokens, 4", [](layer& moe) {
    moe.tokens_of[0] = 5;
    start_sending(moe, 0, 32);
  });
  stops(ncclInvalidArgument, "an MoE block has index 1 and 32 threads",
        [](layer& moe) { start_sending(moe, 0, 32, 1); });
  stops(ncclInvalidArgument, "an MoE call has the halves 0",
        [](layer& moe) { start_whole(moe, 0, 32, cclMoeHalves_t{}); });
  stops(ncclInvalidArgument, "an MoE block has index 0 and 32 threads, but needs one below 0", [](layer& moe) {
    moe.moes[0].handle = {};
    start_sending(moe, 0, 32, 1);
  });
  stops(ncclTimeout, "on rank 0, MoE dispatch waited 2000 ms (CCL_TIMEOUT_MS) in vain for rank 1",
        [](layer& moe) { REQUIRE_OK(moe.dispatch(0)); });
}

TEST_CASE("MoE: a bad config is named on every rank, and a bad argument leaves the layer usable", "[fused]") {
  modelled_job ranks({2, 0});
  const cclMoeConfig_t good = config_of(4, 2, 128, 4, ncclBfloat16, true);
  const std::pair<cclMoeConfig_t, const char*> bad[] = {
      {config_of(5, 2, 128, 4), "experts is 5, but must be a multiple of 2"},
      {config_of(1026, 2, 128, 4), "experts is 1026, but must be from 1 to 1024"},
      {config_of(4, 33, 128, 4), "topK is 33"},
      {config_of(4, 2, 120, 4), "hidden is 120, but must be a multiple of 16"},
      {config_of(4, 2, 128, 0), "maxTokens is 0"},
      {config_of(4, 2, 128, 4, ncclInt32), "the type is int32"},
      {config_of(4, 2, 128, 4, ncclBfloat16, false, -1), "capacity is -1"},
      {{}, "start from CCL_MOE_CONFIG_INITIALIZER"}};
  for (const auto& [config, words] : bad) {
    cclMoe_t moes[2];
    ncclGroupStart();
    cclMoeCreate(ranks.comm(0), &good, &moes[0]);
    cclMoeCreate(ranks.comm(1), &config, &moes[1]);
    CHECK(ncclGroupEnd() == ncclInvalidArgument);
    CHECK(last_error_has(words));
    CHECK(cclMoeDestroy(&moes[0]) == ncclInvalidArgument);
  }

  layer moe(ranks, good);
  moe.route({2, 4}, scattered(4, 1));
  const auto refused = [&](const char* words, const std::function<ncclResult_t(layer&)>& call) {
    layer spoilt = moe;
    CHECK(call(spoilt) == ncclInvalidArgument);
    CHECK(last_error_has(words));
  };
  refused("count is 5, but must be from 0 to maxTokens, 4", [](layer& l) { return l.tokens_of[0] = 5, l.dispatch(0); });
  refused("count is -1", [](layer& l) { return l.tokens_of[0] = -1, l.combine(0); });
  refused("halves is 0", [](layer& l) { return l.dispatch(0, cclMoeHalves_t{}); });
  refused("is not aligned to 16 bytes", [](layer& l) { return l.tokens[0].offset += 2, l.dispatch(0); });
  refused("and `rows`, at", [](layer& l) { return l.rows = l.tokens, l.dispatch(0); });
  refused("and `result`, at", [](layer& l) { return l.result = l.outputs, l.combine(0); });
  refused("`moe` is NULL",
          [](layer&) { return cclMoeCombine(nullptr, nullptr, nullptr, 0, nullptr, cclMoeSend, nullptr); });
  moe.check({2, 4}, scattered(4, 1));
  REQUIRE_OK(cclMoeDestroy(&moe.moes[0]));
  refused("was destroyed", [](layer& l) { return l.dispatch(0); });
}
