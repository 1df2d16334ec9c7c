#include "comm/resources.h"

#include "base/device.h"
#include "base/platform.h"
#include "base/system.h"
#include "comm/window.h"

static ncclResult_t measure_clock(int device, struct cclCommState* state) {
#ifdef CCL_WALL_CLOCK_ATTRIBUTE
  int wall_khz;
  int shader_khz;
  CCL_TRY(CCL_HIP(hipDeviceGetAttribute(&wall_khz, CCL_WALL_CLOCK_ATTRIBUTE, device)));
  CCL_TRY(CCL_HIP(hipDeviceGetAttribute(&shader_khz, hipDeviceAttributeClockRate, device)));
  if (wall_khz <= 0) return ccl_fail(ncclUnhandledCudaError, "device %d has no wall clock to time waits with", device);
  state->cyclesPerTick = (float)shader_khz / (float)wall_khz;
  state->nanosecondsPerTick = 1e6F / (float)wall_khz;
#else
  (void)device;
  (void)state;
#endif
  return ncclSuccess;
}

ncclResult_t ccl_comm_open_resources(ncclComm_t comm) {
  hipStream_t stream;
  CCL_TRY(ccl_stream_hold(&stream));
  ccl_device_enter(comm->device);
  comm->entered = true;

  void* stop_slot;
  CCL_TRY(ccl_pinned_alloc(&stop_slot, sizeof(struct cclStopSlot)));
  comm->stop_slot = stop_slot;

  /* Records have their own cache lines, since kernels read them through caches that writes do not reach. */
  const size_t record =
      offsetof(struct ncclWindow_vidmem, parts) + (size_t)comm->lsa_size * sizeof(struct cclWindowPart);
  comm->record_bytes = ccl_round_up(record, CCL_LINE_BYTES);
  const size_t entries_at = CCL_LINE_BYTES + CCL_WINDOW_SLOTS * comm->record_bytes;
  void* memory;
  CCL_TRY(CCL_HIP(hipMalloc(&memory, entries_at + CCL_WINDOW_SLOTS * sizeof(ncclGinAnvilIpcBufEntry))));
  comm->state = memory;
  comm->records = (char*)memory + CCL_LINE_BYTES;
  comm->table_view.device = comm->device;
  comm->table_view.entries = (ncclGinAnvilIpcBufEntry*)((char*)memory + entries_at);
  comm->table_view.count = &comm->state->windowCount;

  struct cclCommState state = {.windows = comm->table_view.entries};
  CCL_TRY(measure_clock(comm->device, &state));
  CCL_TRY(ccl_copy(comm->state, &state, sizeof state));
  return ccl_table_attach(&comm->table, &comm->table_view);
}

static void release(struct ccl_retiree* retiree) {
  ncclComm_t comm = CCL_CONTAINER(retiree, struct ncclComm, retiree);
  if (comm->state) ccl_hip_ok(hipFree(comm->state));
  if (comm->stop_slot) ccl_hip_ok(hipHostFree(comm->stop_slot));
  ccl_comm_delete(comm);
}

void ccl_comm_retire(ncclComm_t comm) {
  const int device = comm->device;
  if (comm->sharers > 0) ccl_device_count_sharers(device, -1);
  if (!comm->entered) {
    ccl_comm_delete(comm);
    return;
  }
  ccl_windows_retire_all(comm);
  comm->retiree.release = release;
  ccl_retire(device, &comm->retiree, CCL_WINDOW_SLOTS * (comm->record_bytes + sizeof(ncclGinAnvilIpcBufEntry)));
  ccl_stream_drop();
  ccl_device_leave(device);
}
