/* Registering windows between threads. tests/drivers has the same between processes. */
#include <ccl_host/alloc.h>
#include <stdlib.h>

#include "host/threads.h"
#include "support/shim.h"

enum { MIB = 1 << 20 };

/* Rank 0 has hipMalloc memory, rank 1 ncclMemAlloc's and rank 2 VMM memory, each at its own offset and size. */
static void mix_kinds(struct rank* self) {
  void* memory = NULL;
  if (self->rank == 0) EXPECT_HIP(hipMalloc(&memory, MIB));
  if (self->rank == 1) EXPECT_OK(ncclMemAlloc(&memory, MIB));
  if (self->rank == 2) EXPECT_OK(ncclCuMemAlloc(&memory, NULL, hipMemHandleTypeNone, MIB));
  char* buffer = (char*)memory + 4 + (size_t)4096 * self->rank;
  put_word(buffer + 8, 70 + self->rank);
  ncclWindow_t window;
  NEED(EXPECT_OK(ncclCommWindowRegister(self->comm, buffer, 12 + (size_t)100 * self->rank, &window, 3)));

  void* address = NULL;
  EXPECT(EXPECT_OK(ncclWinGetUserPtr(self->comm, window, &address)) && address == buffer);
  for (int peer = 0; peer < 3; peer++) {
    EXPECT_EQ(peer_word(window, 8, peer), 70 + peer);
    EXPECT_OK(ncclGetPeerDevicePointer(window, 11 + (size_t)100 * peer, peer, &address));
    EXPECT_ERROR(ncclGetPeerDevicePointer(window, 12 + (size_t)100 * peer, peer, &address), ncclInvalidArgument,
                 "offset");
  }
  EXPECT_ERROR(ncclGetLsaDevicePointer(window, 0, 3, &address), ncclInvalidArgument, "rank is 3");
  EXPECT_ERROR(ncclGetPeerDevicePointer(window, 0, -1, &address), ncclInvalidArgument, "rank is -1");
  EXPECT(EXPECT_OK(ncclGetLsaMultimemDevicePointer(window, 0, &address)) && address == NULL);

  meet(self);
  EXPECT_OK(ncclCommWindowDeregister(self->comm, window));
  EXPECT_OK(ncclCommWindowDeregister(self->comm, NULL));
  EXPECT_ERROR(ncclCommWindowDeregister(self->comm, window), ncclInvalidArgument, "was deregistered");
  EXPECT_ERROR(ncclGetLsaDevicePointer(window, 0, 0, &address), ncclInvalidArgument, "was deregistered");
  EXPECT_ERROR(ncclGetLsaDevicePointer((ncclWindow_t)buffer, 0, 0, &address), ncclInvalidArgument, "not a window");
  if (self->rank == 0) EXPECT_HIP(hipFree(memory));
  if (self->rank == 1) EXPECT_OK(ncclMemFree(memory));
  if (self->rank == 2) EXPECT_OK(ncclCuMemFree(memory));
}

TEST("a window's parts may differ in kind, offset and size") { run_ranks(3, mix_kinds, NULL); }

/* Rank 1 passes these arguments, and the others good ones. */
static void expect_refusal(const struct rank* self, void* good, void* buffer, size_t size, int flags,
                           const char* words) {
  ncclWindow_t window = (ncclWindow_t)good;
  const ncclResult_t result = self->rank == 1 ? ncclCommWindowRegister(self->comm, buffer, size, &window, flags)
                                              : ncclCommWindowRegister(self->comm, good, 64, &window, 0);
  EXPECT_ERROR(result, ncclInvalidArgument, "ncclCommWindowRegister failed on rank 1");
  EXPECT_ERROR(result, ncclInvalidArgument, words);
  EXPECT(window == NULL);
}

static void offer_wrong_memory(struct rank* self) {
  void* good;
  void* managed;
  void* pinned;
  void* pooled;
  char host[64];
  EXPECT_HIP(hipMalloc(&good, 4096));
  EXPECT_HIP(hipMallocManaged(&managed, 64, hipMemAttachGlobal));
  EXPECT_HIP(hipHostMalloc(&pinned, 64, 0));
  EXPECT_HIP(hipMallocAsync(&pooled, 64, NULL));
  EXPECT_HIP(hipStreamSynchronize(NULL));

  expect_refusal(self, good, managed, 64, 0, "managed memory");
  expect_refusal(self, good, pinned, 64, 0, "is host memory");
  expect_refusal(self, good, host, 64, 0, "is host memory");
  expect_refusal(self, good, pooled, 64, 0, "stream-pool memory");
  expect_refusal(self, good, NULL, 64, 0, "`buff` is NULL");
  expect_refusal(self, good, good, 0, 0, "size must be above 0");
  expect_refusal(self, good, good, (size_t)64 * MIB, 0, "its allocation ends after");
  expect_refusal(self, good, good, SIZE_MAX, 0, "its allocation ends after");
  expect_refusal(self, good, good, 64, 8, "winFlags is 0x8");
  if (device_count() > 1) expect_refusal(self, good, self->context, 64, 0, "is on device 0");
  EXPECT_HIP(hipGetLastError());
  expect_usable(self->comm);

  EXPECT_HIP(hipFreeAsync(pooled, NULL));
  EXPECT_HIP(hipHostFree(pinned));
  EXPECT_HIP(hipFree(managed));
  EXPECT_HIP(hipFree(good));
}

TEST("one rank's wrong memory fails the registration on all, and the next works") {
  void* on_device_0;
  NEED(EXPECT_HIP(hipSetDevice(0)) && EXPECT_HIP(hipMalloc(&on_device_0, 64)));
  run_ranks(3, offer_wrong_memory, on_device_0);
  EXPECT_HIP(hipFree(on_device_0));
}

static void free_early(struct rank* self) {
  void* memory;
  ncclWindow_t window;
  NEED(EXPECT_OK(ncclMemAlloc(&memory, MIB)));
  put_word(memory, 90 + self->rank);
  NEED(EXPECT_OK(ncclCommWindowRegister(self->comm, memory, MIB, &window, 0)));
  if (self->rank == 0) {
    EXPECT_OK(ncclMemFree(memory));
    EXPECT_ERROR(ncclMemFree(memory), ncclInvalidArgument, "free already");
    EXPECT_OK(ncclCommDestroy(self->comm));
    self->comm = NULL;
  }
  meet(self);
  if (self->rank == 0) return;
  EXPECT_EQ(peer_word(window, 0, 0), 90);
  EXPECT_OK(ncclMemFree(memory));
}

TEST("ccl's memory outlives its owner while a peer has it in a window") { run_ranks(2, free_early, NULL); }

TEST("a communicator holds its limit of windows, and names it") {
  static ncclWindow_t windows[CCL_MAX_WINDOWS + 1];
  ncclComm_t comm;
  char* memory;
  NEED(EXPECT_HIP(hipSetDevice(0)) && EXPECT_OK(ncclCommInitAll(&comm, 1, NULL)));
  NEED(EXPECT_HIP(hipMalloc((void**)&memory, CCL_MAX_WINDOWS + 1)));
  for (int i = 0; i < CCL_MAX_WINDOWS; i++)
    NEED(EXPECT_OK(ncclCommWindowRegister(comm, memory + i, 1, &windows[i], 0)));
  EXPECT_ERROR(ncclCommWindowRegister(comm, memory, 1, &windows[CCL_MAX_WINDOWS], 0), ncclInvalidUsage, "at most 4096");
  EXPECT_OK(ncclCommWindowDeregister(comm, windows[17]));
  expect_usable(comm);
  void* address = NULL;
  EXPECT(EXPECT_OK(ncclWinGetUserPtr(comm, windows[4000], &address)) && address == memory + 4000);
  EXPECT_OK(ncclCommDestroy(comm));
  EXPECT_HIP(hipFree(memory));
}

static void register_while_capturing(struct rank* self) {
  hipStream_t stream;
  hipGraph_t graph;
  void* memory;
  NEED(EXPECT_HIP(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking)) && EXPECT_OK(ncclMemAlloc(&memory, 64)));
  expect_usable(self->comm); /* This leaves something for the next registration to release. */
  meet(self);
  EXPECT_HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  EXPECT_HIP(hipMemsetAsync(memory, 1, 64, stream));
  expect_usable(self->comm);
  NEED(EXPECT_HIP(hipStreamEndCapture(stream, &graph)));
  meet(self);
  EXPECT_HIP(hipGraphDestroy(graph));
  EXPECT_HIP(hipStreamDestroy(stream));
  EXPECT_OK(ncclMemFree(memory));
}

TEST("a stream capture survives a registration") { run_ranks(2, register_while_capturing, NULL); }
