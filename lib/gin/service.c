/* The proxy's record of a devComm. */
#include <stdlib.h>

#include "gin/proxy.h"

struct gin_service* gin_service_new(const ncclDevComm_t* dev_comm, size_t far_bytes) {
  const struct cclGinShape* shape = &dev_comm->ccl.gin;
  const size_t lanes = dev_comm->ginContextCount + 1;
  const size_t fates = dev_comm->ginContextCount * (size_t)shape->queueDepth + shape->arrivalDepth;
  struct gin_service* service =
      calloc(1, sizeof *service + lanes * sizeof(struct gin_lane) + fates * sizeof(struct gin_fate));
  if (!service) return NULL;
  service->shape = *shape;
  service->far_bytes = far_bytes;
  service->lane_count = (int)lanes;
  for (size_t context = 0; context < lanes; context++) {
    struct gin_lane* lane = &service->lanes[context];
    lane->service = service;
    lane->context = (uint16_t)context;
    lane->depth = context < dev_comm->ginContextCount ? shape->queueDepth : shape->arrivalDepth;
    lane->port = (struct cclGinPort*)(shape->ports + context * shape->portBytes);
    lane->port->doneAwaits = lane->port->deliveredAwaits = -1;
    lane->fates = (struct gin_fate*)(service->lanes + lanes) + context * shape->queueDepth;
    STAILQ_INIT(&lane->landings);
  }
  return service;
}

struct gin_service* gin_service_find(const struct ccl_proxy* proxy, uint32_t id) {
  struct gin_service* service;
  LIST_FOREACH(service, &proxy->services, link) {
    if (service->id == id) break;
  }
  return service;
}

void gin_service_close(struct gin_service* service) {
  if (service->closed) return;
  service->closed = true;
  for (struct gin_lane* lane = service->lanes; lane < service->lanes + service->lane_count; lane++) {
    __atomic_store_n(&lane->port->closed, 1, __ATOMIC_RELAXED);
    lane->port = NULL;
  }
}

bool gin_service_is_idle(const struct gin_service* service) {
  for (const struct gin_lane* lane = service->lanes; lane < service->lanes + service->lane_count; lane++) {
    if (lane->landing_count > 0 || lane->delivered < lane->taken) return false;
  }
  return true;
}

void gin_service_free(struct gin_service* service) {
  for (int lane = 0; lane < service->lane_count; lane++) gin_landings_free(&service->lanes[lane].landings);
  free(service);
}

void gin_lane_raise(const struct gin_lane* lane, uint32_t tally, uint64_t increase) {
  if (!lane->port) return;
  uint64_t* word = (uint64_t*)((struct cclGinLetter*)(lane->port + 1) + lane->depth) + tally;
  __atomic_store_n(word, __atomic_load_n(word, __ATOMIC_RELAXED) + increase, __ATOMIC_RELEASE);
}
