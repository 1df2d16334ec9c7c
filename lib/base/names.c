#include "base/names.h"

#include "base/error.h"

static const struct {
  const char* name;
  size_t size;
} types[ncclNumTypes] = {{"int8", 1},    {"uint8", 1},    {"int32", 4},    {"uint32", 4},
                         {"int64", 8},   {"uint64", 8},   {"float16", 2},  {"float32", 4},
                         {"float64", 8}, {"bfloat16", 2}, {"fp8 e4m3", 1}, {"fp8 e5m2", 1}};

const char* ccl_kind_name(unsigned kind) {
  static const char* const names[] = {
      "all-reduce", "reduce",     "reduce-scatter",        "broadcast", "all-gather", "gather",
      "scatter",    "all-to-all", "all-reduce of a value", "send",      "receive",    "all-reduce of rows"};
  return kind <= cclRowsKind ? names[kind] : "something unknown";
}

const char* ccl_type_name(unsigned type) { return type < ncclNumTypes ? types[type].name : "a type of its own"; }

const char* ccl_op_name(unsigned op) {
  static const char* const names[ncclNumOps] = {"sum", "prod", "max", "min", "avg"};
  return op < ncclNumOps ? names[op] : "an op of its own";
}

size_t ccl_type_size(ncclDataType_t type) { return types[type].size; }

ncclResult_t ccl_check_type(ncclDataType_t type) {
  if ((unsigned)type < ncclNumTypes) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument, "the type is %d, which is no ncclDataType_t", (int)type);
}

ncclResult_t ccl_check_fused_type(ncclDataType_t type) {
  CCL_TRY(ccl_check_type(type));
  if (type == ncclFloat16 || type == ncclBfloat16 || type == ncclFloat32) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument, "the type is %s, but must be float16, bfloat16 or float32", types[type].name);
}
