#include "base/system.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"

int64_t ccl_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void ccl_cond_wait_ms(pthread_cond_t* cond, pthread_mutex_t* mutex, int ms) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  const int64_t nanoseconds = until.tv_nsec + (int64_t)ms * 1000000;
  until.tv_sec += nanoseconds / 1000000000;
  until.tv_nsec = nanoseconds % 1000000000;
  pthread_cond_timedwait(cond, mutex, &until);
}

ncclResult_t ccl_thread_start(pthread_t* thread, void* (*body)(void*), void* argument) {
  sigset_t all;
  sigset_t before;
  pthread_t started;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const int error = pthread_create(&started, NULL, body, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error != 0) {
    errno = error;
    return ccl_fail_errno("cannot start a thread");
  }
  if (thread) {
    *thread = started;
  } else {
    pthread_detach(started);
  }
  return ncclSuccess;
}

ncclResult_t ccl_random(void* bytes, size_t size) {
  return getentropy(bytes, size) == 0 ? ncclSuccess : ccl_fail_errno("cannot get random bytes");
}

uint64_t ccl_hash(uint64_t hash, const void* bytes, size_t size) {
  for (size_t i = 0; i < size; i++) hash = ((hash + 1) ^ ((const unsigned char*)bytes)[i]) * 0x100000001b3U;
  return hash;
}

/* Host names say nothing: containers share them, or each have their own on one kernel. */
static ncclResult_t identify_host(uint64_t* host) {
  static const char boot_id_path[] = "/proc/sys/kernel/random/boot_id";
  char boot_id[40];
  FILE* file = fopen(boot_id_path, "re");
  if (!file) return ccl_fail_errno("cannot open %s", boot_id_path);
  *host = ccl_hash(0, boot_id, fread(boot_id, 1, sizeof boot_id, file));
  fclose(file);

  struct stat network;
  if (stat("/proc/self/ns/net", &network) != 0) return ccl_fail_errno("cannot identify the network namespace");
  *host = ccl_hash(*host, &network.st_ino, sizeof network.st_ino);
  return ncclSuccess;
}

ncclResult_t ccl_identify(struct ccl_identity* identity) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static uint64_t process;
  static pid_t pid;

  CCL_TRY(identify_host(&identity->host));
  ncclResult_t result = ncclSuccess;
  pthread_mutex_lock(&lock);
  if (pid != getpid()) result = ccl_random(&process, sizeof process); /* The first call, or the first after a fork. */
  if (result == ncclSuccess) pid = getpid();
  identity->process = process;
  pthread_mutex_unlock(&lock);
  return result;
}
