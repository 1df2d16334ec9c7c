// Runs lists of device collectives, and compares every byte of the windows with what a scalar model leaves there.
//
// A kernel takes long to compile, so each serves many calls: kind, algorithm, shape and arrays are its arguments.
#pragma once

#include "device/gin.hpp"
#include "device/numeric_reference.hpp"

namespace test::collective {

using ccl::dda::algorithm;
using ccl::dda::range;
using ccl::dda::shape;

constexpr int kBlocks = 2;
constexpr int kThreads = 96;
constexpr size_t kWindowBytes = 4 * kMiB;
/// A workspace in which a few hundred elements take several rounds.
constexpr size_t kTiny = 1;
/// With a multiple of this count, starts, strides and the blocks' shares are whole words, as the quickest path needs.
constexpr size_t kEven = 80;

constexpr cclKind_t kKinds[] = {cclAllReduceKind, cclReduceKind, cclReduceScatterKind, cclBroadcastKind,
                                cclAllGatherKind, cclGatherKind, cclScatterKind,       cclAllToAllKind};

inline const std::vector<algorithm> kForced = {algorithm::one_shot, algorithm::two_shot, algorithm::direct};

__host__ __device__ inline bool reduces(cclKind_t kind) { return kind <= cclReduceScatterKind; }
__host__ __device__ inline bool scatters(cclKind_t kind) {
  return kind == cclReduceScatterKind || kind == cclScatterKind || kind == cclAllToAllKind;
}
__host__ __device__ inline bool gathers(cclKind_t kind) {
  return kind == cclAllGatherKind || kind == cclGatherKind || kind == cclAllToAllKind;
}
inline bool only_root_sends(cclKind_t kind) { return kind == cclBroadcastKind || kind == cclScatterKind; }
inline bool only_root_receives(cclKind_t kind) { return kind == cclReduceKind || kind == cclGatherKind; }

/// What a block's threads got: a word for each result, and for each answer of `is_open`.
struct findings {
  uint32_t got[ncclNumResults];
  uint32_t open[2];
};

/// One rank's part in one call.
struct task {
  ncclDevComm comm;
  cclWorkspaceHandle workspace;
  shape whole = {cclAllReduceKind, 0};
  algorithm choice;
  ncclSymPtr<char> src, dst;
  /// How often a callable source ran for each element, and an epilogue.
  uint32_t* loads;
  uint32_t* stores;
  bool inputs_predate_launch;
  /// Only the blocks whose call is open take part.
  bool resumes;
  ccl::budget budget = kAmple;
  uint32_t seed;
  /// One for each block. If null, the kernel does nothing.
  findings* found;
};

/// Inverts the bytes of an array's elements, in each of its `blocks`. The last threads take the first bytes.
__host__ __device__ inline void invert(char* array, size_t element, const shape& call, int blocks, int thread = 0,
                                       int threads = 1) {
  for (int block = 0; block < blocks && array != nullptr; ++block) {
    char* first = array + (block * call.stride + call.elements.begin) * element;
    for (size_t i = threads - 1 - thread; i < call.elements.size() * element; i += threads) first[i] = ~first[i];
  }
}

/// The first coop of each block makes the call on its share. It writes its input just before, and both arrays just
/// after, with no barrier but the call's own.
template <class Form>
__global__ __launch_bounds__(kThreads) void perform(task self) {
  using coops = typename Form::coops;
  constexpr size_t kIn = sizeof(typename Form::in), kOut = sizeof(typename Form::out);
  if (self.found == nullptr || coops::number() != 0) return;
  auto coop = coops::coop();
  typename Form::session session{self.comm, self.workspace, blockIdx.x, self.choice};
  session.inputs_predate_launch = self.inputs_predate_launch;
  if (self.resumes && !session.is_open()) return;

  shape call = self.whole;
  call.elements = ccl::dda::share(call.elements, blockIdx.x, gridDim.x, 5);
  const int sources = scatters(call.kind) ? self.workspace.team.nRanks : 1;
  const int targets = gathers(call.kind) ? self.workspace.team.nRanks : 1;
  dawdle(self.seed * 8 + blockIdx.x * 4 + threadIdx.x / 32);
  if (!self.resumes && !self.inputs_predate_launch) {
    invert(self.src.localPtr(), kIn, call, sources, coop.thread_rank(), coop.size());
  }

  const ncclResult_t result = Form::call(coop, session, call, self);
  ccl::arch::store_relaxed(&self.found[blockIdx.x].got[result], 1U);
  ccl::arch::store_relaxed(&self.found[blockIdx.x].open[session.is_open()], 1U);
  if (result != ncclSuccess) return;
  invert(self.dst.localPtr(), kOut, call, targets, coop.thread_rank(), coop.size());
  coop.sync();
  invert(self.src.localPtr(), kIn, call, sources, coop.thread_rank(), coop.size());
}

/// A form says how a kernel makes its call, and what that gives. Each derives from this one, and adds `call`.
template <class In, class Out = In>
struct usual_form {
  using in = In;
  using out = Out;
  using coops = blocks;
  using session = ccl::dda::session;
  static constexpr bool kReduces = true, kMoves = true, kCountsLoads = false, kCountsStores = false;

  /// What is stored at `index`, given the sum of `count` values.
  template <class Wide>
  static Wide finish(size_t /*index*/, Wide sum, int /*count*/) {
    return sum;
  }
};

/// The call with a sum, or with no op, as its kind needs.
template <class Coop, class Session, class Src, class Dst, class... Epilogue>
__device__ ncclResult_t sum_or_move(Coop coop, const Session& session, const shape& call, Src src, Dst dst,
                                    Epilogue... epilogue) {
  if (reduces(call.kind)) return ccl::dda::collect(coop, session, call, src, dst, ccl::sum{}, epilogue...);
  return ccl::dda::collect(coop, session, call, src, dst, ccl::dda::no_op{}, epilogue...);
}

/// A form with its types erased. Elements travel as their bits.
struct form {
  void (*kernel)(task);
  size_t in, out;
  bool reduces, moves, counts_loads, counts_stores;
  uint64_t (*input)(uint64_t noise);
  uint64_t (*output)(size_t index, const std::vector<uint64_t>& inputs);
};

/// Floats have random signs and mantissas, and exponents that differ enough for the order of a sum to show.
template <class T>
uint64_t input_from(uint64_t noise) {
  if constexpr (std::is_integral_v<T>) {
    return bits_of(static_cast<T>(noise >> 8));
  } else {
    const double value = std::ldexp(static_cast<double>(static_cast<int64_t>(noise)), (noise >> 20) % 12 - 68);
    return bits_of(round_to<T>(value));
  }
}

template <class Form>
form form_of() {
  using in = typename Form::in;
  const auto output = [](size_t index, const std::vector<uint64_t>& inputs) {
    auto sum = widen(from_bits<in>(inputs[0]));
    for (size_t i = 1; i < inputs.size(); ++i) sum += widen(from_bits<in>(inputs[i]));
    return bits_of(round_to<typename Form::out>(Form::finish(index, sum, static_cast<int>(inputs.size()))));
  };
  return {perform<Form>,       sizeof(in),     sizeof(typename Form::out),
          Form::kReduces,      Form::kMoves,   Form::kCountsLoads,
          Form::kCountsStores, input_from<in>, output};
}

/// Sums and moves of floats in windows, by blocks, within an LSA team and with no budget.
form plain_floats();

/// The same through GIN, and with the task's budget.
form timed_gin_floats();

enum class placement {
  alike,
  /// The same, with `inputs_predate_launch`.
  ready,
  /// At other offsets and alignments on each rank, and null where an array is not used.
  shifted,
  /// Odd ranks have each array in the other window.
  swapped,
  /// Rank 1 names no window.
  one_plain,
  /// No rank does.
  plain,
  in_place
};

struct call {
  cclKind_t kind;
  algorithm choice;
  size_t count;
  placement place = placement::alike;
  /// Taken modulo the size of the team.
  int root = 1;
  /// How many elements lie before the first; or how many runs of 8, if the count is a multiple of kEven.
  size_t begin = 0;
};

/// Every kind that `how` can run, in each of the algorithms, sizes and placements, with roots and starts that vary.
std::vector<call> every_call(const form& how, const std::vector<algorithm>& algorithms,
                             std::initializer_list<size_t> counts, std::initializer_list<placement> places);

using team_of = ncclTeam (*)(ncclComm_t);

class ranks {
 public:
  /// With a workspace of the default size for the world.
  explicit ranks(layout shape);

  /// Replaces the devComms and their workspaces.
  void use_workspace(size_t bytes, team_of team = ncclTeamWorld);

  /// Gives each call arrays of its own, and fills them.
  void prepare(const form& how, const std::vector<call>& calls);

  /// Launches a kernel for each prepared call.
  void start(int rank, ccl::budget budget = kAmple, bool resumes = false);

  /// Waits for the rank. Requires that a block's threads all got one result, and gives the worst of the blocks'.
  ncclResult_t result(int rank);

  /// Requires that the windows hold what the prepared calls should leave.
  void verify();

  /// All of the above. Rank `late` starts when the others have been at work for a while.
  void check(const form& how, const std::vector<call>& calls, int late = -1);

  /// An index's state, in device memory.
  cclWorkspaceState* state(int rank, int index) const;

  gin_job job;
  std::vector<cclWorkspaceHandle> workspaces;
  /// What `start` launches, by rank. A test may change them.
  std::vector<std::vector<task>> tasks;

 private:
  struct arrays;
  arrays place(const call& planned, const shape& whole, int rank) const;
  void model(const shape& whole, const std::vector<arrays>& all, int rank);
  void transfer(bool to_device);

  form form_ = {};
  std::vector<call> calls_;
  /// Where each call's part of the windows ends.
  std::vector<size_t> ends_;
  /// By rank, both windows one after the other: on their way to or from the device, and as they should end up.
  std::vector<char*> images_;
  std::vector<std::vector<char>> expected_;
  findings* found_;
  uint32_t salt_ = 0;
};

}  // namespace test::collective
