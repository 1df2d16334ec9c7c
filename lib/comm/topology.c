#include "comm/topology.h"

#include <stdlib.h>
#include <string.h>

#include "base/platform.h"
#include "base/settings.h"
#include "base/system.h"

/* Devices are told apart by bus id: two processes may each see a different one as number 0. */
struct place {
  struct ccl_identity identity;
  char bus_id[32];
  int32_t team_size_setting;
  uint32_t layout_version;
  int64_t settings[CCL_SETTING_COUNT];
};

static ncclResult_t find_place(ncclComm_t comm, struct place* place) {
  place->layout_version = CCL_LAYOUT_VERSION;
  CCL_TRY(ccl_identify(&place->identity));
  CCL_TRY(ccl_setting_value(CCL_SETTING_LSA_TEAM_SIZE, &place->team_size_setting));
  for (int setting = CCL_SETTING_FIRST_SHARED; setting < CCL_SETTING_COUNT; setting++) {
    CCL_TRY(ccl_setting_wide_value(setting, &place->settings[setting]));
  }
  return CCL_HIP(hipDeviceGetPCIBusId(place->bus_id, sizeof place->bus_id - 1, comm->device));
}

static ncclResult_t check_alike(const struct place* places, int count) {
  for (int rank = 1; rank < count; rank++) {
    if (places[rank].layout_version != places[0].layout_version) {
      return ccl_fail(ncclInvalidUsage, "rank 0's ccl has layout version %u and rank %d's has %u; run the same release",
                      places[0].layout_version, rank, places[rank].layout_version);
    }
    if (places[rank].team_size_setting != places[0].team_size_setting) {
      return ccl_fail(ncclInvalidUsage, "NCCL_LSA_TEAM_SIZE is %d on rank 0 and %d on rank %d; set it alike",
                      places[0].team_size_setting, places[rank].team_size_setting, rank);
    }
    for (int setting = CCL_SETTING_FIRST_SHARED; setting < CCL_SETTING_COUNT; setting++) {
      if (places[rank].settings[setting] == places[0].settings[setting]) continue;
      return ccl_fail(ncclInvalidUsage, "%s is %lld on rank 0 and %lld on rank %d; set it alike",
                      ccl_setting_name(setting), (long long)places[0].settings[setting],
                      (long long)places[rank].settings[setting], rank);
    }
  }
  return ncclSuccess;
}

/* A device that this process cannot see gets the benefit of the doubt: mapping its memory will tell. */
static bool reaches(ncclComm_t comm, const struct place* mine, const struct place* other) {
  if (mine->identity.host != other->identity.host) return false;
  int device;
  int can_access = 0;
  if (strcmp(mine->bus_id, other->bus_id) == 0 || !ccl_hip_ok(hipDeviceGetByPCIBusId(&device, other->bus_id)))
    return true;
  return ccl_hip_ok(hipDeviceCanAccessPeer(&can_access, comm->device, device)) && can_access;
}

/* How far a rank's reach goes without a gap, either way. */
struct reach {
  int32_t lowest;
  int32_t highest;
};

static struct reach find_reach(ncclComm_t comm, const struct place* places) {
  const struct place* mine = &places[comm->rank];
  struct reach reach = {comm->rank, comm->rank};
  while (reach.lowest > 0 && reaches(comm, mine, &places[reach.lowest - 1])) reach.lowest--;
  while (reach.highest < comm->nranks - 1 && reaches(comm, mine, &places[reach.highest + 1])) reach.highest++;
  return reach;
}

static int gcd(int a, int b) { return b == 0 ? a : gcd(b, a % b); }

/* Cuts the ranks into runs that all reach each other. Teams have one size, so it must divide every run's length. */
static int team_size(const struct reach* reaches_of, int count, int setting) {
  int size = gcd(count, setting);
  int first = 0;
  int limit = count;
  for (int rank = 0; rank < count; rank++) {
    if (reaches_of[rank].lowest > first || rank > limit) {
      size = gcd(size, rank);
      first = rank;
      limit = count;
    }
    if (reaches_of[rank].highest < limit) limit = reaches_of[rank].highest;
  }
  return size;
}

static void warn_of_few_queues(int sharers) {
#ifdef CCL_QUEUES_VARIABLE
  const char* text = getenv(CCL_QUEUES_VARIABLE);
  const long queues = text ? strtol(text, NULL, 10) : CCL_DEFAULT_QUEUES;
  if (queues > sharers) return;
  ccl_warn(
      "%d ranks of this process share a GPU with %ld hardware queues, so a waiting kernel may block a peer's; "
      "set " CCL_QUEUES_VARIABLE "=32",
      sharers, queues);
#else
  (void)sharers;
#endif
}

static void note_neighbours(ncclComm_t comm, const struct place* places) {
  const struct place* mine = &places[comm->rank];
  int sharers = 0;
  for (int rank = 0; rank < comm->nranks; rank++) {
    const bool same_process = places[rank].identity.process == mine->identity.process;
    sharers += same_process && strcmp(places[rank].bus_id, mine->bus_id) == 0;
    if (!same_process && rank / comm->lsa_size == comm->rank / comm->lsa_size) comm->lsa_spans_processes = true;
  }
  if (sharers == 1) return;
  comm->sharers = sharers;
  ccl_device_count_sharers(comm->device, 1);
  warn_of_few_queues(sharers);
}

/* Every rank judges the same records, and so comes to the same result without another step. */
static ncclResult_t form_teams(ncclComm_t comm, const char* call, const struct place* places) {
  CCL_TRY(check_alike(places, comm->nranks));
  const struct reach reach = find_reach(comm, places);
  struct reach* all;
  CCL_TRY(ccl_bootstrap_gather(comm->bootstrap, call, ncclSuccess, &reach, sizeof reach, &all));
  const int size = team_size(all, comm->nranks, places[0].team_size_setting);
  free(all);
  if (size > CCL_MAX_LSA_RANKS) {
    return ccl_fail(
        ncclInvalidUsage,
        "%d ranks share memory, but an LSA team holds at most %d; set NCCL_LSA_TEAM_SIZE to a divisor of %d", size,
        CCL_MAX_LSA_RANKS, size);
  }
  comm->process = places[comm->rank].identity.process;
  memcpy(comm->settings, places[0].settings, sizeof comm->settings);
  comm->lsa_size = size;
  comm->lsa_rank = comm->rank % size;
  note_neighbours(comm, places);
  return ncclSuccess;
}

ncclResult_t ccl_topology_discover(ncclComm_t comm, const char* call) {
  struct place place = {0};
  struct place* places;
  const ncclResult_t mine = find_place(comm, &place);
  CCL_TRY(ccl_bootstrap_gather(comm->bootstrap, call, mine, &place, sizeof place, &places));
  const ncclResult_t result = form_teams(comm, call, places);
  free(places);
  return result;
}
