/* The memory behind `ccl::exchange_session`. */
#pragma once

#include <ccl_host/dev_comm.h>
#include <ccl_host/layout.h>

CCL_BEGIN_C

typedef struct CCL_ABI cclExchangeHandle {
  ncclDevResourceHandle_t bufHandle;
  int count;
  ncclTeam_t team;
  /** Whether the team leaves the LSA team. */
  bool usesGin;
  /** As they were asked for, in whole cache lines. A team within the LSA team has no outbox. */
  size_t inboxBytes;
  size_t outboxBytes;

  /* The rest is private. */
  size_t bytes;
  ncclGinSignal_t signals;
} cclExchangeHandle_t;

/**
 * Local. Overwrites `node` with a request for `count` indices over `team`, which is usually one for each block. Link
 * the node into the requirements. `handle` becomes valid in ncclDevCommCreate, and must not move until then.
 *
 * In a round, an index takes in up to `inboxBytes` from all members together, and sends up to `outboxBytes` to those
 * outside the LSA team. It takes twice that much memory. A team with such members needs a ginConnectionType.
 */
CCL_EXPORT ncclResult_t cclExchangeCreateRequirement(ncclComm_t comm, ncclTeam_t team, int count, size_t inboxBytes,
                                                     size_t outboxBytes, cclExchangeHandle_t* handle,
                                                     ncclDevResourceRequirements_t* node);

/*
 * The rest is private, and covered by CCL_LAYOUT_VERSION.
 *
 * An index begins with its state, on a line of its own. There follow, each for bank 0 and then 1: a word for each
 * member, which is a struct cclExchangeWord; the inbox; the outbox.
 */

struct __attribute__((aligned(8))) cclExchangeWord {
  /** Its low bits. */
  uint16_t round;
  /** How many parts the member is sending, and how many of them are still to come; or zeros. */
  uint8_t parts;
  uint8_t owed;
  uint32_t tag;
};

struct cclExchangeState {
  /** The latest round that this rank has sent, and 1 if it has not been received. */
  uint32_t round;
  uint32_t open;
};

#define CCL_EXCHANGE_INBOX_AT(members) \
  (CCL_LINE_BYTES + (2 * sizeof(uint64_t) * (members) + CCL_LINE_BYTES - 1) / CCL_LINE_BYTES * CCL_LINE_BYTES)

CCL_END_C
