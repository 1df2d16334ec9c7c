#include "collectives/probe.h"

#include "base/device.h"
#include "collectives/kernels.h"
#include "comm/window.h"

static ncclResult_t greet_peers(ncclComm_t comm, const struct ccl_window* window) {
  hipStream_t stream;
  CCL_TRY(ccl_stream_hold(&stream));
  ncclResult_t result = CCL_HIP(ccl_launch_greeting(window->handle, comm->lsa_rank, comm->lsa_size, stream));
  if (result == ncclSuccess) result = CCL_HIP(hipStreamSynchronize(stream));
  ccl_stream_drop();
  return result;
}

static ncclResult_t check_greetings(ncclComm_t comm, const struct ccl_window* window) {
  uint32_t words[CCL_MAX_LSA_RANKS];
  CCL_TRY(ccl_copy(words, window->record.local, sizeof words));
  for (int member = 0; member < comm->lsa_size; member++) {
    if (words[member] == (uint32_t)member + 1) continue;
    return ccl_fail(ncclSystemError,
                    "stores from rank %d do not arrive at rank %d, although peer access was granted; check PCIe ACS "
                    "and the IOMMU, or part them with NCCL_LSA_TEAM_SIZE",
                    window->record.lsaFirst + member, comm->rank);
  }
  return ncclSuccess;
}

/* The window stays until the communicator goes: freeing it would make the next set-up call wait for the device. */
ncclResult_t ccl_probe_peers(ncclComm_t comm, const char* call, ncclResult_t mine) {
  struct ccl_window* window;
  CCL_TRY(ccl_window_allocate(comm, call, mine, CCL_MAX_LSA_RANKS * sizeof(uint32_t), &window));
  CCL_TRY(ccl_bootstrap_agree(comm->bootstrap, call, greet_peers(comm, window)));
  return ccl_bootstrap_agree(comm->bootstrap, call, check_greetings(comm, window));
}
