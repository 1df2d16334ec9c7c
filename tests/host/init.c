/* Making communicators, and asking them about themselves. */
#include <stdlib.h>
#include <string.h>

#include "host/threads.h"
#include "support/shim.h"

TEST("versions and error strings") {
  int version = 0;
  EXPECT_OK(ncclGetVersion(&version));
  EXPECT_EQ(version, NCCL_VERSION(2, 30, 7));
  EXPECT_EQ(NCCL_VERSION(2, 8, 4), 2804);
  EXPECT_ERROR(ncclGetVersion(NULL), ncclInvalidArgument, "version");
  EXPECT(strcmp(ncclGetErrorString(ncclTimeout), "timeout") == 0);
  for (int result = 0; result < ncclNumResults; result++) {
    EXPECT(strcmp(ncclGetErrorString(result), ncclGetErrorString(ncclNumResults)) != 0);
  }
}

static void answer_queries(struct rank* self) {
  const int team_size = *(int*)self->context;
  int value = -1;
  EXPECT(EXPECT_OK(ncclCommCount(self->comm, &value)) && value == self->size);
  EXPECT(EXPECT_OK(ncclCommUserRank(self->comm, &value)) && value == self->rank);
  EXPECT(EXPECT_OK(ncclCommCuDevice(self->comm, &value)) && value == self->device);

  ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;
  EXPECT_OK(ncclCommQueryProperties(self->comm, &properties));
  EXPECT(properties.rank == self->rank && properties.nRanks == self->size && properties.cudaDev == self->device);
  EXPECT(properties.deviceApiSupport && !properties.multimemSupport);
  EXPECT_EQ(properties.ginType != NCCL_GIN_TYPE_NONE, CCL_TEST_UCX || team_size == self->size);
  EXPECT_EQ(properties.nLsaTeams, self->size / team_size);

  const ncclTeam_t lsa = ncclTeamLsa(self->comm);
  const ncclTeam_t rail = ncclTeamRail(self->comm);
  EXPECT(lsa.nRanks == team_size && lsa.rank == self->rank % team_size && lsa.stride == 1);
  EXPECT(rail.nRanks == properties.nLsaTeams && rail.rank == self->rank / team_size && rail.stride == team_size);
  EXPECT_EQ(ncclTeamRankToWorld(self->comm, rail, 0), lsa.rank);
  EXPECT_EQ(ncclTeamRankToLsa(self->comm, ncclTeamWorld(self->comm), self->rank), lsa.rank);
  expect_usable(self->comm);
}

TEST("1, 2, 3, 9 and 64 ranks form one LSA team") {
  int sizes[] = {1, 2, 3, 9, 64};
  for (int i = 0; i < 5; i++) run_ranks(sizes[i], answer_queries, &sizes[i]);
}

static void be_too_many(struct rank* self) {
  EXPECT_ERROR(ncclCommInitRank(&self->comm, self->size, self->id, self->rank), ncclInvalidUsage, "at most 64");
  EXPECT(self->comm == NULL);
}

TEST("65 ranks are refused with the limit, unless they are cut into teams") {
  run_threads(65, be_too_many, NULL);
  int team_size = 13;
  setenv("NCCL_LSA_TEAM_SIZE", "26", 1);
  run_ranks(65, answer_queries, &team_size);
  unsetenv("NCCL_LSA_TEAM_SIZE");
}

/* What rank 1 of 3 does wrong, and what all must be told. */
struct mistake {
  int nranks;
  int rank;
  bool no_output;
  ncclConfig_t config;
  ncclResult_t result;
  const char* words;
};

static void make_mistake(struct rank* self) {
  struct mistake mistake = *(struct mistake*)self->context;
  ncclComm_t comm = NULL;
  const ncclResult_t result = self->rank == 1 ? ncclCommInitRankConfig(mistake.no_output ? NULL : &comm, mistake.nranks,
                                                                       self->id, mistake.rank, &mistake.config)
                                              : ncclCommInitRank(&comm, self->size, self->id, self->rank);
  EXPECT_ERROR(result, mistake.result, mistake.words);
  EXPECT(comm == NULL);
}

static void use(struct rank* self) { expect_usable(self->comm); }

TEST("one rank's wrong argument fails the init on all ranks") {
  const ncclConfig_t good = NCCL_CONFIG_INITIALIZER;
  ncclConfig_t older = good;
  ncclConfig_t undecided = good;
  older.version = NCCL_VERSION(2, 18, 1);
  undecided.blocking = 2;
  struct mistake mistakes[] = {
      {0, 1, false, good, ncclInvalidArgument, "rank 1 passed nranks 0"},
      {CCL_MAX_RANKS + 1, 1, false, good, ncclInvalidArgument, "from 1 to 4096"},
      {2, 1, false, good, ncclInvalidArgument, "nranks"},
      {3, 3, false, good, ncclInvalidArgument, "passed rank 3"},
      {3, -1, false, good, ncclInvalidArgument, "passed rank -1"},
      {3, 2, false, good, ncclInvalidUsage, "rank 2"},
      {3, 1, true, good, ncclInvalidArgument, "rank 1: the argument `comm` is NULL"},
      {3, 1, false, {0}, ncclInvalidArgument, "NCCL_CONFIG_INITIALIZER"},
      {3, 1, false, older, ncclInvalidArgument, "version 21801"},
      {3, 1, false, undecided, ncclInvalidArgument, "`blocking` is 2"},
  };
  for (size_t i = 0; i < sizeof mistakes / sizeof mistakes[0]; i++) run_threads(3, make_mistake, &mistakes[i]);
  run_ranks(3, use, NULL);
}

static void fail_by_choice(struct rank* self) {
  EXPECT_ERROR(self->rank == 1 ? cclCommFailInit(self->size, self->id, 1, ncclSystemError, "no such GPU")
                               : ncclCommInitRank(&self->comm, self->size, self->id, self->rank),
               ncclSystemError, "failed on rank 1: no such GPU");
}

TEST("a rank can fail the others' init with a reason of its own") { run_threads(3, fail_by_choice, NULL); }

static void wait_in_vain(struct rank* self) {
  EXPECT_ERROR(ncclCommInitRank(&self->comm, 4, self->id, 2 * self->rank), ncclTimeout, "for ranks 1, 3");
}

TEST("an init that ranks stay away from times out and names them") {
  setenv("CCL_TIMEOUT_MS", "2000", 1);
  run_threads(2, wait_in_vain, NULL);
  unsetenv("CCL_TIMEOUT_MS");
}

TEST("a unique id that is damaged or used up is refused") {
  ncclUniqueId id = {{0}};
  ncclComm_t comm;
  EXPECT_ERROR(ncclGetUniqueId(NULL), ncclInvalidArgument, "id");
  EXPECT_ERROR(ncclCommInitRank(&comm, 1, id, 0), ncclInvalidArgument, "unique id is damaged");
  NEED(EXPECT_OK(ncclGetUniqueId(&id)));
  for (int byte = 0; byte < 72; byte++) {
    id.internal[byte] ^= 1;
    EXPECT_ERROR(ncclCommInitRank(&comm, 1, id, 0), ncclInvalidArgument, "unique id is damaged");
    id.internal[byte] ^= 1;
  }
  NEED(EXPECT_OK(ncclCommInitRank(&comm, 1, id, 0)));
  ncclComm_t again;
  EXPECT(ncclCommInitRank(&again, 1, id, 0) != ncclSuccess && strstr(ncclGetLastError(NULL), "unique id"));
  EXPECT_OK(ncclCommDestroy(comm));
}

TEST("a malformed setting is named, and the next init works") {
  const char* const settings[][2] = {{"CCL_TIMEOUT_MS", "10s"},
                                     {"CCL_TIMEOUT_MS", "0"},
                                     {"CCL_TIMEOUT_MS", "99999999999999999999"},
                                     {"NCCL_LSA_TEAM_SIZE", "-1"},
                                     {"NCCL_CUMEM_ENABLE", "yes"},
                                     {"NCCL_DEBUG", "loud"},
                                     {"NCCL_SOCKET_IFNAME", "=no-such-interface"}};
  ncclComm_t comm;
  for (size_t i = 0; i < sizeof settings / sizeof settings[0]; i++) {
    setenv(settings[i][0], settings[i][1], 1);
    EXPECT_ERROR(ncclCommInitAll(&comm, 1, NULL), ncclInvalidArgument, settings[i][0]);
    EXPECT(strstr(ncclGetLastError(NULL), settings[i][1]) != NULL);
    unsetenv(settings[i][0]);
  }
  setenv("NCCL_SOCKET_IFNAME", "no-such-interface,lo", 1);
  NEED(EXPECT_OK(ncclCommInitAll(&comm, 1, NULL)));
  unsetenv("NCCL_SOCKET_IFNAME");
  EXPECT_OK(ncclCommDestroy(comm));
}

TEST("ncclCommInitAll checks its devices") {
  ncclComm_t comms[2];
  const int beyond[] = {0, device_count()};
  EXPECT_ERROR(ncclCommInitAll(comms, 2, beyond), ncclInvalidArgument, "rank 1 would get device");
  EXPECT_ERROR(ncclCommInitAll(comms, 0, NULL), ncclInvalidArgument, "ndev is 0");
  EXPECT_ERROR(ncclCommInitAll(NULL, 1, NULL), ncclInvalidArgument, "comms");
}

TEST("a handle that is NULL, foreign or destroyed is refused") {
  int value;
  ncclComm_t comm;
  NEED(EXPECT_OK(ncclCommInitAll(&comm, 1, NULL)));
  EXPECT_ERROR(ncclCommCount(comm, NULL), ncclInvalidArgument, "count");
  EXPECT_OK(ncclCommDestroy(comm));
  const ncclComm_t handles[] = {comm, (ncclComm_t)&value, NULL};
  for (int i = 0; i < 3; i++) {
    ncclWindow_t window;
    ncclResult_t error;
    const char* words = handles[i] ? "not a communicator of ccl" : "NULL";
    EXPECT_ERROR(ncclCommCount(handles[i], &value), ncclInvalidArgument, words);
    EXPECT_ERROR(ncclCommGetAsyncError(handles[i], &error), ncclInvalidArgument, words);
    EXPECT_ERROR(ncclCommWindowRegister(handles[i], &value, 4, &window, 0), ncclInvalidArgument, words);
    EXPECT_ERROR(ncclCommFinalize(handles[i]), ncclInvalidArgument, words);
    EXPECT_EQ(ncclCommAbort(handles[i]), handles[i] ? ncclInvalidArgument : ncclSuccess);
    EXPECT_EQ(ncclTeamLsa(handles[i]).nRanks, 0);
  }
}

static void split(struct rank* self) {
  ncclComm_t child = self->comm;
  EXPECT_ERROR(ncclCommSplit(self->comm, self->rank == 4 ? -2 : 0, 0, &child, NULL), ncclInvalidArgument,
               "rank 4: color is -2");
  EXPECT(child == NULL);

  /* Ranks 0, 2 and 4 in reverse; rank 1 alone; rank 3 nowhere. */
  const int color = self->rank == 3 ? NCCL_SPLIT_NOCOLOR : self->rank % 2;
  NEED(EXPECT_OK(ncclCommSplit(self->comm, color, -self->rank, &child, NULL)));
  EXPECT_EQ(child == NULL, self->rank == 3);
  if (child) {
    EXPECT_EQ(ncclTeamWorld(child).nRanks, color == 0 ? 3 : 1);
    EXPECT_EQ(ncclTeamWorld(child).rank, color == 0 ? 2 - self->rank / 2 : 0);
    expect_usable(child);
  }
  expect_usable(self->comm);

  /* The child outlives its parent. */
  EXPECT_OK(ncclCommDestroy(self->comm));
  self->comm = child;
  if (child) expect_usable(child);
}

TEST("a split's children and their parent all work") { run_ranks(5, split, NULL); }
