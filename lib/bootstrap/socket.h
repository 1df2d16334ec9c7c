/* TCP sockets on one interface. Every call ends by its deadline, and none raises SIGPIPE. No child inherits one. */
#pragma once

#include <ccl_host/types.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <sys/socket.h>

union ccl_address {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
};

struct ccl_address_text {
  char text[64];
};

struct ccl_patience {
  /* On ccl_now_ms's clock. */
  int64_t deadline;
  /* NULL, or a flag that ends the wait early. */
  const atomic_bool* cancel;
};

/* An address, with port 0, of the interface that NCCL_SOCKET_IFNAME names. */
ncclResult_t ccl_address_choose(union ccl_address* address);

/* Writes the name, of up to IF_NAMESIZE bytes, of the interface that has `address`. */
ncclResult_t ccl_address_interface(const union ccl_address* address, char* name);

bool ccl_address_is_loopback(const union ccl_address* address);
struct ccl_address_text ccl_address_format(const union ccl_address* address);

/* Listens at `address` on a free port, and writes that port into it. */
ncclResult_t ccl_listen(union ccl_address* address, int* listener);

/* The rest set errno and leave the message to the caller. A closed connection is ECONNRESET. */

/* These two give a non-blocking descriptor, or -1. */
int ccl_accept(int listener);
int ccl_connect(const union ccl_address* address, struct ccl_patience patience);

/* With `more`, the bytes wait for the next call's, so that both leave in one packet. */
bool ccl_send_all(int fd, const void* bytes, size_t size, bool more, struct ccl_patience patience);
bool ccl_receive_all(int fd, void* bytes, size_t size, struct ccl_patience patience);

/* Closes `*fd` unless it is -1, sets it to -1, and keeps errno. */
void ccl_close(int* fd);
