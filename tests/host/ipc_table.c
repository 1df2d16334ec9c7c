/* The process-wide IPC table, as its device copies show it. */
#include <ccl_host/alloc.h>
#include <ccl_host/ipc_table.h>
#include <dlfcn.h>
#include <stdlib.h>

#include "host/threads.h"
#include "support/shim.h"

static void* base_of(int entry) { return (void*)(uintptr_t)(0x100000 + 0x1000 * entry); }

/* Reads the current device's copy, and gives its length. */
static int download(ncclGinAnvilIpcBufEntry* entries) {
  const ncclGinAnvilIpcBufEntry* table;
  int count = -1;
  ncclGinAnvilIpcTableGetDevice(&table, &count);
  EXPECT_OK(cclMemcpy(entries, table, (size_t)count, sizeof *entries));
  return count;
}

static ncclGinAnvilIpcBufEntry seen[NCCL_GIN_ANVIL_IPC_MAX_BUFS];

TEST("the IPC table refuses bad entries and keeps the first of a repeated base") {
  const uintptr_t remotes[] = {0x1000, 0, 0x3000};
  EXPECT_EQ(ncclGinAnvilIpcTableRegisterVmm(NULL, 64, 0, 2, 64), -1);
  EXPECT_EQ(ncclGinAnvilIpcTableRegisterVmm(base_of(0), 0, 0, 2, 64), -1);
  EXPECT_EQ(ncclGinAnvilIpcTableRegisterVmm(base_of(0), 64, 0, 0, 64), -1);
  EXPECT_EQ(ncclGinAnvilIpcTableRegisterVmm(base_of(0), 64, 2, 2, 64), -1);
  EXPECT_EQ(ncclGinAnvilIpcTableRegisterExplicit(base_of(0), NULL, 3, 64), -1);
  EXPECT_ERROR(ncclGinAnvilIpcTableRegisterExplicit(base_of(0), remotes, 65, 64), -1, "nRanks is 65");
  EXPECT_EQ(ncclGinAnvilIpcTableUnregister(NULL), -1);
  EXPECT_ERROR(ncclGinAnvilIpcTableUnregister(base_of(0)), -1, "not a base");
  ncclGinAnvilIpcTableGetDevice(NULL, NULL);
  EXPECT_EQ(download(seen), 0);

  EXPECT_EQ(ncclGinAnvilIpcTableRegisterVmm(base_of(8), 64, 2, 4, -0x1000), 0);
  EXPECT_EQ(ncclGinAnvilIpcTableRegisterExplicit(base_of(8), remotes, 3, 128), 0);
  NEED(EXPECT_EQ(download(seen), 1));
  EXPECT_EQ(seen[0].length, 64);
  for (int peer = 0; peer < NCCL_GIN_ANVIL_IPC_MAX_RANKS; peer++) {
    EXPECT_EQ(seen[0].remote_bases[peer], peer < 4 ? (uintptr_t)base_of(10 - peer) : 0);
  }
  EXPECT_EQ(ncclGinAnvilIpcTableUnregister(base_of(8)), 0);
  EXPECT_EQ(download(seen), 0);
}

enum { THREADS = 4, EACH = NCCL_GIN_ANVIL_IPC_MAX_BUFS / THREADS };

static void fill_and_empty(struct rank* self) {
  unsigned seed = 7 + (unsigned)self->rank;
  bool present[EACH] = {false};
  for (int step = 0; step < 2 * EACH; step++) {
    /* Random changes first; then whatever is missing, so that the threads fill the table. */
    const int i = step < EACH ? rand_r(&seed) % EACH : step - EACH;
    void* base = base_of(self->rank * EACH + i);
    if (step < EACH && present[i]) {
      EXPECT_EQ(ncclGinAnvilIpcTableUnregister(base), 0);
    } else {
      EXPECT_EQ(ncclGinAnvilIpcTableRegisterVmm(base, (uintptr_t)base / 2, 0, 2, 8), 0);
    }
    present[i] = step >= EACH || !present[i];
    const ncclGinAnvilIpcBufEntry* table;
    ncclGinAnvilIpcTableGetDevice(&table, NULL);
  }
  meet(self);
  EXPECT_ERROR(ncclGinAnvilIpcTableRegisterVmm(base_of(-1), 64, 0, 1, 0), -1, "full, at 1024");

  ncclGinAnvilIpcBufEntry* entries = malloc(sizeof seen);
  bool found[NCCL_GIN_ANVIL_IPC_MAX_BUFS] = {false};
  const int count = download(entries);
  EXPECT_EQ(count, NCCL_GIN_ANVIL_IPC_MAX_BUFS);
  for (const ncclGinAnvilIpcBufEntry* entry = entries; entry < entries + count; entry++) {
    const size_t number = (entry->local_base - (uintptr_t)base_of(0)) / 0x1000 % NCCL_GIN_ANVIL_IPC_MAX_BUFS;
    EXPECT(!found[number] && entry->length == entry->local_base / 2 && entry->remote_bases[1] == entry->local_base + 8);
    found[number] = true;
  }
  free(entries);
  meet(self);
  for (int i = 0; i < EACH; i++) EXPECT_EQ(ncclGinAnvilIpcTableUnregister(base_of(self->rank * EACH + i)), 0);
}

TEST("threads on several devices fill the IPC table, and every copy is whole") {
  run_threads(THREADS, fill_and_empty, NULL);
  EXPECT_EQ(download(seen), 0);
}

static int count_on_device(const ncclGinAnvilSdmaGPUContext* device) { return get_word(&device->ipcTableCount); }

TEST("a tracked context follows the IPC table until it is untracked") {
  ncclGinAnvilSdmaGPUContext host = {.layoutMagic = NCCL_GIN_ANVIL_SDMA_LAYOUT_MAGIC};
  ncclGinAnvilSdmaGPUContext copy = {0};
  ncclGinAnvilSdmaGPUContext* device;
  NEED(EXPECT_HIP(hipSetDevice(device_count() - 1)) && EXPECT_HIP(hipMalloc((void**)&device, sizeof *device)));
  EXPECT_OK(cclMemcpy(device, &host, 1, sizeof host));
  EXPECT_EQ(ncclGinAnvilIpcTableRegisterVmm(base_of(0), 64, 0, 1, 0), 0);
  const ncclGinAnvilIpcBufEntry* table;
  ncclGinAnvilIpcTableGetDevice(&table, NULL);

  EXPECT_HIP(hipSetDevice(0));
  ncclGinAnvilIpcTableTrackContext(NULL, device);
  ncclGinAnvilIpcTableTrackContext(&host, NULL);
  ncclGinAnvilIpcTableUntrackContext((ncclGinAnvilSdmaGPUContext*)base_of(0));
  EXPECT_EQ(host.ipcTableCount, 0);
  for (int repeat = 0; repeat < 2; repeat++) ncclGinAnvilIpcTableTrackContext(&host, device);
  EXPECT_OK(cclMemcpy(&copy, device, 1, sizeof copy));
  EXPECT(host.ipcTable == table && copy.ipcTable == table && copy.layoutMagic == NCCL_GIN_ANVIL_SDMA_LAYOUT_MAGIC);
  EXPECT(host.ipcTableCount == 1 && copy.ipcTableCount == 1);

  EXPECT_EQ(ncclGinAnvilIpcTableRegisterVmm(base_of(1), 64, 0, 1, 0), 0);
  EXPECT(host.ipcTableCount == 2 && count_on_device(device) == 2);
  EXPECT_EQ(ncclGinAnvilIpcTableUnregister(base_of(0)), 0);
  EXPECT(host.ipcTableCount == 1 && count_on_device(device) == 1);
  ncclGinAnvilIpcTableUntrackContext(&host);
  EXPECT_EQ(ncclGinAnvilIpcTableUnregister(base_of(1)), 0);
  EXPECT(host.ipcTableCount == 1 && count_on_device(device) == 1);
  EXPECT_HIP(hipFree(device));
}

#ifdef __HIP_PLATFORM_CPU__

/* The CPU runtime's calls can be interposed. While this is above 0, the copy that brings it to 0 fails. */
static int copies_until_failure;

hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
  if (copies_until_failure > 0 && --copies_until_failure == 0) return hipErrorInvalidValue;
  hipError_t (*real)(void*, const void*, size_t, hipMemcpyKind, hipStream_t);
  *(void**)&real = dlsym(RTLD_NEXT, "cclHipMemcpyAsync");
  return real(to, from, bytes, kind, stream);
}

static void expect_first_entries(int count) {
  for (int device = 1; device >= 0; device--) {
    NEED(EXPECT_HIP(hipSetDevice(device % device_count())) && EXPECT_EQ(download(seen), count));
    for (int i = 0; i < count; i++) EXPECT(seen[i].local_base == (uintptr_t)base_of(i) && seen[i].cclVersion % 2 == 0);
  }
}

TEST("whichever upload fails, the IPC table stays as it was") {
  for (int entry = 0; entry < 3; entry++) EXPECT_EQ(ncclGinAnvilIpcTableRegisterVmm(base_of(entry), 64, 0, 1, 0), 0);
  for (int count = 3; count <= 4; count++) {
    int failures = 0;
    do {
      copies_until_failure = 0;
      expect_first_entries(count);
      copies_until_failure = ++failures;
    } while ((count == 3 ? ncclGinAnvilIpcTableRegisterVmm(base_of(3), 64, 0, 1, 0)
                         : ncclGinAnvilIpcTableUnregister(base_of(0))) != 0 &&
             EXPECT(failures < 100));
    EXPECT(failures > 3);
  }
  copies_until_failure = 0;
  for (int entry = 1; entry < 4; entry++) EXPECT_EQ(ncclGinAnvilIpcTableUnregister(base_of(entry)), 0);
}

#else

TEST("whichever upload fails, the IPC table stays as it was") {
  shim_skip("only the CPU runtime's copies can be made to fail");
}

#endif
