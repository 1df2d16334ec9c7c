/*
 * The unique id. An input is an id, which may get a fitting checksum.
 *
 * An id is either refused as such, or its own secret goes to its own address. With any byte changed it is refused.
 */
#include <ccl_host/comm.h>
#include <string.h>

#include "base/system.h"
#include "bootstrap/bootstrap.h"
#include "fuzz/sockets.h"

/* The layout of an id is the same in every version. */
enum { HOST_AT = 8, SECRET_AT = 16, ADDRESS_AT = 32, CHECKSUM_AT = 64, USED_BYTES = 72 };

static ncclUniqueId id;
static ncclResult_t result;

static bool on_connect(struct fake_socket* socket, const union ccl_address* address) {
  const size_t size = address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
  CHECK(memcmp(address, id.internal + ADDRESS_AT, size) == 0);
  append(&socket->incoming, &(struct ccl_header){CCL_WIRE_MAGIC, CCL_WELCOME, 0, sizeof(struct ccl_error)},
         sizeof(struct ccl_header));
  append(&socket->incoming, &(struct ccl_error){0}, sizeof(struct ccl_error));
  socket->has_ended = true;
  return true;
}

ncclResult_t __wrap_ccl_identify(struct ccl_identity* identity) {
  *identity = (struct ccl_identity){.host = 7};
  return ncclSuccess;
}

static ncclResult_t meet(void) {
  static const atomic_bool aborting;
  const struct ccl_bootstrap_owner owner = {.timeout_ms = 1, .aborting = &aborting};
  struct ccl_bootstrap* meeting = NULL;
  network.on_connect = on_connect;
  const ncclResult_t met = ccl_bootstrap_meet(&id, 0, 1, &owner, &meeting);
  if (met == ncclSuccess) {
    const struct bytes* hello = &network.sockets[0].sent;
    CHECK(memcmp(hello->data + sizeof(struct ccl_header), id.internal + SECRET_AT, sizeof(struct ccl_secret)) == 0);
  } else {
    CHECK(met == ncclInvalidArgument || met == ncclInvalidUsage);
    CHECK(network.count == 0 && !meeting && strstr(ncclGetLastError(NULL), "unique id"));
  }
  ccl_bootstrap_close(meeting);
  network_reset();
  return met;
}

void fuzz_run(struct input input) {
  const bool is_sealed = take_8(&input) % 2;
  const uint8_t change = take_8(&input) % UINT8_MAX + 1;
  take(&input, &id, sizeof id);
  const uint64_t checksum = ccl_hash(0, &id, CHECKSUM_AT);
  if (is_sealed) memcpy(id.internal + CHECKSUM_AT, &checksum, sizeof checksum);
  result = meet();
  for (int place = 0; result != ncclInvalidArgument && place < USED_BYTES; place++) {
    id.internal[place] ^= change;
    CHECK(meet() == ncclInvalidArgument);
    id.internal[place] ^= change;
  }
}

static ncclResult_t seed_id(uint64_t host, union ccl_address address) {
  ncclUniqueId made = {{0}};
  memcpy(made.internal, &(uint64_t){CCL_WIRE_MAGIC}, sizeof(uint64_t));
  memcpy(made.internal + HOST_AT, &host, sizeof host);
  memset(made.internal + SECRET_AT, 's', sizeof(struct ccl_secret));
  memcpy(made.internal + ADDRESS_AT, &address, sizeof address);
  seed_8(true);
  seed_8(0);
  seed_add(&made, sizeof made);
  seed_run();
  return result;
}

void fuzz_make_seeds(void) {
  const union ccl_address v4 = {.v4 = {.sin_family = AF_INET, .sin_port = 1, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
  const union ccl_address v6 = {.v6 = {.sin6_family = AF_INET6, .sin6_port = 1, .sin6_addr = IN6ADDR_LOOPBACK_INIT}};
  CHECK(seed_id(7, v4) == ncclSuccess && seed_id(7, v6) == ncclSuccess);
  CHECK(seed_id(8, v4) == ncclInvalidUsage && seed_id(8, v6) == ncclInvalidUsage);
  CHECK(seed_id(7, (union ccl_address){.any.sa_family = AF_UNIX}) == ncclInvalidArgument);
}
