/*
 * Stands between the library and libc or the CPU runtime: fails a chosen call, disturbs the system calls, and counts
 * what the library holds. One source file of a program includes it. Calls that give something back never fail.
 */
#pragma once

#include <dlfcn.h>
#include <errno.h>
#include <hip/hip_runtime_api.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

enum sort { ALLOCATION, RUNTIME_CALL, SYSTEM_CALL, SORTS };

/* A loop that polls would never run out of calls, so only so many from one place count. */
enum { CALLS_OF_A_PLACE = 16, MOST_PLACES = 512, MOST_BLOCKS = 1024 };

static struct injection {
  pthread_mutex_t lock;
  enum sort sort;
  /* While this is above 0, the call that brings it to 0 fails. */
  int countdown;
  const char* struck;
  const void* places[MOST_PLACES];
  int calls[MOST_PLACES];
  void* blocks[MOST_BLOCKS];
} injection = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The library's code; blocks of its memory and objects of the runtime; and how many calls have been disturbed. */
static uintptr_t library_begin, library_end;
static atomic_int held_blocks, held_objects, disturbances;
static atomic_bool disturbs;

static bool is_library(const void* caller) {
  return (uintptr_t)caller >= library_begin && (uintptr_t)caller < library_end;
}

/* Makes the `number`-th call of a sort fail, or none for 0. Returns the name of the one that failed before, or NULL. */
static const char* inject(enum sort sort, int number) {
  pthread_mutex_lock(&injection.lock);
  const char* struck = injection.struck;
  injection.sort = sort;
  injection.countdown = number;
  injection.struck = NULL;
  memset(injection.calls, 0, sizeof injection.calls);
  pthread_mutex_unlock(&injection.lock);
  return struck;
}

static bool strikes(enum sort sort, const char* name, const void* caller) {
  if (!is_library(caller)) return false;
  pthread_mutex_lock(&injection.lock);
  int place = 0;
  while (place < MOST_PLACES - 1 && injection.places[place] && injection.places[place] != caller) place++;
  injection.places[place] = caller;
  const bool fails = sort == injection.sort && injection.countdown > 0 && injection.calls[place]++ < CALLS_OF_A_PLACE &&
                     --injection.countdown == 0;
  if (fails) injection.struck = name;
  pthread_mutex_unlock(&injection.lock);
  if (fails) errno = ENOMEM;
  return fails;
}

/* Replaces `old` in the list of the library's blocks. */
static void swap_block(const void* old, void* block) {
  pthread_mutex_lock(&injection.lock);
  int at = 0;
  while (at < MOST_BLOCKS && injection.blocks[at] != old) at++;
  if (at < MOST_BLOCKS) injection.blocks[at] = block;
  if (at < MOST_BLOCKS) held_blocks += (block != NULL) - (old != NULL);
  pthread_mutex_unlock(&injection.lock);
}

#define CALLER __builtin_return_address(0)

/* NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name) */
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
void __libc_free(void*);

#define ALLOCATE(name, old, call)                      \
  if (strikes(ALLOCATION, #name, CALLER)) return NULL; \
  if (old) swap_block(old, NULL);                      \
  void* made = call;                                   \
  if (is_library(CALLER)) swap_block(NULL, made);      \
  return made

void* malloc(size_t bytes) { ALLOCATE(malloc, NULL, __libc_malloc(bytes)); }
void* calloc(size_t count, size_t size) { ALLOCATE(calloc, NULL, __libc_calloc(count, size)); }
void* aligned_alloc(size_t align, size_t bytes) { ALLOCATE(aligned_alloc, NULL, __libc_memalign(align, bytes)); }
void* reallocarray(void* old, size_t count, size_t size) {
  ALLOCATE(reallocarray, old, __libc_realloc(old, count * size));
}

void free(void* block) {
  if (block) swap_block(block, NULL);
  __libc_free(block);
}
/* NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name) */

/* Up to six integers or pointers travel in registers, so one signature serves for all such functions. */
#define ARGUMENTS long a, long b, long c, long d, long e, long f
#define INTERPOSE(symbol)                               \
  static long real_##symbol(ARGUMENTS) {                \
    static _Atomic(void*) address;                      \
    if (!address) address = dlsym(RTLD_NEXT, #symbol);  \
    long (*call)(long, long, long, long, long, long);   \
    *(void**)&call = address;                           \
    return call(a, b, c, d, e, f);                      \
  }                                                     \
  long interposed_##symbol(ARGUMENTS) __asm__(#symbol); \
  long interposed_##symbol(ARGUMENTS)

/* `gain` is how many objects a success makes. */
#define RUNTIME(name, gain)                                                                    \
  INTERPOSE(cclHip##name) {                                                                    \
    if ((gain) >= 0 && strikes(RUNTIME_CALL, "hip" #name, CALLER)) return hipErrorOutOfMemory; \
    const hipError_t error = (hipError_t)real_cclHip##name(a, b, c, d, e, f);                  \
    if (error == hipSuccess) held_objects += (gain);                                           \
    return error;                                                                              \
  }

/* clang-format off */
RUNTIME(EventCreateWithFlags, 1) RUNTIME(HostMalloc, 1) RUNTIME(Malloc, 1) RUNTIME(MemAddressReserve, 1)
RUNTIME(MemCreate, 1) RUNTIME(MemImportFromShareableHandle, 1) RUNTIME(MemMap, 1) RUNTIME(MemRetainAllocationHandle, 1)
RUNTIME(StreamCreateWithPriority, 1)

RUNTIME(EventDestroy, -1) RUNTIME(Free, -1) RUNTIME(HostFree, -1) RUNTIME(IpcCloseMemHandle, -1)
RUNTIME(MemAddressFree, -1) RUNTIME(MemRelease, -1) RUNTIME(MemUnmap, -1) RUNTIME(StreamDestroy, -1)

RUNTIME(DeviceCanAccessPeer, 0) RUNTIME(DeviceEnablePeerAccess, 0) RUNTIME(DeviceGetAttribute, 0)
RUNTIME(DeviceGetByPCIBusId, 0) RUNTIME(DeviceGetPCIBusId, 0) RUNTIME(DeviceGetStreamPriorityRange, 0)
RUNTIME(DeviceSynchronize, 0) RUNTIME(EventQuery, 0) RUNTIME(EventRecord, 0) RUNTIME(EventSynchronize, 0)
RUNTIME(GetDevice, 0) RUNTIME(GetDeviceCount, 0) RUNTIME(IpcGetMemHandle, 0) RUNTIME(MemExportToShareableHandle, 0)
RUNTIME(MemGetAddressRange, 0) RUNTIME(MemGetAllocationGranularity, 0) RUNTIME(MemGetAllocationPropertiesFromHandle, 0)
RUNTIME(MemSetAccess, 0) RUNTIME(MemcpyAsync, 0) RUNTIME(MemsetAsync, 0) RUNTIME(PointerGetAttribute, 0)
RUNTIME(PointerGetAttributes, 0) RUNTIME(SetDevice, 0) RUNTIME(StreamGetCaptureInfo, 0) RUNTIME(StreamQuery, 0)
RUNTIME(StreamSynchronize, 0) RUNTIME(StreamWaitEvent, 0) RUNTIME(StreamWriteValue64, 0)
    /* clang-format on */

    hipError_t hipIpcOpenMemHandle(void** pointer, hipIpcMemHandle_t handle, unsigned flags) {
  if (strikes(RUNTIME_CALL, "hipIpcOpenMemHandle", CALLER)) return hipErrorOutOfMemory;
  hipError_t (*real)(void**, hipIpcMemHandle_t, unsigned);
  *(void**)&real = dlsym(RTLD_NEXT, "cclHipIpcOpenMemHandle");
  const hipError_t error = real(pointer, handle, flags);
  held_objects += error == hipSuccess;
  return error;
}

hipError_t hipLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared,
                           hipStream_t stream) {
  if (strikes(RUNTIME_CALL, "hipLaunchKernel", CALLER)) return hipErrorOutOfMemory;
  hipError_t (*real)(const void*, dim3, dim3, void**, size_t, hipStream_t);
  *(void**)&real = dlsym(RTLD_NEXT, "cclHipLaunchKernel");
  return real(kernel, grid, block, arguments, shared, stream);
}

/* Delays one call in seven, and interrupts one in three. */
static bool is_interrupted(const void* caller) {
  if (!disturbs || !is_library(caller)) return false;
  const unsigned draw = (unsigned)++disturbances * 2654435761U >> 16;
  if (draw % 7 == 0) usleep(draw % 2000);
  if (draw % 3 == 0) errno = EINTR;
  return draw % 3 == 0;
}

#define SYSTEM(name, failure, waits)                           \
  INTERPOSE(name) {                                            \
    if (strikes(SYSTEM_CALL, #name, CALLER)) return (failure); \
    if ((waits) && is_interrupted(CALLER)) return -1;          \
    return real_##name(a, b, c, d, e, f);                      \
  }

/* These also move only a part of their bytes. */
#define STREAM(name)                                                              \
  INTERPOSE(name) {                                                               \
    if (strikes(SYSTEM_CALL, #name, CALLER) || is_interrupted(CALLER)) return -1; \
    const long most = disturbs && is_library(CALLER) ? 1 + disturbances % 50 : c; \
    return real_##name(a, b, c < most ? c : most, d, e, f);                       \
  }

/* clang-format off */
SYSTEM(bind, -1, false) SYSTEM(connect, -1, false) SYSTEM(eventfd, -1, false) SYSTEM(fopen, 0, false)
SYSTEM(getentropy, -1, false) SYSTEM(getifaddrs, -1, false) SYSTEM(getsockname, -1, false) SYSTEM(getsockopt, -1, false)
SYSTEM(listen, -1, false) SYSTEM(pthread_create, EAGAIN, false) SYSTEM(setsockopt, -1, false) SYSTEM(socket, -1, false)
SYSTEM(stat, -1, false)
SYSTEM(accept4, -1, true) SYSTEM(poll, -1, true) SYSTEM(ppoll, -1, true) SYSTEM(recvmsg, -1, true) SYSTEM(sendmsg, -1, true)
STREAM(recv) STREAM(send)
    /* clang-format on */
