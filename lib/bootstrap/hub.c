#include "bootstrap/hub.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/system.h"
#include "bootstrap/roster.h"

enum { MAX_STRANGERS = 64, MAX_LINKS = CCL_MAX_RANKS + MAX_STRANGERS, STRANGER = -1 };

/* How long an heir that leaves waits for the ranks that are on their way to it, and would take it for dead. */
enum { LINGER_MS = 1000 };

struct link {
  int fd;
  int rank;
  /* How much of the next message has come. */
  size_t received;
  struct {
    struct ccl_header header;
    union {
      struct ccl_hello hello;
      struct ccl_record record;
      struct ccl_error error;
    } body;
  } message;
};

struct ccl_hub {
  struct ccl_secret secret;
  /* The hosting rank, or -1 for a meeting point. */
  int host;
  bool is_heir;
  int listener;
  bool accepting;
  /* An eventfd that ccl_hub_close raises; -1 for a meeting point. */
  int closing;
  pthread_t thread;
  int64_t closing_time;
  /* Once `closing` was raised: when to hand over at the latest. */
  int64_t leaving_time;
  struct ccl_roster roster;
  /* Oldest first. */
  struct link* links[MAX_LINKS];
  int link_count;
  struct pollfd polled[2 + MAX_LINKS];
};

/* Takes the same time wherever the two differ. */
static bool same_secret(const struct ccl_secret* a, const struct ccl_secret* b) {
  unsigned difference = 0;
  for (size_t i = 0; i < sizeof a->bytes; i++) difference |= a->bytes[i] ^ b->bytes[i];
  return difference == 0;
}

static bool deliver(struct ccl_hub* hub, struct link* link) {
  const struct ccl_header* header = &link->message.header;
  if (link->rank != STRANGER) return ccl_roster_receive(&hub->roster, link->rank, header, &link->message.body);

  const struct ccl_hello* hello = &link->message.body.hello;
  if (!same_secret(&hello->secret, &hub->secret)) return false;
  if (hub->roster.arrivals == 0) hub->closing_time = ccl_now_ms() + hello->timeout_ms;
  if (!ccl_roster_admit(&hub->roster, link->fd, hello)) return false;
  link->rank = hello->rank;
  return true;
}

/* Whether the header that has come deserves a wait for its body. */
static bool is_plausible(const struct link* link) {
  const struct ccl_header* header = &link->message.header;
  if (header->magic != CCL_WIRE_MAGIC) return false;
  if (link->rank == STRANGER) return header->type == CCL_HELLO && header->length == sizeof(struct ccl_hello);
  return header->length <= sizeof link->message.body;
}

/* Reads what has come, up to the end of one message. Returns whether the connection goes on. */
static bool serve(struct ccl_hub* hub, struct link* link) {
  const struct ccl_header* header = &link->message.header;
  for (;;) {
    size_t wanted = sizeof *header;
    if (link->received >= sizeof *header) {
      if (!is_plausible(link)) return false;
      wanted += header->length;
      if (link->received == wanted) break;
    }
    const ssize_t got = recv(link->fd, (char*)&link->message + link->received, wanted - link->received, 0);
    if (got <= 0) return got < 0 && (errno == EAGAIN || errno == EINTR);
    link->received += (size_t)got;
  }
  link->received = 0;
  return deliver(hub, link);
}

static void drop(struct ccl_hub* hub, int index) {
  struct link* link = hub->links[index];
  if (link->rank != STRANGER) ccl_roster_lose(&hub->roster, link->rank);
  ccl_close(&link->fd);
  free(link);
  hub->link_count--;
  memmove(&hub->links[index], &hub->links[index + 1], (size_t)(hub->link_count - index) * sizeof(struct link*));
}

/* Drops the oldest stranger if there are at least `least`. A member that is dropped by mistake dials again. */
static bool drop_stranger(struct ccl_hub* hub, int least) {
  int strangers = 0;
  int oldest = 0;
  for (int index = hub->link_count - 1; index >= 0; index--) {
    if (hub->links[index]->rank != STRANGER) continue;
    strangers++;
    oldest = index;
  }
  if (strangers >= least) drop(hub, oldest);
  return strangers >= least;
}

/* Once every rank has come, whoever else calls is no loss. */
static void stop_accepting(struct ccl_hub* hub) {
  if (ccl_roster_awaits_ranks(&hub->roster)) {
    const struct ccl_error cause = ccl_error_capture(ccl_fail_errno("the bootstrap cannot accept a rank's connection"));
    ccl_roster_stop(&hub->roster, &cause);
  }
  shutdown(hub->listener, SHUT_RDWR); /* Refuses those who are queued, and those to come. */
  hub->accepting = false;
  hub->closing_time = 0;
}

static void accept_one(struct ccl_hub* hub) {
  drop_stranger(hub, MAX_STRANGERS);
  int fd = ccl_accept(hub->listener);
  struct link* link = fd >= 0 ? calloc(1, sizeof *link) : NULL;
  if (link) {
    link->fd = fd;
    link->rank = STRANGER;
    hub->links[hub->link_count++] = link;
    return;
  }
  ccl_close(&fd);
  const bool lasting = errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS;
  if (lasting && !drop_stranger(hub, 1)) stop_accepting(hub);
}

static bool has_members(const struct ccl_hub* hub) {
  for (int index = 0; index < hub->link_count; index++) {
    if (hub->links[index]->rank != STRANGER) return true;
  }
  return false;
}

/* How long the hub may sleep, in milliseconds; -1 for ever; or -2 if a meeting point has done its job. */
static int time_to_sleep(const struct ccl_hub* hub) {
  const struct ccl_roster* roster = &hub->roster;
  const int64_t now = ccl_now_ms();
  int64_t until = roster->deadline < roster->next_beat ? roster->deadline : roster->next_beat;
  if (hub->host < 0 && !has_members(hub)) {
    const bool all_came = roster->most_expected > 0 && roster->arrivals >= roster->most_expected;
    if (all_came || now >= hub->closing_time) return -2;
    until = hub->closing_time;
  }
  if (hub->leaving_time < until) until = hub->leaving_time;
  if (until == INT64_MAX) return -1;
  return until > now ? (int)(until - now) : 0;
}

static void free_hub(struct ccl_hub* hub) {
  for (int index = 0; index < hub->link_count; index++) {
    ccl_close(&hub->links[index]->fd);
    free(hub->links[index]);
  }
  ccl_roster_free(&hub->roster);
  ccl_close(&hub->closing);
  free(hub);
}

static bool lingers(const struct ccl_hub* hub) {
  return hub->is_heir && ccl_roster_awaits_ranks(&hub->roster) && hub->roster.stop.result == ncclSuccess &&
         ccl_now_ms() < hub->leaving_time;
}

static void* run(void* argument) {
  struct ccl_hub* hub = argument;
  for (int sleep_ms; (sleep_ms = time_to_sleep(hub)) >= -1;) {
    struct pollfd* links = hub->polled + 2;
    hub->polled[0] = (struct pollfd){.fd = hub->leaving_time == INT64_MAX ? hub->closing : -1, .events = POLLIN};
    hub->polled[1] = (struct pollfd){.fd = hub->accepting ? hub->listener : -1, .events = POLLIN};
    for (int i = 0; i < hub->link_count; i++) links[i] = (struct pollfd){.fd = hub->links[i]->fd, .events = POLLIN};
    if (poll(hub->polled, 2 + (nfds_t)hub->link_count, sleep_ms) < 0) continue;

    for (int index = hub->link_count - 1; index >= 0; index--) {
      if (links[index].revents && !serve(hub, hub->links[index])) drop(hub, index);
    }
    if (hub->polled[1].revents) accept_one(hub);
    ccl_roster_tick(&hub->roster);
    if (hub->polled[0].revents) hub->leaving_time = ccl_now_ms() + LINGER_MS;
    if (hub->leaving_time != INT64_MAX && !lingers(hub)) {
      ccl_roster_hand_over(&hub->roster, hub->host);
      return NULL;
    }
  }
  ccl_close(&hub->listener);
  free_hub(hub);
  return NULL;
}

static struct ccl_hub* new_hub(int listener, const struct ccl_secret* secret, int host) {
  struct ccl_hub* hub = calloc(1, sizeof *hub);
  if (!hub) return NULL;
  hub->secret = *secret;
  hub->host = host;
  hub->listener = listener;
  hub->accepting = true;
  hub->closing = -1;
  hub->closing_time = hub->leaving_time = INT64_MAX;
  ccl_roster_init(&hub->roster);
  return hub;
}

ncclResult_t ccl_hub_start_meeting(int listener, const struct ccl_secret* secret) {
  struct ccl_hub* hub = new_hub(listener, secret, -1);
  if (!hub) return ccl_fail_memory("the bootstrap's hub");
  const ncclResult_t result = ccl_thread_start(NULL, run, hub);
  if (result != ncclSuccess) free_hub(hub);
  return result;
}

ncclResult_t ccl_hub_start(int listener, const struct ccl_hello* host, const char* remaining,
                           struct ccl_hub** started) {
  struct ccl_hub* hub = new_hub(listener, &host->secret, host->rank);
  if (!hub) return ccl_fail_memory("the bootstrap's hub");
  hub->is_heir = remaining != NULL;
  hub->closing = eventfd(0, EFD_CLOEXEC);
  ncclResult_t result = hub->closing >= 0 ? ncclSuccess : ccl_fail_errno("cannot open an eventfd");
  if (result == ncclSuccess) result = ccl_roster_expect(&hub->roster, host->nranks, host->timeout_ms, remaining);
  if (result == ncclSuccess) result = ccl_thread_start(&hub->thread, run, hub);
  if (result == ncclSuccess) {
    *started = hub;
  } else {
    free_hub(hub);
  }
  return result;
}

void ccl_hub_close(struct ccl_hub* hub) {
  eventfd_write(hub->closing, 1);
  pthread_join(hub->thread, NULL);
  free_hub(hub);
}
