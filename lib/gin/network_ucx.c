/* The network, on UCX. */
#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "gin/network.h"
#include "gin/ucx_library.h"

enum { MESSAGE_ID = 0, CLOSE_PATIENCE_MS = 1000 };

struct connection {
  struct ccl_network* network;
  ucp_ep_h endpoint;
  bool failed;
  int sends;
};

struct ccl_network {
  struct ccl_network_handlers handlers;
  ucp_context_h context;
  ucp_worker_h worker;
  int events;
  /* Whether nothing has happened since the worker was armed, so that it need not be armed again. */
  bool is_armed;
  ucp_address_t* address;
  size_t address_bytes;
  char* addresses;
  size_t address_step;
  int sends;
  int fetches;
  int nranks;
  struct connection connections[];
};

/* A send or a fetch that is under way. */
struct operation {
  struct ccl_network* network;
  struct connection* connection;
  void* token;
  struct gin_message header;
  char data[];
};

#define CCL_UCX(call) ucx_result((call), #call)

static ncclResult_t ucx_result(ucs_status_t status, const char* call) {
  if (status == UCS_OK) return ncclSuccess;
  if (strncmp(call, "ucx.", strlen("ucx.")) == 0) call += strlen("ucx.");
  return ccl_fail(ncclSystemError,
                  "%.*s failed: %s; check your UCX_ variables and NCCL_SOCKET_IFNAME, or set NCCL_DEBUG=INFO to see "
                  "UCX's own messages",
                  (int)strcspn(call, "("), call, ucx.ucs_status_string(status));
}

bool ccl_network_exists(void) { return true; }
ncclResult_t ccl_network_require(void) { return ncclSuccess; }

static void fail(struct connection* connection, ucs_status_t status) {
  if (connection->failed) return;
  connection->failed = true;
  const struct ccl_network* network = connection->network;
  network->handlers.failed(network->handlers.owner, (int)(connection - network->connections),
                           ucx.ucs_status_string(status));
}

static void on_error(void* connection, ucp_ep_h endpoint, ucs_status_t status) {
  (void)endpoint;
  fail(connection, status);
}

static ucs_status_t on_message(void* argument, const void* header, size_t header_bytes, void* data, size_t bytes,
                               const ucp_am_recv_param_t* details) {
  const struct ccl_network* network = argument;
  struct gin_message message;
  if (header_bytes != sizeof message) return UCS_OK;
  memcpy(&message, header, sizeof message);
  const bool offered = details->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
  const bool kept = network->handlers.received(network->handlers.owner, &message, offered ? NULL : data, bytes,
                                               offered ? data : NULL);
  return offered && kept ? UCS_INPROGRESS : UCS_OK;
}

/* A default of ours, which the user's own `variable` overrides. */
static ucs_status_t suggest(ucp_config_t* config, const char* variable, const char* name, const char* value) {
  return getenv(variable) ? UCS_OK : ucx.ucp_config_modify(config, name, value);
}

/* Left alone, UCX listens on every interface, and may choose one that no peer can reach. */
static ucs_status_t choose_devices(ucp_config_t* config, const char* interface) {
  char devices[1024];
  size_t used = (size_t)snprintf(devices, sizeof devices, "%s", interface);
  glob_t ports;
  if (glob("/sys/class/infiniband/*/ports/*", 0, NULL, &ports) == 0) {
    for (size_t i = 0; i < ports.gl_pathc && used < sizeof devices; i++) {
      const char* card = ports.gl_pathv[i] + strlen("/sys/class/infiniband/");
      used += (size_t)snprintf(devices + used, sizeof devices - used, ",%.*s:%s", (int)strcspn(card, "/"), card,
                               strrchr(card, '/') + 1);
    }
  }
  globfree(&ports);
  return suggest(config, "UCX_NET_DEVICES", "NET_DEVICES", devices);
}

static ncclResult_t configure(ucp_config_t* config, const char* interface) {
  CCL_TRY(CCL_UCX(choose_devices(config, interface)));
  /* Only host memory is sent, and a transport for GPU memory would open a context on device 0. A full /dev/shm, as
   * containers have, kills the process that touches a POSIX segment. */
  CCL_TRY(CCL_UCX(suggest(config, "UCX_TLS", "TLS", "^posix,cuda,rocm")));

  /* These only tune, so a release of UCX may lack them. The first sends a piece in one system call instead of eight.
   * Without the others, connections that report their failures neither share memory nor read another process's. */
  suggest(config, "UCX_TCP_RX_SEG_SIZE", "RX_SEG_SIZE", "528K");
  suggest(config, "UCX_MM_ERROR_HANDLING", "MM_ERROR_HANDLING", "y");
  suggest(config, "UCX_CMA_MEMORY_INVALIDATE", "MEMORY_INVALIDATE", "y");
  return ncclSuccess;
}

static ncclResult_t open_context(const char* interface, ucp_context_h* context) {
  ucp_config_t* config;
  CCL_TRY(CCL_UCX(ucx.ucp_config_read(NULL, NULL, &config)));
  const ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
  ncclResult_t result = configure(config, interface);
  if (result == ncclSuccess)
    result = CCL_UCX(ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &features, config, context));
  ucx.ucp_config_release(config);
  return result;
}

/* UCX has no call that lists a context's transports. Its report has a line for each: "# resource 0 : ... tcp/lo". */
static ncclResult_t print_transports(ucp_context_h context, FILE* out) {
  char* report;
  size_t size;
  FILE* stream = open_memstream(&report, &size);
  if (!stream) return ccl_fail_memory("UCX's report");
  ucx.ucp_context_print_info(context, stream);
  if (fclose(stream) != 0) return ccl_fail_memory("UCX's report");
  fprintf(out, "UCX %s, with", ucx.ucp_get_version_string());
  for (char *rest = report, *line; (line = strsep(&rest, "\n"));) {
    if (strstr(line, " resource ")) fputs(strrchr(line, ' '), out);
  }
  fputc('\n', out);
  free(report);
  return ncclSuccess;
}

ncclResult_t ccl_network_print(const char* interface, FILE* out) {
  CCL_TRY(ccl_ucx_load());
  ucp_context_h context;
  ccl_ucx_is_quiet = true;
  ncclResult_t result = open_context(interface, &context);
  if (result == ncclSuccess) {
    result = print_transports(context, out);
    ucx.ucp_cleanup(context);
  }
  ccl_ucx_is_quiet = false;
  return result;
}

static ncclResult_t start(struct ccl_network* network, const char* interface) {
  CCL_TRY(open_context(interface, &network->context));
  const ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                      .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  CCL_TRY(CCL_UCX(ucx.ucp_worker_create(network->context, &worker, &network->worker)));
  const ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                        UCP_AM_HANDLER_PARAM_FIELD_ARG |
                                                        UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
                                          .id = MESSAGE_ID,
                                          .flags = UCP_AM_FLAG_WHOLE_MSG,
                                          .cb = on_message,
                                          .arg = network};
  CCL_TRY(CCL_UCX(ucx.ucp_worker_set_am_recv_handler(network->worker, &handler)));
  CCL_TRY(CCL_UCX(ucx.ucp_worker_get_efd(network->worker, &network->events)));
  return CCL_UCX(ucx.ucp_worker_get_address(network->worker, &network->address, &network->address_bytes));
}

ncclResult_t ccl_network_open(const char* interface, int nranks, const struct ccl_network_handlers* handlers,
                              struct ccl_network** opened) {
  CCL_TRY(ccl_ucx_load());
  struct ccl_network* network = calloc(1, sizeof *network + (size_t)nranks * sizeof network->connections[0]);
  if (!network) return ccl_fail_memory("the network's connections");
  network->handlers = *handlers;
  network->nranks = nranks;
  for (int rank = 0; rank < nranks; rank++) network->connections[rank].network = network;

  ccl_ucx_is_quiet = true;
  const ncclResult_t result = start(network, interface);
  if (result == ncclSuccess) {
    *opened = network;
  } else {
    ccl_network_close(network);
  }
  ccl_ucx_is_quiet = false;
  return result;
}

const void* ccl_network_address(const struct ccl_network* network, size_t* bytes) {
  *bytes = network->address_bytes;
  return network->address;
}

void ccl_network_introduce(struct ccl_network* network, char* addresses, size_t step) {
  network->addresses = addresses;
  network->address_step = step;
}

static void connect_to(struct ccl_network* network, int rank) {
  struct connection* connection = &network->connections[rank];
  const ucp_ep_params_t wish = {
      .field_mask =
          UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER,
      .address = (const ucp_address_t*)(network->addresses + (size_t)rank * network->address_step),
      .err_mode = UCP_ERR_HANDLING_MODE_PEER,
      .err_handler = {on_error, connection}};
  const ucs_status_t status = ucx.ucp_ep_create(network->worker, &wish, &connection->endpoint);
  if (status == UCS_OK) return;
  connection->endpoint = NULL;
  fail(connection, status);
}

static void on_sent(void* request, ucs_status_t status, void* argument) {
  struct operation* send = argument;
  struct ccl_network* network = send->network;
  if (request) ucx.ucp_request_free(request);
  if (status != UCS_OK) fail(send->connection, status);
  if (send->token) network->handlers.sent(network->handlers.owner, send->token);
  network->sends--;
  send->connection->sends--;
  free(send);
}

void ccl_network_send(struct ccl_network* network, int rank, const struct gin_message* header, const void* data,
                      size_t bytes, void* token) {
  ccl_ucx_is_quiet = true;
  network->is_armed = false;
  struct connection* connection = &network->connections[rank];
  if (!connection->endpoint && !connection->failed) connect_to(network, rank);
  struct operation* send = connection->failed ? NULL : malloc(sizeof *send + (token ? 0 : bytes));
  if (!send) {
    fail(connection, UCS_ERR_NO_MEMORY);
    if (token) network->handlers.sent(network->handlers.owner, token);
    return;
  }
  *send = (struct operation){network, connection, token, *header};
  if (!token && bytes > 0) data = memcpy(send->data, data, bytes);
  network->sends++;
  connection->sends++;
  const ucp_request_param_t how = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                                                   UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                   .flags = bytes > GIN_EAGER_BYTES ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER,
                                   .cb.send = on_sent,
                                   .user_data = send,
                                   .memory_type = UCS_MEMORY_TYPE_HOST};
  ucs_status_ptr_t request =
      ucx.ucp_am_send_nbx(connection->endpoint, MESSAGE_ID, &send->header, sizeof send->header, data, bytes, &how);
  if (!UCS_PTR_IS_PTR(request)) on_sent(NULL, UCS_PTR_STATUS(request), send);
}

static void on_fetched(void* request, ucs_status_t status, size_t bytes, void* argument) {
  (void)bytes;
  struct operation* fetch = argument;
  if (request) ucx.ucp_request_free(request);
  fetch->network->handlers.fetched(fetch->network->handlers.owner, fetch->token, status == UCS_OK);
  fetch->network->fetches--;
  free(fetch);
}

void ccl_network_fetch(struct ccl_network* network, void* offer, void* into, size_t bytes, void* token) {
  struct operation* fetch = malloc(sizeof *fetch);
  if (!fetch) {
    ccl_network_decline(network, offer);
    network->handlers.fetched(network->handlers.owner, token, false);
    return;
  }
  *fetch = (struct operation){.network = network, .token = token};
  network->is_armed = false;
  network->fetches++;
  const ucp_request_param_t how = {
      .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
      .cb.recv_am = on_fetched,
      .user_data = fetch,
      .memory_type = UCS_MEMORY_TYPE_HOST};
  ucs_status_ptr_t request = ucx.ucp_am_recv_data_nbx(network->worker, offer, into, bytes, &how);
  if (!UCS_PTR_IS_PTR(request)) on_fetched(NULL, UCS_PTR_STATUS(request), bytes, fetch);
}

void ccl_network_decline(struct ccl_network* network, void* offer) {
  network->is_armed = false;
  ucx.ucp_am_data_release(network->worker, offer);
}

bool ccl_network_progress(struct ccl_network* network) {
  ccl_ucx_is_quiet = true;
  network->is_armed = false;
  return ucx.ucp_worker_progress(network->worker) > 0;
}

bool ccl_network_is_drained(const struct ccl_network* network) { return network->sends == 0; }

bool ccl_network_is_sending(const struct ccl_network* network, int rank) {
  return network->connections[rank].sends > 0;
}

bool ccl_network_sleep(struct ccl_network* network, int64_t nanoseconds) {
  if (!network->is_armed && ucx.ucp_worker_arm(network->worker) != UCS_OK) return false;
  struct pollfd events = {.fd = network->events, .events = POLLIN};
  const struct timespec limit = {nanoseconds / 1000000000, nanoseconds % 1000000000};
  network->is_armed = ppoll(&events, 1, nanoseconds < 0 ? NULL : &limit, NULL) == 0;
  return network->is_armed;
}

void ccl_network_wake(struct ccl_network* network) { ucx.ucp_worker_signal(network->worker); }

/* Returns whether `request` was under way, and has ended before the deadline. */
static bool await(struct ccl_network* network, ucs_status_ptr_t request, int64_t deadline) {
  if (!UCS_PTR_IS_PTR(request)) return false;
  while (ucx.ucp_request_check_status(request) == UCS_INPROGRESS && ccl_now_ms() < deadline) {
    ucx.ucp_worker_progress(network->worker);
  }
  ucx.ucp_request_free(request);
  return ccl_now_ms() < deadline;
}

static void cut(struct connection* connection, int64_t deadline) {
  const ucp_request_param_t at_once = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
  connection->failed = true;
  if (!connection->endpoint) return;
  ucs_status_ptr_t request = ucx.ucp_ep_close_nbx(connection->endpoint, &at_once);
  connection->endpoint = NULL;
  await(connection->network, request, deadline);
}

void ccl_network_hang_up(struct ccl_network* network, int rank) {
  network->is_armed = false;
  cut(&network->connections[rank], ccl_now_ms() + CLOSE_PATIENCE_MS);
}

void ccl_network_disconnect(struct ccl_network* network) {
  ccl_ucx_is_quiet = true;
  const int64_t deadline = ccl_now_ms() + CLOSE_PATIENCE_MS;
  for (int rank = 0; rank < network->nranks; rank++) network->connections[rank].failed = true;
  /* A read of another process's memory cannot be cut: UCX aborts. It needs no help from there, so let it end. */
  while (network->fetches > 0 && ccl_now_ms() < deadline && ucx.ucp_worker_progress(network->worker) > 0) {
  }
  for (int rank = 0; rank < network->nranks; rank++) cut(&network->connections[rank], deadline);
  while (network->sends + network->fetches > 0 && ccl_now_ms() < deadline) ucx.ucp_worker_progress(network->worker);
  /* UCX 1.13 aborts if it is closed while it owes a new caller its answer. Another may call during each wait. */
  while (await(network, ucx.ucp_worker_flush_nbx(network->worker, &(ucp_request_param_t){0}), deadline)) {
  }
  ccl_ucx_is_quiet = false;
}

void ccl_network_close(struct ccl_network* network) {
  if (!network) return;
  ccl_ucx_is_quiet = true;
  if (network->worker) {
    if (network->address) ucx.ucp_worker_release_address(network->worker, network->address);
    ucx.ucp_worker_destroy(network->worker);
  }
  if (network->context) ucx.ucp_cleanup(network->context);
  ccl_ucx_is_quiet = false;
  free(network->addresses);
  free(network);
}
