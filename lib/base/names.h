/* The names and sizes of the host API's enums. */
#pragma once

#include <ccl_host/call.h>

/* These take any value that a field of struct cclCall can hold. */
const char* ccl_kind_name(unsigned kind);
const char* ccl_type_name(unsigned type);
const char* ccl_op_name(unsigned op);

/* These refuse what is no type, and what is none of the fused operations'. */
ncclResult_t ccl_check_type(ncclDataType_t type);
ncclResult_t ccl_check_fused_type(ncclDataType_t type);

/* For a valid type. */
size_t ccl_type_size(ncclDataType_t type);

static inline bool ccl_kind_reduces(unsigned kind) { return kind <= cclReduceScatterKind || kind == cclValueKind; }

static inline bool ccl_kind_has_root(unsigned kind) {
  return kind == cclReduceKind || kind == cclBroadcastKind || kind == cclGatherKind || kind == cclScatterKind;
}
