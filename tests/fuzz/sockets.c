#include "fuzz/sockets.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Lower descriptors are real: libFuzzer's files, and a hub's eventfd. */
enum { FIRST_FD = 4096, LONGEST_READ = 300 };

struct fake_network network;
const char* const interface_names[INTERFACES] = {"eth0", "eth10", "ib0", "lo"};

static int fail_with(int error) {
  errno = error;
  return -1;
}

static struct fake_socket* socket_of(int fd) {
  CHECK(fd >= FIRST_FD && fd < FIRST_FD + network.count && network.sockets[fd - FIRST_FD].is_open);
  return &network.sockets[fd - FIRST_FD];
}

static int first_queued(void) {
  for (int i = 0; i < network.count; i++) {
    if (network.sockets[i].is_queued) return i;
  }
  return -1;
}

struct fake_socket* network_call(void) {
  if (network.count == MAX_SOCKETS) return NULL;
  network.sockets[network.count].is_queued = true;
  return &network.sockets[network.count++];
}

void network_reset(void) {
  for (struct fake_socket* socket = network.sockets; socket < network.sockets + network.count; socket++) {
    CHECK(!socket->is_open);
    free(socket->incoming.data);
    free(socket->sent.data);
  }
  memset(network.sockets, 0, (size_t)network.count * sizeof network.sockets[0]);
  network.count = 0;
}

int __wrap_socket(int family, int type, int protocol) {
  (void)type, (void)protocol;
  if (family != AF_INET && family != AF_INET6) return fail_with(EAFNOSUPPORT);
  if (network.count == MAX_SOCKETS) return fail_with(EMFILE);
  network.sockets[network.count].is_open = true;
  return FIRST_FD + network.count++;
}

int __wrap_accept4(int listener, struct sockaddr* address, socklen_t* size, int flags) {
  (void)address, (void)size, (void)flags;
  CHECK(socket_of(listener)->is_listener);
  const int index = first_queued();
  if (index < 0) return fail_with(EAGAIN);
  network.sockets[index].is_queued = false;
  network.sockets[index].is_open = true;
  return FIRST_FD + index;
}

int __wrap_connect(int fd, const struct sockaddr* address, socklen_t size) {
  union ccl_address whole = {0};
  memcpy(&whole, address, size);
  return network.on_connect && network.on_connect(socket_of(fd), &whole) ? 0 : fail_with(ECONNREFUSED);
}

int __wrap_bind(int fd, const struct sockaddr* address, socklen_t size) {
  (void)fd, (void)address, (void)size;
  return 0;
}

int __wrap_listen(int fd, int backlog) {
  (void)backlog;
  socket_of(fd)->is_listener = true;
  return 0;
}

static struct sockaddr_in address_of(int interface) {
  const in_addr_t host = interface == INTERFACES - 1 ? INADDR_LOOPBACK : 0xc0000200 + (in_addr_t)interface;
  return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(1), .sin_addr = {htonl(host)}};
}

int __wrap_getsockname(int fd, struct sockaddr* address, socklen_t* size) {
  (void)fd, (void)size;
  *(struct sockaddr_in*)address = address_of(INTERFACES - 1);
  return 0;
}

int __wrap_setsockopt(int fd, int level, int name, const void* value, socklen_t size) {
  (void)fd, (void)level, (void)name, (void)value, (void)size;
  return 0;
}

ssize_t __wrap_recv(int fd, void* to, size_t size, int flags) {
  (void)flags;
  struct fake_socket* socket = socket_of(fd);
  const size_t left = socket->incoming.size - socket->read;
  if (left == 0) return socket->has_ended ? 0 : fail_with(EAGAIN);
  if (size > left) size = left;
  if (size > LONGEST_READ) size = LONGEST_READ;
  memcpy(to, socket->incoming.data + socket->read, size);
  socket->read += size;
  return (ssize_t)size;
}

ssize_t __wrap_send(int fd, const void* from, size_t size, int flags) {
  (void)flags;
  append(&socket_of(fd)->sent, from, size);
  return (ssize_t)size;
}

int __wrap_shutdown(int fd, int how) {
  (void)how;
  socket_of(fd)->has_ended = true;
  return 0;
}

int __real_close(int fd);

int __wrap_close(int fd) {
  if (fd < FIRST_FD) return __real_close(fd);
  socket_of(fd)->is_open = false;
  return 0;
}

static int mark_ready(struct pollfd* watched, nfds_t count, bool closing) {
  int ready = 0;
  for (struct pollfd* each = watched; each < watched + count; each++) {
    bool is_ready = each->fd >= 0 && closing;
    if (each->fd >= FIRST_FD) {
      const struct fake_socket* socket = socket_of(each->fd);
      is_ready = socket->is_listener ? first_queued() >= 0 : socket->has_ended || socket->read < socket->incoming.size;
    }
    each->revents = is_ready ? POLLIN : 0;
    ready += is_ready;
  }
  return ready;
}

int __wrap_poll(struct pollfd* watched, nfds_t count, int timeout_ms) {
  int ready = mark_ready(watched, count, false);
  if (ready > 0) return ready;
  const bool is_over = !network.on_idle || !network.on_idle();
  ready = mark_ready(watched, count, is_over);
  if (ready == 0 && is_over && timeout_ms > 0) fuzz_now_ns += (int64_t)timeout_ms * 1000000;
  return ready;
}

int __wrap_getifaddrs(struct ifaddrs** list) {
  static struct ifaddrs interfaces[INTERFACES];
  static union ccl_address addresses[INTERFACES];
  for (int i = 0; i < INTERFACES; i++) {
    const bool is_last = i == INTERFACES - 1;
    addresses[i].v4 = address_of(i);
    interfaces[i] = (struct ifaddrs){.ifa_next = is_last ? NULL : &interfaces[i + 1],
                                     .ifa_name = (char*)interface_names[i],
                                     .ifa_flags = IFF_UP | (is_last ? IFF_LOOPBACK : 0),
                                     .ifa_addr = &addresses[i].any};
  }
  *list = interfaces;
  return 0;
}

void __wrap_freeifaddrs(struct ifaddrs* list) { (void)list; }

int __wrap_getnameinfo(const struct sockaddr* address, socklen_t size, char* host, socklen_t host_size, char* service,
                       socklen_t service_size, int flags) {
  (void)address, (void)size, (void)host, (void)host_size, (void)service, (void)service_size;
  CHECK(flags & NI_NUMERICHOST);
  return EAI_FAIL;
}

ncclResult_t __wrap_ccl_thread_start(pthread_t* thread, void* (*body)(void*), void* argument) {
  (void)thread;
  body(argument);
  return ncclSuccess;
}
