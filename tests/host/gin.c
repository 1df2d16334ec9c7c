/* The host side of GIN: what is on offer, what is refused, and which indices a requirement gets. */
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/refusal.h"

static ncclDevCommRequirements_t with_gin(void) {
  ncclDevCommRequirements_t requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
  requirements.ginSignalCount = 5;
  requirements.ginCounterCount = 3;
  return requirements;
}

static void run_in_teams(int size, const char* team_size, void (*body)(struct rank*)) {
  setenv("NCCL_LSA_TEAM_SIZE", team_size, 1);
  run_ranks(size, body, NULL);
  unsetenv("NCCL_LSA_TEAM_SIZE");
}

/* In one LSA team, and then in several. */
static void run_on_both_paths(int size, const char* team_size, void (*body)(struct rank*)) {
  run_ranks(size, body, NULL);
  if (CCL_TEST_UCX) {
    run_in_teams(size, team_size, body);
  } else {
    shim_skip("the proxy needs UCX, which this build lacks: install libucx-dev");
  }
}

static void expect_creation(const struct rank* self, const ncclDevCommRequirements_t* requirements) {
  ncclDevComm_t made;
  NEED(EXPECT_OK(ncclDevCommCreate(self->comm, requirements, &made)));
  EXPECT(made.ginContextCount >= 1);
  EXPECT(made.ginSignalCount >= requirements->ginSignalCount && made.ginCounterCount >= requirements->ginCounterCount);
  EXPECT_OK(ncclDevCommDestroy(self->comm, &made));
}

static void ask_rightly(struct rank* self) {
  ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;
  EXPECT_OK(ncclCommQueryProperties(self->comm, &properties));
  EXPECT(properties.ginType != NCCL_GIN_TYPE_NONE && properties.railedGinType != NCCL_GIN_TYPE_NONE);

  ncclDevCommRequirements_t requirements = with_gin();
  requirements.barrierCount = requirements.ginSignalCount = 4096;
  expect_creation(self, &requirements);

  requirements = with_gin();
  requirements.ginConnectionType = NCCL_GIN_CONNECTION_RAIL;
  requirements.railGinBarrierCount = requirements.barrierCount = 2;
  requirements.ginContextCount = 0;
  requirements.ginExclusiveContexts = true;
  requirements.ginTrafficClass = 3;
  requirements.ginQueueDepth = 1;
  requirements.ginStrongSignalsRequired = requirements.ginVaSignalsRequired = false;
  expect_creation(self, &requirements);

  requirements.ginForceEnable = true;
  requirements.worldGinBarrierCount = 2;
  expect_creation(self, &requirements);
  requirements.ginConnectionType = NCCL_GIN_CONNECTION_NONE;
  expect_creation(self, &requirements);

  ncclGinSignal_t signals[2] = {0};
  ncclGinCounter_t counters[2] = {0};
  ncclDevResourceRequirements_t second = {NULL, 0, 0, NULL, 7, 2, &signals[1], &counters[1]};
  ncclDevResourceRequirements_t unnamed = {.next = &second, .ginSignalCount = 1};
  ncclDevResourceRequirements_t first = {&unnamed, 64, 0, NULL, 4, 1, &signals[0], &counters[0]};
  requirements = with_gin();
  requirements.resourceRequirementsList = &first;
  expect_creation(self, &requirements);
  EXPECT(signals[0] == 5 && signals[1] == 10 && counters[0] == 3 && counters[1] == 4);
}

TEST("GIN is on offer in every spelling, and listed indices follow the user's") {
  run_on_both_paths(4, "2", ask_rightly);
}

static void ask_wrongly(struct rank* self) {
  ncclDevCommRequirements_t usual = with_gin();
  usual.worldGinBarrierCount = 1;
  EXPECT_REFUSAL(ginSignalCount, -1, ncclInvalidArgument, "ginSignalCount is -1");
  EXPECT_REFUSAL(ginCounterCount, -2, ncclInvalidArgument, "ginCounterCount is -2");
  EXPECT_REFUSAL(barrierCount, -3, ncclInvalidArgument, "barrierCount is -3");
  EXPECT_REFUSAL(railGinBarrierCount, -4, ncclInvalidArgument, "railGinBarrierCount is -4");
  EXPECT_REFUSAL(worldGinBarrierCount, -5, ncclInvalidArgument, "worldGinBarrierCount is -5");
  EXPECT_REFUSAL(ginQueueDepth, -6, ncclInvalidArgument, "ginQueueDepth is -6");
  EXPECT_REFUSAL(ginConnectionType, 7, ncclInvalidArgument, "ginConnectionType is 7");
  EXPECT_REFUSAL(ginConnectionType, NCCL_GIN_CONNECTION_RAIL, ncclInvalidArgument, "worldGinBarrierCount");
  EXPECT_REFUSAL(ginSignalCount, INT_MAX, ncclInvalidArgument, "limit");
  ncclDevResourceRequirements_t node = {.ginCounterCount = -8};
  EXPECT_REFUSAL(resourceRequirementsList, &node, ncclInvalidArgument, "ginCounterCount is -8");
  node = (ncclDevResourceRequirements_t){.ginSignalCount = INT_MAX};
  EXPECT_REFUSAL(resourceRequirementsList, &node, ncclInvalidArgument, "limit");

  EXPECT_REFUSAL(ginSignalCount, 6, ncclInvalidUsage, "ginSignalCount is 5 on rank 0 and 6 on rank 1");
  EXPECT_REFUSAL(ginCounterCount, 6, ncclInvalidUsage, "ginCounterCount is 3 on rank 0 and 6 on rank 1");
  EXPECT_REFUSAL(ginContextCount, 6, ncclInvalidUsage, "ginContextCount is 4 on rank 0 and 6 on rank 1");
  EXPECT_REFUSAL(barrierCount, 6, ncclInvalidUsage, "barrierCount is 0 on rank 0 and 6 on rank 1");
  node = (ncclDevResourceRequirements_t){.ginSignalCount = 1};
  EXPECT_REFUSAL(resourceRequirementsList, &node, ncclInvalidUsage, "resourceRequirementsList differs");
  expect_creation(self, &usual);

  ncclGinBarrierHandle_t handle;
  const ncclTeam_t world = ncclTeamWorld(self->comm);
  node.next = &node;
  EXPECT_OK(ncclGinBarrierCreateRequirement(self->comm, world, 2, &handle, &node));
  EXPECT(node.next == NULL);
  EXPECT_ERROR(ncclGinBarrierCreateRequirement(self->comm, world, -1, &handle, &node), ncclInvalidArgument,
               "nBarriers is -1");
  EXPECT_ERROR(ncclGinBarrierCreateRequirement(self->comm, (ncclTeam_t){self->size + 1, 0, 1}, 1, &handle, &node),
               ncclInvalidArgument, "team");
  EXPECT_ERROR(ncclGinBarrierCreateRequirement(self->comm, world, 1, NULL, &node), ncclInvalidArgument, "handle");
  EXPECT_ERROR(ncclGinBarrierCreateRequirement(NULL, world, 1, &handle, &node), ncclInvalidArgument, "NULL");
}

TEST("wrong or unequal GIN requirements are refused on all ranks") { run_on_both_paths(2, "1", ask_wrongly); }

#if !CCL_TEST_UCX
static void ask_without_ucx(struct rank* self) {
  ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;
  EXPECT_OK(ncclCommQueryProperties(self->comm, &properties));
  EXPECT(properties.ginType == NCCL_GIN_TYPE_NONE && properties.railedGinType == NCCL_GIN_TYPE_NONE);
  const ncclDevCommRequirements_t requirements = with_gin();
  expect_refusal(self, &requirements, &requirements, ncclInvalidArgument, "libucx-dev");
  expect_usable(self->comm);
}

TEST("a build without UCX refuses GIN between LSA teams, and names the package") {
  run_in_teams(2, "1", ask_without_ucx);
}
#endif

struct watch {
  ncclComm_t comm;
  atomic_bool done;
};

static void* watch_async_error(void* argument) {
  struct watch* watch = argument;
  ncclResult_t error = ncclSuccess;
  do {
    usleep(20);
  } while (EXPECT_OK(ncclCommGetAsyncError(watch->comm, &error)) && EXPECT_EQ(error, ncclSuccess) && !watch->done);
  return NULL;
}

static void create_while_watched(struct rank* self) {
  struct watch watch = {self->comm, false};
  pthread_t watcher;
  NEED(EXPECT_EQ(pthread_create(&watcher, NULL, watch_async_error, &watch), 0));
  const ncclDevCommRequirements_t requirements = with_gin();
  for (int i = 0; i < 100; i++) expect_creation(self, &requirements);
  watch.done = true;
  pthread_join(watcher, NULL);
}

TEST("the async error stays clear while 100 devComms with GIN come and go") {
  run_on_both_paths(2, "1", create_while_watched);
}
