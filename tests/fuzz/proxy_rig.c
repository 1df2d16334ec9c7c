#include "fuzz/proxy_rig.h"

#include <stdlib.h>
#include <string.h>

#include "base/device.h"
#include "base/system.h"

struct rig rig;

static _Alignas(8) char small_window[SMALL_BYTES], odd_window[1 + ODD_BYTES], large_window[LARGE_BYTES];
static const struct ccl_span windows[WINDOWS] = {{SMALL, small_window, SMALL_BYTES, NULL},
                                                 {ODD, odd_window + 1, ODD_BYTES, NULL},
                                                 {LARGE, large_window, LARGE_BYTES, NULL}};

struct range {
  uintptr_t start;
  size_t bytes;
};

/* ASan reports one that is used twice, and one that is neither fetched nor declined. */
struct offer {
  STAILQ_ENTRY(offer) link;
  size_t bytes;
  void* token;
};

static struct ccl_network {
  struct ccl_network_handlers handlers;
  bool (*on_turn)(void);
  STAILQ_HEAD(, offer) fetches;
} network;

/* Arrays of ranges: those that may be read, and those that may be written. */
static struct bytes allowed[2];
static uint64_t latest_mark;

void rig_allow(bool writing, uint32_t window, uint64_t offset, uint64_t bytes) {
  uint64_t end;
  if (window < 1 || window > WINDOWS || __builtin_add_overflow(offset, bytes, &end) || end > windows[window - 1].size) {
    return;
  }
  append(&allowed[writing], &(struct range){(uintptr_t)windows[window - 1].base + offset, bytes}, sizeof(struct range));
}

static bool is_allowed(bool writing, uintptr_t address, size_t bytes) {
  const struct range* ranges = (const struct range*)allowed[writing].data;
  for (size_t i = allowed[writing].size / sizeof *ranges; i-- > 0;) {
    if (address >= ranges[i].start && address + bytes <= ranges[i].start + ranges[i].bytes) return true;
  }
  return false;
}

void rig_check_write(uintptr_t address, size_t bytes) {
  CHECK(is_allowed(true, address, bytes));
  rig.written += bytes;
}

/* The buffers share one allocation, so ASan does not see one run into the next. */
static bool fits_buffer(enum gin_direction direction, const void* address, size_t bytes) {
  const struct gin_buffer* buffers = rig.comm.proxy->staging->buffers[direction];
  for (int i = GIN_SMALL_BUFFERS + GIN_LARGE_BUFFERS; i-- > 0;) {
    if (buffers[i].bytes == address) return bytes <= (i < GIN_SMALL_BUFFERS ? GIN_EAGER_BYTES : GIN_PIECE_BYTES);
  }
  return false;
}

void rig_deliver(const struct gin_message* header, const void* data, size_t bytes) {
  struct offer* offer = data ? NULL : malloc(sizeof *offer);
  if (offer) offer->bytes = bytes;
  if (!network.handlers.received(network.handlers.owner, header, data, bytes, offer)) free(offer);
}

void rig_run(bool (*on_turn)(void)) {
  static char *ports, *far_barriers;
  const size_t port_bytes =
      sizeof(struct cclGinPort) + DEPTH * sizeof(struct cclGinLetter) + (SIGNALS + COUNTERS) * sizeof(uint64_t);
  free(ports); /* Those of the last run stay until now, for the seeds' checks. */
  free(far_barriers);
  ports = calloc(CONTEXTS + 1, port_bytes);
  far_barriers = calloc(1, FAR_BYTES);
  CHECK(ports && far_barriers);
  memset(&rig, 0, sizeof rig);
  rig.shape = (struct cclGinShape){.ports = ports,
                                   .portBytes = port_bytes,
                                   .farBarriers = far_barriers,
                                   .queueDepth = DEPTH,
                                   .arrivalDepth = DEPTH,
                                   .signals = SIGNALS,
                                   .counters = COUNTERS};
  rig.comm.nranks = RANKS;
  rig.comm.lsa_size = RANKS / 2;
  rig.comm.timeout_ms = TIMEOUT_MS;
  for (int i = 0; i < WINDOWS; i++) ccl_directory_add(&rig.comm.directory, windows[i]);
  memset(small_window, 0, sizeof small_window);
  allowed[0].size = allowed[1].size = latest_mark = 0;
  network.on_turn = on_turn;

  const ncclDevComm_t dev_comm = {.ginContextCount = CONTEXTS, .ccl.gin = rig.shape};
  CHECK(ccl_gin_attach(&rig.comm, "a call", &dev_comm, FAR_BYTES, NCCL_GIN_CONNECTION_NONE, &rig.service) ==
        ncclSuccess);
  gin_proxy_run(rig.comm.proxy);
  ccl_gin_leave(&rig.comm);
  ccl_gin_close(&rig.comm);
}

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* The device. */

hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
  if (fits_buffer(GIN_INWARD, from, bytes)) {
    rig_check_write((uintptr_t)to, bytes);
  } else if (to == &rig.comm.proxy->staging->words->scratch) {
    CHECK(bytes == sizeof(uint64_t) && is_allowed(true, (uintptr_t)from, bytes));
  } else {
    CHECK(fits_buffer(GIN_OUTWARD, to, bytes) && is_allowed(false, (uintptr_t)from, bytes));
  }
  return hipSuccess;
}

hipError_t hipStreamWriteValue64(hipStream_t stream, void* word, uint64_t value, unsigned flags) {
  if (word == &rig.comm.proxy->staging->words->passed) {
    latest_mark = value;
  } else {
    CHECK((uintptr_t)word % sizeof value == 0);
    rig_check_write((uintptr_t)word, sizeof value);
  }
  return hipSuccess;
}

hipError_t hipHostMalloc(void** memory, size_t bytes, unsigned flags) {
  static void* pinned;
  if (!pinned) pinned = malloc(bytes);
  *memory = pinned;
  return hipSuccess;
}

hipError_t hipHostFree(void* memory) { return hipSuccess; }
hipError_t hipSetDevice(int device) { return hipSuccess; }
hipError_t hipStreamQuery(hipStream_t stream) { return hipErrorNotReady; }
hipError_t hipStreamSynchronize(hipStream_t stream) { return hipSuccess; }
hipError_t hipStreamDestroy(hipStream_t stream) { return hipSuccess; }
ncclResult_t ccl_stream_create(hipStream_t* stream) { return ncclSuccess; }
ncclResult_t ccl_on_device(int device, ncclResult_t (*work)(void*), void* argument) { return work(argument); }
ncclResult_t ccl_on_current_device(ncclResult_t (*work)(void*), void* argument) { return work(argument); }
ncclResult_t gin_prove_overlap(ncclComm_t comm, struct gin_staging* staging) { return ncclSuccess; }
void ccl_retire(int device, struct ccl_retiree* retiree, size_t bytes) { retiree->release(retiree); }

/* Threads. An errand gets one turn. */

ncclResult_t __wrap_ccl_thread_start(pthread_t* thread, void* (*body)(void*), void* argument) { return ncclSuccess; }
int __wrap_sched_yield(void) { return 0; }

void __wrap_gin_proxy_errand(struct ccl_proxy* proxy, bool (*step)(struct ccl_proxy*, void*), void* argument) {
  step(proxy, argument);
}

/* The bootstrap. */

void ccl_bootstrap_stop(struct ccl_bootstrap* bootstrap, const struct ccl_error* cause, ncclResult_t elsewhere) {
  CHECK(cause->result != ncclSuccess && memchr(cause->text, '\0', sizeof cause->text));
  rig.comm.stop_cause = *cause;
  rig.comm.stop_news = ccl_error_make(elsewhere, "%s", cause->text);
  rig.comm.stopped = true;
}

ncclResult_t ccl_bootstrap_gather(struct ccl_bootstrap* bootstrap, const char* call, ncclResult_t mine,
                                  const void* record, size_t bytes, void* all) {
  if (!all) return mine;
  struct bytes records = {0};
  for (int rank = 0; rank < RANKS; rank++) append(&records, record, bytes);
  memcpy(all, &records.data, sizeof records.data);
  return mine;
}

ncclResult_t ccl_bootstrap_gather_long(struct ccl_bootstrap* bootstrap, const char* call, const void* record,
                                       size_t bytes, size_t longest, char** all) {
  *all = NULL;
  return ncclSuccess;
}

ncclResult_t ccl_bootstrap_interface(const struct ccl_bootstrap* bootstrap, char* name) { return ncclSuccess; }
int64_t ccl_bootstrap_naming_ms(int timeout_ms) { return timeout_ms; }
bool ccl_bootstrap_has_left(struct ccl_bootstrap* bootstrap, int rank) { return rank == RANKS - 1; }

/* The network. */

ncclResult_t ccl_network_open(const char* interface, int nranks, const struct ccl_network_handlers* handlers,
                              struct ccl_network** opened) {
  network.handlers = *handlers;
  STAILQ_INIT(&network.fetches);
  *opened = &network;
  return ncclSuccess;
}

void ccl_network_send(struct ccl_network* self, int rank, const struct gin_message* header, const void* data,
                      size_t bytes, void* token) {
  CHECK(rank >= 0 && rank < RANKS && header->kind >= GIN_PUT && header->kind <= GIN_BUNDLE);
  rig.sent[header->kind]++;
  for (size_t i = 0; header->kind == GIN_BUNDLE && i < bytes / sizeof *header; i++) {
    rig.sent[((const struct gin_message*)data)[i].kind]++;
  }
  if (!token) return;
  CHECK(bytes == header->bytes && fits_buffer(GIN_OUTWARD, data, bytes));
  self->handlers.sent(self->handlers.owner, token);
}

void ccl_network_fetch(struct ccl_network* self, void* offered, void* into, size_t bytes, void* token) {
  struct offer* offer = offered;
  CHECK(bytes == offer->bytes && fits_buffer(GIN_INWARD, into, bytes));
  offer->token = token;
  STAILQ_INSERT_TAIL(&self->fetches, offer, link);
}

static void end_fetches(bool whole) {
  for (struct offer* offer; (offer = STAILQ_FIRST(&network.fetches));) {
    STAILQ_REMOVE_HEAD(&network.fetches, link);
    network.handlers.fetched(network.handlers.owner, offer->token, whole);
    free(offer);
  }
}

bool ccl_network_progress(struct ccl_network* self) {
  if (!rig.is_stalled) {
    rig.comm.proxy->staging->words->passed = latest_mark;
    end_fetches(!rig.fetches_fail);
  }
  rig.comm.proxy->quitting = !self->on_turn();
  return false;
}

const void* ccl_network_address(const struct ccl_network* self, size_t* bytes) {
  *bytes = 0;
  return "";
}

void ccl_network_decline(struct ccl_network* self, void* offer) { free(offer); }
void ccl_network_disconnect(struct ccl_network* self) { end_fetches(false); }
void ccl_network_close(struct ccl_network* self) {}
void ccl_network_introduce(struct ccl_network* self, char* addresses, size_t step) {}
void ccl_network_hang_up(struct ccl_network* self, int rank) {}
void ccl_network_wake(struct ccl_network* self) {}
bool ccl_network_is_drained(const struct ccl_network* self) { return true; }
bool ccl_network_is_sending(const struct ccl_network* self, int rank) { return false; }
bool ccl_network_sleep(struct ccl_network* self, int64_t nanoseconds) { return false; }

/* NOLINTEND(misc-unused-parameters) */
