/* This rank's part of each window, by id. It has a lock of its own, so that the proxy never waits for a set-up call. */
#pragma once

#include <ccl_host/window.h>
#include <pthread.h>

struct ccl_span {
  uint32_t id;
  char* base;
  size_t size;
};

struct ccl_directory {
  pthread_mutex_t lock;
  int count;
  /* In the order of their ids. */
  struct ccl_span spans[CCL_MAX_WINDOWS + 1];
};

/* The id is above all earlier ones, and there is room. */
void ccl_directory_add(struct ccl_directory* directory, struct ccl_span span);
void ccl_directory_remove(struct ccl_directory* directory, uint32_t id);
bool ccl_directory_find(struct ccl_directory* directory, uint32_t id, struct ccl_span* span);
