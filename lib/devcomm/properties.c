/* What a devComm may ask of a communicator. */
#include <ccl_host/dev_comm.h>

#include "base/version.h"
#include "comm/comm.h"
#include "gin/network.h"

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t* properties) {
  if (!properties) return ccl_fail_null("properties");
  CCL_TRY(ccl_check_version(properties, sizeof *properties, "ncclCommProperties_t", "NCCL_COMM_PROPERTIES_INITIALIZER",
                            ncclInvalidUsage));
  CCL_TRY(ccl_comm_acquire_ready(comm));
  *properties = (ncclCommProperties_t)NCCL_COMM_PROPERTIES_INITIALIZER;
  properties->rank = comm->rank;
  properties->nRanks = comm->nranks;
  properties->cudaDev = comm->device;
  properties->nvmlDev = comm->device;
  properties->deviceApiSupport = true;
  properties->nLsaTeams = comm->nranks / comm->lsa_size;
  if (properties->nLsaTeams == 1 || ccl_network_exists())
    properties->ginType = properties->railedGinType = NCCL_GIN_TYPE_PROXY;
  ccl_comm_release(comm);
  return ncclSuccess;
}
