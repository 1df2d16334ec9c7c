/* The process-wide IPC table. A device's copy is made when first asked for, and stays, since kernels may hold it. */
#include <ccl_host/ipc_table.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/device.h"
#include "base/error.h"
#include "memory/table.h"

struct tracked {
  LIST_ENTRY(tracked) link;
  ncclGinAnvilSdmaGPUContext* host;
  ncclGinAnvilSdmaGPUContext* device;
  struct ccl_table_view view;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ccl_table table = {.capacity = NCCL_GIN_ANVIL_IPC_MAX_BUFS};
static struct ccl_table_view copies[CCL_MAX_DEVICES];
static LIST_HEAD(, tracked) contexts = LIST_HEAD_INITIALIZER(contexts);

static int find(const void* local) {
  int index = table.count - 1;
  while (index >= 0 && table.entries[index].local_base != (uintptr_t)local) index--;
  return index;
}

/* Ends a change, which began by taking the lock. */
static int finish(ncclResult_t result) {
  const struct tracked* context;
  LIST_FOREACH(context, &contexts, link) context->host->ipcTableCount = table.count;
  pthread_mutex_unlock(&lock);
  return result == ncclSuccess ? 0 : -1;
}

static ncclResult_t check_entry(const void* local, size_t length, int nranks) {
  if (!local) return ccl_fail_null("local");
  if (length == 0) return ccl_fail(ncclInvalidArgument, "an IPC table entry needs a length above 0");
  if (nranks >= 1 && nranks <= NCCL_GIN_ANVIL_IPC_MAX_RANKS) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument, "nRanks is %d, but must be from 1 to %d", nranks, NCCL_GIN_ANVIL_IPC_MAX_RANKS);
}

int ncclGinAnvilIpcTableRegisterExplicit(void* local, const uintptr_t* remotes, int nRanks, size_t length) {
  if ((remotes ? check_entry(local, length, nRanks) : ccl_fail_null("remotes")) != ncclSuccess) return -1;
  ncclGinAnvilIpcBufEntry entry = {.local_base = (uintptr_t)local, .length = length};
  memcpy(entry.remote_bases, remotes, (size_t)nRanks * sizeof *remotes);
  pthread_mutex_lock(&lock);
  return finish(find(local) >= 0 ? ncclSuccess : ccl_table_add(&table, &entry));
}

int ncclGinAnvilIpcTableRegisterVmm(void* local, size_t length, int myRank, int nRanks, ptrdiff_t stride) {
  if (check_entry(local, length, nRanks) != ncclSuccess) return -1;
  if (myRank < 0 || myRank >= nRanks) return ccl_fail(-1, "myRank is %d, but must be from 0 to %d", myRank, nRanks - 1);
  uintptr_t remotes[NCCL_GIN_ANVIL_IPC_MAX_RANKS];
  for (int peer = 0; peer < nRanks; peer++) {
    remotes[peer] = (uintptr_t)local + (uintptr_t)(peer - myRank) * (uintptr_t)stride;
  }
  return ncclGinAnvilIpcTableRegisterExplicit(local, remotes, nRanks, length);
}

int ncclGinAnvilIpcTableUnregister(void* local) {
  pthread_mutex_lock(&lock);
  const int index = find(local);
  return finish(index >= 0 ? ccl_table_remove(&table, index)
                           : ccl_fail(ncclInvalidArgument, "%p is not a base in the IPC table", local));
}

/* Makes sure that the current device has its copy, and gives it. */
static ncclResult_t find_copy(void* entries) {
  int device;
  CCL_TRY(ccl_current_device(&device));
  struct ccl_table_view* copy = &copies[device];
  if (!copy->entries) {
    void* memory;
    CCL_TRY(CCL_HIP(hipMalloc(&memory, (size_t)table.capacity * sizeof *copy->entries)));
    copy->device = device;
    copy->entries = memory;
    const ncclResult_t result = ccl_table_attach(&table, copy);
    if (result != ncclSuccess) {
      copy->entries = NULL;
      ccl_hip_ok(hipFree(memory));
      return result;
    }
  }
  *(const ncclGinAnvilIpcBufEntry**)entries = copy->entries;
  return ncclSuccess;
}

void ncclGinAnvilIpcTableGetDevice(const ncclGinAnvilIpcBufEntry** entries, int* count) {
  const ncclGinAnvilIpcBufEntry* copy = NULL;
  pthread_mutex_lock(&lock);
  const bool usable = !entries || table.count == 0 || ccl_on_current_device(find_copy, &copy) == ncclSuccess;
  if (entries) *entries = copy;
  if (count) *count = usable ? table.count : 0;
  pthread_mutex_unlock(&lock);
}

static struct tracked* find_context(const ncclGinAnvilSdmaGPUContext* host) {
  struct tracked* context;
  LIST_FOREACH(context, &contexts, link) {
    if (context->host == host) break;
  }
  return context;
}

static ncclResult_t start_tracking(void* argument) {
  struct tracked* context = argument;
  const ncclGinAnvilIpcBufEntry* entries;
  CCL_TRY(find_copy(&entries));
  CCL_TRY(ccl_copy(&context->device->ipcTable, &entries, sizeof(void*)));
  CCL_TRY(ccl_table_attach(&table, &context->view));
  context->host->ipcTable = entries;
  LIST_INSERT_HEAD(&contexts, context, link);
  return ncclSuccess;
}

static ncclResult_t track(ncclGinAnvilSdmaGPUContext* host, ncclGinAnvilSdmaGPUContext* device) {
  struct ccl_table_view view = {.count = &device->ipcTableCount};
  hipPointerAttribute_t where;
  CCL_TRY(ccl_current_device(&view.device));
  if (ccl_hip_ok(hipPointerGetAttributes(&where, device)) && where.type == hipMemoryTypeDevice)
    view.device = where.device;

  struct tracked* context = malloc(sizeof *context);
  if (!context) return ccl_fail_memory("a tracked context");
  *context = (struct tracked){.host = host, .device = device, .view = view};
  const ncclResult_t result = ccl_on_device(view.device, start_tracking, context);
  if (result != ncclSuccess) free(context);
  return result;
}

void ncclGinAnvilIpcTableTrackContext(ncclGinAnvilSdmaGPUContext* host, ncclGinAnvilSdmaGPUContext* device) {
  pthread_mutex_lock(&lock);
  finish(host && device && !find_context(host) ? track(host, device) : ncclSuccess);
}

void ncclGinAnvilIpcTableUntrackContext(ncclGinAnvilSdmaGPUContext* host) {
  pthread_mutex_lock(&lock);
  struct tracked* context = find_context(host);
  if (context) {
    LIST_REMOVE(context, link);
    LIST_REMOVE(&context->view, link);
    free(context);
  }
  pthread_mutex_unlock(&lock);
}
