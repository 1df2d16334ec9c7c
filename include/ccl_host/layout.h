/*
 * Private: the memory that the library lays out and the device headers read.
 * A change to any shape here raises CCL_LAYOUT_VERSION.
 */
#pragma once

#include <ccl_host/failure.h>
#include <ccl_host/ipc_table.h>

CCL_BEGIN_C

/** A cache line on every GPU. A resource handle is a byte offset divided by this. */
#define CCL_LINE_BYTES 128

/** What an ncclWindow_t points to, in device memory. Records are cut off after the LSA team's last member. */
struct ncclWindow_vidmem {
  char* local;
  int lsaRank;
  int lsaSize;
  /** The world rank of LSA rank 0. */
  int lsaFirst;
  struct cclWindowPart {
    char* base;
    size_t size;
  } parts[CCL_MAX_LSA_RANKS];
};

/** A communicator's words in ordinary device memory, which no peer touches. */
struct cclCommState {
  /** Set by a thread that has seen the stop word in host memory, so that others need not cross the bus for it. */
  uint32_t sawStop;
  /** What a tick of wall_clock64 is worth. AMD's shader clock is too narrow to time a wait. */
  float cyclesPerTick;
  float nanosecondsPerTick;
  /** The table of this communicator's windows. */
  int windowCount;
  const ncclGinAnvilIpcBufEntry* windows;
};

/** A devComm's latest failure, in pinned host memory. `version` is odd while a kernel writes it. */
struct cclFailureSlot {
  uint32_t version;
  cclFailure_t failure;
};

/** The first line of a devComm's resources. */
struct cclDevCommState {
  /** The failure slot's version, and the lock of its writers. */
  uint32_t failureVersion;
};

/** The first line of each barrier index, private to its rank. The members' arrival words follow, on their own lines. */
struct cclBarrierState {
  /** While a wait fails: the members that its threads did not hear from, a bit each. Otherwise 0. */
  uint32_t missing[2];
  /** While a wait fails: the result for all of its threads. */
  uint32_t verdict;
  /** 1 if the latest round that this rank has arrived at still awaits a successful wait. */
  uint32_t open;
};

/** The bytes of one barrier index. */
#define CCL_BARRIER_BYTES(members) (CCL_LINE_BYTES * (1u + ((unsigned)(members) + 31u) / 32u))

/** A mailbox is one line that holds its count of finished epochs, then two banks of 16-byte slots. */
#define CCL_MAILBOX_BYTES(slots) (CCL_LINE_BYTES * (1 + ((size_t)(slots) + 3) / 4))

CCL_END_C
