/* The memory behind `ccl::signal` and `ccl::wait`. */
#pragma once

#include <ccl_host/dev_comm.h>
#include <ccl_host/layout.h>

CCL_BEGIN_C

typedef struct CCL_ABI cclPairHandle {
  ncclDevResourceHandle_t bufHandle;
  int count;
  int nRanks;
} cclPairHandle_t;

/**
 * Overwrites `node` with a request for `count` indices of `ccl::pair` over `team`, a part of the LSA team. Each index
 * joins every two members, in both directions. Link the node into the requirements. `handle` becomes valid in
 * ncclDevCommCreate, and must not move until then.
 */
CCL_EXPORT ncclResult_t cclPairCreateRequirement(ncclTeam_t team, int count, cclPairHandle_t* handle,
                                                 ncclDevResourceRequirements_t* node);

/* The rest is private, and covered by CCL_LAYOUT_VERSION. */

struct cclPairProgress {
  /** How many signals this rank has sent to a member, and how many of the member's it has consumed. */
  uint32_t sent;
  uint32_t consumed;
};

/** One index. It is cut off after the last member's `progress`. */
struct cclPairs {
  /** Each member stores the number of its latest signal in its own word. No other field is touched by a peer. */
  uint32_t signals[CCL_MAX_LSA_RANKS];
  struct cclPairProgress progress[CCL_MAX_LSA_RANKS];
};

#define CCL_PAIRS_BYTES(members)                                                                             \
  ((offsetof(struct cclPairs, progress) + sizeof(struct cclPairProgress) * (members) + CCL_LINE_BYTES - 1) / \
   CCL_LINE_BYTES * CCL_LINE_BYTES)

CCL_END_C
