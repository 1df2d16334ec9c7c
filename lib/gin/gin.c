/* The proxy's life, as other threads see it. */
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

#include "base/device.h"
#include "base/system.h"
#include "gin/proxy.h"

/* How long a leaving rank waits for its peers' proxies to take its last messages; and how long after a stop. */
enum { FAREWELL_NS = 1000 * 1000 * 1000, LAST_WORDS_NS = 50 * 1000 * 1000 };

static bool quit(struct ccl_proxy* proxy, void* unused) {
  (void)unused;
  struct gin_service* service;
  LIST_FOREACH(service, &proxy->services, link) gin_service_close(service);
  return proxy->quitting = true;
}

static void end_thread(struct ccl_proxy* proxy) {
  if (!proxy->has_thread) return;
  gin_proxy_errand(proxy, quit, NULL);
  pthread_join(proxy->thread, NULL);
  proxy->has_thread = false;
  gin_peers_discard(proxy);
  ccl_network_disconnect(proxy->network);
}

static ncclResult_t destroy(void* argument) {
  struct ccl_proxy* proxy = argument;
  end_thread(proxy);
  ccl_network_close(proxy->network);
  if (proxy->staging) gin_staging_close(proxy->staging, proxy->comm->device);

  for (struct gin_service* service; (service = LIST_FIRST(&proxy->services));) {
    LIST_REMOVE(service, link);
    gin_service_free(service);
  }
  for (struct gin_piece* piece; (piece = STAILQ_FIRST(&proxy->pieces));) {
    STAILQ_REMOVE_HEAD(&proxy->pieces, link);
    free(piece);
  }
  gin_landings_free(&proxy->orphans.landings);
  gin_landings_free(&proxy->gets);
  for (int rank = 0; proxy->peers && rank < proxy->comm->nranks; rank++) free(proxy->peers[rank]);
  free(proxy->peers);
  sem_destroy(&proxy->errand_done);
  pthread_mutex_destroy(&proxy->errand_lock);
  free(proxy);
  return ncclSuccess;
}

static ncclResult_t prepare(struct ccl_proxy* proxy, ncclComm_t comm) {
  proxy->comm = comm;
  proxy->patience_ms = ccl_bootstrap_naming_ms(comm->timeout_ms);
  STAILQ_INIT(&proxy->orphans.landings);
  STAILQ_INIT(&proxy->pieces);
  STAILQ_INIT(&proxy->gets);
  pthread_mutex_init(&proxy->errand_lock, NULL);
  sem_init(&proxy->errand_done, 0, 0);
  proxy->peers = calloc((size_t)comm->nranks, sizeof(struct gin_peer*));
  if (!proxy->peers) return ccl_fail_memory("the proxy's peers");
  CCL_TRY(ccl_random(proxy->secret, sizeof proxy->secret));
  CCL_TRY(gin_staging_open(&proxy->staging));
  char interface[IF_NAMESIZE];
  CCL_TRY(ccl_bootstrap_interface(comm->bootstrap, interface));
  const struct ccl_network_handlers handlers = gin_peers_handlers(proxy);
  return ccl_network_open(interface, comm->nranks, &handlers, &proxy->network);
}

/* Rank 0's secret becomes everyone's. Gives the length of the longest address. */
static ncclResult_t greet(struct ccl_proxy* proxy, const char* call, size_t* longest) {
  struct greeting {
    uint64_t secret[2];
    size_t address_bytes;
  } mine, *all;
  memcpy(mine.secret, proxy->secret, sizeof mine.secret);
  ccl_network_address(proxy->network, &mine.address_bytes);
  CCL_TRY(ccl_bootstrap_gather(proxy->comm->bootstrap, call, ncclSuccess, &mine, sizeof mine, &all));
  memcpy(proxy->secret, all[0].secret, sizeof proxy->secret);
  *longest = mine.address_bytes;
  for (int rank = 0; rank < proxy->comm->nranks; rank++) {
    if (all[rank].address_bytes > *longest) *longest = all[rank].address_bytes;
  }
  free(all);
  return ncclSuccess;
}

static ncclResult_t introduce(struct ccl_proxy* proxy, const char* call) {
  size_t longest;
  size_t bytes;
  char* addresses;
  CCL_TRY(greet(proxy, call, &longest));
  const void* address = ccl_network_address(proxy->network, &bytes);
  CCL_TRY(ccl_bootstrap_gather_long(proxy->comm->bootstrap, call, address, bytes, longest, &addresses));
  ccl_network_introduce(proxy->network, addresses, longest);
  return ncclSuccess;
}

static ncclResult_t launch(struct ccl_proxy* proxy) {
  CCL_TRY(gin_prove_overlap(proxy->comm, proxy->staging));
  CCL_TRY(ccl_thread_start(&proxy->thread, gin_proxy_run, proxy));
  proxy->has_thread = true;
  return ncclSuccess;
}

static ncclResult_t start(ncclComm_t comm, const char* call) {
  struct ccl_proxy* proxy = calloc(1, sizeof *proxy);
  if (!proxy) return ccl_bootstrap_agree(comm->bootstrap, call, ccl_fail_memory("the proxy"));
  ncclResult_t result = ccl_bootstrap_agree(comm->bootstrap, call, prepare(proxy, comm));
  if (result == ncclSuccess) result = introduce(proxy, call);
  if (result == ncclSuccess) result = ccl_bootstrap_agree(comm->bootstrap, call, launch(proxy));
  if (result == ncclSuccess) {
    comm->proxy = proxy;
    return ncclSuccess;
  }
  const struct ccl_error failure = ccl_error_capture(result);
  destroy(proxy);
  return ccl_error_raise(&failure);
}

/* The lower rank of each pair calls. Signals in a window take the proxy even within the LSA team. */
static bool call_peers(struct ccl_proxy* proxy, void* argument) {
  const ncclGinConnectionType_t* reach = argument;
  const ncclComm_t comm = proxy->comm;
  bool all_heard = true;
  for (int rank = comm->rank + 1; rank < comm->nranks && !comm->stopped; rank++) {
    const bool is_team_or_rail =
        rank / comm->lsa_size == comm->rank / comm->lsa_size || rank % comm->lsa_size == comm->lsa_rank;
    if (*reach == NCCL_GIN_CONNECTION_RAIL && !is_team_or_rail) continue;
    struct gin_peer* peer = gin_peer_of(proxy, rank);
    all_heard &= peer && gin_peer_call(proxy, peer);
  }
  return all_heard || comm->stopped;
}

static bool adopt(struct ccl_proxy* proxy, void* argument) {
  struct gin_service* service = argument;
  proxy->last_service = service->id;
  LIST_INSERT_HEAD(&proxy->services, service, link);
  return true;
}

ncclResult_t ccl_gin_attach(ncclComm_t comm, const char* call, const ncclDevComm_t* dev_comm, size_t far_bytes,
                            ncclGinConnectionType_t reach, struct gin_service** attached) {
  if (!comm->proxy) CCL_TRY(start(comm, call));
  if (reach != NCCL_GIN_CONNECTION_NONE) gin_proxy_errand(comm->proxy, call_peers, &reach);
  const uint32_t id = ++comm->last_gin_service;
  struct gin_service* service = gin_service_new(dev_comm, far_bytes);
  if (!service) return ccl_bootstrap_agree(comm->bootstrap, call, ccl_fail_memory("the proxy's queues"));
  service->id = id;
  gin_proxy_errand(comm->proxy, adopt, service);
  const ncclResult_t result = ccl_bootstrap_agree(comm->bootstrap, call, ncclSuccess);
  if (result == ncclSuccess) {
    *attached = service;
  } else {
    ccl_gin_detach(comm, service);
  }
  return result;
}

static bool abandon(struct ccl_proxy* proxy, void* service) {
  (void)proxy;
  gin_service_close(service);
  return true;
}

void ccl_gin_detach(ncclComm_t comm, struct gin_service* service) {
  if (service) gin_proxy_errand(comm->proxy, abandon, service);
}

/* `began_at` is 0 before the first call. */
static bool settle(struct ccl_proxy* proxy, void* argument) {
  int64_t* began_at = argument;
  const ncclComm_t comm = proxy->comm;
  const bool first = *began_at == 0;
  if (first) {
    *began_at = proxy->now;
    proxy->era ^= 1;
  }
  bool settled = proxy->under_way[proxy->era ^ 1] == 0;
  struct gin_service* service;
  LIST_FOREACH(service, &proxy->services, link) {
    for (struct gin_lane* lane = service->lanes; lane < service->lanes + service->lane_count; lane++) {
      if (first) lane->to_settle = gin_outbound_posted(lane);
      settled &= lane->delivered >= lane->to_settle;
    }
  }
  if (first) proxy->moved_at = proxy->now;
  /* A second longer than a silent peer gets, whose message says more. */
  if (!settled && (proxy->now - proxy->moved_at) / 1000000 > proxy->patience_ms + 1000) {
    gin_halt(proxy, ncclTimeout, "rank %d's GIN transfers have not moved for %d ms (CCL_TIMEOUT_MS)", comm->rank,
             comm->timeout_ms);
  }
  if (!comm->stopped) return settled;
  ccl_hip_ok(hipStreamSynchronize(proxy->staging->stream));
  return true;
}

void ccl_gin_settle(ncclComm_t comm) {
  if (comm->proxy) gin_proxy_errand(comm->proxy, settle, &(int64_t){0});
}

static bool take_leave(struct ccl_proxy* proxy, void* argument) {
  int64_t* began_at = argument;
  if (proxy->comm->stopped) return true;
  if (*began_at == 0) {
    *began_at = proxy->moved_at = proxy->now;
    gin_peers_take_leave(proxy);
  }
  return gin_peers_have_answered(proxy) || proxy->now - *began_at > FAREWELL_NS;
}

static bool tell_stop(struct ccl_proxy* proxy, void* argument) {
  int64_t* began_at = argument;
  if (*began_at == 0) {
    *began_at = proxy->moved_at = proxy->now;
    gin_peers_tell_stop(proxy);
  }
  return ccl_network_is_drained(proxy->network) || proxy->now - *began_at > LAST_WORDS_NS;
}

void ccl_gin_leave(ncclComm_t comm) {
  if (!comm->proxy) return;
  ccl_gin_settle(comm);
  gin_proxy_errand(comm->proxy, take_leave, &(int64_t){0});
  if (comm->stopped && comm->stop_news.result != ncclSuccess) gin_proxy_errand(comm->proxy, tell_stop, &(int64_t){0});
  end_thread(comm->proxy);
}

void ccl_gin_close(ncclComm_t comm) {
  if (comm->proxy) ccl_on_device(comm->device, destroy, comm->proxy);
  comm->proxy = NULL;
}
