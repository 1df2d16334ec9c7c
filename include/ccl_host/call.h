/* What ranks tell each other about a collective call, so that they find out when their calls differ. */
#pragma once

#include <ccl_host/types.h>

CCL_BEGIN_C

typedef enum {
  cclAllReduceKind,
  cclReduceKind,
  cclReduceScatterKind,
  cclBroadcastKind,
  cclAllGatherKind,
  cclGatherKind,
  cclScatterKind,
  cclAllToAllKind,
  /** The rest have no `ccl::dda::shape`. */
  cclValueKind,
  cclSendKind,
  cclRecvKind,
  cclRowsKind
} cclKind_t;

/* The rest is private, and covered by CCL_LAYOUT_VERSION. */

/** The top two bits of each word are left for a flag. */
struct cclCall {
  uint64_t count;
  uint64_t fields;
};

/** The count of cclRowsKind has the rows' width in so many low bits, and their number above. */
#define CCL_ROW_WIDTH_BITS 21

/** The first bit of each field. A type of ncclNumTypes, or an op of ncclNumOps, is one of the user's. */
enum cclCallField {
  CCL_KIND_AT = 0,
  CCL_TYPE_AT = 4,
  CCL_OP_AT = 8,
  CCL_ROOT_AT = 11,
  CCL_ALGORITHM_AT = 23,
  /** The sizes of an input's and an output's element, less 1, in three bits each. */
  CCL_SIZES_AT = 25,
  /** The low bits of the coop's own number of elements. */
  CCL_SHARE_AT = 31,
  CCL_FIELDS_END = 62
};

CCL_END_C
