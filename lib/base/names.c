#include "base/names.h"

static const struct {
  const char* name;
  size_t size;
} types[ncclNumTypes] = {{"int8", 1},    {"uint8", 1},    {"int32", 4},    {"uint32", 4},
                         {"int64", 8},   {"uint64", 8},   {"float16", 2},  {"float32", 4},
                         {"float64", 8}, {"bfloat16", 2}, {"fp8 e4m3", 1}, {"fp8 e5m2", 1}};

const char* ccl_kind_name(unsigned kind) {
  static const char* const names[] = {
      "all-reduce", "reduce",     "reduce-scatter",        "broadcast", "all-gather", "gather",
      "scatter",    "all-to-all", "all-reduce of a value", "send",      "receive"};
  return kind <= cclRecvKind ? names[kind] : "something unknown";
}

const char* ccl_type_name(unsigned type) { return type < ncclNumTypes ? types[type].name : "a type of its own"; }

const char* ccl_op_name(unsigned op) {
  static const char* const names[ncclNumOps] = {"sum", "prod", "max", "min", "avg"};
  return op < ncclNumOps ? names[op] : "an op of its own";
}

size_t ccl_type_size(ncclDataType_t type) { return types[type].size; }
