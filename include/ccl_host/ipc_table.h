/*
 * The process-wide IPC registration table, for programs that map their peers' memory themselves. It leads from a
 * local address to the same byte of a peer; kernels look up with `ccl::ipc_lookup`. Each communicator keeps its
 * windows in a separate table of the same kind.
 *
 * All calls are thread-safe, wait for no kernel, and never dereference the addresses that they store. `int` results
 * are 0, or -1 with the cause in ncclGetLastError; a call that fails changes nothing.
 */
#pragma once

#include <ccl_host/types.h>

CCL_BEGIN_C

#define NCCL_GIN_ANVIL_IPC_MAX_BUFS 1024
#define NCCL_GIN_ANVIL_IPC_MAX_RANKS CCL_MAX_LSA_RANKS
#define NCCL_GIN_ANVIL_SDMA_LAYOUT_MAGIC (0xcc1a0000u + CCL_LAYOUT_VERSION)

typedef struct CCL_ABI ncclGinAnvilIpcBufEntry {
  uintptr_t local_base;
  /** 0 where the peer is absent. */
  uintptr_t remote_bases[NCCL_GIN_ANVIL_IPC_MAX_RANKS];
  size_t length;
  /** Private: the window, in a communicator's table. */
  ncclWindow_t cclWindow;
  /** Private: odd while the entry is being rewritten or is unused, and never the same twice. */
  uint64_t cclVersion;
} ncclGinAnvilIpcBufEntry;

typedef struct CCL_ABI ncclGinAnvilSdmaGPUContext {
  uint32_t layoutMagic;
  const ncclGinAnvilIpcBufEntry* ipcTable;
  int ipcTableCount;
} ncclGinAnvilSdmaGPUContext;

/** Adds `local`, whose peer p lies at `local + (p - myRank) * stride`. A base that is present gives 0 and stays as it
 * is. */
CCL_EXPORT int ncclGinAnvilIpcTableRegisterVmm(void* local, size_t length, int myRank, int nRanks, ptrdiff_t stride)
    CCL_LINK_AS(GinAnvilIpcTableRegisterVmm);

/** The same with the peers' bases given. */
CCL_EXPORT int ncclGinAnvilIpcTableRegisterExplicit(void* local, const uintptr_t* remotes, int nRanks, size_t length)
    CCL_LINK_AS(GinAnvilIpcTableRegisterExplicit);

/** Removes `local`. The last entry takes its place, so the table stays dense. */
CCL_EXPORT int ncclGinAnvilIpcTableUnregister(void* local) CCL_LINK_AS(GinAnvilIpcTableUnregister);

/**
 * The table's copy on the current device, and its length. Either output may be NULL. The copy never moves, and later
 * changes appear in it. An empty table, or a copy that cannot be made, gives NULL and 0.
 */
CCL_EXPORT void ncclGinAnvilIpcTableGetDevice(const ncclGinAnvilIpcBufEntry** table, int* count)
    CCL_LINK_AS(GinAnvilIpcTableGetDevice);

/**
 * Keeps `ipcTable` and `ipcTableCount` current in a context and in its copy in device memory, from now until it is
 * untracked. They describe the table on the device that holds `device`. NULL arguments and repeats are ignored.
 */
CCL_EXPORT void ncclGinAnvilIpcTableTrackContext(ncclGinAnvilSdmaGPUContext* host, ncclGinAnvilSdmaGPUContext* device)
    CCL_LINK_AS(GinAnvilIpcTableTrackContext);

/** An unknown pointer is ignored. */
CCL_EXPORT void ncclGinAnvilIpcTableUntrackContext(ncclGinAnvilSdmaGPUContext* host)
    CCL_LINK_AS(GinAnvilIpcTableUntrackContext);

CCL_END_C
