// dda::reduce and dda::copy against a scalar reference, over seeded random shapes. All arrays lie in one arena of
// random bytes, and all of it is compared: so outputs start poisoned, and have guards on both sides.
#include <algorithm>
#include <random>

#include "device/numeric_reference.hpp"
#include "support/job.hpp"

/// A coop that ccl knows nothing about: the whole grid, numbered backwards.
struct backwards_grid {
  __device__ int size() const { return static_cast<int>(gridDim.x * blockDim.x); }
  __device__ int num_threads() const { return size(); }
  __device__ int thread_rank() const { return size() - 1 - static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x); }
  __device__ void sync() const {}
};

namespace {

constexpr int kTrials = 150;
constexpr int kMostArrays = 64;
constexpr size_t kArenaBytes = 4 << 20;

struct shape {
  int sources, destinations, threads;
  size_t begin, end, arena_bytes;
  uint32_t src[kMostArrays], dst[kMostArrays];  ///< Byte offsets in the arena.
};

/// Stands in for an operator, to ask for dda::copy.
struct copying {};

/// The epilogue wherever the type changes. It shows a wrong index, and a value that was rounded before it.
struct add_index {
  __host__ __device__ float operator()(size_t index, float value) const {
    return value + static_cast<float>(index % 7);
  }
};

template <class In, class Out, class Op, class Coop>
__global__ void run(char* arena, const shape* plan) {
  const auto src =
      ccl::dda::list([=](int i) { return reinterpret_cast<const In*>(arena + plan->src[i]); }, plan->sources);
  const auto dst =
      ccl::dda::list([=](int i) { return reinterpret_cast<Out*>(arena + plan->dst[i]); }, plan->destinations);
  const ccl::dda::range elements(plan->begin, plan->end);
  if constexpr (std::is_same_v<Op, copying> && std::is_same_v<In, Out>) {
    ccl::dda::copy(Coop{}, src[0], dst, elements);
  } else if constexpr (std::is_same_v<Op, copying>) {
    ccl::dda::copy(Coop{}, src[0], dst, elements, add_index{});
  } else if constexpr (std::is_same_v<In, Out>) {
    ccl::dda::reduce(Coop{}, src, dst, elements, Op{});
  } else {
    ccl::dda::reduce(Coop{}, src, dst, elements, Op{}, add_index{});
  }
}

template <class In, class Out>
shape random_shape(std::mt19937& random, bool one_source) {
  const auto below = [&](size_t limit) { return static_cast<uint32_t>(random() % limit); };
  const auto arrays = [&] {
    return static_cast<int>(below(8) == 0 ? kMostArrays - below(2) * below(56) : 1 + below(9));
  };
  constexpr int kThreads[] = {1, 7, 32, 33, 64, 96, 256};

  shape plan{};
  plan.sources = one_source ? 1 : arrays();
  plan.destinations = arrays();
  plan.threads = kThreads[below(std::size(kThreads))];
  plan.begin = below(2) * below(40);
  plan.end = plan.begin + below(below(3) == 0 ? 40 : 24'000 / (plan.sources + plan.destinations));

  // The arrays are aligned, shifted alike, shifted alike but for one, or each shifted its own way.
  const uint32_t kind = below(4), shared = kind == 0 ? 0 : below(16), odd_one = below(plan.sources + plan.destinations);
  uint32_t number = 0;
  const auto place = [&](size_t size, size_t alignment) {
    const size_t shift = kind == 3 || (kind == 2 && number++ == odd_one) ? below(16) * alignment : shared * size;
    const size_t offset = (plan.arena_bytes + 127) / 64 * 64 + shift;
    plan.arena_bytes = offset + plan.end * size;
    return static_cast<uint32_t>(offset);
  };
  for (int i = 0; i < plan.sources; ++i) plan.src[i] = place(sizeof(In), alignof(In));
  for (int i = 0; i < plan.destinations; ++i) plan.dst[i] = place(sizeof(Out), alignof(Out));
  plan.arena_bytes += 64;
  if (std::is_same_v<In, Out> && below(3) == 0) {
    std::copy_n(plan.src, std::min(plan.sources, plan.destinations), plan.dst);  // In place.
  }
  return plan;
}

/// Of mixed sizes, so that a sum in another order has other bits. Every source has -0 at every eleventh index.
template <class T>
T random_float(std::mt19937& random, size_t index) {
  const double value = std::ldexp(static_cast<int32_t>(random()), static_cast<int>(random() % 8) - 34);
  return test::round_to<T>(index % 11 == 0 ? -0.0 : value);
}

template <class Op, class W>
W reference_step(W a, W b) {
  if constexpr (std::is_same_v<Op, ccl::min>) return std::min(a, b);
  if constexpr (std::is_same_v<Op, ccl::max>) return std::max(a, b);
  using exact = std::conditional_t<std::is_integral_v<W>, uint64_t, W>;
  const volatile exact result = std::is_same_v<Op, ccl::prod> ? exact(a) * exact(b) : exact(a) + exact(b);
  return static_cast<W>(result);
}

template <class In, class Out, class Op>
Out reference(const char* arena, const shape& plan, size_t index) {
  const auto source = [&](int i) { return reinterpret_cast<const In*>(arena + plan.src[i])[index]; };
  if constexpr (std::is_same_v<Op, copying> && std::is_same_v<In, Out>) {
    return source(0);
  } else {
    auto total = test::widen(source(0));
    for (int i = 1; i < plan.sources; ++i) total = reference_step<Op>(total, test::widen(source(i)));
    if constexpr (std::is_same_v<Op, ccl::avg>) total /= plan.sources;
    if constexpr (!std::is_same_v<In, Out>) total = add_index{}(index, total);
    return test::round_to<Out>(total);
  }
}

template <class In, class Out, class Op, class Coop>
void check_random_shapes() {
  constexpr bool kCopiesBits = std::is_same_v<Op, copying> && std::is_same_v<In, Out>;
  test::job job(1);
  char* const arena = job.make_window(kArenaBytes).memory[0];
  auto* const plan = job.make_shared<shape>(1);

  for (int seed = 0; seed < kTrials; ++seed) {
    std::mt19937 random(seed);
    *plan = random_shape<In, Out>(random, std::is_same_v<Op, copying>);
    CAPTURE(seed, plan->sources, plan->destinations, plan->threads, plan->begin, plan->end);
    std::vector<char> before(plan->arena_bytes);
    for (char& byte : before) byte = static_cast<char>(random());
    if constexpr (!kCopiesBits && !std::is_integral_v<In>) {
      for (int s = 0; s < plan->sources; ++s) {
        for (size_t i = 0; i < plan->end; ++i)
          reinterpret_cast<In*>(&before[plan->src[s]])[i] = random_float<In>(random, i);
      }
    }

    job.copy(0, arena, before.data(), before.size());
    job.launch(0, run<In, Out, Op, Coop>, std::is_same_v<Coop, backwards_grid> ? 1 + seed % 3 : 1, plan->threads, arena,
               plan);
    const std::vector<char> after = job.read<char>(0, arena, before.size());

    std::vector<char> expected = before;
    for (size_t i = plan->begin; i < plan->end; ++i) {
      const Out value = reference<In, Out, Op>(before.data(), *plan, i);
      for (int d = 0; d < plan->destinations; ++d) {
        std::memcpy(&expected[plan->dst[d] + i * sizeof value], &value, sizeof value);
      }
    }
    const size_t equal_bytes = std::mismatch(after.begin(), after.end(), expected.begin()).first - after.begin();
    REQUIRE(equal_bytes == after.size());
  }
}

struct pair_of_shorts {
  uint16_t at[2];
};
struct three_words {
  uint32_t at[3];
};

}  // namespace

#define CHECK_RANDOM_SHAPES(In, Out, Op, Coop)                                                   \
  TEST_CASE("dda: " #Op " of " #In " into " #Out " matches the reference, by " #Coop, "[dda]") { \
    check_random_shapes<In, Out, Op, Coop>();                                                    \
  }

CHECK_RANDOM_SHAPES(float, float, ccl::sum, ncclCoopCta)
CHECK_RANDOM_SHAPES(float, float, ccl::min, backwards_grid)
CHECK_RANDOM_SHAPES(double, double, ccl::prod, ncclCoopCta)
CHECK_RANDOM_SHAPES(ccl::bfloat16, ccl::bfloat16, ccl::sum, ncclCoopCta)
CHECK_RANDOM_SHAPES(half, half, ccl::avg, backwards_grid)
CHECK_RANDOM_SHAPES(ccl::fp8_e4m3, ccl::fp8_e4m3, ccl::sum, ncclCoopCta)
CHECK_RANDOM_SHAPES(ccl::fp8_e5m2, ccl::fp8_e5m2, ccl::max, backwards_grid)
CHECK_RANDOM_SHAPES(int8_t, int8_t, ccl::sum, ncclCoopCta)
CHECK_RANDOM_SHAPES(uint16_t, uint16_t, ccl::prod, backwards_grid)
CHECK_RANDOM_SHAPES(int32_t, int32_t, ccl::avg, ncclCoopCta)
CHECK_RANDOM_SHAPES(int64_t, int64_t, ccl::sum, backwards_grid)
CHECK_RANDOM_SHAPES(__hip_bfloat16, ccl::fp8_e4m3, ccl::sum, ncclCoopCta)
CHECK_RANDOM_SHAPES(ccl::fp8_e5m2, float, ccl::sum, backwards_grid)
CHECK_RANDOM_SHAPES(float, half, ccl::prod, ncclCoopCta)
CHECK_RANDOM_SHAPES(uint8_t, uint8_t, copying, ncclCoopCta)
CHECK_RANDOM_SHAPES(half, half, copying, backwards_grid)
CHECK_RANDOM_SHAPES(pair_of_shorts, pair_of_shorts, copying, ncclCoopCta)
CHECK_RANDOM_SHAPES(three_words, three_words, copying, ncclCoopCta)
CHECK_RANDOM_SHAPES(float, ccl::bfloat16, copying, ncclCoopCta)
