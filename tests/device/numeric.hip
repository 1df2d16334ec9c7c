// The narrow floats and the reduction operators.
#include <algorithm>
#include <cfloat>
#include <random>

#include "device/numeric_reference.hpp"
#include "support/job.hpp"

namespace {

template <class To, class From>
__global__ void convert_each(const From* from, To* to, size_t count) {
  for (size_t i = threadIdx.x; i < count; i += blockDim.x) to[i] = ccl::convert<To>(from[i]);
}

/// Requires that host and device both convert each input as the reference does.
template <class To, class From>
void require_conversions(const std::vector<From>& inputs) {
  test::job job(1);
  auto* from = job.make_shared<From>(inputs.size());
  auto* to = job.make_shared<To>(inputs.size());
  std::copy(inputs.begin(), inputs.end(), from);
  job.launch(0, convert_each<To, From>, 1, 256, from, to, inputs.size());
  job.sync();

  size_t right = 0;
  for (; right < inputs.size(); ++right) {
    const To expected = test::round_to<To>(test::widen(inputs[right]));
    if (!test::same(to[right], expected) || !test::same(ccl::convert<To>(inputs[right]), expected)) break;
  }
  const size_t at = std::min(right, inputs.size() - 1);
  INFO("bits 0x" << std::hex << test::bits_of(inputs[at]) << " gave 0x" << test::bits_of(to[at]) << " on the device");
  REQUIRE(right == inputs.size());
}

/// Every value of the format, every tie between two, and the neighbours in Real of both; then the extremes.
template <class Real>
std::vector<Real> hard_cases(const test::narrow_format& format) {
  using limits = std::numeric_limits<Real>;
  std::vector<Real> points = {limits::denorm_min(), limits::min(), limits::max(), limits::infinity(), NAN};
  for (uint32_t bits = 0; bits <= format.largest; ++bits) {
    points.push_back(static_cast<Real>(format.magnitude(bits)));
    points.push_back(static_cast<Real>((format.magnitude(bits) + format.magnitude(bits + 1)) / 2));
  }
  std::vector<Real> cases;
  for (const Real point : points) {
    for (const Real x : {std::nextafter(point, Real{0}), point, std::nextafter(point, limits::infinity())}) {
      cases.insert(cases.end(), {x, -x});
    }
  }
  return cases;
}

template <class Format>
__global__ void count_differences_from_software(unsigned* differences) {
  constexpr uint32_t kMask = (1U << Format::kBits) - 1;
  unsigned found = 0;
  for (uint64_t bits = blockIdx.x * blockDim.x + threadIdx.x; bits >> 32 == 0; bits += gridDim.x * blockDim.x) {
    const float x = __uint_as_float(static_cast<uint32_t>(bits));
    const uint32_t pair = ccl::arch::encode_pair<Format>({x, -x});
    const uint32_t expected = ccl::detail::encode<Format>(x);
    if (!isnan(x) && ((pair & kMask) != expected || pair >> Format::kBits != (expected ^ Format::kSign))) ++found;
  }
  if (found != 0) atomicAdd(differences, 1U);
}

struct outcomes {
  float sum_of_product, product_then_add, min_of_nan[2], max_of_nan[2], min_of_zeros, max_of_zeros;
  half product_as_half;
  ccl::bfloat16 narrow_sum;
  int wrapped_sum, negative_average;
  uint16_t wrapped_product;
};

__global__ void apply_operators(float near_one, float nan, float a, float b, int most, outcomes* out) {
  out->sum_of_product = ccl::sum{}(near_one * near_one, -1.0F);
  out->product_then_add = ccl::prod{}(a, a) - 1.0F;
  out->product_as_half = ccl::convert<half>(a * b);
  for (int i = 0; i < 2; ++i) {
    out->min_of_nan[i] = i == 0 ? ccl::min{}(nan, a) : ccl::min{}(a, nan);
    out->max_of_nan[i] = i == 0 ? ccl::max{}(nan, a) : ccl::max{}(a, nan);
  }
  out->min_of_zeros = ccl::min{}(a * 0.0F, a * -0.0F);
  out->max_of_zeros = ccl::max{}(a * -0.0F, a * 0.0F);
  out->narrow_sum = ccl::sum{}(ccl::bfloat16(256), ccl::bfloat16(3));
  out->wrapped_sum = ccl::sum{}(most, 1);
  out->wrapped_product = ccl::prod{}(static_cast<uint16_t>(most), static_cast<uint16_t>(most));
  out->negative_average = ccl::avg{}.finish(-7, 2);
}

}  // namespace

TEMPLATE_TEST_CASE("numeric: every narrow value widens exactly", "[numeric]", ccl::bfloat16, ccl::fp8_e4m3,
                   ccl::fp8_e5m2, TEST_VENDOR_FLOATS) {
  std::vector<TestType> all;
  for (uint32_t bits = 0; bits < 1U << 8 * sizeof(TestType); ++bits) all.push_back(test::from_bits<TestType>(bits));
  require_conversions<float>(all);
}

TEMPLATE_TEST_CASE("numeric: floats round to the nearest narrow value", "[numeric]", ccl::bfloat16, ccl::fp8_e4m3,
                   ccl::fp8_e5m2, TEST_VENDOR_FLOATS) {
  std::vector<float> cases = hard_cases<float>(test::format_of<TestType>());
  std::mt19937 random(1);
  for (int i = 0; i < 50'000; ++i) cases.push_back(test::from_bits<float>(random()));
  require_conversions<TestType>(cases);
}

TEMPLATE_TEST_CASE("numeric: doubles round once, not through float", "[numeric]", ccl::bfloat16, ccl::fp8_e4m3) {
  require_conversions<TestType>(hard_cases<double>(test::format_of<TestType>()));
}

TEST_CASE("numeric: the types give the values that their standards list", "[numeric]") {
  CHECK(ccl::bfloat16(1.0F).bits == 0x3f80);
  CHECK(ccl::bfloat16(FLT_MAX).bits == 0x7f80);
  CHECK(ccl::bfloat16((1 << 30) + (1 << 22) + 1).bits == 0x4e81);
  CHECK(ccl::fp8_e4m3(1e9) == 448.0F);
  CHECK(ccl::fp8_e4m3::from_bits(1) == 0x1p-9F);
  CHECK(ccl::fp8_e5m2(-INFINITY) == -57344.0F);
  CHECK(ccl::fp8_e5m2::from_bits(1) == 0x1p-16F);
  CHECK(ccl::convert<ccl::fp8_e4m3>(ccl::bfloat16(17)) == 16.0F);
}

TEST_CASE("numeric: the hardware narrows all 2^32 floats as the software does", "[numeric]") {
#ifdef __HIP_PLATFORM_CPU__
  constexpr bool kOnGpu = false;
#else
  constexpr bool kOnGpu = true;
#endif
  if (!kOnGpu) SKIP_BECAUSE("the cpu backend converts in software only");
  test::job job(1);
  auto* differences = job.make_shared<unsigned>(4);
  job.launch(0, count_differences_from_software<ccl::detail::bfloat16_format>, 1024, 256, differences);
  job.launch(0, count_differences_from_software<ccl::detail::half_format>, 1024, 256, differences + 1);
  job.launch(0, count_differences_from_software<ccl::detail::e4m3_format>, 1024, 256, differences + 2);
  job.launch(0, count_differences_from_software<ccl::detail::e5m2_format>, 1024, 256, differences + 3);
  job.sync();
  CHECK(std::vector<unsigned>(differences, differences + 4) == std::vector<unsigned>(4, 0));
}

TEST_CASE("numeric: operators round each step, skip NaN, keep the first of equals, and wrap", "[numeric]") {
  // (1 + 2^-12)^2 is 1 + 2^-11 + 2^-24. As a float it loses the last term, and is then a tie between two halves.
  constexpr float kNearOne = 1 + 0x1p-12F;
  test::job job(1);
  auto* out = job.make_shared<outcomes>(1);
  job.launch(0, apply_operators, 1, 1, kNearOne, NAN, kNearOne, kNearOne, INT32_MAX, out);
  job.sync();

  CHECK(out->sum_of_product == 0x1p-11F);
  CHECK(out->product_then_add == 0x1p-11F);
  CHECK(test::widen(out->product_as_half) == 1.0F);
  for (const float kept : {out->min_of_nan[0], out->min_of_nan[1], out->max_of_nan[0], out->max_of_nan[1]}) {
    CHECK(kept == kNearOne);
  }
  CHECK(test::same(out->min_of_zeros, 0.0F));
  CHECK(test::same(out->max_of_zeros, -0.0F));
  CHECK(out->narrow_sum == 260.0F);
  CHECK(out->wrapped_sum == INT32_MIN);
  CHECK(out->wrapped_product == 1);
  CHECK(out->negative_average == -3);
}
