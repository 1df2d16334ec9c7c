/*
 * Communicators and groups.
 *
 * A collective call is made by every rank, in the same order. It succeeds on all ranks or fails on all, and
 * ncclGetLastError then names the rank and the cause. A rank whose own arguments are wrong tells the others and
 * returns at once. A rank that stays away fails the call with ncclTimeout after CCL_TIMEOUT_MS.
 *
 * Calls use the communicator's device, and leave the caller's current device as it was.
 */
#pragma once

#include <ccl_host/types.h>

CCL_BEGIN_C

#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2

/** Start from NCCL_CONFIG_INITIALIZER. Only `blocking` changes what calls do; the other fields are hints. */
typedef struct CCL_ABI ncclConfig {
  size_t size;
  unsigned int magic;
  unsigned int version;
  /** At 0, collective calls answer ncclInProgress, and ncclCommGetAsyncError gives their result later. */
  int blocking;
  int cgaClusterSize;
  int minCTAs;
  int maxCTAs;
  const char* netName;
  int splitShare;
  int trafficClass;
  const char* commName;
  int collnetEnable;
  int CTAPolicy;
  int shrinkShare;
  int nvlsCTAs;
  int nChannelsPerNetPeer;
  int nvlinkCentricSched;
  int graphUsageMode;
  int numRmaCtx;
  int maxP2pPeers;
  int graphStreamOrdering;
} ncclConfig_t;

#define NCCL_CONFIG_INITIALIZER                                                                            \
  {                                                                                                        \
    sizeof(ncclConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, \
        NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_PTR, NCCL_CONFIG_UNDEF_INT,        \
        NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_PTR, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT,        \
        NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT,        \
        NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT         \
  }

/**
 * Opens a meeting point in this process, and gives the token that leads to it. Needs no device.
 *
 * Send the token to every rank as raw bytes, and keep it private: it holds the job's secret. It serves one
 * initialization, whether that succeeds or fails, and this process must live until then.
 */
CCL_EXPORT ncclResult_t ncclGetUniqueId(ncclUniqueId* id) CCL_LINK_AS(GetUniqueId);

/** Collective. Joins as `rank` of `nranks`, on the current device. Several ranks may share a device. */
CCL_EXPORT ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId id, int rank)
    CCL_LINK_AS(CommInitRank);

/** As ncclCommInitRank. With `blocking` 0 the handle is valid at once, and must be freed even if the init fails. */
CCL_EXPORT ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId id, int rank,
                                               ncclConfig_t* config) CCL_LINK_AS(CommInitRankConfig);

/** Makes all `ndev` ranks in this process. Rank i gets `devlist[i]`, or device i if the list is NULL. */
CCL_EXPORT ncclResult_t ncclCommInitAll(ncclComm_t* comms, int ndev, const int* devlist) CCL_LINK_AS(CommInitAll);

/**
 * Collective. Makes one communicator for each colour, with ranks ordered by `key` and then by their rank in `comm`.
 * NCCL_SPLIT_NOCOLOR gives NULL. A NULL `config` inherits the parent's.
 */
CCL_EXPORT ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm, ncclConfig_t* config)
    CCL_LINK_AS(CommSplit);

/**
 * Collective. For a rank that cannot make the split, registration or devComm that the others are asking for: it takes
 * that call's place, and fails it on every rank with `result` and `reason`. The communicator stays usable.
 */
CCL_EXPORT ncclResult_t cclCommFailSetup(ncclComm_t comm, ncclResult_t result, const char* reason);

/** The same in place of ncclCommInitRank. */
CCL_EXPORT ncclResult_t cclCommFailInit(int nranks, ncclUniqueId id, int rank, ncclResult_t result, const char* reason);

/** Local. Waits for the calls issued on `comm` outside graphs. After it, this rank refuses further ones. It also
 * succeeds if a stop has ended them: ask ncclCommGetAsyncError. */
CCL_EXPORT ncclResult_t ncclCommFinalize(ncclComm_t comm) CCL_LINK_AS(CommFinalize);

/**
 * Local. Frees `comm` with its windows and devComms; NULL succeeds. Peers are not stopped, and their running kernels
 * may go on writing to this rank's flags. The process's last communicator on a device waits for that device's kernels.
 * It first waits as ncclCommFinalize does, and for the delivery of the puts that are queued for the proxy.
 */
CCL_EXPORT ncclResult_t ncclCommDestroy(ncclComm_t comm) CCL_LINK_AS(CommDestroy);

/**
 * Local, from any thread. Stops the communicator on every rank, so that device waits and collective calls under way
 * end with an error; then frees `comm` as ncclCommDestroy does.
 */
CCL_EXPORT ncclResult_t ncclCommAbort(ncclComm_t comm) CCL_LINK_AS(CommAbort);

CCL_EXPORT ncclResult_t ncclCommCount(const ncclComm_t comm, int* count) CCL_LINK_AS(CommCount);
CCL_EXPORT ncclResult_t ncclCommUserRank(const ncclComm_t comm, int* rank) CCL_LINK_AS(CommUserRank);
CCL_EXPORT ncclResult_t ncclCommCuDevice(const ncclComm_t comm, int* device) CCL_LINK_AS(CommCuDevice);

/** Local, from any thread, and never waits. After an error was read here, ncclGetLastError describes it. */
CCL_EXPORT ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) CCL_LINK_AS(CommGetAsyncError);

/** Overwrites this rank's async error; ncclSuccess clears it. It stops nothing, and revives nothing. */
CCL_EXPORT ncclResult_t ncclCommSetAsyncError(ncclComm_t comm, ncclResult_t error) CCL_LINK_AS(CommSetAsyncError);

/** Local, from any thread. Whether the communicator is stopped, which is permanent. The twin of `ccl::stopped`. */
CCL_EXPORT ncclResult_t cclCommStopped(ncclComm_t comm, bool* stopped);

/**
 * Between these two, a thread's collective calls are only recorded. The outermost ncclGroupEnd carries them out, all
 * communicators at once, so that one thread can drive several ranks. It gives the first failure, and outputs are
 * valid only after it. If a call is refused, none of the group's data calls is enqueued.
 */
CCL_EXPORT ncclResult_t ncclGroupStart(void) CCL_LINK_AS(GroupStart);
CCL_EXPORT ncclResult_t ncclGroupEnd(void) CCL_LINK_AS(GroupEnd);

CCL_END_C
