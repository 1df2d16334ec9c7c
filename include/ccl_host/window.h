/* Memory that peers can reach, and windows over it. comm.h says how collective calls fail. */
#pragma once

#include <ccl_host/types.h>

CCL_BEGIN_C

/* The flags are hints: every window of ccl has the properties that they ask for. */
#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_STRICT_ORDERING 2

/** ncclMemAlloc aligns to this. ccl itself accepts a window at any address. */
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096

/** Allocates memory for windows on the current device. It is not cleared. Size 0 gives NULL. */
CCL_EXPORT ncclResult_t ncclMemAlloc(void** ptr, size_t size) CCL_LINK_AS(MemAlloc);

/**
 * Frees memory from ncclMemAlloc, whichever device is current; NULL succeeds. Like hipFree it may wait for the kernels
 * of the memory's device. Memory that is still in a window, here or on a peer, lives on until that window is gone.
 */
CCL_EXPORT ncclResult_t ncclMemFree(void* ptr) CCL_LINK_AS(MemFree);

/**
 * Local. Keeps the memory around `ptr` alive and mapped, past any free, deregistration or destroy, until as many
 * cclMemRelease calls with an address in it. That works for what ccl has allocated, or mapped from another process. For
 * any other address `*retained` is false, and there is nothing to release.
 *
 * A release suits a garbage collector: while a communicator uses the device, it waits for no kernel. The memory then
 * goes at a later ncclMemFree or set-up call, or with the device's last communicator.
 */
CCL_EXPORT ncclResult_t cclMemRetain(const void* ptr, bool* retained);
CCL_EXPORT ncclResult_t cclMemRelease(void* ptr);

/** A local hint that a buffer will be used often. ccl needs none, and only checks the arguments. */
CCL_EXPORT ncclResult_t ncclCommRegister(const ncclComm_t comm, void* buff, size_t size, void** handle)
    CCL_LINK_AS(CommRegister);
CCL_EXPORT ncclResult_t ncclCommDeregister(const ncclComm_t comm, void* handle) CCL_LINK_AS(CommDeregister);

/**
 * Collective. Joins one buffer of each rank into a window, and maps the LSA peers' buffers. Contents are kept.
 *
 * `buff` lies anywhere in memory from ncclMemAlloc, hipMalloc or the VMM API, on the communicator's device. Offset,
 * size and kind may differ by rank. Managed, host and stream-pool memory are refused with ncclInvalidArgument.
 * Keep memory that is not from ncclMemAlloc until the peers' kernels that use it have ended.
 */
CCL_EXPORT ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buff, size_t size, ncclWindow_t* win,
                                               int winFlags) CCL_LINK_AS(CommWindowRegister);

/**
 * Local. It waits for no kernel, but for the delivery of the puts that are queued for the proxy. NULL succeeds. It is
 * refused while this thread's open group has data calls on `comm`.
 */
CCL_EXPORT ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win) CCL_LINK_AS(CommWindowDeregister);

/** The address that this rank registered. */
CCL_EXPORT ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t win, void** ptr) CCL_LINK_AS(WinGetUserPtr);

/** This rank's device address for a byte of an LSA peer. A bad rank or offset gives ncclInvalidArgument. */
CCL_EXPORT ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t win, size_t offset, int lsaRank, void** ptr)
    CCL_LINK_AS(GetLsaDevicePointer);

/** The same by world rank. A rank outside the LSA team gives success and NULL. */
CCL_EXPORT ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t win, size_t offset, int worldRank, void** ptr)
    CCL_LINK_AS(GetPeerDevicePointer);

/** A multicast object. ccl sets none up (`multimemSupport` is false), so `mcBasePtr` is NULL. */
typedef struct CCL_ABI ncclMultimemHandle {
  void* mcBasePtr;
} ncclMultimemHandle_t;

/** The multicast address of a byte of a window: success and NULL while `multimemSupport` is false. */
CCL_EXPORT ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t win, size_t offset, void** ptr)
    CCL_LINK_AS(GetLsaMultimemDevicePointer);
CCL_EXPORT ncclResult_t ncclGetMultimemDevicePointer(ncclWindow_t win, size_t offset, ncclMultimemHandle_t multimem,
                                                     void** ptr) CCL_LINK_AS(GetMultimemDevicePointer);

CCL_END_C
