// cclMoeDispatch and cclMoeCombine, beside a pack kernel, grouped sends and receives, and an unpack kernel.
//
// That sequence gets its tables and counts from the host for free. It too sends a token once to each rank.
#include <algorithm>
#include <deque>
#include <numeric>
#include <random>
#include <utility>

#include "fused.hpp"
#include "fused_data.hpp"

#ifndef BENCH_NCCL
#include <ccl_host/fused.h>
#endif

namespace bench {
namespace {

constexpr int kTopK = 8, kThreads = 256;

struct shape {
  int ranks, experts, hidden, tokens;
  /// Whether the experts' rows lie in a window.
  bool on_windows;

  [[nodiscard]] int local_experts() const { return experts / ranks; }
  [[nodiscard]] int capacity() const { return ranks * tokens; }
  [[nodiscard]] size_t packed_elements() const { return static_cast<size_t>(experts) * tokens * hidden; }
  [[nodiscard]] size_t row_bytes() const { return hidden * sizeof(element); }
};

struct move {
  int from, to;
  float factor = 1;
};

/// One rank's tables. A token's `seed` numbers it among all ranks'.
struct routes {
  std::vector<int32_t> ids;
  /// Rows to and from each rank: tokens in a dispatch, and slots in a combine.
  std::vector<int> tokens_to, tokens_from, slots_to, slots_from;
  /// From tokens into what is sent; from what has come into packed rows; and from those into what is sent back.
  std::vector<move> pack, unpack, pack_back;
  /// From a token's seed to a packed row, as it comes and as its expert leaves it; and to its result.
  std::vector<move> expected, outputs, results;
  std::vector<float> weights;
  std::vector<int32_t> counts;
  /// For each slot, its row in what comes back.
  std::vector<int> returns;
};

// These differ, so that a row in the wrong slot shows. All products and sums are exact in fp32.
float gain_of(int expert) { return static_cast<float>(expert % 16 + 1); }
float weight_of(int slot) { return static_cast<float>(slot % kTopK + 1) / 64; }

std::vector<routes> route(const shape& s) {
  std::vector<routes> all(s.ranks);
  std::minstd_rand random(1);  // NOLINT(cert-msc32-c, cert-msc51-cpp): both libraries get the same routes.
  std::vector<int32_t> experts(s.experts), counts(s.experts);
  std::iota(experts.begin(), experts.end(), 0);
  int seed = 0;
  for (routes& own : all) {
    for (int token = 0; token < s.tokens; ++token) {
      std::shuffle(experts.begin(), experts.end(), random);
      own.ids.insert(own.ids.end(), experts.begin(), experts.begin() + kTopK);
    }
    own.tokens_to = own.tokens_from = own.slots_to = own.slots_from = std::vector<int>(s.ranks);
    own.returns.resize(own.ids.size());
    for (int token = 0; token < s.tokens; ++token) own.results.push_back({seed++, token, 0});
    for (int slot = 0; slot < s.tokens * kTopK; ++slot) {
      own.weights.push_back(weight_of(slot));
      own.results[slot / kTopK].factor += weight_of(slot) * gain_of(own.ids[slot]);
    }
  }
  std::vector<int> arrived(s.ranks);
  for (int from = 0; from < s.ranks; ++from) {
    routes& source = all[from];
    for (int to = 0, returned = 0; to < s.ranks; ++to) {
      routes& target = all[to];
      for (int slot = 0, last_token = -1; slot < s.tokens * kTopK; ++slot) {
        const int id = source.ids[slot], token = slot / kTopK;
        if (id / s.local_experts() != to) continue;
        if (std::exchange(last_token, token) != token) {
          source.pack.push_back({token, static_cast<int>(source.pack.size())});
          target.tokens_from[from] = ++source.tokens_to[to];
          ++arrived[to];
        }
        const int row = id % s.local_experts() * s.capacity() + counts[id]++;
        target.unpack.push_back({arrived[to] - 1, row});
        target.expected.push_back({from * s.tokens + token, row});
        target.outputs.push_back({from * s.tokens + token, row, gain_of(id)});
        target.pack_back.push_back({row, static_cast<int>(target.pack_back.size())});
        source.slots_from[to] = ++target.slots_to[from];
        source.returns[slot] = returned++;
      }
    }
  }
  for (int rank = 0; rank < s.ranks; ++rank) {
    const auto first = counts.begin() + ptrdiff_t{rank} * s.local_experts();
    all[rank].counts.assign(first, first + s.local_experts());
  }
  return all;
}

// A block for each move, and each kThreads vectors of its row.
__global__ void move_rows(const move* moves, const uint4* from, uint4* to, size_t vectors) {
  const size_t i = blockIdx.y * kThreads + threadIdx.x;
  if (i < vectors) to[moves[blockIdx.x].to * vectors + i] = from[moves[blockIdx.x].from * vectors + i];
}

__global__ void weigh(const int* returns, const float* weights, const uint4* rows, uint4* result, size_t vectors) {
  const size_t i = blockIdx.y * kThreads + threadIdx.x;
  if (i >= vectors) return;
  eight total = {};
  for (int k = 0; k < kTopK; ++k) {
    const eight row = widen(rows[returns[blockIdx.x * kTopK + k] * vectors + i]);
    for (int j = 0; j < kPerVector; ++j) total.at[j] += weights[blockIdx.x * kTopK + k] * row.at[j];
  }
  result[blockIdx.x * vectors + i] = narrow(total);
}

/// Sets each row `to` to `sign` times its factor times the token of seed `from`; or, with `errors`, compares it.
__global__ void visit_rows(const move* moves, size_t count, element* rows, size_t hidden, float sign,
                           unsigned* errors) {
  sweep(count * hidden, [&](size_t i) {
    const move row = moves[i / hidden];
    const element expected = narrow(sign * row.factor * value_of(row.from, i % hidden));
    element& found = rows[row.to * hidden + i % hidden];
    if (errors == nullptr) found = expected;
    if (found != expected) atomicAdd(errors, 1U);
  });
}

__global__ void compare_counts(const int32_t* found, const int32_t* expected, size_t count, unsigned* errors) {
  sweep(count, [&](size_t i) {
    if (found[i] != expected[i]) atomicAdd(errors, 1U);
  });
}

std::vector<move> own_tokens(const shape& s, int rank) {
  std::vector<move> moves(s.tokens);
  for (int token = 0; token < s.tokens; ++token) moves[token] = {rank * s.tokens + token, token};
  return moves;
}

struct table : device_array<move> {
  size_t size;
  explicit table(const std::vector<move>& moves) : device_array(moves), size(moves.size()) {}
};

/// A rank's side of the layer.
class side {
 public:
  side(const rank& self, const shape& s, const routes& own)
      : self_(self),
        shape_(s),
        own_(own),
        tokens_of_(own_tokens(s, self.index)),
        pack_(own.pack),
        unpack_(own.unpack),
        pack_back_(own.pack_back),
        expected_(own.expected),
        outputs_(own.outputs),
        results_(own.results),
        ids_(own.ids),
        returns_(own.returns),
        counts_(std::vector<int32_t>(s.local_experts(), -1)),
        expected_counts_(own.counts),
        weights_(own.weights),
        tokens_(static_cast<size_t>(s.tokens) * s.hidden),
        result_(static_cast<size_t>(s.tokens) * s.hidden),
        plain_rows_(s.on_windows ? 0 : s.packed_elements()),
        rows_(s.on_windows ? buffer_of<element>(self, 2) : plain_rows_.get()) {}

  void prepare(bool combines) const {
    visit(tokens_of_, tokens_.get(), 1, nullptr);
    visit(outputs_, rows_, combines ? 1 : -1, nullptr);
    visit(tokens_of_, result_.get(), -1, nullptr);
  }

  void check(bool combines) const {
    visit(combines ? results_ : expected_, combines ? result_.get() : rows_, 1, self_.errors);
  }

  /// Only the fused dispatch gives them.
  void check_counts() const {
    hipLaunchKernelGGL(compare_counts, dim3(1), dim3(kSweepThreads), 0, self_.stream, counts_.get(),
                       expected_counts_.get(), own_.counts.size(), self_.errors);
  }

  /// Without `trades`, it launches the kernels alone.
  void run_unfused(bool combines, bool trades) const {
    auto* outgoing = buffer_of<uint4>(self_, 0);
    auto* incoming = buffer_of<uint4>(self_, 1);
    shift(combines ? pack_back_ : pack_, vectors_of(combines ? rows_ : tokens_.get()), outgoing);
    if (trades) trade(combines ? own_.slots_to : own_.tokens_to, combines ? own_.slots_from : own_.tokens_from);
    if (!combines) return shift(unpack_, incoming, vectors_of(rows_));
    hipLaunchKernelGGL(weigh, grid_for(shape_.tokens), dim3(kThreads), 0, self_.stream, returns_.get(), weights_.get(),
                       incoming, vectors_of(result_.get()), vectors());
  }

#ifndef BENCH_NCCL
  void run_fused(const cclMoe_t& moe, bool combines) const {
    BENCH_CHECK(combines ? cclMoeCombine(&moe, rows_, weights_.get(), shape_.tokens, result_.get(),
                                         cclMoeSendAndReceive, self_.stream)
                         : cclMoeDispatch(&moe, tokens_.get(), ids_.get(), shape_.tokens, rows_, nullptr, counts_.get(),
                                          cclMoeSendAndReceive, self_.stream));
  }
#endif

 private:
  static uint4* vectors_of(element* array) { return reinterpret_cast<uint4*>(array); }
  [[nodiscard]] size_t vectors() const { return shape_.hidden / kPerVector; }
  [[nodiscard]] dim3 grid_for(size_t rows) const { return dim3(rows, (vectors() + kThreads - 1) / kThreads); }

  void visit(const table& rows, element* of, float sign, unsigned* errors) const {
    hipLaunchKernelGGL(visit_rows, dim3(kSweepBlocks), dim3(kSweepThreads), 0, self_.stream, rows.get(), rows.size, of,
                       shape_.hidden, sign, errors);
  }

  void shift(const table& moves, const uint4* from, uint4* to) const {
    if (moves.size == 0) return;
    hipLaunchKernelGGL(move_rows, grid_for(moves.size), dim3(kThreads), 0, self_.stream, moves.get(), from, to,
                       vectors());
  }

  void trade(const std::vector<int>& rows_to, const std::vector<int>& rows_from) const {
    const char* outgoing = buffer_of<char>(self_, 0);
    char* incoming = buffer_of<char>(self_, 1);
    BENCH_CHECK(ncclGroupStart());
    for (int peer = 0; peer < shape_.ranks; ++peer) {
      const size_t sent = rows_to[peer] * shape_.row_bytes(), received = rows_from[peer] * shape_.row_bytes();
      if (sent > 0) BENCH_CHECK(ncclSend(outgoing, sent, ncclInt8, peer, self_.comm, self_.stream));
      if (received > 0) BENCH_CHECK(ncclRecv(incoming, received, ncclInt8, peer, self_.comm, self_.stream));
      outgoing += sent;
      incoming += received;
    }
    BENCH_CHECK(ncclGroupEnd());
  }

  const rank& self_;
  const shape shape_;
  const routes& own_;
  const table tokens_of_, pack_, unpack_, pack_back_, expected_, outputs_, results_;
  const device_array<int32_t> ids_, returns_, counts_, expected_counts_;
  const device_array<float> weights_;
  const device_array<element> tokens_, result_, plain_rows_;
  element* const rows_;
};

cell measure(const ranks& job, const shape& s, bool combines, const options& chosen) {
  const std::vector<routes> all = route(s);
  std::deque<side> sides;
  job.each([&](const rank& self) { sides.emplace_back(self, s, all[self.index]).run_unfused(combines, false); });
  const size_t bytes = static_cast<size_t>(s.tokens) * kTopK * s.row_bytes();
  const trial call = {"MoE", calls_for(bytes, chosen), [&](const rank& self) { sides[self.index].prepare(combines); },
                      [&](const rank& self) { sides[self.index].check(combines); }};
  const timing unfused =
      call.time(job, chosen, [&](const rank& self) { sides[self.index].run_unfused(combines, true); });
  cell result = {"", unfused, unfused, 0};
#ifndef BENCH_NCCL
  cclMoeConfig_t config = CCL_MOE_CONFIG_INITIALIZER;
  config.experts = s.experts;
  config.topK = kTopK;
  config.hidden = s.hidden;
  config.maxTokens = s.tokens;
  std::vector<cclMoe_t> moes(job.size());
  job.at_once([&](const rank& self) { BENCH_CHECK(cclMoeCreate(self.comm, &config, &moes[self.index])); });
  job.each([&](const rank& self) { sides[self.index].run_fused(moes[self.index], false); });
  job.synchronize();
  result.time =
      call.time(job, chosen, [&](const rank& self) { sides[self.index].run_fused(moes[self.index], combines); });
  job.each([&](const rank& self) { sides[self.index].check_counts(); });
  job.expect_no_errors("MoE's counts");
  for (const cclMoe_t& moe : moes) BENCH_CHECK(cclMoeDestroy(&moe));
  const int sharers = (job.size() + device_count() - 1) / device_count();
  result.figures = {{"us for a copy", time_memcpy(2 * bytes * sharers, call.calls, chosen.samples).median}};
#endif
  return result;
}

}  // namespace

void plan_moe(std::vector<fused_plan>& plans, int ranks, const options& chosen) {
  struct call {
    const char* name;
    bool combines, on_windows;
  };
  for (const call each :
       {call{"dispatch", false, false}, {"combine, windows", true, true}, {"combine, plain", true, false}}) {
    for (const int tokens : {1, 16, 128}) {
      if (chosen.quick && tokens > 16) continue;
      const shape s = {ranks, 256, chosen.quick ? 256 : 7168, chosen.quick && tokens > 1 ? 3 : tokens, each.on_windows};
      const std::string name = std::to_string(ranks) + " ranks, " + each.name + ", tokens " + std::to_string(s.tokens);
      plans.push_back({name, ranks,
                       std::max(s.row_bytes() * s.capacity() * kTopK, s.packed_elements() * sizeof(element)),
                       [=](const bench::ranks& job) { return measure(job, s, each.combines, chosen); }});
    }
  }
}

}  // namespace bench
