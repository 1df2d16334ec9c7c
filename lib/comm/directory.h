/* This rank's part of each window. It has its own lock, so that to find one never waits for a set-up call. */
#pragma once

#include <ccl_host/window.h>
#include <pthread.h>

/* Two more than users may have: init keeps one for its probe, and one for the collectives. */
enum { CCL_WINDOW_SLOTS = CCL_MAX_WINDOWS + 2 };

struct ccl_span {
  uint32_t id;
  char* base;
  size_t size;
  ncclWindow_t window;
};

struct ccl_directory {
  pthread_mutex_t lock;
  int count;
  /* In the order of their ids. */
  struct ccl_span spans[CCL_WINDOW_SLOTS];
};

/* The id is above all earlier ones, and there is room. */
void ccl_directory_add(struct ccl_directory* directory, struct ccl_span span);
void ccl_directory_remove(struct ccl_directory* directory, uint32_t id);
bool ccl_directory_find(struct ccl_directory* directory, uint32_t id, struct ccl_span* span);

/* Finds the oldest window that holds a range. */
bool ccl_directory_around(struct ccl_directory* directory, const void* address, size_t bytes, struct ccl_span* span);
