/* The shape of a mixture-of-experts layer, and the memory behind ccl_device/fused/moe.hpp. */
#pragma once

#include <ccl_host/exchange.h>
#include <ccl_host/pair.h>

CCL_BEGIN_C

#define CCL_MOE_MAX_EXPERTS 1024
#define CCL_MOE_MAX_TOP_K 32
#define CCL_MOE_MAX_HIDDEN 65536
#define CCL_MOE_MAX_TOKENS 32768
/** With `fp8`, so many elements of a row share a scale. A row's last group may be short. */
#define CCL_MOE_GROUP 128

/** Start from CCL_MOE_CONFIG_INITIALIZER, and set the same on every rank. */
typedef struct CCL_ABI cclMoeConfig {
  size_t size;
  unsigned int magic;
  unsigned int version;
  /** In all, and a multiple of the number of members. Member m has the m-th run of them. */
  int experts;
  int topK;
  /** A multiple of 16. */
  int hidden;
  /** The most that one member dispatches at a time. */
  int maxTokens;
  /** The rows that an expert has room for. 0 stands for `maxTokens` from every member, which nothing can exceed. */
  int capacity;
  /** Of the tokens, the experts' outputs and the result: ncclFloat16, ncclBfloat16 or ncclFloat32. */
  ncclDataType_t type;
  /** Whether experts get their rows as fp8 e4m3, with a float scale for each group. */
  bool fp8;
} cclMoeConfig_t;

#define CCL_MOE_CONFIG_INITIALIZER \
  { sizeof(cclMoeConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, 0, 0, 0, 0, 0, ncclBfloat16, false }

/** A call may be made in two halves, with other work between them. Each ignores the other's arguments. */
typedef enum { cclMoeSend = 1, cclMoeReceive = 2, cclMoeSendAndReceive = 3 } cclMoeHalves_t;

typedef struct CCL_ABI cclMoeHandle {
  /** With the capacity filled in. */
  cclMoeConfig_t config;
  int localExperts;
  /** How many indices there are, and so how many blocks make each call. */
  int blocks;

  /* The rest is private, and covered by CCL_LAYOUT_VERSION. */
  cclExchangeHandle_t exchange;
  uint32_t tag;
  /** Each index takes so many columns of every row. As dispatched they take `rowBytes`, with the scales last. */
  uint32_t columns;
  uint32_t rowBytes;
  /** An inbox has a letter from each member: a head, a count for each expert, entries, and rows. */
  size_t entriesAt;
  size_t rowsAt;
  size_t letterBytes;
  /** In a combine it has the rows that come back, and then a struct cclMoeLoan from each member and a row for each. */
  size_t loansAt;
  size_t lentRowsAt;
  /** After the exchange, each index has pairs by which loans are ended, and notes: their head, and then these tables.
   */
  size_t pairsAt;
  size_t notesAt;
  size_t notesBytes;
  size_t choicesAt;
  size_t originsAt;
  /** A block that has so many bytes to copy may do that in parts. */
  size_t leastPartedBytes;
} cclMoeHandle_t;

/**
 * Local. Overwrites `node` with a request for a layer over `team`, in at most `blocks` blocks. Link the node into the
 * requirements. `handle` becomes valid in ncclDevCommCreate, and must not move until then. A team that leaves the LSA
 * team needs a ginConnectionType. A config that is out of range gives ncclInvalidArgument, and the field's name.
 */
CCL_EXPORT ncclResult_t cclMoeCreateRequirement(ncclComm_t comm, ncclTeam_t team, const cclMoeConfig_t* config,
                                                int blocks, cclMoeHandle_t* handle,
                                                ncclDevResourceRequirements_t* node);

/* The rest is private, and covered by CCL_LAYOUT_VERSION. */

/** A letter's head. The rows for its entries go back to its sender's inbox, in order, from row `firstReturn` on. */
struct __attribute__((aligned(16))) cclMoeHead {
  uint32_t entries;
  uint32_t firstReturn;
  /** 1 if the letter has no rows, since all of its sender's tokens lie in that member's letter to itself. */
  uint32_t rowsAtHome;
  /** All that its sender has. */
  uint32_t tokens;
};

/** That a member has left its experts' outputs `offset` bytes into the window with this id; or, with 0, has not. */
struct __attribute__((aligned(16))) cclMoeLoan {
  uint64_t offset;
  uint32_t window;
};

/** That this sender's `token` is an expert's `position`-th from it, and is the letter's row `row`. */
struct __attribute__((aligned(8))) cclMoeEntry {
  uint16_t expert;
  uint16_t position;
  uint16_t row;
  uint16_t token;
};

/** What the latest dispatch sent and received. A struct cclMoeSource for each member follows. */
struct __attribute__((aligned(16))) cclMoeNotes {
  uint32_t tokens;
  uint32_t entries;
};

struct cclMoeSource {
  /** From the member's letter, and the number here of its first entry. */
  uint32_t entries;
  uint32_t firstReturn;
  uint32_t firstEntry;
  /** That of this rank's letter to the member. */
  uint32_t ownFirstReturn;
};

/** One of a token's top-k slots, at its sender. */
struct __attribute__((aligned(8))) cclMoeChoice {
  /** -1 if the slot is masked. */
  int16_t member;
  /** Of the token's slots with this expert, the one that has the entry. */
  uint16_t twin;
  uint32_t entry;
};

/** An entry, at its receiver. */
struct __attribute__((aligned(16))) cclMoeOrigin {
  uint32_t packedRow;
  uint32_t returnRow;
  uint16_t member;
  uint16_t row;
  /** Which of the member's it is, and of how many. */
  uint16_t token;
  uint16_t tokens;
};

CCL_END_C
