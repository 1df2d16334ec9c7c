/* devComms: what a kernel needs to talk to its peers. comm.h says how collective calls fail. */
#pragma once

#include <ccl_host/failure.h>
#include <ccl_host/team.h>
#include <ccl_host/window.h>

CCL_BEGIN_C

typedef uint32_t ncclDevResourceHandle;
typedef ncclDevResourceHandle ncclDevResourceHandle_t;
typedef uint32_t ncclGinSignal_t;
typedef uint32_t ncclGinCounter_t;

typedef enum {
  NCCL_GIN_TYPE_NONE = 0,
  NCCL_GIN_TYPE_PROXY = 2,
  NCCL_GIN_TYPE_GDAKI = 3,
  NCCL_GIN_TYPE_GPI = 4
} ncclGinType_t;

typedef enum {
  NCCL_GIN_CONNECTION_NONE = 0,
  NCCL_GIN_CONNECTION_FULL = 1,
  NCCL_GIN_CONNECTION_RAIL = 2
} ncclGinConnectionType_t;

typedef struct CCL_ABI ncclLsaBarrierHandle {
  ncclDevResourceHandle_t bufHandle;
  int nBarriers;
  int nRanks;
} ncclLsaBarrierHandle_t;

typedef struct CCL_ABI ncclGinBarrierHandle {
  ncclDevResourceHandle_t bufHandle;
  int nBarriers;
  int nRanks;
  /** Private: where the proxy keeps its part of these barriers. */
  uint64_t cclFarOffset;
} ncclGinBarrierHandle_t;

typedef struct CCL_ABI ncclLLA2AHandle {
  ncclDevResourceHandle_t bufHandle;
  int nBlocks;
  int nSlots;
} ncclLLA2AHandle_t;

/** Start from NCCL_COMM_PROPERTIES_INITIALIZER. */
typedef struct CCL_ABI ncclCommProperties {
  size_t size;
  unsigned int magic;
  unsigned int version;
  int rank;
  int nRanks;
  int cudaDev;
  /** The same ordinal as `cudaDev`: ccl does not use NVML. */
  int nvmlDev;
  bool deviceApiSupport;
  bool multimemSupport;
  ncclGinType_t ginType;
  int nLsaTeams;
  bool hostRmaSupport;
  ncclGinType_t railedGinType;
} ncclCommProperties_t;

#define NCCL_COMM_PROPERTIES_INITIALIZER                                                                              \
  {                                                                                                                   \
    sizeof(ncclCommProperties_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, 0, 0, 0, 0, false, false, NCCL_GIN_TYPE_NONE, 0, \
        false, NCCL_GIN_TYPE_NONE                                                                                     \
  }

/** A node of a list that asks for a zeroed, symmetric buffer. Creation writes the out pointers that are not NULL. */
typedef struct CCL_ABI ncclDevResourceRequirements {
  struct ncclDevResourceRequirements* next;
  size_t bufferSize;
  /** 0, or a power of two up to NCCL_WIN_REQUIRED_ALIGNMENT. Buffers are aligned to at least 128 bytes. */
  size_t bufferAlign;
  ncclDevResourceHandle_t* outBufferHandle;
  int ginSignalCount;
  int ginCounterCount;
  ncclGinSignal_t* outGinSignalStart;
  ncclGinCounter_t* outGinCounterStart;
} ncclDevResourceRequirements_t;

/** A node of a list that asks for multicast over a team. */
typedef struct CCL_ABI ncclTeamRequirements {
  struct ncclTeamRequirements* next;
  ncclTeam_t team;
  bool multimem;
  ncclMultimemHandle_t* outMultimemHandle;
} ncclTeamRequirements_t;

/**
 * Start from NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER, and ask for the same on every rank.
 * These give ncclInvalidArgument: multicast; GIN's barriers, signals or counters, `barrierCount` too, without a
 * `ginConnectionType`; world GIN barriers with NCCL_GIN_CONNECTION_RAIL; and GIN where `ginType` is NONE.
 */
typedef struct CCL_ABI ncclDevCommRequirements {
  size_t size;
  unsigned int magic;
  unsigned int version;
  ncclDevResourceRequirements_t* resourceRequirementsList;
  ncclTeamRequirements_t* teamRequirementsList;
  bool lsaMultimem;
  /** How many indices ncclBarrierSession may use. */
  int barrierCount;
  /** How many indices ncclLsaBarrierSession may use: usually the number of blocks. */
  int lsaBarrierCount;
  int railGinBarrierCount;
  /** These two have no effect: mailboxes come from ncclLLA2ACreateRequirement. */
  int lsaLLA2ABlockCount;
  int lsaLLA2ASlotCount;
  /** Means NCCL_GIN_CONNECTION_FULL, whatever `ginConnectionType` says. */
  bool ginForceEnable;
  /** A hint, which is brought into the range from 1 to 256. The devComm has the outcome. */
  int ginContextCount;
  /** For each context. */
  int ginSignalCount;
  int ginCounterCount;
  ncclGinConnectionType_t ginConnectionType;
  bool ginExclusiveContexts;
  /** How many requests to the proxy a context holds: 0 for 256, or rounded up to a power of two, at most 65,536. */
  int ginQueueDepth;
  int ginTrafficClass;
  int worldGinBarrierCount;
  /** These two, `ginExclusiveContexts` and `ginTrafficClass` have no effect. */
  bool ginStrongSignalsRequired;
  bool ginVaSignalsRequired;
  /** Set by the initializer, so that the library can refuse headers whose structs it would misread. */
  unsigned int cclLayoutVersion;
} ncclDevCommRequirements_t;

#define NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER                                                                        \
  {                                                                                                                   \
    sizeof(ncclDevCommRequirements_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NULL, NULL, false, 0, 0, 0, 0, 0, false, 4, \
        0, 0, NCCL_GIN_CONNECTION_NONE, false, 0, NCCL_CONFIG_UNDEF_INT, 0, true, true, CCL_LAYOUT_VERSION            \
  }

/** Private: the sizes of a devComm's GIN, and where its parts lie. See ccl_host/gin_layout.h. */
struct CCL_ABI cclGinShape {
  /** With those that the list of requirements asked for. */
  uint32_t signals;
  uint32_t counters;
  uint32_t queueDepth;
  /** Room for all arrivals that can be under way, two for each barrier, so that a timed barrier never waits for it. */
  uint64_t arrivalDepth;
  ncclDevResourceHandle_t contexts;
  size_t contextBytes;
  size_t portBytes;
  /** In pinned memory. Both are NULL unless there is a proxy, which takes more than one LSA team. */
  char* ports;
  char* farBarriers;
  /** The two stages of ncclBarrierSession. */
  ncclLsaBarrierHandle_t innerBarrier;
  ncclGinBarrierHandle_t outerBarrier;
};

/** Passed to kernels by value. It never changes: all state lies in the memory that it points to. */
typedef struct CCL_ABI ncclDevComm {
  int rank;
  int nRanks;
  int lsaRank;
  int lsaSize;
  ncclWindow_t resourceWindow;
  ncclMultimemHandle_t lsaMultimem;
  ncclLsaBarrierHandle_t lsaBarrier;
  ncclGinBarrierHandle_t railGinBarrier;
  ncclGinBarrierHandle_t worldGinBarrier;
  uint32_t ginContextCount;
  int ginSignalCount;
  int ginCounterCount;

  /** Private to ccl; ccl_host/layout.h describes what the pointers lead to. */
  struct {
    /** Names this devComm in its process, for ever. */
    uint64_t id;
    /** This rank's part of `resourceWindow`, here to save kernels a dependent load. */
    char* resources;
    struct cclCommState* state;
    struct cclStopSlot* stop;
    struct cclFailureSlot* failure;
    struct cclGinShape gin;
    uint32_t timeoutMs;
  } ccl;
} ncclDevComm_t;

/** Local. A struct that did not come from this release's initializer gives ncclInvalidUsage. */
CCL_EXPORT ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t* properties)
    CCL_LINK_AS(CommQueryProperties);

/**
 * Collective. On return every barrier and buffer is zero on all ranks. A communicator may have many devComms, each
 * with its own state, and each works with all of its windows. Requirements that differ by rank give ncclInvalidUsage.
 * With GIN between LSA teams it connects the ranks, and one that cannot be reached stops the communicator.
 */
CCL_EXPORT ncclResult_t ncclDevCommCreate(ncclComm_t comm, const ncclDevCommRequirements_t* requirements,
                                          ncclDevComm_t* devComm) CCL_LINK_AS(DevCommCreate);

/**
 * Local. `devComm` may be a copy, and may have timed-out rounds. It waits for no kernel, but for the delivery of the
 * puts that are queued for the proxy. A kernel that goes on waiting for the proxy afterwards stops the communicator.
 */
CCL_EXPORT ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const ncclDevComm_t* devComm) CCL_LINK_AS(DevCommDestroy);

/** Local; kernels may be running. The latest failed wait on this rank's `devComm`: the twin of `ccl::last_failure`. */
CCL_EXPORT ncclResult_t cclDevCommLastFailure(ncclComm_t comm, const ncclDevComm_t* devComm, cclFailure_t* failure);

/**
 * Overwrites `node` with a request for `nBarriers` barriers over `team`, a part of the LSA team. Link the node into
 * the requirements. `handle` becomes valid in ncclDevCommCreate, and must not move until then.
 */
CCL_EXPORT ncclResult_t ncclLsaBarrierCreateRequirement(ncclTeam_t team, int nBarriers, ncclLsaBarrierHandle_t* handle,
                                                        ncclDevResourceRequirements_t* node)
    CCL_LINK_AS(LsaBarrierCreateRequirement);

/** The same for GIN barriers over any `team` of `comm`. The node's GIN counts then hold a private mark. */
CCL_EXPORT ncclResult_t ncclGinBarrierCreateRequirement(ncclComm_t comm, ncclTeam_t team, int nBarriers,
                                                        ncclGinBarrierHandle_t* handle,
                                                        ncclDevResourceRequirements_t* node)
    CCL_LINK_AS(GinBarrierCreateRequirement);

/** The same for `nBlocks` mailboxes of ncclLLA2ASession, with `nSlots` from ncclLLA2ACalcSlots. */
CCL_EXPORT ncclResult_t ncclLLA2ACreateRequirement(int nBlocks, int nSlots, ncclLLA2AHandle_t* handle,
                                                   ncclDevResourceRequirements_t* node)
    CCL_LINK_AS(LLA2ACreateRequirement);

/** The slots that `maxElts` values of up to `maxEltSize` bytes need; -1 for a negative argument or an overflow. */
CCL_EXPORT int ncclLLA2ACalcSlots(int maxElts, int maxEltSize) CCL_LINK_AS(LLA2ACalcSlots);

CCL_END_C
