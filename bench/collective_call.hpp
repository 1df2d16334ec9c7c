// The collectives, types and ops that bench/collectives knows, under nccl-tests' names, and one call of them.
#pragma once

#include <hip/hip_runtime_api.h>
#include <nccl.h>

#include <cstddef>

namespace bench {

enum class kind { all_reduce, reduce_scatter, all_gather, alltoall, broadcast, reduce, gather, scatter, sendrecv };

struct collective {
  const char* name;
  kind id;
  /// Whether each buffer has a block of `count` elements for every rank, or just one.
  bool sends_blocks, receives_blocks;
  bool reduces, has_root, works_in_place;
};

inline constexpr collective kCollectives[] = {{"all_reduce", kind::all_reduce, false, false, true, false, true},
                                              {"reduce_scatter", kind::reduce_scatter, true, false, true, false, true},
                                              {"all_gather", kind::all_gather, false, true, false, false, true},
                                              {"alltoall", kind::alltoall, true, true, false, false, false},
                                              {"broadcast", kind::broadcast, false, false, false, true, true},
                                              {"reduce", kind::reduce, false, false, true, true, true},
                                              {"gather", kind::gather, false, true, false, true, true},
                                              {"scatter", kind::scatter, true, false, false, true, true},
                                              {"sendrecv", kind::sendrecv, false, false, false, false, false}};

struct element_type {
  const char* name;
  ncclDataType_t id;
  int bytes;
  /// 0 for an integer.
  int mantissa_bits;
};

inline constexpr element_type kTypes[] = {
    {"int8", ncclInt8, 1, 0},         {"uint8", ncclUint8, 1, 0},       {"int32", ncclInt32, 4, 0},
    {"uint32", ncclUint32, 4, 0},     {"int64", ncclInt64, 8, 0},       {"uint64", ncclUint64, 8, 0},
    {"half", ncclFloat16, 2, 10},     {"float", ncclFloat32, 4, 23},    {"double", ncclFloat64, 8, 52},
    {"bfloat16", ncclBfloat16, 2, 7}, {"f8e4m3", ncclFloat8e4m3, 1, 3}, {"f8e5m2", ncclFloat8e5m2, 1, 2}};

struct reduction {
  const char* name;
  ncclRedOp_t id;
};

inline constexpr reduction kOps[] = {
    {"sum", ncclSum}, {"prod", ncclProd}, {"max", ncclMax}, {"min", ncclMin}, {"avg", ncclAvg}};

/// What all ranks agree on.
struct call {
  collective what;
  element_type type;
  reduction op;
  int ranks, root;
  size_t count;
  bool in_place;

  [[nodiscard]] size_t block_bytes() const { return count * type.bytes; }
  /// Those of the larger buffer.
  [[nodiscard]] size_t bytes() const { return block_bytes() * (what.sends_blocks || what.receives_blocks ? ranks : 1); }
};

/// One rank's arguments.
struct operands {
  char *send, *recv;
};

}  // namespace bench
