/* One thread that drives several ranks: through groups, or through calls that do not block. */
#include <stdlib.h>

#include "host/threads.h"
#include "support/shim.h"

enum { RANKS = 3 };

static void init_all(ncclComm_t* comms, int count) {
  int devices[RANKS];
  for (int rank = 0; rank < count; rank++) devices[rank] = rank % device_count();
  EXPECT_OK(ncclCommInitAll(comms, count, devices));
}

static void* allocate_for(int rank, int word) {
  void* memory = NULL;
  EXPECT_HIP(hipSetDevice(rank % device_count()));
  EXPECT_OK(ncclMemAlloc(&memory, 4096));
  put_word(memory, word);
  return memory;
}

TEST("groups nest, may be empty, and need a start") {
  EXPECT_ERROR(ncclGroupEnd(), ncclInvalidUsage, "no ncclGroupStart");
  EXPECT_OK(ncclGroupStart());
  EXPECT_OK(ncclGroupStart());
  EXPECT_OK(ncclGroupEnd());
  EXPECT_OK(ncclGroupEnd());
  EXPECT_ERROR(ncclGroupEnd(), ncclInvalidUsage, "no ncclGroupStart");
}

TEST("one thread sets up, uses and tears down every rank") {
  ncclUniqueId id;
  ncclComm_t comms[RANKS];
  ncclComm_t children[RANKS];
  ncclWindow_t windows[RANKS];
  ncclDevComm_t dev_comms[RANKS];
  void* memory[RANKS];
  NEED(EXPECT_OK(ncclGetUniqueId(&id)));
  ncclGroupStart();
  for (int rank = 0; rank < RANKS; rank++) {
    memory[rank] = allocate_for(rank, rank);
    EXPECT_OK(ncclCommInitRank(&comms[rank], RANKS, id, rank));
  }
  NEED(EXPECT_OK(ncclGroupEnd()));

  ncclGroupStart();
  for (int rank = 0; rank < RANKS; rank++) {
    ncclDevCommRequirements_t requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
    requirements.lsaBarrierCount = 7;
    ncclGroupStart();
    EXPECT_OK(ncclCommWindowRegister(comms[rank], memory[rank], 4096, &windows[rank], 0));
    EXPECT_OK(ncclDevCommCreate(comms[rank], &requirements, &dev_comms[rank]));
    EXPECT_OK(ncclCommSplit(comms[rank], 0, -rank, &children[rank], NULL));
    EXPECT_OK(ncclGroupEnd());
    requirements.lsaBarrierCount = -1; /* The call has copied it. */
  }
  NEED(EXPECT_OK(ncclGroupEnd()));

  for (int rank = 0; rank < RANKS; rank++) {
    EXPECT_EQ(peer_word(windows[rank], 0, (rank + 1) % RANKS), (rank + 1) % RANKS);
    EXPECT(dev_comms[rank].rank == rank && dev_comms[rank].lsaBarrier.nBarriers == 7);
    EXPECT_EQ(ncclTeamWorld(children[rank]).rank, RANKS - 1 - rank);
    EXPECT_OK(ncclCommWindowDeregister(comms[rank], windows[rank]));
    EXPECT_OK(ncclDevCommDestroy(comms[rank], &dev_comms[rank]));
    EXPECT_OK(ncclCommFinalize(comms[rank]));
    EXPECT_OK(ncclCommDestroy(comms[rank]));
    EXPECT_OK(ncclCommDestroy(children[rank]));
    EXPECT_OK(ncclMemFree(memory[rank]));
  }
}

TEST("a bad call in a group fails on all ranks, and spares the group's other calls") {
  ncclComm_t comms[2];
  ncclWindow_t refused[2];
  ncclWindow_t windows[2];
  void* memory[2] = {allocate_for(0, 10), allocate_for(1, 11)};
  init_all(comms, 2);
  ncclGroupStart();
  EXPECT_OK(ncclCommWindowRegister(comms[0], memory[0], 4096, &refused[0], 0));
  EXPECT_ERROR(ncclCommWindowRegister(comms[1], memory[1], 0, &refused[1], 0), ncclInvalidArgument, "size");
  for (int rank = 0; rank < 2; rank++)
    EXPECT_OK(ncclCommWindowRegister(comms[rank], memory[rank], 4, &windows[rank], 0));
  EXPECT_ERROR(ncclGroupEnd(), ncclInvalidArgument, "failed on rank 1: a window's size");
  for (int rank = 0; rank < 2; rank++) {
    EXPECT(refused[rank] == NULL);
    EXPECT_EQ(peer_word(windows[rank], 0, 1 - rank), 11 - rank);
    EXPECT_OK(ncclCommDestroy(comms[rank]));
    EXPECT_OK(ncclMemFree(memory[rank]));
  }
}

TEST("a destroy in a group comes after that group's calls") {
  ncclComm_t comms[2];
  ncclDevComm_t dev_comms[2];
  const ncclDevCommRequirements_t requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  init_all(comms, 2);
  ncclGroupStart();
  for (int rank = 0; rank < 2; rank++) {
    EXPECT_OK(ncclDevCommCreate(comms[rank], &requirements, &dev_comms[rank]));
    EXPECT_OK(ncclCommFinalize(comms[rank]));
    EXPECT_OK(ncclCommDestroy(comms[rank]));
  }
  EXPECT_OK(ncclGroupEnd());
  for (int rank = 0; rank < 2; rank++) EXPECT_ERROR(ncclCommFinalize(comms[rank]), ncclInvalidArgument, "destroyed");
}

TEST("calls that do not block report through the async error") {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclUniqueId id;
  ncclComm_t comms[2];
  ncclWindow_t windows[2];
  void* memory[2];
  ncclResult_t state;
  NEED(EXPECT_OK(ncclGetUniqueId(&id)));
  for (int rank = 0; rank < 2; rank++) {
    memory[rank] = allocate_for(rank, 20 + rank);
    EXPECT_EQ(ncclCommInitRankConfig(&comms[rank], 2, id, rank, &config), ncclInProgress);
    if (rank == 0) EXPECT(EXPECT_OK(ncclCommGetAsyncError(comms[0], &state)) && state == ncclInProgress);
  }
  for (int rank = 0; rank < 2; rank++) NEED(EXPECT_OK(await_result(comms[rank])));

  EXPECT_EQ(ncclCommWindowRegister(comms[0], memory[0], 4, &windows[0], 0), ncclInProgress);
  EXPECT_ERROR(ncclCommWindowRegister(comms[1], NULL, 4, &windows[1], 0), ncclInvalidArgument, "buff");
  for (int rank = 0; rank < 2; rank++) EXPECT_ERROR(await_result(comms[rank]), ncclInvalidArgument, "rank 1");

  for (int rank = 0; rank < 2; rank++) {
    EXPECT_EQ(ncclCommWindowRegister(comms[rank], memory[rank], 4, &windows[rank], 0), ncclInProgress);
  }
  for (int rank = 0; rank < 2; rank++) NEED(EXPECT_OK(await_result(comms[rank])));
  for (int rank = 0; rank < 2; rank++) {
    EXPECT_EQ(peer_word(windows[rank], 0, 1 - rank), 21 - rank);
    EXPECT_OK(ncclCommDestroy(comms[rank]));
    EXPECT_OK(ncclMemFree(memory[rank]));
  }
}

TEST("an init that waits for an absent rank can be aborted") {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclUniqueId id;
  ncclComm_t comm;
  ncclWindow_t window;
  NEED(EXPECT_OK(ncclGetUniqueId(&id)));
  NEED(EXPECT_EQ(ncclCommInitRankConfig(&comm, 2, id, 0, &config), ncclInProgress));
  EXPECT_ERROR(ncclCommWindowRegister(comm, &id, 4, &window, 0), ncclInvalidUsage, "init has failed or is not over");
  EXPECT_OK(ncclCommAbort(comm));
}

#ifdef __HIP_PLATFORM_CPU__
static bool touched_device_0(void) { return cclCpuDeviceTouched(0); }
#else
static bool touched_device_0(void) { return false; }
#endif

static void* allocate_on_thread(void* rank) { return allocate_for(*(int*)rank, 0); }

TEST("ranks on devices 1 and 2 leave device 0, and the caller's choice, alone") {
  if (device_count() < 3 || touched_device_0()) {
    shim_skip("it needs three devices, and a process that has not used the first");
    return;
  }
  int devices[] = {1, 2};
  ncclComm_t comms[2];
  ncclWindow_t windows[2];
  ncclDevComm_t dev_comms[2];
  void* memory[2];
  for (int rank = 0; rank < 2; rank++) {
    pthread_t thread;
    NEED(EXPECT_EQ(pthread_create(&thread, NULL, allocate_on_thread, &devices[rank]), 0));
    pthread_join(thread, &memory[rank]);
  }
  NEED(EXPECT_OK(ncclCommInitAll(comms, 2, devices)));
  const ncclDevCommRequirements_t requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  ncclGroupStart();
  for (int rank = 0; rank < 2; rank++) {
    EXPECT_OK(ncclCommWindowRegister(comms[rank], memory[rank], 4096, &windows[rank], 0));
    EXPECT_OK(ncclDevCommCreate(comms[rank], &requirements, &dev_comms[rank]));
  }
  NEED(EXPECT_OK(ncclGroupEnd()));
  for (int rank = 0; rank < 2; rank++) {
    EXPECT_OK(ncclCommWindowDeregister(comms[rank], windows[rank]));
    EXPECT_OK(ncclDevCommDestroy(comms[rank], &dev_comms[rank]));
    EXPECT_OK(ncclCommDestroy(comms[rank]));
    EXPECT_OK(ncclMemFree(memory[rank]));
  }
  int current = -1;
  EXPECT(EXPECT_HIP(hipGetDevice(&current)) && current == 0);
  EXPECT(!touched_device_0());
}

TEST("a window cannot be deregistered under a group's data calls") {
  ncclComm_t comm;
  void* memory;
  ncclWindow_t window;
  init_all(&comm, 1);
  NEED(EXPECT_HIP(hipSetDevice(0)) && EXPECT_OK(ncclMemAlloc(&memory, 4096)));
  NEED(EXPECT_OK(ncclCommWindowRegister(comm, memory, 4096, &window, 0)));
  ncclGroupStart();
  EXPECT_OK(ncclAllReduce(memory, memory, 1024, ncclInt, ncclSum, comm, NULL));
  EXPECT_ERROR(ncclCommWindowDeregister(comm, window), ncclInvalidUsage, "after ncclGroupEnd");
  EXPECT_OK(ncclGroupEnd());
  ncclGroupStart();
  EXPECT_OK(ncclCommWindowDeregister(comm, window));
  EXPECT_OK(ncclGroupEnd());
  EXPECT_OK(ncclCommDestroy(comm));
  EXPECT_OK(ncclMemFree(memory));
}

TEST("a rank with a shorter CCL_TIMEOUT_MS than rank 0's names the absent rank, and stays in step") {
  ncclComm_t comms[3];
  ncclUniqueId id;
  NEED(EXPECT_HIP(hipSetDevice(0)) && EXPECT_HIP(hipFree(NULL)) && EXPECT_OK(ncclGetUniqueId(&id)));
  ncclGroupStart();
  for (int rank = 0; rank < 3; rank++) {
    if (rank == 1) setenv("CCL_TIMEOUT_MS", "3000", 1);
    EXPECT_OK(ncclCommInitRank(&comms[rank], 3, id, rank));
    unsetenv("CCL_TIMEOUT_MS");
  }
  NEED(EXPECT_OK(ncclGroupEnd()));
  const ncclDevCommRequirements_t requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  ncclDevComm_t dev_comms[3];
  for (int turn = 0; turn < 3; turn++) {
    EXPECT_ERROR(ncclDevCommCreate(comms[(1 + turn) % 3], &requirements, dev_comms), ncclTimeout,
                 "waited 3000 ms (CCL_TIMEOUT_MS) in vain for ranks 0, 2");
  }
  ncclGroupStart();
  for (int rank = 0; rank < 3; rank++) ncclDevCommCreate(comms[rank], &requirements, &dev_comms[rank]);
  EXPECT_OK(ncclGroupEnd());
  for (int rank = 0; rank < 3; rank++) EXPECT_OK(ncclCommDestroy(comms[rank]));
}
