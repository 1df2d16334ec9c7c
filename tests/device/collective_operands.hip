// The device collectives with callables, epilogues, other types and other coops.
#include "device/collective_model.hpp"

using namespace test::collective;

namespace {

/// Counts its runs. Those of all_reduce and reduce_to may be on any member, so there it counts only stray indices.
struct add_index {
  const shape& call;
  uint32_t* stores;

  __host__ __device__ static float apply(size_t index, float value) { return value + static_cast<float>(index % 13); }

  template <class Wide>
  __device__ float operator()(size_t index, Wide value) const {
    static_assert(std::is_same_v<Wide, float>);
    if (call.kind > cclReduceKind || index < call.elements.begin || index >= call.elements.end) {
      atomicAdd(stores + index, 1U);
    }
    return apply(index, value);
  }
};

/// The output keeps bits of the sum that bfloat16 has no room for.
struct computed_and_widened : usual_form<ccl::bfloat16, float> {
  static constexpr bool kCountsLoads = true, kCountsStores = true;

  static float finish(size_t index, float sum, int /*count*/) { return add_index::apply(index, sum); }

  __device__ static ncclResult_t call(ncclCoopCta block, const session& with, const shape& call, const task& self) {
    const auto compute = [&](size_t index) {
      atomicAdd(self.loads + index, 1U);
      return ncclSymPtr<in>(self.src).localPtr()[index];
    };
    return sum_or_move(block, with, call, compute, ncclSymPtr<out>(self.dst), add_index{call, self.stores});
  }
};

/// With no epilogue, only the callable keeps a move from going straight into the receivers' windows.
struct computed_and_moved : usual_form<uint32_t> {
  static constexpr bool kReduces = false, kCountsLoads = true;

  __device__ static ncclResult_t call(ncclCoopCta block, const session& with, const shape& call, const task& self) {
    const auto compute = [&](size_t index) {
      atomicAdd(self.loads + index, 1U);
      return ncclSymPtr<in>(self.src).localPtr()[index];
    };
    return ccl::dda::collect(block, with, call, compute, ncclSymPtr<out>(self.dst), ccl::dda::no_op{});
  }
};

struct averaged_and_narrowed : usual_form<float, ccl::fp8_e4m3> {
  using coops = test::erased_waves;
  static constexpr bool kMoves = false, kCountsStores = true;

  static float finish(size_t index, float sum, int count) { return add_index::apply(index, sum / count); }

  __device__ static ncclResult_t call(ncclCoopAny any, const session& with, const shape& call, const task& self) {
    return ccl::dda::collect(any, with, call, ncclSymPtr<in>(self.src), ncclSymPtr<out>(self.dst), ccl::avg{},
                             add_index{call, self.stores});
  }
};

struct bytes_by_wave : usual_form<uint8_t> {
  using coops = test::waves;
  static constexpr bool kReduces = false;

  __device__ static ncclResult_t call(ncclCoopWarp wave, const session& with, const shape& call, const task& self) {
    return ccl::dda::collect(wave, with, call, ncclSymPtr<const in>(self.src), ncclSymPtr<out>(self.dst),
                             ccl::dda::no_op{});
  }
};

struct pointers_by_thread : usual_form<double> {
  using coops = test::tiles<1>;
  static constexpr bool kMoves = false;

  __device__ static ncclResult_t call(ncclCoopThread thread, const session& with, const shape& call, const task& self) {
    const double* src = ncclSymPtr<in>(self.src).localPtr();
    return ccl::dda::collect(thread, with, call, src, ncclSymPtr<out>(self.dst).localPtr(), ccl::sum{});
  }
};

void check_in_few_rounds_and_many(std::initializer_list<form> forms) {
  ranks world({3, 0});
  for (const size_t bytes : {size_t{0}, kTiny}) {
    world.use_workspace(bytes);
    for (const form& how : forms) {
      INFO("a workspace of " << bytes << " bytes, and elements of " << how.in << " and " << how.out);
      world.check(how, every_call(how, kForced, {bytes == kTiny ? 523U : 9U}, {placement::shifted}));
      if (bytes == kTiny) continue;
      world.check(how, every_call(how, kForced, {kEven, 777}, {placement::alike}), 1);
      if (how.in == how.out) world.check(how, every_call(how, kForced, {kEven, 333}, {placement::in_place}));
    }
  }
}

}  // namespace

TEST_CASE("collective: a callable runs once an element, and an epilogue gets the index and the wide sum",
          "[collective]") {
  check_in_few_rounds_and_many({form_of<computed_and_widened>(), form_of<computed_and_moved>()});
}

TEST_CASE("collective: a wave, one thread and an erased coop", "[collective][wave]") {
  check_in_few_rounds_and_many(
      {form_of<bytes_by_wave>(), form_of<pointers_by_thread>(), form_of<averaged_and_narrowed>()});
}
