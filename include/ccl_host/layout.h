/*
 * Private: the memory that the library lays out and the device headers read.
 * A change to any shape here raises CCL_LAYOUT_VERSION.
 */
#pragma once

#include <ccl_host/call.h>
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
  /** Names the window between ranks. No later one of the communicator has the same. */
  uint32_t id;
  int nRanks;
  struct cclWindowPart {
    char* base;
    size_t size;
  } parts[CCL_MAX_LSA_RANKS];
};

/** A communicator's words in ordinary device memory, which no peer touches. */
struct cclCommState {
  /** Set by a thread that has seen the stop word in host memory, so that others need not cross the bus for it. */
  uint32_t sawStop;
  /** Taken by the one thread that writes the stop slot. */
  uint32_t stopClaimed;
  /** What a tick of wall_clock64 is worth. AMD's shader clock is too narrow to time a wait. */
  float cyclesPerTick;
  float nanosecondsPerTick;
  /** The table of this communicator's windows. */
  int windowCount;
  const ncclGinAnvilIpcBufEntry* windows;
  /** Set-up writes these while a kernel waits for the second, to prove that a proxy can work. */
  uint64_t overlapScratch;
  uint64_t overlapProof;
};

/** Kernels give all but the first two. An orphan is a kernel that waits for the proxy of a destroyed devComm. */
enum cclStopReason {
  CCL_RUNNING,
  CCL_STOPPED_BY_HOST,
  CCL_STOPPED_BY_ORPHAN,
  CCL_STOPPED_BY_ABSENCE,
  CCL_STOPPED_BY_MISMATCH,
  CCL_STOPPED_BY_SESSION,
  CCL_STOPPED_BY_COMPLAINT
};

enum { CCL_COMPLAINT_NUMBERS = 4, CCL_COMPLAINT_BYTES = 192 };

/** In pinned host memory. `reason` is the stop word, which every long wait reads. */
struct cclStopSlot {
  uint32_t reason;
  /** The world rank that stayed away, or whose call differs. */
  int32_t peer;
  struct cclCall mine;
  struct cclCall theirs;
  /** The arguments of ccl::stop. */
  int64_t numbers[CCL_COMPLAINT_NUMBERS];
  int32_t result;
  char text[CCL_COMPLAINT_BYTES];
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

/** One barrier index. It is cut off after the last member's `progress`. */
struct cclBarrier {
  /** Each member stores the number of its latest round in its own word. No other field is touched by a peer. */
  uint32_t arrivals[CCL_MAX_LSA_RANKS];
  /** While a timed wait fails: the members not heard from, a bit each, and then the result. Otherwise `missing` is 0.
   */
  uint64_t missing;
  uint32_t verdict;
  /** 1 while the fence before a GIN barrier's arrival has failed, and has not been repeated with success. */
  uint32_t fenceOpen;
  /** The thread that serves a member has its own copy of this, and so needs no sync to read or advance it. */
  struct cclProgress {
    /** The latest round that this rank has arrived at. */
    uint32_t round;
    /** 1 if that round still awaits a successful wait. */
    uint32_t open;
  } progress[CCL_MAX_LSA_RANKS];
};

#define CCL_BARRIER_BYTES(members)                                                                                \
  ((offsetof(struct cclBarrier, progress) + sizeof(uint64_t) * (members) + CCL_LINE_BYTES - 1) / CCL_LINE_BYTES * \
   CCL_LINE_BYTES)

/** A mailbox is one line that holds its count of finished epochs, then two banks of 16-byte slots. */
#define CCL_MAILBOX_BYTES(slots) (CCL_LINE_BYTES * (1 + ((size_t)(slots) + 3) / 4))

CCL_END_C
