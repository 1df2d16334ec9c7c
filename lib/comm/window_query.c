/* The local calls on windows and registered buffers. */
#include <ccl_host/window.h>

#include "comm/window.h"

/* Copies a window's record, and releases the communicator. */
static ncclResult_t read_record(ncclComm_t comm, ncclWindow_t handle, struct ncclWindow_vidmem* record) {
  struct ccl_window* window;
  pthread_mutex_lock(&comm->lock);
  const ncclResult_t result = ccl_window_find(comm, handle, &window);
  if (result == ncclSuccess) *record = window->record;
  pthread_mutex_unlock(&comm->lock);
  ccl_comm_release(comm);
  return result;
}

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t win, void** ptr) {
  if (!ptr) return ccl_fail_null("ptr");
  struct ncclWindow_vidmem record;
  CCL_TRY(ccl_comm_acquire_ready(comm));
  CCL_TRY(read_record(comm, win, &record));
  *ptr = record.local;
  return ncclSuccess;
}

enum numbering { BY_LSA_RANK, BY_WORLD_RANK, MULTICAST };

static ncclResult_t locate(ncclWindow_t handle, size_t offset, enum numbering numbering, int rank, void** ptr) {
  if (!ptr) return ccl_fail_null("ptr");
  ncclComm_t comm;
  struct ncclWindow_vidmem record;
  CCL_TRY(ccl_comm_acquire_owner(handle, &comm));
  const int limit = numbering == BY_WORLD_RANK ? comm->nranks : comm->lsa_size;
  CCL_TRY(read_record(comm, handle, &record));
  if (rank < 0 || rank >= limit) {
    return ccl_fail(ncclInvalidArgument, "the rank is %d, but must be from 0 to %d", rank, limit - 1);
  }
  const int member = numbering == MULTICAST       ? record.lsaRank
                     : numbering == BY_WORLD_RANK ? rank - record.lsaFirst
                                                  : rank;
  const bool in_team = member >= 0 && member < record.lsaSize;
  if (in_team && offset >= record.parts[member].size) {
    return ccl_fail(ncclInvalidArgument, "offset %zu lies outside rank %d's window of %zu bytes", offset,
                    record.lsaFirst + member, record.parts[member].size);
  }
  *ptr = in_team && numbering != MULTICAST ? record.parts[member].base + offset : NULL;
  return ncclSuccess;
}

ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t win, size_t offset, int lsaRank, void** ptr) {
  return locate(win, offset, BY_LSA_RANK, lsaRank, ptr);
}

ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t win, size_t offset, int worldRank, void** ptr) {
  return locate(win, offset, BY_WORLD_RANK, worldRank, ptr);
}

ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t win, size_t offset, void** ptr) {
  return locate(win, offset, MULTICAST, 0, ptr);
}

ncclResult_t ncclGetMultimemDevicePointer(ncclWindow_t win, size_t offset, ncclMultimemHandle_t multimem, void** ptr) {
  if (multimem.mcBasePtr) return ccl_fail(ncclInvalidArgument, "this multimem handle did not come from ccl");
  return locate(win, offset, MULTICAST, 0, ptr);
}

ncclResult_t ncclCommRegister(const ncclComm_t comm, void* buff, size_t size, void** handle) {
  if (!handle) return ccl_fail_null("handle");
  if (!buff && size > 0) return ccl_fail_null("buff");
  CCL_TRY(ccl_comm_acquire(comm));
  ccl_comm_release(comm);
  *handle = buff;
  return ncclSuccess;
}

ncclResult_t ncclCommDeregister(const ncclComm_t comm, void* handle) {
  (void)handle;
  CCL_TRY(ccl_comm_acquire(comm));
  ccl_comm_release(comm);
  return ncclSuccess;
}
