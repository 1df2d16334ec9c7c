#include "comm/directory.h"

#include <stdlib.h>
#include <string.h>

static int by_id(const void* id, const void* span) {
  const uint32_t wanted = *(const uint32_t*)id;
  const uint32_t found = ((const struct ccl_span*)span)->id;
  return (wanted > found) - (wanted < found);
}

static struct ccl_span* search(struct ccl_directory* directory, uint32_t id) {
  return bsearch(&id, directory->spans, (size_t)directory->count, sizeof directory->spans[0], by_id);
}

void ccl_directory_add(struct ccl_directory* directory, struct ccl_span span) {
  pthread_mutex_lock(&directory->lock);
  directory->spans[directory->count++] = span;
  pthread_mutex_unlock(&directory->lock);
}

void ccl_directory_remove(struct ccl_directory* directory, uint32_t id) {
  pthread_mutex_lock(&directory->lock);
  struct ccl_span* span = search(directory, id);
  memmove(span, span + 1, (size_t)(directory->spans + --directory->count - span) * sizeof *span);
  pthread_mutex_unlock(&directory->lock);
}

bool ccl_directory_find(struct ccl_directory* directory, uint32_t id, struct ccl_span* span) {
  pthread_mutex_lock(&directory->lock);
  const struct ccl_span* found = search(directory, id);
  if (found) *span = *found;
  pthread_mutex_unlock(&directory->lock);
  return found != NULL;
}

bool ccl_directory_around(struct ccl_directory* directory, const void* address, size_t bytes, struct ccl_span* span) {
  bool found = false;
  pthread_mutex_lock(&directory->lock);
  for (int i = 0; i < directory->count && !found; i++) {
    *span = directory->spans[i];
    const size_t offset = (uintptr_t)address - (uintptr_t)span->base;
    found = offset < span->size && bytes <= span->size - offset;
  }
  pthread_mutex_unlock(&directory->lock);
  return found;
}
