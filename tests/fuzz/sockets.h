/*
 * Sockets in memory, in place of the system's: no address, name or interface of an input reaches the kernel or a
 * resolver. A thread of the bootstrap runs to its end inside the call that starts it.
 */
#pragma once

#include "bootstrap/wire.h"
#include "fuzz/fuzz.h"

enum { MAX_SOCKETS = 512 };

struct fake_socket {
  /* Whether the library holds its descriptor. */
  bool is_open;
  bool is_listener;
  bool is_queued;
  /* Whether the other side has closed. What it has sent can still be read. */
  bool has_ended;
  struct bytes incoming;
  size_t read;
  struct bytes sent;
};

struct fake_network {
  struct fake_socket sockets[MAX_SOCKETS];
  int count;
  /* NULL, or called when a hub has nothing to do. False tells the hub to close. */
  bool (*on_idle)(void);
  /* NULL, or called for each connection that the library makes. False refuses it. */
  bool (*on_connect)(struct fake_socket* socket, const union ccl_address* address);
};

extern struct fake_network network;

/* The machine's interfaces, best first. Number i has the address 192.0.2.i, but the last is loopback. */
enum { INTERFACES = 4 };
extern const char* const interface_names[INTERFACES];

/* A connection that waits to be accepted; or NULL if there are too many. */
struct fake_socket* network_call(void);

/* Checks that the library has closed every descriptor, and forgets the sockets. */
void network_reset(void);
