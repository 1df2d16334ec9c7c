/* The proxy's thread. */
#include "gin/proxy.h"

#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/device.h"
#include "base/platform.h"
#include "base/system.h"

/*
 * A kernel cannot wake a thread, so the proxy has to look. It spins for a while after any work, and then naps for a
 * fixed share of the time that it has been idle. That delays a request by at most that share, and the longest nap.
 */
enum { SPIN_NS = 1000 * 1000, IDLE_PER_NAP = 16, LONGEST_NAP_NS = 10 * 1000 * 1000 };

/* How long copies may show no progress before the proxy asks whether the device has failed. */
enum { DEVICE_CHECK_NS = 100 * 1000 * 1000 };

void gin_halt(struct ccl_proxy* proxy, ncclResult_t result, const char* format, ...) {
  if (proxy->comm->stopped) return;
  struct ccl_error cause = {.result = result};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause.text, sizeof cause.text, format, arguments);
  va_end(arguments);
  ccl_bootstrap_stop(proxy->comm->bootstrap, &cause, ncclRemoteError);
}

bool gin_succeeds(struct ccl_proxy* proxy, ncclResult_t result) {
  if (result != ncclSuccess) {
    gin_halt(proxy, result, "rank %d's proxy failed: %s", proxy->comm->rank, ccl_error_capture(result).text);
  }
  return result == ncclSuccess;
}

void* gin_allocate(struct ccl_proxy* proxy, size_t bytes) {
  void* memory = calloc(1, bytes);
  if (!memory) gin_succeeds(proxy, ccl_fail_memory("a message"));
  return memory;
}

char* gin_locate(struct ccl_proxy* proxy, int rank, const char* request, uint32_t window, uint64_t offset,
                 uint64_t bytes) {
  struct ccl_span span;
  if (!ccl_directory_find(&proxy->comm->directory, window, &span)) {
    gin_halt(proxy, ncclInvalidUsage, "rank %d's %s names a window that is unknown on rank %d; was it deregistered?",
             rank, request, proxy->comm->rank);
    return NULL;
  }
  if (offset <= span.size && bytes <= span.size - offset) return span.base + offset;
  gin_halt(proxy, ncclInvalidArgument,
           "rank %d's %s of %llu bytes at offset %llu is outside its window, which has %zu bytes on rank %d", rank,
           request, (unsigned long long)bytes, (unsigned long long)offset, span.size, proxy->comm->rank);
  return NULL;
}

void gin_proxy_errand(struct ccl_proxy* proxy, bool (*step)(struct ccl_proxy*, void*), void* argument) {
  pthread_mutex_lock(&proxy->errand_lock);
  proxy->errand_argument = argument;
  proxy->errand = step;
  ccl_network_wake(proxy->network);
  while (sem_wait(&proxy->errand_done) != 0) {
  }
  pthread_mutex_unlock(&proxy->errand_lock);
}

static bool serve_lanes(struct ccl_proxy* proxy) {
  bool moved = gin_landings_advance(proxy, &proxy->orphans);
  for (struct gin_service *service = LIST_FIRST(&proxy->services), *next; service; service = next) {
    next = LIST_NEXT(service, link);
    for (struct gin_lane* lane = service->lanes; lane < service->lanes + service->lane_count; lane++) {
      if (lane->landing_count > 0) moved |= gin_landings_advance(proxy, lane);
      moved |= gin_outbound_serve(proxy, lane);
    }
    if (service->closed && gin_service_is_idle(service)) {
      LIST_REMOVE(service, link);
      gin_service_free(service);
    }
  }
  return moved;
}

static bool work(struct ccl_proxy* proxy) {
  bool moved = gin_peers_receive(proxy);
  moved |= serve_lanes(proxy);
  moved |= gin_outbound_flush(proxy);
  gin_succeeds(proxy, gin_staging_set_mark(proxy->staging));
  gin_peers_attend(proxy);
  return moved;
}

/* Returns whether the network is known to have nothing new. */
static bool rest(struct ccl_proxy* proxy) {
  const int64_t idle = proxy->now - proxy->moved_at;
  if (idle < SPIN_NS) {
    if (idle >= CCL_PROXY_YIELDS_AFTER_NS) sched_yield();
    return false;
  }
  const bool stopped = proxy->comm->stopped;
  if (!stopped && idle > DEVICE_CHECK_NS) gin_succeeds(proxy, gin_staging_check(proxy->staging));
  const bool has_duties =
      !LIST_EMPTY(&proxy->services) || !LIST_EMPTY(&proxy->busy_peers) || proxy->under_way[0] + proxy->under_way[1] > 0;
  const int64_t nap = idle / IDLE_PER_NAP < LONGEST_NAP_NS ? idle / IDLE_PER_NAP : LONGEST_NAP_NS;
  return ccl_network_sleep(proxy->network, proxy->errand || (has_duties && !stopped) ? nap : -1);
}

static ncclResult_t serve(void* argument) {
  struct ccl_proxy* proxy = argument;
  for (bool is_quiet = false; !proxy->quitting;) {
    proxy->now = ccl_now_ns();
    bool moved = !is_quiet && ccl_network_progress(proxy->network);
    if (!proxy->comm->stopped) moved |= work(proxy);
    bool (*const errand)(struct ccl_proxy*, void*) = proxy->errand;
    if (errand && errand(proxy, proxy->errand_argument)) {
      proxy->errand = NULL;
      sem_post(&proxy->errand_done);
      moved = true;
    }
    if (moved) proxy->moved_at = proxy->now;
    is_quiet = !moved && rest(proxy);
  }
  return ncclSuccess;
}

void* gin_proxy_run(void* argument) {
  struct ccl_proxy* proxy = argument;
  pthread_setname_np(pthread_self(), "ccl-proxy");
  gin_succeeds(proxy, CCL_HIP(hipSetDevice(proxy->comm->device)));
  ccl_on_current_device(serve, proxy);
  return NULL;
}
