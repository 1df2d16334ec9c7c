#include "comm/window.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/device.h"
#include "base/system.h"
#include "memory/courier.h"

static void release(struct ccl_retiree* retiree) {
  struct ccl_window* window = CCL_CONTAINER(retiree, struct ccl_window, retiree);
  for (int member = 0; member < window->record.lsaSize; member++) ccl_region_drop(window->regions[member]);
  free(window);
}

static void retire(ncclComm_t comm, struct ccl_window* window) {
  size_t bytes = 0;
  bool holds_regions = false;
  for (int member = 0; member < comm->lsa_size; member++) {
    if (!window->regions[member]) continue;
    holds_regions = true;
    bytes += window->record.parts[member].size;
  }
  window->retiree.release = release;
  if (holds_regions) {
    ccl_retire(comm->device, &window->retiree, bytes / (size_t)comm->lsa_size);
  } else {
    free(window);
  }
}

void ccl_windows_retire_all(ncclComm_t comm) {
  for (int slot = 0; slot < CCL_WINDOW_SLOTS; slot++) {
    if (comm->windows[slot]) retire(comm, comm->windows[slot]);
  }
}

ncclResult_t ccl_window_find(ncclComm_t comm, ncclWindow_t handle, struct ccl_window** found) {
  const size_t slot = ((uintptr_t)handle - (uintptr_t)comm->records) / comm->record_bytes;
  *found = slot < CCL_WINDOW_SLOTS ? comm->windows[slot] : NULL;
  if (*found && (*found)->handle == handle) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument, "%p is not a window of this communicator, or was deregistered", (void*)handle);
}

ncclResult_t ccl_window_deregister(ncclComm_t comm, struct ccl_window* window) {
  int index = comm->table.count - 1;
  while (comm->table.entries[index].cclWindow != window->handle) index--;
  CCL_TRY(ccl_table_remove(&comm->table, index));
  comm->windows[window->slot] = NULL;
  ccl_directory_remove(&comm->directory, window->record.id);
  retire(comm, window);
  return ncclSuccess;
}

/* Slots are used in rotation, so that a stale handle stays invalid for as long as can be. */
static ncclResult_t publish(ncclComm_t comm, struct ccl_window* window) {
  if (comm->table.count == CCL_WINDOW_SLOTS) {
    return ccl_fail(ncclInvalidUsage, "a communicator holds at most %d windows and devComms; deregister some",
                    CCL_MAX_WINDOWS);
  }
  while (comm->windows[comm->next_slot]) comm->next_slot = (comm->next_slot + 1) % CCL_WINDOW_SLOTS;
  window->slot = comm->next_slot;
  window->handle = (ncclWindow_t)(comm->records + (size_t)window->slot * comm->record_bytes);
  const struct ncclWindow_vidmem* record = &window->record;
  CCL_TRY(
      ccl_copy(window->handle, record, (size_t)((const char*)&record->parts[comm->lsa_size] - (const char*)record)));

  ncclGinAnvilIpcBufEntry entry = {.local_base = (uintptr_t)record->local,
                                   .length = record->parts[comm->lsa_rank].size,
                                   .cclWindow = window->handle};
  for (int member = 0; member < comm->lsa_size; member++) {
    entry.remote_bases[member] = (uintptr_t)record->parts[member].base;
  }
  CCL_TRY(ccl_table_add(&comm->table, &entry));
  comm->windows[window->slot] = window;
  ccl_directory_add(&comm->directory, (struct ccl_span){record->id, record->local, entry.length, window->handle});
  comm->next_slot = (window->slot + 1) % CCL_WINDOW_SLOTS;
  return ncclSuccess;
}

static ncclResult_t keep_waiting(void* bootstrap) { return ccl_bootstrap_foresee(bootstrap); }

static ncclResult_t map_team(ncclComm_t comm, const struct ccl_party* team, int socket, struct ccl_window* window) {
  struct ccl_segment* segments[CCL_MAX_LSA_RANKS] = {0};
  if (comm->lsa_spans_processes) {
    const struct ccl_exchange exchange = {team,         comm->lsa_size, comm->lsa_rank, socket, comm->timeout_ms,
                                          keep_waiting, comm->bootstrap};
    CCL_TRY(ccl_exchange_segments(&exchange, segments));
  }
  struct ncclWindow_vidmem* record = &window->record;
  ncclResult_t result = ncclSuccess;
  for (int member = 0; member < comm->lsa_size; member++) {
    const struct ccl_share* share = &team[member].share;
    record->parts[member].size = share->size;
    if (result == ncclSuccess) {
      result = ccl_share_attach(share, comm->process, segments[member], &record->parts[member].base,
                                &window->regions[member]);
      if (result != ncclSuccess) {
        ccl_describe(
            "cannot map rank %d's memory: %s; if the two devices cannot reach each other, set NCCL_LSA_TEAM_SIZE",
            record->lsaFirst + member, ccl_error_capture(result).text);
      }
    } else if (segments[member]) {
      ccl_segments_release(segments[member], share->segment_count);
    }
    free(segments[member]);
  }
  record->local = record->parts[comm->lsa_rank].base;
  return result;
}

/* The second half of a registration, which every rank has entered with a buffer that can be shared. */
static ncclResult_t join(ncclComm_t comm, const char* call, const struct ccl_party* parties, int socket,
                         struct ccl_window* window) {
  /* No rank of this communicator is launching now. A stale import must go before its successor is opened. */
  ccl_release_retired(comm->sharers);

  ncclResult_t result = map_team(comm, parties + window->record.lsaFirst, socket, window);
  if (result != ncclSuccess) {
    /* A rank that has aborted or failed takes its memory along, and that is then the cause. */
    const ncclResult_t foreseen = ccl_bootstrap_foresee(comm->bootstrap);
    if (foreseen != ncclSuccess) result = foreseen;
  }
  pthread_mutex_lock(&comm->lock);
  if (result == ncclSuccess) result = publish(comm, window);
  pthread_mutex_unlock(&comm->lock);
  const bool published = result == ncclSuccess;

  const struct ccl_error outcome = ccl_error_capture(ccl_bootstrap_agree(comm->bootstrap, call, result));
  if (outcome.result == ncclSuccess) return ncclSuccess;
  pthread_mutex_lock(&comm->lock);
  if (published) {
    ccl_window_deregister(comm, window); /* If that fails too, the window goes with the communicator. */
  } else {
    retire(comm, window);
  }
  pthread_mutex_unlock(&comm->lock);
  return ccl_error_raise(&outcome);
}

static ncclResult_t create(ncclComm_t comm, const char* call, ncclResult_t mine, void* buffer, size_t size,
                           bool internal, struct ccl_window** created) {
  struct ccl_party self = {0};
  int socket = -1;
  struct ccl_window* window = calloc(1, sizeof *window);
  ncclResult_t result = mine;
  if (result == ncclSuccess && !window) result = ccl_fail_memory("a window");
  if (result == ncclSuccess) {
    result = ccl_share_describe(buffer, size, comm->process, comm->lsa_spans_processes, &self.share);
  }
  if (result == ncclSuccess && comm->lsa_spans_processes) result = ccl_mailbox_open(&self.mailbox, &socket);

  struct ccl_party* parties = NULL;
  result = ccl_bootstrap_gather(comm->bootstrap, call, result, &self, sizeof self, &parties);
  if (result == ncclSuccess && window) {
    window->internal = internal;
    window->record.id = ++comm->last_window;
    window->record.nRanks = comm->nranks;
    window->record.lsaRank = comm->lsa_rank;
    window->record.lsaSize = comm->lsa_size;
    window->record.lsaFirst = comm->rank - comm->lsa_rank;
    result = join(comm, call, parties, socket, window);
  } else {
    free(window);
  }
  if (result == ncclSuccess) *created = window;
  if (socket >= 0) close(socket);
  free(parties);
  return result;
}

ncclResult_t ccl_window_register(ncclComm_t comm, const char* call, ncclResult_t mine, void* buffer, size_t size,
                                 struct ccl_window** window) {
  return create(comm, call, mine, buffer, size, false, window);
}

ncclResult_t ccl_window_allocate(ncclComm_t comm, const char* call, ncclResult_t mine, size_t size,
                                 struct ccl_window** window) {
  struct ccl_region* region = NULL;
  if (mine == ncclSuccess) mine = ccl_region_alloc(CCL_USE_LIBRARY, size, &region);
  if (mine == ncclSuccess) mine = ccl_copy(region->base, NULL, size);
  const ncclResult_t result = create(comm, call, mine, region ? region->base : NULL, size, true, window);
  if (result == ncclSuccess) {
    ccl_region_drop(region); /* The window has its own reference. */
  } else if (region) {
    ccl_region_retire(region);
  }
  return result;
}
