/*
 * What surrounds a proxy under test: its communicator, device, bootstrap and network. It is rank 0 of four, in LSA
 * teams of two. The rig checks every access to the device, and every use of an offer or a buffer.
 */
#pragma once

#include "fuzz/fuzz.h"
#include "gin/proxy.h"

enum { RANKS = 4, CONTEXTS = 2, DEPTH = 4, SIGNALS = 3, COUNTERS = 2, FAR_BYTES = 128, TIMEOUT_MS = 1000 };

/* Window ids. The second has an odd address and size. */
enum { SMALL = 1, ODD, LARGE, WINDOWS = LARGE };
enum { SMALL_BYTES = 64, ODD_BYTES = 101, LARGE_BYTES = GIN_PIECE_BYTES + 4096 };

struct rig {
  struct ncclComm comm;
  struct gin_service* service;
  struct cclGinShape shape;
  /* While it is set, no copy or fetch ends. */
  bool is_stalled;
  bool fetches_fail;
  /* The messages that the proxy has sent, by kind, and the bytes that it has written to windows. */
  int sent[GIN_BUNDLE + 1];
  size_t written;
};

extern struct rig rig;

/* Opens a proxy with one devComm, and runs it. In each turn it calls `on_turn`, until that gives false. */
void rig_run(bool (*on_turn)(void));

/* Hands the proxy a message. With NULL `data` the bytes are on offer. */
void rig_deliver(const struct gin_message* header, const void* data, size_t bytes);

/* Lets the proxy write to, or read from, a range; unless the range leaves its window. */
void rig_allow(bool writing, uint32_t window, uint64_t offset, uint64_t bytes);

/* Checks a write to the device. */
void rig_check_write(uintptr_t address, size_t bytes);

static inline struct cclGinPort* rig_port(int context) {
  return (struct cclGinPort*)(rig.shape.ports + context * rig.shape.portBytes);
}

/* The proxied parts of a context's signals, and then of its counters. */
static inline uint64_t* rig_tallies(int context) {
  return (uint64_t*)((struct cclGinLetter*)(rig_port(context) + 1) + DEPTH);
}
