/* Creating devComms, and what is refused. */
#include <stdio.h>
#include <string.h>

#include "support/refusal.h"

static const ncclDevCommRequirements_t defaults = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;

static ncclDevCommRequirements_t four_barriers(void) {
  ncclDevCommRequirements_t requirements = defaults;
  requirements.lsaBarrierCount = 4;
  return requirements;
}

static void expect_creation(const struct rank* self) {
  ncclDevCommRequirements_t requirements = defaults;
  requirements.lsaBarrierCount = 4096;
  requirements.lsaLLA2ABlockCount = 3;
  ncclDevComm_t made;
  NEED(EXPECT_OK(ncclDevCommCreate(self->comm, &requirements, &made)));
  EXPECT(made.rank == self->rank && made.nRanks == self->size && made.lsaRank == self->rank &&
         made.lsaSize == self->size);
  EXPECT_ERROR(ncclCommWindowDeregister(self->comm, made.resourceWindow), ncclInvalidArgument, "ncclDevCommDestroy");
  const ncclDevComm_t copy = made;
  EXPECT_OK(ncclDevCommDestroy(self->comm, &copy));
  EXPECT_ERROR(ncclDevCommDestroy(self->comm, &made), ncclInvalidArgument, "was destroyed");
  EXPECT_ERROR(ncclDevCommDestroy(self->comm, &(ncclDevComm_t){0}), ncclInvalidArgument, "not one of");
}

static void ask_for_missing_features(struct rank* self) {
  const ncclDevCommRequirements_t usual = four_barriers();
  EXPECT_REFUSAL(barrierCount, 1, ncclInvalidArgument, "barrierCount is 1, which needs GIN");
  EXPECT_REFUSAL(railGinBarrierCount, 1, ncclInvalidArgument, "railGinBarrierCount");
  EXPECT_REFUSAL(worldGinBarrierCount, 1, ncclInvalidArgument, "worldGinBarrierCount");
  EXPECT_REFUSAL(ginSignalCount, 1, ncclInvalidArgument, "ginSignalCount");
  EXPECT_REFUSAL(ginCounterCount, 1, ncclInvalidArgument, "ginCounterCount");
  EXPECT_REFUSAL(lsaMultimem, true, ncclInvalidArgument, "multicast is not available");
  ncclTeamRequirements_t team = {.team = ncclTeamLsa(self->comm), .multimem = true};
  EXPECT_REFUSAL(teamRequirementsList, &team, ncclInvalidArgument, "multicast is not available");
  ncclDevResourceRequirements_t node = {.ginSignalCount = 2};
  EXPECT_REFUSAL(resourceRequirementsList, &node, ncclInvalidArgument, "ginSignalCount is 2");
  expect_creation(self);
}

TEST("a feature that is not there, or not turned on, is refused on all ranks") {
  run_ranks(2, ask_for_missing_features, NULL);
}

static void ask_wrongly(struct rank* self) {
  const ncclDevCommRequirements_t usual = four_barriers();
  expect_refusal(self, &usual, NULL, ncclInvalidArgument, "`requirements` is NULL");
  EXPECT_REFUSAL(lsaBarrierCount, -1, ncclInvalidArgument, "lsaBarrierCount is -1");
  EXPECT_REFUSAL(lsaBarrierCount, 8, ncclInvalidUsage, "lsaBarrierCount is 4 on rank 0 and 8 on rank 1");
  ncclDevResourceRequirements_t node = {.bufferSize = 64};
  EXPECT_REFUSAL(resourceRequirementsList, &node, ncclInvalidUsage, "resourceRequirementsList differs");
  node.bufferAlign = 48;
  EXPECT_REFUSAL(resourceRequirementsList, &node, ncclInvalidArgument, "bufferAlign is 48");
  node = (ncclDevResourceRequirements_t){.bufferSize = SIZE_MAX - 100};
  EXPECT_REFUSAL(resourceRequirementsList, &node, ncclInvalidArgument, "pass the limit");
  node = (ncclDevResourceRequirements_t){.next = &node};
  EXPECT_REFUSAL(resourceRequirementsList, &node, ncclInvalidArgument, "is a loop");
  expect_creation(self);
}

TEST("wrong or unequal requirements are refused on all ranks") { run_ranks(3, ask_wrongly, NULL); }

static void bring_other_versions(struct rank* self) {
  const ncclDevCommRequirements_t usual = four_barriers();
  expect_refusal(self, &usual, &(ncclDevCommRequirements_t){0}, ncclInvalidUsage, "version 0, the library 23007");
  EXPECT_REFUSAL(version, 22900, ncclInvalidUsage, "version 22900");
  EXPECT_REFUSAL(version, 23100, ncclInvalidUsage, "the library's has version 23007");
  EXPECT_REFUSAL(size, sizeof defaults + 8, ncclInvalidUsage, "bytes");
  char versions[64];
  snprintf(versions, sizeof versions, "layout version 99, and the library version %d", CCL_LAYOUT_VERSION);
  EXPECT_REFUSAL(cclLayoutVersion, 99, ncclInvalidUsage, versions);
  expect_creation(self);

  ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;
  properties.size = offsetof(ncclCommProperties_t, nLsaTeams);
  properties.nLsaTeams = -7;
  EXPECT_ERROR(ncclCommQueryProperties(self->comm, &properties), ncclInvalidUsage, "ncclCommProperties_t");
  EXPECT_EQ(properties.nLsaTeams, -7);
}

TEST("structs of another version are refused with both versions named") { run_ranks(2, bring_other_versions, NULL); }

static void ask_for_too_much(struct rank* self) {
  ncclDevResourceRequirements_t node = {.bufferSize = (size_t)500 << 30};
  ncclDevCommRequirements_t requirements = defaults;
  requirements.resourceRequirementsList = &node;
  ncclDevComm_t made;
  EXPECT_ERROR(ncclDevCommCreate(self->comm, &requirements, &made), ncclUnhandledCudaError, "cannot allocate");
  expect_creation(self);
}

TEST("a devComm that does not fit the device is refused") { run_ranks(2, ask_for_too_much, NULL); }

static void call_different_things(struct rank* self) {
  ncclComm_t child;
  ncclDevComm_t made;
  const ncclResult_t result =
      self->rank == 0 ? ncclCommSplit(self->comm, 0, 0, &child, NULL) : ncclDevCommCreate(self->comm, &defaults, &made);
  EXPECT_ERROR(result, ncclInvalidUsage, "rank 0 called ncclCommSplit");
  EXPECT_ERROR(result, ncclInvalidUsage, "rank 1 called ncclDevCommCreate");
  expect_creation(self);
}

TEST("ranks that make different collective calls are told so") { run_ranks(2, call_different_things, NULL); }

TEST("the requirement helpers check their arguments") {
  ncclLsaBarrierHandle_t barrier;
  ncclLLA2AHandle_t mailbox;
  ncclDevResourceRequirements_t node;
  memset(&node, 0xff, sizeof node);
  const ncclTeam_t team = {8, 0, 1};
  EXPECT_OK(ncclLsaBarrierCreateRequirement(team, 2, &barrier, &node));
  EXPECT(node.next == NULL && node.bufferSize > 0 && node.ginSignalCount == 0 && node.outGinSignalStart == NULL);
  EXPECT_ERROR(ncclLsaBarrierCreateRequirement(team, -1, &barrier, &node), ncclInvalidArgument, "nBarriers is -1");
  EXPECT_ERROR(ncclLsaBarrierCreateRequirement((ncclTeam_t){65, 0, 1}, 1, &barrier, &node), ncclInvalidArgument,
               "1 to 64");
  EXPECT_ERROR(ncclLsaBarrierCreateRequirement(team, 1, NULL, &node), ncclInvalidArgument, "handle");
  EXPECT_ERROR(ncclLLA2ACreateRequirement(1, -1, &mailbox, &node), ncclInvalidArgument, "nSlots -1");
  EXPECT_ERROR(ncclLLA2ACreateRequirement(INT_MAX, INT_MAX, &mailbox, &node), ncclInvalidArgument, "overflow");
  EXPECT_EQ(ncclLLA2ACalcSlots(10, 8), 10);
  EXPECT_EQ(ncclLLA2ACalcSlots(10, 9), 20);
  EXPECT_EQ(ncclLLA2ACalcSlots(INT_MAX, 16), -1);
}

TEST("a failure's description is cut to its buffer") {
  const cclFailure_t failure = {cclPrimitiveLsaBarrier, ncclTimeout, 2, 3, 0, 2, {4, 5}};
  const char whole[] = "LSA barrier 2 timed out in round 3, waiting for ranks 4, 5";
  for (size_t size = 1; size <= sizeof whole; size++) {
    char text[sizeof whole + 1];
    memset(text, '#', sizeof text);
    cclFailureDescribe(&failure, text, size);
    EXPECT(strlen(text) == size - 1 && strncmp(text, whole, size - 1) == 0 && text[size] == '#');
  }
}

static void fail_by_choice(struct rank* self) {
  const ncclDevCommRequirements_t requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  ncclDevComm_t dev_comm;
  ncclComm_t child;
  const bool fails = self->rank == 1;
  EXPECT_ERROR(fails ? cclCommFailSetup(self->comm, ncclSystemError, "100% of the disk is full")
                     : ncclDevCommCreate(self->comm, &requirements, &dev_comm),
               ncclSystemError, "failed on rank 1: 100% of the disk is full");
  EXPECT_ERROR(fails ? cclCommFailSetup(self->comm, ncclSuccess, "") : ncclCommSplit(self->comm, 0, 0, &child, NULL),
               ncclInvalidArgument, "needs a result that is an error, not 0");
  EXPECT_ERROR(cclCommFailSetup(self->comm, ncclSystemError, NULL), ncclInvalidArgument, "`reason` is NULL");
  expect_usable(self->comm);
}

TEST("a rank can fail the others' set-up call with a reason of its own") { run_ranks(3, fail_by_choice, NULL); }
