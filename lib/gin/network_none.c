/* The network of a build without UCX. It never opens, so the calls that need an open one are never reached. */
#include "gin/network.h"

bool ccl_network_exists(void) { return false; }

ncclResult_t ccl_network_require(void) {
  return ccl_fail(ncclInvalidArgument,
                  "GIN between LSA teams needs UCX, and this ccl was built without it; install libucx-dev and build "
                  "ccl again");
}

ncclResult_t ccl_network_print(const char* interface, FILE* out) {
  (void)interface, (void)out;
  return ccl_network_require();
}

ncclResult_t ccl_network_open(const char* interface, int nranks, const struct ccl_network_handlers* handlers,
                              struct ccl_network** network) {
  (void)interface, (void)nranks, (void)handlers, (void)network;
  return ccl_network_require();
}

void ccl_network_close(struct ccl_network* network) { (void)network; }

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter) */
const void* ccl_network_address(const struct ccl_network* network, size_t* bytes) { __builtin_unreachable(); }
void ccl_network_introduce(struct ccl_network* network, char* addresses, size_t step) { __builtin_unreachable(); }
void ccl_network_send(struct ccl_network* network, int rank, const struct gin_message* header, const void* data,
                      size_t bytes, void* token) {
  __builtin_unreachable();
}
void ccl_network_fetch(struct ccl_network* network, void* offer, void* into, size_t bytes, void* token) {
  __builtin_unreachable();
}
void ccl_network_decline(struct ccl_network* network, void* offer) { __builtin_unreachable(); }
bool ccl_network_progress(struct ccl_network* network) { __builtin_unreachable(); }
bool ccl_network_is_drained(const struct ccl_network* network) { __builtin_unreachable(); }
bool ccl_network_is_sending(const struct ccl_network* network, int rank) { __builtin_unreachable(); }
void ccl_network_hang_up(struct ccl_network* network, int rank) { __builtin_unreachable(); }
void ccl_network_disconnect(struct ccl_network* network) { __builtin_unreachable(); }
bool ccl_network_sleep(struct ccl_network* network, int64_t nanoseconds) { __builtin_unreachable(); }
void ccl_network_wake(struct ccl_network* network) { __builtin_unreachable(); }
/* NOLINTEND(misc-unused-parameters, readability-non-const-parameter) */
