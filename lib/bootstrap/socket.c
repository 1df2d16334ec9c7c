#include "bootstrap/socket.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/settings.h"
#include "base/system.h"

static socklen_t size_of(const union ccl_address* address) {
  return address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
}

/* `pattern` is a list of prefixes with commas between. A leading ^ excludes them, and then = asks for whole names. */
static bool name_matches(const char* name, const char* pattern) {
  const bool exclude = *pattern == '^';
  pattern += exclude;
  const bool whole = *pattern == '=';
  pattern += whole;
  while (*pattern) {
    const size_t length = strcspn(pattern, ",");
    if (length > 0 && strncmp(name, pattern, length) == 0 && (!whole || name[length] == '\0')) return !exclude;
    pattern += length + (pattern[length] == ',');
  }
  return exclude;
}

/* 0 for an address that cannot serve. Other hosts can reach more than loopback, and IPv4 more often than IPv6. */
static int merit_of(const struct ifaddrs* interface, const char* pattern) {
  const union ccl_address* address = (const union ccl_address*)interface->ifa_addr;
  if (!address || !(interface->ifa_flags & IFF_UP) || !name_matches(interface->ifa_name, pattern)) return 0;
  const int reach = interface->ifa_flags & IFF_LOOPBACK ? 0 : 2;
  if (interface->ifa_addr->sa_family == AF_INET) return reach + 2;
  return interface->ifa_addr->sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr) ? reach + 1 : 0;
}

ncclResult_t ccl_address_choose(union ccl_address* address) {
  const char* pattern = ccl_setting_text(CCL_SETTING_SOCKET_IFNAME);
  struct ifaddrs* interfaces;
  if (getifaddrs(&interfaces) != 0) return ccl_fail_errno("cannot list the network interfaces");
  int best = 0;
  for (const struct ifaddrs* interface = interfaces; interface; interface = interface->ifa_next) {
    const int merit = merit_of(interface, pattern);
    if (merit <= best) continue;
    best = merit;
    memset(address, 0, sizeof *address);
    memcpy(address, interface->ifa_addr, size_of((const union ccl_address*)interface->ifa_addr));
  }
  freeifaddrs(interfaces);
  if (best > 0) return ncclSuccess;
  return ccl_fail(ncclInvalidArgument, "NCCL_SOCKET_IFNAME=%.64s matches no interface that is up and has an address",
                  pattern);
}

static bool is_same_host(const union ccl_address* a, const union ccl_address* b) {
  if (!a || a->any.sa_family != b->any.sa_family) return false;
  return a->any.sa_family == AF_INET ? a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr
                                     : IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}

ncclResult_t ccl_address_interface(const union ccl_address* address, char* name) {
  struct ifaddrs* interfaces;
  if (getifaddrs(&interfaces) != 0) return ccl_fail_errno("cannot list the network interfaces");
  const struct ifaddrs* found = interfaces;
  while (found && !is_same_host((const union ccl_address*)found->ifa_addr, address)) found = found->ifa_next;
  /* A second address of an interface is listed under a label, such as eth0:1. */
  if (found) snprintf(name, IF_NAMESIZE, "%.*s", (int)strcspn(found->ifa_name, ":"), found->ifa_name);
  const bool exists = found != NULL;
  freeifaddrs(interfaces);
  return exists
             ? ncclSuccess
             : ccl_fail(ncclSystemError, "no interface has this rank's address, %s", ccl_address_format(address).text);
}

bool ccl_address_is_loopback(const union ccl_address* address) {
  if (address->any.sa_family == AF_INET)
    return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

struct ccl_address_text ccl_address_format(const union ccl_address* address) {
  const int cause = errno;
  struct ccl_address_text formatted;
  char host[INET6_ADDRSTRLEN] = "?";
  getnameinfo(&address->any, size_of(address), host, sizeof host, NULL, 0, NI_NUMERICHOST);
  snprintf(formatted.text, sizeof formatted.text, "%s port %d", host, ntohs(address->v4.sin_port));
  errno = cause;
  return formatted;
}

/*
 * A forked child closes its copies of these sockets. Left open, they would keep a dead rank's connection alive for as
 * long as, say, its data loader's workers live.
 */
enum { TRACKED_FDS = 1 << 20 };
static unsigned char is_ours[TRACKED_FDS];
static int highest_ours = -1;
static pthread_mutex_t ours_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_ours(void) { pthread_mutex_lock(&ours_lock); }
static void unlock_ours(void) { pthread_mutex_unlock(&ours_lock); }

static void close_ours_in_child(void) {
  for (; highest_ours >= 0; is_ours[highest_ours--] = false) {
    if (is_ours[highest_ours]) close(highest_ours);
  }
  unlock_ours();
}

static void watch_forks(void) { pthread_atfork(lock_ours, unlock_ours, close_ours_in_child); }

/* Opens a socket of `family`, or accepts one from `listener`, with no fork in between that and noting it. */
static int make_ours(int family, int listener) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  const int flags = SOCK_NONBLOCK | SOCK_CLOEXEC;
  lock_ours();
  const int fd = listener >= 0 ? accept4(listener, NULL, NULL, flags) : socket(family, SOCK_STREAM | flags, 0);
  if (fd >= 0 && fd < TRACKED_FDS) {
    is_ours[fd] = true;
    if (fd > highest_ours) highest_ours = fd;
  }
  unlock_ours();
  return fd;
}

void ccl_close(int* fd) {
  if (*fd < 0) return;
  const int cause = errno;
  lock_ours();
  if (*fd < TRACKED_FDS) is_ours[*fd] = false;
  close(*fd);
  unlock_ours();
  *fd = -1;
  errno = cause;
}

/* Accepted sockets inherit the option. */
static int open_socket(const union ccl_address* address) {
  int fd = make_ours(address->any.sa_family, -1);
  if (fd >= 0 && setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) != 0) ccl_close(&fd);
  return fd;
}

ncclResult_t ccl_listen(union ccl_address* address, int* listener) {
  socklen_t size = size_of(address);
  address->v4.sin_port = 0; /* IPv6 has its port in the same place. */
  *listener = open_socket(address);
  if (*listener >= 0 && bind(*listener, &address->any, size) == 0 && listen(*listener, CCL_MAX_RANKS) == 0 &&
      getsockname(*listener, &address->any, &size) == 0) {
    return ncclSuccess;
  }
  ccl_close(listener);
  return ccl_fail_errno("cannot listen on %s", ccl_address_format(address).text);
}

static bool await(int fd, short events, struct ccl_patience patience) {
  enum { SLICE_MS = 20 };
  struct pollfd watched = {.fd = fd, .events = events};
  for (;;) {
    const int ready = poll(&watched, 1, SLICE_MS);
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) return false;
    const bool cancelled = patience.cancel && *patience.cancel;
    if (cancelled || ccl_now_ms() >= patience.deadline) {
      errno = cancelled ? ECANCELED : ETIMEDOUT;
      return false;
    }
  }
}

int ccl_accept(int listener) { return make_ours(AF_UNSPEC, listener); }

int ccl_connect(const union ccl_address* address, struct ccl_patience patience) {
  int fd = open_socket(address);
  if (fd < 0 || connect(fd, &address->any, size_of(address)) == 0) return fd;
  int error;
  socklen_t size = sizeof error;
  if ((errno == EINPROGRESS || errno == EINTR) && await(fd, POLLOUT, patience) &&
      getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) == 0) {
    if (error == 0) return fd;
    errno = error;
  }
  ccl_close(&fd);
  return -1;
}

bool ccl_send_all(int fd, const void* bytes, size_t size, bool more, struct ccl_patience patience) {
  for (size_t done = 0; done < size;) {
    const ssize_t sent = send(fd, (const char*)bytes + done, size - done, MSG_NOSIGNAL | (more ? MSG_MORE : 0));
    if (sent >= 0) {
      done += (size_t)sent;
    } else if (errno != EINTR && (errno != EAGAIN || !await(fd, POLLOUT, patience))) {
      return false;
    }
  }
  return true;
}

bool ccl_receive_all(int fd, void* bytes, size_t size, struct ccl_patience patience) {
  for (size_t done = 0; done < size;) {
    const ssize_t got = recv(fd, (char*)bytes + done, size - done, 0);
    if (got == 0) errno = ECONNRESET;
    if (got > 0) {
      done += (size_t)got;
    } else if (errno != EINTR && (errno != EAGAIN || !await(fd, POLLIN, patience))) {
      return false;
    }
  }
  return true;
}
