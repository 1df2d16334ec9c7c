/*
 * Private: the memory through which kernels and the proxy talk. A change to any shape raises CCL_LAYOUT_VERSION.
 *
 * Each context has a cclGinContext in the devComm's resources and, if there is a proxy, a cclGinPort in pinned host
 * memory. One more of each follows the last context, and carries barrier arrivals, so that no put holds them up.
 * Every word has one writing side, since atomics do not cross PCIe.
 */
#pragma once

#include <ccl_host/layout.h>

CCL_BEGIN_C

/** Followed by three arrays of uint64_t: the signals' direct parts, the counters' direct parts, and the shadows. */
struct cclGinContext {
  /** How many letters have been given a place in the queue. */
  uint64_t issued;
  /** Past values of the port's `done` and `delivered`, which save a trip across the bus. */
  uint64_t seenDone;
  uint64_t seenDelivered;
  /** The porters' lock, in the form of the port's `porter`. */
  uint32_t porter;
  uint32_t unused[25];
};

enum cclGinLetterKind { CCL_GIN_PUT = 1, CCL_GIN_PUT_INLINE, CCL_GIN_GET, CCL_GIN_ARRIVE };
enum cclGinSignalKind { CCL_GIN_NO_SIGNAL, CCL_GIN_INDEXED_SIGNAL, CCL_GIN_WINDOW_SIGNAL };

enum {
  /** A put of up to this many bytes carries them in its letter. */
  CCL_GIN_INLINE_BYTES = 8,
  CCL_GIN_LETTER_WORDS = 8,
  CCL_GIN_PARCELS = 16
};

/**
 * A kernel's request to the proxy. In the queue, the top bit of each of its words tells the lap, so that a letter is
 * whole once all words show the current one, and needs no fence. The bits that this displaces go into `topBits`.
 */
struct cclGinLetter {
  uint8_t topBits;
  uint8_t kind;
  uint8_t signalKind;
  uint8_t unused;
  /** A world rank. */
  int32_t peer;
  uint32_t remoteWindow;
  uint32_t localWindow;
  uint64_t remoteOffset;
  /** An offset in the local window, or the bytes of an inline put. */
  uint64_t local;
  uint64_t bytes;
  /** A signal's index, or the id of its window. */
  uint32_t signal;
  /** A counter's index plus 1, or 0. */
  uint32_t counter;
  uint64_t signalOffset;
  uint64_t increase;
};

/** A letter of the kind CCL_GIN_ARRIVE. */
struct cclGinArrival {
  uint8_t topBits;
  uint8_t kind;
  uint8_t unused[6];
  /** Where the cclGinFarBarrier lies, from the devComm's first. */
  uint64_t barrier;
  uint32_t round;
  /** The barrier's team. */
  int32_t members;
  int32_t member;
  int32_t stride;
  uint64_t padding[4];
};

/** The top bit of the words of letter number `ticket`, in a queue whose depth is a power of two. */
#define CCL_GIN_LAP_BIT(ticket, depth) ((uint64_t)(((ticket) & (depth)) == 0) << 63)

/*
 * A porter is a thread that waits on a context, and meanwhile lands small puts for the proxy: a copy by the runtime
 * takes several times as long. Its state is one word. Bit 0: whether it is present. Bits 1 to 8: how many parcels all
 * porters have landed. The rest: its number among them.
 */
#define CCL_PORTER_PRESENT 1u
#define CCL_PORTER_TENURE 0x200u
#define CCL_PORTER_LANDED(state) ((state) >> 1 & 0xffu)
#define CCL_PORTER_ADVANCE(state, parcels) (((state) & ~0x1feu) | (((state) + 2u * (parcels)) & 0x1feu))

/** A put for a porter. Each 32 bits of it travel in a word of their own, below the state of the porter it is for. */
struct cclGinParcel {
  uint64_t address;
  uint64_t value;
  uint64_t increase;
  /** A signal's index plus 1, or 0. */
  uint32_t signal;
  uint32_t bytes;
};

/** Followed by the queue's letters, and two arrays of uint64_t: the signals' and the counters' proxied parts. */
struct cclGinPort {
  /** Of this many letters, from the first on, the sources have been read and the gets have landed. */
  uint64_t done;
  /** And this many have been acknowledged by their targets. */
  uint64_t delivered;
  /** The world rank that holds each of the two up, or -1. */
  int32_t doneAwaits;
  int32_t deliveredAwaits;
  /** Set when the proxy no longer serves this port. */
  uint32_t closed;
  uint32_t unused[25];
  /** Written by kernels. */
  uint32_t porter;
  uint32_t unused2[31];
  /** Each two words of a parcel have a cache line to themselves: a GPU's reads of one line of host memory take turns.
   */
  uint64_t parcels[CCL_GIN_PARCELS][sizeof(struct cclGinParcel) / sizeof(uint64_t)][CCL_LINE_BYTES / sizeof(uint64_t)];
};

/** What the proxy knows of a barrier's members in other LSA teams. In pinned memory, and followed by `rounds`. */
struct cclGinFarBarrier {
  /** The latest round at which all of them have arrived. */
  uint32_t passed;
  /** How many have arrived at the next even round, and at the next odd one. */
  uint32_t arrived[2];
  uint32_t unused;
};

/** `rounds` is a uint32_t for each member of the team: the latest round that it has arrived at. */
#define CCL_GIN_FAR_BARRIER_BYTES(members) \
  ((sizeof(struct cclGinFarBarrier) + sizeof(uint32_t) * (size_t)(members) + 63) / 64 * 64)

CCL_END_C
