/* The memory behind the collectives of ccl_device/dda/collectives.hpp. */
#pragma once

#include <ccl_host/dev_comm.h>
#include <ccl_host/layout.h>

CCL_BEGIN_C

typedef struct CCL_ABI cclWorkspaceHandle {
  ncclDevResourceHandle_t bufHandle;
  int count;
  ncclTeam_t team;
  /** Whether it needs a `ccl::dda::gin_session`. */
  bool usesGin;

  /* The rest is private. */
  uint32_t bytes;
  /** What one sender may write in a round: flagged lines; and bytes of a staging area or, through GIN, of a slot. */
  uint32_t lines;
  uint32_t slotBytes;
  ncclGinSignal_t signals;
  /** For each kind: the most bytes of `count` elements that go in one shot, and that go by flag-in-data at all. */
  struct cclThresholds {
    uint32_t oneShot;
    uint32_t flagged;
  } thresholds[cclValueKind];
  /** Each index's room for rows. The rooms follow the last index, and each index's cclCrewBox the last room. */
  uint32_t rowFloats;
} cclWorkspaceHandle_t;

/**
 * Local. Overwrites `node` with a request for `count` indices over `team`, which is usually one for each block. Link
 * the node into the requirements. `handle` becomes valid in ncclDevCommCreate, and must not move until then.
 *
 * Each index takes at most about `bytes`, up to 1 GiB, whatever the size of the messages; 0 stands for 384 KiB. A team
 * within the LSA team is for `ccl::dda::session`. Any other is for `ccl::dda::gin_session`, and needs a
 * ginConnectionType. So does one whose like leaves an LSA team on other ranks, as teams of 2 do in LSA teams of 3.
 */
CCL_EXPORT ncclResult_t cclWorkspaceCreateRequirement(ncclComm_t comm, ncclTeam_t team, int count, size_t bytes,
                                                      cclWorkspaceHandle_t* handle,
                                                      ncclDevResourceRequirements_t* node);

/**
 * Local. Adds to that request, for each index, room for `floats` sums of `ccl::dda::all_reduce_rows`: from a row's
 * length up to 2^20. Through GIN each roomful costs one all-reduce, so there give it several rows if a block has many.
 * It also adds the 6 KiB that an index needs to be in a `ccl::dda::crew`.
 */
CCL_EXPORT ncclResult_t cclWorkspaceReserveRows(size_t floats, cclWorkspaceHandle_t* handle,
                                                ncclDevResourceRequirements_t* node);

/*
 * The rest is private, and covered by CCL_LAYOUT_VERSION.
 *
 * An index begins with its state, on a line of its own. Within an LSA team there follow, each for bank 0 and then 1:
 * headers; flagged lines; a staged input for each member, and a staged output. Through GIN there follow
 * slots that begin with a header: those that come in, and those that go out.
 */

struct cclWorkspaceState {
  /** The latest round that this rank has announced. */
  uint32_t round;
  /** How many rounds a call had announced when it timed out, or 0; and whether it had gone direct. */
  uint32_t announced;
  uint32_t direct;
  /** For coops that cannot vote. */
  uint32_t ballot;
};

enum { CCL_CREW_BLOCKS = 8, CCL_CREW_WORDS = 8 };

/** A flagged line from another index for each bank, and how many words the two have traded here. */
struct cclCrewLink {
  uint64_t banks[2][2];
  uint32_t turn;
  uint32_t unused[3];
};

/** By the other index's distance, and by word. */
struct cclCrewBox {
  struct cclCrewLink links[2 * CCL_CREW_BLOCKS - 1][CCL_CREW_WORDS];
};

/** Banks are stamped anew this often, so that no old line ever bears the number of a new round. */
#define CCL_RESTAMP_ROUNDS (UINT32_C(1) << 30)

#define CCL_WORKSPACE_HEADER_BYTES 32
#define CCL_WORKSPACE_LINES_AT(members) \
  (CCL_LINE_BYTES + (2 * CCL_WORKSPACE_HEADER_BYTES * (members) + CCL_LINE_BYTES - 1) / CCL_LINE_BYTES * CCL_LINE_BYTES)

CCL_END_C
