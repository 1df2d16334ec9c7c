/* Packs a group's sends and receives into launches. */
#include <stdlib.h>

#include "base/names.h"
#include "collectives/collectives.h"

/* A send and its receive have the same distance, and the same turn among those of their pair. */
struct entry {
  const struct ccl_request* request;
  int distance;
  size_t turn;
};

static int compare(size_t a, size_t b) { return (a > b) - (a < b); }

static size_t pair_of(const struct entry* entry) {
  return 2 * (size_t)entry->distance + (entry->request->work.kind == cclSendKind);
}

static int by_pair(const void* left, const void* right) {
  const struct entry *a = left, *b = right;
  const int order = compare(pair_of(a), pair_of(b));
  return order != 0 ? order : compare((uintptr_t)a->request, (uintptr_t)b->request);
}

static int by_turn(const void* left, const void* right) {
  const struct entry *a = left, *b = right;
  return a->turn != b->turn ? compare(a->turn, b->turn) : a->distance - b->distance;
}

static ncclResult_t launch(struct ccl_collectives* collectives, struct entry* entries, size_t count,
                           hipStream_t stream) {
  qsort(entries, count, sizeof *entries, by_pair);
  struct ccl_transfers all = {.count = (int)count};
  const size_t room = collectives->ports.slot_bytes - CCL_LINE_BYTES;
  size_t first = 0;
  size_t end = 0;
  for (size_t i = 0; i < count; i++) {
    const struct ccl_work* work = &entries[i].request->work;
    const bool sends = work->kind == cclSendKind;
    const bool follows = i > 0 && pair_of(&entries[i]) == pair_of(&entries[i - 1]);
    const size_t size = ccl_type_size(work->type);
    const size_t slots = work->count * size / room + 1;
    const size_t lanes = slots < collectives->ports.lanes ? slots : collectives->ports.lanes;
    if (!follows) first = end;
    if (first + lanes > end) end = first + lanes;
    all.at[i] = (struct ccl_transfer){sends ? work->send.address : work->recv.address,
                                      work->count,
                                      (int16_t)work->root,
                                      (uint8_t)work->type,
                                      (uint8_t)size,
                                      (uint8_t)(first % (size_t)collectives->blocks),
                                      sends,
                                      follows};
  }
  void* arguments[] = {&collectives->dev_comm, &collectives->ports, &all};
  const int blocks = end < (size_t)collectives->blocks ? (int)end : collectives->blocks;
  return CCL_HIP(ccl_launch(ccl_transfer_kernel(), blocks, CCL_MOST_THREADS, arguments, false, stream));
}

/* All ranks take their launches in one order, and none parts the send and the receive of a turn and a distance. */
static ncclResult_t launch_all(struct ccl_collectives* collectives, struct entry* entries, size_t count,
                               hipStream_t stream) {
  if (count > CCL_MOST_TRANSFERS) {
    qsort(entries, count, sizeof *entries, by_pair);
    for (size_t i = 1; i < count; i++) {
      if (pair_of(&entries[i]) == pair_of(&entries[i - 1])) entries[i].turn = entries[i - 1].turn + 1;
    }
    qsort(entries, count, sizeof *entries, by_turn);
  }
  while (count > CCL_MOST_TRANSFERS) {
    const size_t taken =
        CCL_MOST_TRANSFERS - (by_turn(&entries[CCL_MOST_TRANSFERS - 1], &entries[CCL_MOST_TRANSFERS]) == 0);
    CCL_TRY(launch(collectives, entries, taken, stream));
    entries += taken;
    count -= taken;
  }
  return launch(collectives, entries, count, stream);
}

/* Makes the communicator's next call wait for each further stream, and that stream for the latest call. */
static ncclResult_t join_streams(struct ccl_order* order, const struct entry* entries, size_t count, hipStream_t own) {
  hipStream_t previous = own;
  for (size_t i = 0; i < count; i++) {
    const hipStream_t stream = entries[i].request->stream;
    if (stream == own || stream == previous) continue;
    previous = stream;
    CCL_TRY(ccl_order_enter(order, stream));
    CCL_TRY(ccl_order_leave(order, ncclSuccess));
  }
  return ncclSuccess;
}

static ncclResult_t enqueue(struct ccl_collectives* collectives, struct entry* entries, size_t count) {
  struct ccl_order* order = &collectives->order;
  const hipStream_t stream = entries[0].request->stream;
  CCL_TRY(join_streams(order, entries, count, stream));
  CCL_TRY(ccl_order_enter(order, stream));
  CCL_TRY(ccl_end_launch(entries[0].request->comm, launch_all(collectives, entries, count, stream)));
  return join_streams(order, entries, count, stream);
}

ncclResult_t ccl_enqueue_transfers(const struct ccl_request* requests, size_t count) {
  ncclComm_t comm = requests->comm;
  struct entry* entries = malloc(count * sizeof *entries);
  if (!entries) return ccl_fail_memory("a group's sends and receives");
  size_t found = 0;
  for (const struct ccl_request* request = requests; request < requests + count; request++) {
    if (request->comm != comm || !ccl_is_transfer(request)) continue;
    const int ahead =
        request->work.kind == cclSendKind ? request->work.root - comm->rank : comm->rank - request->work.root;
    entries[found++] = (struct entry){request, (ahead + comm->nranks) % comm->nranks, 0};
  }
  pthread_mutex_lock(&comm->collectives->lock);
  const ncclResult_t result = found > 0 ? enqueue(comm->collectives, entries, found) : ncclSuccess;
  pthread_mutex_unlock(&comm->collectives->lock);
  free(entries);
  return result;
}
