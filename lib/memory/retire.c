#include "memory/retire.h"

#include <pthread.h>

#include "base/device.h"
#include "base/error.h"

#define BACKLOG_BYTES ((size_t)4 << 30)
enum { BACKLOG_COUNT = 4096 };

static struct backlog {
  struct ccl_retiree* first;
  size_t bytes;
  int count;
  int communicators;
  int sharers;
  /* While set, nobody starts to use the device: a launch could then end up behind a free. */
  bool releasing;
} backlogs[CCL_MAX_DEVICES];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;

void ccl_retire(int device, struct ccl_retiree* retiree, size_t bytes) {
  struct backlog* backlog = &backlogs[device];
  pthread_mutex_lock(&lock);
  retiree->next = backlog->first;
  backlog->first = retiree;
  backlog->bytes += bytes;
  backlog->count++;
  pthread_mutex_unlock(&lock);
}

static struct backlog* lock_when_quiet(int device) {
  pthread_mutex_lock(&lock);
  while (backlogs[device].releasing) pthread_cond_wait(&released, &lock);
  return &backlogs[device];
}

/* An unmap does not wait for kernels, and hipDeviceSynchronize would wreck a stream capture. A free does neither. */
static void await_kernels(void) {
  void* token;
  if (!ccl_hip_ok(hipMalloc(&token, 1)) || !ccl_hip_ok(hipFree(token))) ccl_hip_ok(hipDeviceSynchronize());
}

/* The caller holds the lock, which is given up meanwhile. */
static void release(struct backlog* backlog) {
  struct ccl_retiree* retiree = backlog->first;
  if (!retiree) return;
  backlog->first = NULL;
  backlog->bytes = 0;
  backlog->count = 0;
  backlog->releasing = true;
  pthread_mutex_unlock(&lock);

  await_kernels();
  while (retiree) {
    struct ccl_retiree* next = retiree->next;
    retiree->release(retiree);
    retiree = next;
  }

  pthread_mutex_lock(&lock);
  backlog->releasing = false;
  pthread_cond_broadcast(&released);
}

void ccl_release_retired(int idle_sharers) {
  int device;
  if (ccl_current_device(&device) != ncclSuccess) return;
  struct backlog* backlog = lock_when_quiet(device);
  if (backlog->sharers <= idle_sharers || backlog->bytes > BACKLOG_BYTES || backlog->count > BACKLOG_COUNT) {
    release(backlog);
  }
  pthread_mutex_unlock(&lock);
}

void ccl_release_retired_now(void) { ccl_release_retired(INT_MAX); }

void ccl_release_retired_if_unused(void) {
  int device;
  if (ccl_current_device(&device) != ncclSuccess) return;
  pthread_mutex_lock(&lock);
  /* A release by a communicator's rank may be waiting for this very thread's next launch. */
  while (backlogs[device].communicators == 0 && backlogs[device].releasing) pthread_cond_wait(&released, &lock);
  if (backlogs[device].communicators == 0) release(&backlogs[device]);
  pthread_mutex_unlock(&lock);
}

void ccl_device_enter(int device) {
  lock_when_quiet(device)->communicators++;
  pthread_mutex_unlock(&lock);
}

void ccl_device_leave(int device) {
  struct backlog* backlog = lock_when_quiet(device);
  if (--backlog->communicators == 0) release(backlog);
  pthread_mutex_unlock(&lock);
}

void ccl_device_count_sharers(int device, int change) {
  pthread_mutex_lock(&lock);
  backlogs[device].sharers += change;
  pthread_mutex_unlock(&lock);
}
