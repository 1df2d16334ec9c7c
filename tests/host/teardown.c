/* Ending communicators: cleanly, by abort, and without leaving anything behind. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "host/threads.h"
#include "support/shim.h"

static const ncclDevCommRequirements_t defaults = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;

static bool is_stopped(ncclComm_t comm) {
  bool stopped = true;
  EXPECT_OK(cclCommStopped(comm, &stopped));
  return stopped;
}

static void tear_down_in_order(struct rank* self) {
  const int* order = self->context;
  void* memory;
  ncclWindow_t window;
  ncclDevComm_t dev_comm;
  NEED(EXPECT_OK(ncclMemAlloc(&memory, 4096)));
  NEED(EXPECT_OK(ncclCommWindowRegister(self->comm, memory, 4096, &window, 0)));
  NEED(EXPECT_OK(ncclDevCommCreate(self->comm, &defaults, &dev_comm)));
  if (self->rank == order[0] % 2) meet(self); /* This rank begins when the other has finished. */

  const ncclComm_t comm = self->comm;
  for (int i = 0; i < 4; i++) {
    const ncclResult_t expected = self->comm ? ncclSuccess : ncclInvalidArgument;
    if (self->comm) EXPECT(!is_stopped(comm));
    if (order[i] == 0) EXPECT_EQ(ncclCommWindowDeregister(comm, window), expected);
    if (order[i] == 1) EXPECT_EQ(ncclDevCommDestroy(comm, &dev_comm), expected);
    if (order[i] == 2) EXPECT_OK(ncclMemFree(memory));
    if (order[i] == 3 && EXPECT_OK(ncclCommDestroy(comm))) self->comm = NULL;
  }
  if (self->rank != order[0] % 2) meet(self);
}

static void tear_down_in_every_order(void) {
  for (int code = 0; code < 256; code++) {
    int order[4] = {code & 3, code >> 2 & 3, code >> 4 & 3, code >> 6};
    if ((1 << order[0] | 1 << order[1] | 1 << order[2] | 1 << order[3]) == 15) run_ranks(2, tear_down_in_order, order);
  }
}

static int count_entries(const char* folder) {
  int count = 0;
  DIR* listing = opendir(folder);
  while (listing && readdir(listing)) count++;
  if (listing) closedir(listing);
  return count;
}

static size_t free_device_memory(void) {
  size_t available = 0;
  size_t total;
  EXPECT_HIP(hipMemGetInfo(&available, &total));
  return available;
}

TEST("tear-down works in every order, waits for no peer, and leaves nothing") {
  tear_down_in_every_order(); /* The runtime keeps some things from its first use. */
  const int descriptors = count_entries("/proc/self/fd");
  const int threads = count_entries("/proc/self/task");
  const size_t memory = free_device_memory();
  tear_down_in_every_order();
  /* A unique id's thread ends just after its last rank has left. */
  for (int ms = 0; ms < 10000; ms++) {
    if (count_entries("/proc/self/fd") <= descriptors && count_entries("/proc/self/task") <= threads + 2) break;
    usleep(1000);
  }
  EXPECT(count_entries("/proc/self/fd") <= descriptors);
  EXPECT(count_entries("/proc/self/task") <= threads + 2);
  EXPECT(free_device_memory() >= memory);
}

static void live_once(struct rank* self) {
  ncclDevComm_t dev_comm;
  NEED(EXPECT_OK(ncclDevCommCreate(self->comm, &defaults, &dev_comm)));
  expect_usable(self->comm);
}

TEST("1,000 life cycles fit into 128 descriptors, and take no more memory than ten") {
#ifndef __HIP_PLATFORM_CPU__
  shim_skip("a GPU's runtime needs descriptors of its own, and minutes for so many");
  return;
#endif
  struct rlimit before;
  NEED(EXPECT_EQ(getrlimit(RLIMIT_NOFILE, &before), 0));
  NEED(EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, before.rlim_max}), 0));
  size_t settled = 0;
  const int cycles = CCL_TEST_SANITIZED ? 30 : 1000; /* A sanitizer makes each slow, and needs no more. */
  for (int cycle = 1; cycle <= cycles; cycle++) {
    run_ranks(2, live_once, NULL);
    if (cycle == 10) settled = free_device_memory();
  }
  EXPECT(free_device_memory() >= settled);
  EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &before), 0);
}

static void cycle_dev_comms(struct rank* self) {
  size_t settled = 0;
  for (int cycle = 0; cycle < 40; cycle++) {
    ncclDevComm_t dev_comm;
    NEED(EXPECT_OK(ncclDevCommCreate(self->comm, &defaults, &dev_comm)));
    expect_usable(self->comm);
    EXPECT_OK(ncclDevCommDestroy(self->comm, &dev_comm));
    meet(self);
    if (cycle == 5) settled = free_device_memory();
    if (cycle == 39) EXPECT(free_device_memory() >= settled);
    meet(self);
  }
}

TEST("a communicator that lives on does not hoard what was destroyed") { run_ranks(2, cycle_dev_comms, NULL); }

static void report_footprint(struct rank* self) {
  const size_t* before = self->context;
  ncclDevComm_t dev_comm;
  NEED(EXPECT_OK(ncclDevCommCreate(self->comm, &defaults, &dev_comm)));
  meet(self);
  if (self->rank == 0) {
    const int here = (self->size + device_count() - 1) / device_count();
    const size_t each = (*before - free_device_memory()) / (size_t)here;
    printf("%.1f MiB of device memory a rank\n", (double)each / (1 << 20));
    EXPECT(each > 0 && each <= (size_t)64 << 20);
  }
  meet(self);
}

TEST("a communicator with a devComm takes at most 64 MiB a rank") {
  EXPECT_HIP(hipSetDevice(0));
  size_t before = free_device_memory();
  run_ranks(8, report_footprint, &before);
}

static void leave_in_turn(struct rank* self) {
  /* Rank 0 hosts the hub, and rank 4 inherits it. */
  const int leavers[] = {0, 4, 2};
  for (int i = 0; i < 3; i++) {
    if (self->rank == leavers[i] && EXPECT_OK(ncclCommDestroy(self->comm))) self->comm = NULL;
    meet(self);
  }
  if (self->comm) {
    ncclDevComm_t dev_comm;
    EXPECT_ERROR(ncclDevCommCreate(self->comm, &defaults, &dev_comm), ncclRemoteError, "rank 0 has destroyed");
    EXPECT(!is_stopped(self->comm));
  }
  meet(self);
  if (self->rank == 1 && EXPECT_OK(ncclCommAbort(self->comm))) self->comm = NULL;
  if (self->rank != 3) return;
  EXPECT_ERROR(await_error(self->comm), ncclRemoteError, "rank 1 called ncclCommAbort");
  EXPECT(is_stopped(self->comm));
}

TEST("a destroy stops nobody, and an abort reaches those who remain") {
  for (int repeat = 0; repeat < 10; repeat++) run_ranks(5, leave_in_turn, NULL);
}

/* In each of these communicators, all but another rank leave at once. */
static void leave_together(struct rank* self) {
  ncclComm_t own = NULL;
  for (int stays = 0; stays < self->size; stays++) {
    ncclComm_t child;
    NEED(EXPECT_OK(ncclCommSplit(self->comm, 0, 0, &child, NULL)));
    if (self->rank == stays) own = child;
    if (self->rank != stays) EXPECT_OK(ncclCommDestroy(child));
  }
  usleep(5000000);
  EXPECT(!is_stopped(own));
  EXPECT_OK(ncclCommDestroy(own));
}

TEST("ranks that leave while the hub moves are not taken for lost") {
  EXPECT_HIP(hipFree(NULL)); /* Starts the runtime, which takes a while. */
  setenv("CCL_TIMEOUT_MS", "4000", 1);
  run_ranks(6, leave_together, NULL);
  unsetenv("CCL_TIMEOUT_MS");
}

static void miss_a_rank(struct rank* self) {
  ncclDevComm_t dev_comm;
  if (self->rank == 2) meet(self);
  EXPECT_ERROR(ncclDevCommCreate(self->comm, &defaults, &dev_comm), ncclTimeout, "in vain for rank 2");
  if (self->rank != 2) {
    EXPECT_ERROR(ncclDevCommCreate(self->comm, &defaults, &dev_comm), ncclTimeout, "skipped it is one call behind");
    meet(self);
  } else {
    EXPECT_EQ(ncclDevCommCreate(self->comm, &defaults, &dev_comm), ncclTimeout);
  }
  expect_usable(self->comm);

  meet(self);
  if (self->rank == 2) EXPECT_OK(ncclCommFinalize(self->comm));
  EXPECT_ERROR(ncclDevCommCreate(self->comm, &defaults, &dev_comm), ncclInvalidUsage,
               "rank 2: the communicator has been");
  meet(self);
  if (self->rank == 2) return;
  EXPECT_ERROR(ncclDevCommCreate(self->comm, &defaults, &dev_comm), ncclRemoteError, "has destroyed the communicator");
}

TEST("a collective call names a rank that is late, finalized or gone") {
  for (int device = 0; device < device_count() && device < 3; device++) {
    EXPECT(EXPECT_HIP(hipSetDevice(device)) && free_device_memory() > 0); /* Starts the runtime, which takes a while. */
  }
  setenv("CCL_TIMEOUT_MS", "3000", 1);
  run_ranks(3, miss_a_rank, NULL);
  unsetenv("CCL_TIMEOUT_MS");
}

static void* abort_soon(void* comm) {
  usleep(100000);
  EXPECT_OK(ncclCommAbort(comm));
  return NULL;
}

static void abort_a_blocked_call(struct rank* self) {
  pthread_t thread;
  ncclDevComm_t dev_comm;
  if (self->rank == 1) NEED(EXPECT_EQ(pthread_create(&thread, NULL, abort_soon, self->comm), 0));
  if (self->rank < 2) {
    const ncclResult_t result = ncclDevCommCreate(self->comm, &defaults, &dev_comm);
    if (self->rank == 0 || result != ncclInvalidArgument) { /* The abort may win the race, and take the handle away. */
      EXPECT_ERROR(result, ncclRemoteError, "rank 1 called ncclCommAbort");
    }
  }
  if (self->rank == 1 && pthread_join(thread, NULL) == 0) self->comm = NULL;
  meet(self);
}

TEST("an abort from another thread ends a collective call on every rank") { run_ranks(3, abort_a_blocked_call, NULL); }

static void set_errors(struct rank* self) {
  ncclResult_t error = ncclInternalError;
  EXPECT_OK(ncclCommSetAsyncError(self->comm, self->rank == 0 ? ncclTimeout : ncclSuccess));
  expect_usable(self->comm);
  EXPECT(EXPECT_OK(ncclCommGetAsyncError(self->comm, &error)) &&
         error == (self->rank == 0 ? ncclTimeout : ncclSuccess));
  EXPECT_ERROR(ncclCommSetAsyncError(self->comm, ncclNumResults), ncclInvalidArgument, "9 is not");
  EXPECT_ERROR(ncclCommSetAsyncError(NULL, ncclSuccess), ncclInvalidArgument, "NULL");
  EXPECT_OK(ncclCommSetAsyncError(self->comm, ncclSuccess));
  EXPECT(EXPECT_OK(ncclCommGetAsyncError(self->comm, &error)) && error == ncclSuccess && !is_stopped(self->comm));
}

TEST("the async error can be set and cleared, on one rank alone") { run_ranks(2, set_errors, NULL); }
