/* Barrier arrivals between LSA teams. The proxy counts them, so that a kernel polls one word whatever the team's size.
 */
#include "gin/proxy.h"

/* The world rank of member 0, if the team of `arrival`, as seen from `rank`, lies within the communicator; or -1. */
static int64_t first_member(ncclComm_t comm, const struct gin_arrival* arrival, int rank) {
  const int64_t first = rank - (int64_t)arrival->member * arrival->stride;
  const bool fits = arrival->stride > 0 && arrival->member >= 0 && arrival->member < arrival->members && first >= 0 &&
                    first + (int64_t)(arrival->members - 1) * arrival->stride < comm->nranks;
  return fits ? first : -1;
}

static bool is_near(ncclComm_t comm, int64_t rank) { return rank / comm->lsa_size == comm->rank / comm->lsa_size; }

static void refuse(struct ccl_proxy* proxy, int rank) {
  gin_halt(proxy, ncclInvalidArgument,
           "rank %d's kernel entered a GIN barrier with an index or a team that is out of range", rank);
}

void gin_arrival_announce(struct ccl_proxy* proxy, const struct gin_service* service,
                          const struct cclGinArrival* arrival) {
  struct gin_message header = {
      .kind = GIN_ARRIVAL,
      .dev_comm = service->id,
      .arrival = {arrival->barrier, arrival->round, arrival->members, arrival->member, arrival->stride}};
  const int64_t first = first_member(proxy->comm, &header.arrival, proxy->comm->rank);
  if (first < 0) {
    refuse(proxy, proxy->comm->rank);
    return;
  }
  /* Each rank starts after itself, so that they do not all call on the same one at once. */
  for (int step = 1; step < arrival->members; step++) {
    const int64_t rank = first + (int64_t)((arrival->member + step) % arrival->members) * arrival->stride;
    struct gin_peer* peer = is_near(proxy->comm, rank) ? NULL : gin_peer_of(proxy, (int)rank);
    if (peer) gin_peer_send(proxy, peer, &header, NULL);
  }
}

static uint32_t count_far(ncclComm_t comm, const struct gin_arrival* arrival, int64_t first) {
  uint32_t far = (uint32_t)arrival->members;
  for (int64_t rank = comm->rank - comm->lsa_rank; is_near(comm, rank); rank++) {
    far -=
        rank >= first && (rank - first) % arrival->stride == 0 && (rank - first) / arrival->stride < arrival->members;
  }
  return far;
}

/* A member may be one round ahead, and that arrival may overtake the one before it, for which it then counts too. */
void gin_arrival_note(struct ccl_proxy* proxy, const struct gin_message* header) {
  const struct gin_service* service = gin_service_find(proxy, header->dev_comm);
  if (!service || service->closed) return;
  const struct gin_arrival* arrival = &header->arrival;
  const int64_t first = first_member(proxy->comm, arrival, header->sender);
  if (first < 0 || arrival->barrier % sizeof(uint64_t) != 0 || arrival->barrier > service->far_bytes ||
      CCL_GIN_FAR_BARRIER_BYTES(arrival->members) > service->far_bytes - arrival->barrier) {
    refuse(proxy, header->sender);
    return;
  }
  struct cclGinFarBarrier* barrier = (struct cclGinFarBarrier*)(service->shape.farBarriers + arrival->barrier);
  uint32_t* latest = (uint32_t*)(barrier + 1) + arrival->member;
  const uint32_t far = count_far(proxy->comm, arrival, first);
  uint32_t round = __atomic_load_n(latest, __ATOMIC_RELAXED);
  for (int step = 0; step < 2 && (int32_t)(arrival->round - round) > 0; step++) {
    __atomic_store_n(latest, ++round, __ATOMIC_RELAXED);
    if (++barrier->arrived[round % 2] < far) continue;
    barrier->arrived[round % 2] = 0;
    __atomic_store_n(&barrier->passed, round, __ATOMIC_RELEASE);
  }
}
