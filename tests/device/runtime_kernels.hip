// Launches, blocks, shared memory and atomics.
#include <hip/hip_bf16.h>
#include <hip/hip_fp16.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "device/runtime_support.hpp"

using namespace runtime_test;

namespace {

__global__ void count_visits(unsigned* visits) {
  const unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  __syncthreads();
  const unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  atomicAdd(&visits[block * blockDim.x * blockDim.y * blockDim.z + thread], 1U);
}

template <class T>
__global__ void store(T* to, T value) {
  *to = value;
}

__global__ void reverse(int* values) {
  __shared__ int offset;
  extern __shared__ int staged[];
  int* mine = values + blockIdx.x * blockDim.x;
  if (threadIdx.x == blockDim.x - 1) offset = 1000 * blockIdx.x;
  staged[threadIdx.x] = mine[threadIdx.x];
  __syncthreads();
  mine[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x] + offset;
}

__global__ void vote_in_block(int* out, unsigned stay) {
  if (threadIdx.x >= stay) return;
  const int thirds = __syncthreads_count(threadIdx.x % 3 == 0);
  const int last_seen = __syncthreads_or(threadIdx.x == stay - 1) != 0;
  const int all_stayed = __syncthreads_and(threadIdx.x < stay) != 0;
  const int none_first = __syncthreads_and(threadIdx.x != 0) != 0;
  out[threadIdx.x] = thirds * 1000 + last_seen * 100 + all_stayed * 10 + none_first;
}

struct Totals {
  unsigned long long sum;
  float halves;
  int lowest;
  unsigned highest, bits, winners, flag;
};

__global__ void contend(Totals* totals) {
  const unsigned id = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(&totals->sum, 1ULL << 32 | id);
  atomicAdd(&totals->halves, 0.5F);
  atomicMin(&totals->lowest, -static_cast<int>(id));
  atomicMax(&totals->highest, id);
  atomicOr(&totals->bits, 1U << id % 20);
  if (atomicCAS(&totals->flag, 0U, 1U) == 0) atomicAdd(&totals->winners, 1U);
}

__global__ void meet(unsigned* arrived, unsigned blocks, unsigned* met) {
  __syncthreads();
  if (threadIdx.x == 0) {
    atomicAdd(arrived, 1U);
    if (spin_until(arrived, blocks)) atomicAdd(met, 1U);
  }
  __syncthreads();
}

__global__ void wait_for_last_thread(unsigned* flag, unsigned* met) {
  if (threadIdx.x == 0) *met = spin_until(flag, 1);
  if (threadIdx.x == blockDim.x - 1) atomicAdd(flag, 1U);
}

void check_meeting(unsigned ranks, int devices, unsigned blocks, unsigned threads) {
  const Pinned<unsigned> counters(2);
  std::vector<hipStream_t> streams(ranks);
  for (unsigned rank = 0; rank < ranks; ++rank) {
    REQUIRE_OK(hipSetDevice(static_cast<int>(rank) % devices));
    REQUIRE_OK(hipStreamCreate(&streams[rank]));
    meet<<<blocks, threads, 0, streams[rank]>>>(&counters[0], ranks * blocks, &counters[1]);
  }
  for (hipStream_t stream : streams) {
    REQUIRE_OK(hipStreamSynchronize(stream));
    REQUIRE_OK(hipStreamDestroy(stream));
  }
  REQUIRE_OK(hipSetDevice(0));
  CHECK(counters[1] == ranks * blocks);
}

/// Every finite value converts to itself, and the floats at and beside each midpoint go to the nearest, ties to even.
template <class Narrow>
int rounding_errors(unsigned short infinity, Narrow (*narrow)(float), float (*widen)(Narrow)) {
  const auto value_of = [&](unsigned short bits) {
    Narrow value;
    std::memcpy(static_cast<void*>(&value), &bits, sizeof bits);
    return widen(value);
  };
  const auto is_wrong = [&](float input, float expected) {
    return widen(narrow(input)) != expected || widen(narrow(-input)) != -expected;
  };
  int errors = is_wrong(INFINITY, INFINITY) + !std::isnan(widen(narrow(NAN)));
  for (unsigned short bits = 0; bits < infinity; ++bits) {
    const float low = value_of(bits);
    const float high = value_of(bits + 1);
    const float middle = low + (bits + 1 < infinity ? high - low : low - value_of(bits - 1)) / 2;
    errors += !(low < high) + is_wrong(low, low) + is_wrong(middle, bits % 2 == 0 ? low : high);
    errors += is_wrong(std::nextafter(middle, low), low) + is_wrong(std::nextafter(middle, high), high);
  }
  return errors;
}

}  // namespace

TEST_CASE("runtime: every thread of a grid runs once", "[runtime]") {
  const dim3 shapes[][2] = {{1, 1}, {{3, 2, 2}, {5, 3, 7}}, {2, 1024}, {4096, 3}};
  for (const auto& shape : shapes) {
    const size_t threads = size_t{shape[0].x} * shape[0].y * shape[0].z * shape[1].x * shape[1].y * shape[1].z;
    const Pinned<unsigned> visits(threads);
    count_visits<<<shape[0], shape[1]>>>(visits.get());
    finish();
    CHECK(static_cast<size_t>(std::count(visits.get(), visits.get() + threads, 1U)) == threads);
  }
}

TEST_CASE("runtime: each form of launch copies its arguments at the call", "[runtime]") {
  const Pinned<double> out(4);
  store<<<1, 1>>>(&out[0], 1.5);
  store<double><<<1, 1>>>(&out[1], 2);
  hipLaunchKernelGGL(HIP_KERNEL_NAME(store<double>), 1, 1, 0, nullptr, &out[2], 3.5F);
  double* to = &out[3];
  double value = 4.5;
  void* arguments[] = {&to, &value};
  REQUIRE_OK(hipLaunchKernel(reinterpret_cast<const void*>(store<double>), 1, 1, arguments, 0, nullptr));
  value = 0;
  finish();
  CHECK(std::vector<double>(out.get(), out.get() + 4) == std::vector<double>{1.5, 2, 3.5, 4.5});
}

TEST_CASE("runtime: a bad launch shape is an error, and the next launch works", "[runtime]") {
  const Pinned<int> out;
  const dim3 shapes[][2] = {{0, 1}, {1, 0}, {1, 1025}, {1, {32, 32, 2}}};
  for (const auto& shape : shapes) {
    store<<<shape[0], shape[1]>>>(out.get(), 1);
    CHECK(hipPeekAtLastError() != hipSuccess);
    CHECK(hipGetLastError() != hipSuccess);
  }
  store<<<1, 1, 1 << 20>>>(out.get(), 1);
  CHECK(hipGetLastError() != hipSuccess);
  finish();
  CHECK(out[0] == 0);
  store<<<1, 1>>>(out.get(), 2);
  finish();
  CHECK(out[0] == 2);
}

TEST_CASE("runtime: each block has its own static and dynamic shared memory", "[runtime]") {
  constexpr int kBlocks = 9;
  constexpr int kThreads = 65;
  const Pinned<int> values(kBlocks * kThreads);
  for (int i = 0; i < kBlocks * kThreads; ++i) values[i] = i;
  reverse<<<kBlocks, kThreads, kThreads * sizeof(int)>>>(values.get());
  finish();
  for (int i = 0; i < kBlocks * kThreads; ++i) {
    const int block = i / kThreads;
    REQUIRE(values[i] == block * kThreads + kThreads - 1 - i % kThreads + 1000 * block);
  }
}

TEST_CASE("runtime: block votes reach every thread, and exited threads take no part", "[runtime]") {
  for (const int stay : {256, 128}) {
    const Pinned<int> out(256);
    vote_in_block<<<1, 256>>>(out.get(), stay);
    finish();
    CHECK(std::count(out.get(), out.get() + 256, (stay + 2) / 3 * 1000 + 110) == stay);
  }
}

TEST_CASE("runtime: atomics lose no update between blocks", "[runtime]") {
  constexpr unsigned long long kThreads = 16 * 128;
  const Pinned<Totals> totals;
  contend<<<16, 128>>>(totals.get());
  finish();
  CHECK(totals[0].sum == (kThreads << 32) + kThreads * (kThreads - 1) / 2);
  CHECK(totals[0].halves == kThreads * 0.5F);
  CHECK(totals[0].lowest == 1 - static_cast<int>(kThreads));
  CHECK(totals[0].highest == kThreads - 1);
  CHECK(totals[0].bits == 0xfffff);
  CHECK(totals[0].winners == 1);
}

TEST_CASE("runtime: a thread can spin on another wave of its block", "[runtime]") {
  const Pinned<unsigned> words(2);
  wait_for_last_thread<<<1, 256>>>(&words[0], &words[1]);
  finish();
  CHECK(words[1] == 1);
}

TEST_CASE("runtime: the blocks of a kernel run at the same time", "[runtime]") { check_meeting(1, 1, 8, 64); }

TEST_CASE("runtime: 8 kernels of 16 x 512 threads fit on one device together", "[runtime]") {
  ONLY_ON_CPU("what fits on a GPU depends on the GPU");
  check_meeting(8, 1, 16, 512);
}

TEST_CASE("runtime: 64 kernels on all devices run at the same time", "[runtime]") {
  ONLY_ON_CPU("a GPU has too few hardware queues");
  int devices = 0;
  REQUIRE_OK(hipGetDeviceCount(&devices));
  check_meeting(64, devices, 2, 256);
}

TEST_CASE("runtime: half and bfloat16 round to nearest even", "[runtime]") {
  CHECK(__half2float(__float2half(0.1F)) == 0.0999755859375F);
  CHECK(__half2float(__float2half(6e-8F)) == std::ldexp(1.0F, -24));
  CHECK(__bfloat162float(__float2bfloat16(0.1F)) == 0.10009765625F);
  CHECK(rounding_errors<__half>(
            0x7c00, [](float x) { return __float2half(x); }, [](__half x) { return __half2float(x); }) == 0);
  CHECK(rounding_errors<__hip_bfloat16>(
            0x7f80, [](float x) { return __float2bfloat16(x); },
            [](__hip_bfloat16 x) { return __bfloat162float(x); }) == 0);
}
