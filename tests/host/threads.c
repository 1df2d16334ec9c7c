#include "host/threads.h"

#include <ccl_host/alloc.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/shim.h"

struct thread {
  struct rank self;
  void (*body)(struct rank*);
  bool with_comm;
  pthread_t thread;
};

int device_count(void) {
  int count = 1;
  EXPECT_HIP(hipGetDeviceCount(&count));
  return count;
}

static void* run_thread(void* argument) {
  struct thread* thread = argument;
  struct rank* self = &thread->self;
  EXPECT_HIP(hipSetDevice(self->device));
  if (thread->with_comm && !EXPECT_OK(ncclCommInitRank(&self->comm, self->size, self->id, self->rank))) return NULL;
  thread->body(self);
  EXPECT_OK(ncclCommDestroy(self->comm));
  return NULL;
}

static void run(int size, void (*body)(struct rank*), void* context, bool with_comm) {
  ncclUniqueId id;
  NEED(EXPECT_OK(ncclGetUniqueId(&id)));
  pthread_barrier_t barrier;
  pthread_barrier_init(&barrier, NULL, (unsigned)size);
  struct thread* threads = calloc((size_t)size, sizeof *threads);
  for (int rank = 0; rank < size; rank++) {
    const struct rank self = {rank, size, rank % device_count(), id, NULL, context, &barrier};
    threads[rank] = (struct thread){.self = self, .body = body, .with_comm = with_comm};
    EXPECT_EQ(pthread_create(&threads[rank].thread, NULL, run_thread, &threads[rank]), 0);
  }
  for (int rank = 0; rank < size; rank++) pthread_join(threads[rank].thread, NULL);
  free(threads);
  pthread_barrier_destroy(&barrier);
}

void run_threads(int size, void (*body)(struct rank*), void* context) { run(size, body, context, false); }
void run_ranks(int size, void (*body)(struct rank*), void* context) { run(size, body, context, true); }

void meet(const struct rank* self) { pthread_barrier_wait(self->barrier); }

void put_word(void* to, int value) { EXPECT_OK(cclMemcpy(to, &value, 1, sizeof value)); }

int get_word(const void* from) {
  int value = -1;
  EXPECT_OK(cclMemcpy(&value, from, 1, sizeof value));
  return value;
}

int peer_word(ncclWindow_t window, size_t offset, int lsa_rank) {
  void* address = NULL;
  return EXPECT_OK(ncclGetLsaDevicePointer(window, offset, lsa_rank, &address)) ? get_word(address) : -1;
}

void expect_usable(ncclComm_t comm) {
  const ncclTeam_t lsa = ncclTeamLsa(comm);
  void* memory;
  ncclWindow_t window;
  NEED(EXPECT_OK(ncclMemAlloc(&memory, sizeof(int))));
  put_word(memory, 500 + ncclTeamWorld(comm).rank);
  ncclResult_t result = ncclCommWindowRegister(comm, memory, sizeof(int), &window, 0);
  if (result == ncclInProgress) result = await_result(comm);
  NEED(EXPECT_OK(result));
  for (int member = 0; member < lsa.nRanks; member++) {
    EXPECT_EQ(peer_word(window, 0, member), 500 + ncclTeamRankToWorld(comm, lsa, member));
  }
  EXPECT_OK(ncclCommWindowDeregister(comm, window));
  EXPECT_OK(ncclMemFree(memory));
}

static ncclResult_t await(ncclComm_t comm, ncclResult_t uninteresting) {
  ncclResult_t error = ncclInProgress;
  for (int ms = 0; ms < 60000 && (error == ncclInProgress || error == uninteresting); ms++) {
    if (ms > 0) usleep(1000);
    if (!EXPECT_OK(ncclCommGetAsyncError(comm, &error))) break;
  }
  return error;
}

ncclResult_t await_error(ncclComm_t comm) { return await(comm, ncclSuccess); }
ncclResult_t await_result(ncclComm_t comm) { return await(comm, ncclInProgress); }
