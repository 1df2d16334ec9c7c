// Elements are handled as bits, so that two kernels serve all types.
#include <hip/hip_runtime.h>

#include <algorithm>
#include <cstdint>

#include "check.hpp"
#include "collective_data.hpp"

namespace bench {
namespace {

constexpr unsigned kThreads = 256;
constexpr int kNobody = -1;
/// A library may scale each input of an average by a rounded 1/N.
constexpr uint64_t kUlpsOfAnAverage = 2;

/// Describes one block of every rank's input.
struct recipe {
  int bytes, mantissa_bits;
  bool reduces, steady;
  ncclRedOp_t op;
  int ranks;
  /// Rank r's value is at most `share`, plus 1 if r < `spare`. So the type holds every partial sum exactly.
  int share, spare;
  /// In a steady pattern, the only rank whose input is overwritten.
  int keeper;
  unsigned seed;
};

__device__ uint32_t hash(const recipe& r, int rank, size_t index) {
  uint32_t bits = (static_cast<uint32_t>(index) + r.seed * 0x632be5abU) * 0x9e3779b1U + rank * 0x7f4a7c15U;
  bits = (bits ^ bits >> 15) * 0x85ebca6bU;
  return bits ^ bits >> 13;
}

__device__ int below(uint32_t bits, int limit) { return static_cast<int>((bits >> 16) * limit >> 16); }

/// 1 or -1, such that those of all ranks cancel. The keeper gets 0, and so does a rank that has no partner.
__device__ int balanced(const recipe& r, int rank) {
  const int others = r.ranks - (r.keeper != kNobody), place = rank - (r.keeper != kNobody && rank > r.keeper);
  return rank == r.keeper || (place ^ 1) >= others ? 0 : 1 - 2 * (place & 1);
}

__device__ int term(const recipe& r, int rank, size_t index) {
  if (r.op == ncclAvg) return 1 + below(hash(r, 0, index), r.share > 1 ? r.share - 1 : 1) + balanced(r, rank);
  if (r.op == ncclProd) {
    if (r.steady && rank != r.keeper) return 1;
    return (rank == below(hash(r, 0, index), r.ranks) ? 2 : 1) * (rank == below(hash(r, 1, index), r.ranks) ? 3 : 1);
  }
  if (r.op == ncclSum && r.steady && rank != r.keeper) return balanced(r, rank) * below(hash(r, 0, index), r.share + 1);
  return below(hash(r, rank, index), r.share + (rank < r.spare) + 1);
}

__device__ int reduced(const recipe& r, size_t index) {
  int total = term(r, 0, index);
  for (int rank = 1; rank < r.ranks; ++rank) {
    const int next = term(r, rank, index);
    if (r.op == ncclSum || r.op == ncclAvg) {
      total += next;
    } else if (r.op == ncclProd) {
      total *= next;
    } else if ((next > total) == (r.op == ncclMax)) {
      total = next;
    }
  }
  return r.op == ncclAvg ? total / r.ranks : total;
}

/// The bits of a whole number that the type holds exactly.
__device__ uint64_t encode(const recipe& r, int value) {
  if (r.mantissa_bits == 0 || value == 0) return static_cast<uint64_t>(int64_t{value});
  const uint32_t single = __float_as_uint(static_cast<float>(value));
  const int sign_at = 8 * r.bytes - 1, bias = (1 << (sign_at - r.mantissa_bits - 1)) - 1;
  const uint64_t sign = single >> 31, exponent = (single >> 23 & 0xff) - 127 + bias;
  return sign << sign_at | exponent << r.mantissa_bits | uint64_t{single} << 41 >> (64 - r.mantissa_bits);
}

__device__ uint64_t input(const recipe& r, int rank, size_t index) {
  return r.reduces ? encode(r, term(r, rank, index)) : hash(r, rank, index) * uint64_t{0x100000001};
}

__global__ void fill(recipe r, int rank, void* block, size_t count) {
  for (size_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += size_t{gridDim.x} * kThreads) {
    const uint64_t bits = input(r, rank, i);
    switch (r.bytes) {
      case 1: static_cast<uint8_t*>(block)[i] = static_cast<uint8_t>(bits); break;
      case 2: static_cast<uint16_t*>(block)[i] = static_cast<uint16_t>(bits); break;
      case 4: static_cast<uint32_t*>(block)[i] = static_cast<uint32_t>(bits); break;
      default: static_cast<uint64_t*>(block)[i] = bits;
    }
  }
}

/// Compares a block with the reduction of all ranks' inputs, or with that of `source`.
__global__ void compare(recipe r, int source, const void* block, size_t count, unsigned* wrong) {
  const uint64_t mask = ~uint64_t{0} >> (64 - 8 * r.bytes);
  const uint64_t slack = r.reduces && r.op == ncclAvg && r.mantissa_bits != 0 ? kUlpsOfAnAverage : 0;
  unsigned found = 0;
  for (size_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += size_t{gridDim.x} * kThreads) {
    const uint64_t expected = mask & (r.reduces ? encode(r, reduced(r, i)) : input(r, source, i));
    uint64_t bits = 0;
    switch (r.bytes) {
      case 1: bits = static_cast<const uint8_t*>(block)[i]; break;
      case 2: bits = static_cast<const uint16_t*>(block)[i]; break;
      case 4: bits = static_cast<const uint32_t*>(block)[i]; break;
      default: bits = static_cast<const uint64_t*>(block)[i];
    }
    found += (bits > expected ? bits - expected : expected - bits) > slack;
  }
  if (found != 0) atomicAdd(wrong, found);
}

recipe recipe_for(const call& made, pattern data, int block) {
  const element_type& type = made.type;
  const int integers = type.bytes == 1 ? 127 : 1 << 15;
  const int limit = type.mantissa_bits == 0 ? integers : 2 << std::min(type.mantissa_bits, 14);
  int keeper = kNobody;
  if (data.steady && made.what.id == kind::reduce) keeper = made.root;
  if (data.steady && made.what.id == kind::reduce_scatter) keeper = block;
  return {type.bytes, type.mantissa_bits, made.what.reduces,  data.steady, made.op.id,
          made.ranks, limit / made.ranks, limit % made.ranks, keeper,      data.seed * made.ranks + block};
}

dim3 grid_for(size_t count) { return {static_cast<unsigned>(std::clamp<size_t>(count / (16 * kThreads), 1, 1024))}; }

}  // namespace

void prepare(const call& made, pattern data, int rank, operands buffers, hipStream_t stream) {
  const size_t output_bytes = made.block_bytes() * (made.what.receives_blocks ? made.ranks : 1);
  BENCH_CHECK(hipMemsetAsync(buffers.recv, 0xff, output_bytes, stream));
  for (int block = 0; block < (made.what.sends_blocks ? made.ranks : 1); ++block) {
    hipLaunchKernelGGL(fill, grid_for(made.count), dim3(kThreads), 0, stream, recipe_for(made, data, block), rank,
                       buffers.send + block * made.block_bytes(), made.count);
  }
}

void count_wrong(const call& made, pattern data, int rank, operands buffers, unsigned* wrong, hipStream_t stream) {
  const kind id = made.what.id;
  if ((id == kind::reduce || id == kind::gather) && rank != made.root) return;
  const recipe r = recipe_for(made, data, made.what.sends_blocks ? rank : 0);
  const int only_source = id == kind::sendrecv ? (rank + made.ranks - 1) % made.ranks : made.root;
  for (int block = 0; block < (made.what.receives_blocks ? made.ranks : 1); ++block) {
    hipLaunchKernelGGL(compare, grid_for(made.count), dim3(kThreads), 0, stream, r,
                       made.what.receives_blocks ? block : only_source, buffers.recv + block * made.block_bytes(),
                       made.count, wrong);
  }
}

}  // namespace bench
