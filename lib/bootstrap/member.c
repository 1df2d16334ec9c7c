#include "bootstrap/member.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

enum {
  /* A hub that is crowded by strangers may drop a member before its HELLO. */
  DIAL_ATTEMPTS = 8,
  /* How long a leaving rank waits for the hub to take its last words. */
  FAREWELL_MS = 1000
};

ncclResult_t ccl_member_new(int rank, int nranks, const struct ccl_bootstrap_owner* owner,
                            struct ccl_bootstrap** created) {
  struct ccl_bootstrap* member = calloc(1, sizeof *member);
  if (!member) return ccl_fail_memory("the bootstrap");
  member->self =
      (struct ccl_hello){.version = CCL_WIRE_VERSION, .rank = rank, .nranks = nranks, .timeout_ms = owner->timeout_ms};
  member->owner = *owner;
  member->listener = -1;
  member->fd = -1;
  pthread_mutex_init(&member->send_lock, NULL);
  pthread_mutex_init(&member->lock, NULL);
  pthread_cond_init(&member->changed, NULL);
  STAILQ_INIT(&member->verdicts);
  *created = member;
  return ncclSuccess;
}

void ccl_member_send(struct ccl_bootstrap* member, enum ccl_message_type type, uint32_t step, const void* body,
                     size_t length) {
  pthread_mutex_lock(&member->send_lock);
  if (member->fd >= 0) ccl_wire_send(member->fd, type, step, body, length);
  pthread_mutex_unlock(&member->send_lock);
}

static void say_farewell(const struct ccl_bootstrap* member, int fd) {
  if (*member->owner.aborting) {
    const struct ccl_error cause = ccl_wire_abort(member->self.rank);
    ccl_wire_send(fd, CCL_STOP, 0, &cause, sizeof cause);
  }
  ccl_wire_send(fd, CCL_BYE, 0, NULL, 0);
}

/* Gives a connection and the hub's answer; or -1 and errno. */
static int dial(const struct ccl_bootstrap* member, const union ccl_address* address, struct ccl_patience patience,
                struct ccl_error* answer) {
  for (int attempt = 0; attempt < DIAL_ATTEMPTS; attempt++) {
    int fd = ccl_connect(address, patience);
    if (fd < 0) return -1;
    ccl_wire_send(fd, CCL_HELLO, 0, &member->self, sizeof member->self);
    struct {
      struct ccl_header header;
      struct ccl_error body;
    } welcome;
    if (ccl_receive_all(fd, &welcome, sizeof welcome, patience)) {
      if (welcome.header.magic == CCL_WIRE_MAGIC && welcome.header.type == CCL_WELCOME &&
          ccl_error_decode(&welcome.body, welcome.header.length, answer)) {
        return fd;
      }
      errno = EPROTO;
    }
    const int cause = errno;
    if (cause != ECONNRESET) say_farewell(member, fd); /* The hub may yet admit this connection. */
    ccl_close(&fd);
    errno = cause;
    if (cause != ECONNRESET) break;
  }
  return -1;
}

static void adopt(struct ccl_bootstrap* member, int fd) {
  pthread_mutex_lock(&member->send_lock);
  ccl_close(&member->fd);
  member->fd = fd;
  if (member->leaving && fd >= 0) say_farewell(member, fd);
  if (member->cancel && fd >= 0) shutdown(fd, SHUT_RDWR);
  pthread_mutex_unlock(&member->send_lock);
}

static bool is_leaving(struct ccl_bootstrap* member) {
  pthread_mutex_lock(&member->send_lock);
  const bool leaving = member->leaving;
  pthread_mutex_unlock(&member->send_lock);
  return leaving;
}

static void end_steps(struct ccl_bootstrap* member, const struct ccl_error* cause) {
  pthread_mutex_lock(&member->lock);
  if (member->end.result == ncclSuccess) member->end = *cause;
  pthread_cond_broadcast(&member->changed);
  pthread_mutex_unlock(&member->lock);
}

static void stop(struct ccl_bootstrap* member, const struct ccl_error* cause, ncclResult_t elsewhere) {
  if (member->owner.on_stop) member->owner.on_stop(member->owner.context, cause, elsewhere);
  const struct ccl_error end = member->addresses ? ccl_bootstrap_stopped(cause) : *cause;
  end_steps(member, &end);
}

void ccl_bootstrap_stop(struct ccl_bootstrap* member, const struct ccl_error* cause, ncclResult_t elsewhere) {
  const struct ccl_error news = ccl_error_make(elsewhere, "%s", cause->text);
  stop(member, cause, elsewhere);
  ccl_member_send(member, CCL_STOP, 0, &news, sizeof news);
}

/* The hub looks once a pulse, and a busy host makes it late. */
int64_t ccl_bootstrap_naming_ms(int timeout_ms) {
  return ccl_silence_ms(timeout_ms) + (int64_t)4 * ccl_pulse_ms(timeout_ms);
}

bool ccl_bootstrap_has_left(struct ccl_bootstrap* member, int rank) {
  if (member->has_left[rank]) return true;
  ccl_member_send(member, CCL_LEFT, 0, &(int32_t){rank}, sizeof(int32_t));
  return false;
}

static bool note_left(struct ccl_bootstrap* member, const char* body, size_t length) {
  int32_t rank = -1;
  if (length == sizeof rank) memcpy(&rank, body, sizeof rank);
  const bool exists = rank >= 0 && rank < member->self.nranks;
  if (exists) member->has_left[rank] = true;
  return exists;
}

struct ccl_error ccl_bootstrap_aborted(const struct ccl_bootstrap* member) {
  return ccl_wire_abort(member->self.rank);
}

void ccl_bootstrap_abort(struct ccl_bootstrap* member) {
  const struct ccl_error cause = ccl_bootstrap_aborted(member);
  ccl_bootstrap_stop(member, &cause, ncclRemoteError);
}

ncclResult_t ccl_bootstrap_interface(const struct ccl_bootstrap* member, char* name) {
  return ccl_address_interface(&member->local, name);
}

/*
 * Joins the highest remaining rank that still answers, which is this one at the latest. Returns that rank, or -1.
 *
 * A rank that is leaving does so too, since the old hub has not read its goodbye. So one that never comes is lost.
 */
static int follow_hub(struct ccl_bootstrap* member, int old_host, const char* remaining) {
  const struct ccl_error cause = ccl_error_make(
      ncclRemoteError, "a collective call needs every rank, but rank %d has destroyed the communicator", old_host);
  end_steps(member, &cause);
  adopt(member, -1);

  for (int heir = member->self.nranks - 1; heir >= member->self.rank && !member->cancel; heir--) {
    if (!remaining[heir]) continue;
    if (heir == member->self.rank &&
        (member->hub || ccl_hub_start(member->listener, &member->self, remaining, &member->hub) != ncclSuccess)) {
      break;
    }
    struct ccl_error answer;
    const int silence_ms = ccl_silence_ms(member->self.timeout_ms);
    int fd = dial(member, &member->addresses[heir], (struct ccl_patience){ccl_now_ms() + silence_ms, &member->cancel},
                  &answer);
    if (fd < 0 && errno == ETIMEDOUT) {
      answer = ccl_wire_silence(heir, silence_ms);
      stop(member, &answer, ncclRemoteError);
    }
    if (fd >= 0 && answer.result == ncclSuccess) {
      adopt(member, fd);
      return heir;
    }
    ccl_close(&fd);
  }
  return -1;
}

/* Queues a RECORDS or FAILED message, and takes over its body. */
static bool post_verdict(struct ccl_bootstrap* member, const struct ccl_header* header, char** body) {
  struct ccl_verdict* verdict = calloc(1, sizeof *verdict);
  if (!verdict) return false;
  if (header->type == CCL_FAILED && !ccl_wire_failure(*body, header->length, &verdict->error)) {
    free(verdict);
    return false;
  }
  verdict->step = header->step;
  verdict->length = header->length;
  verdict->records = *body;
  *body = NULL;
  pthread_mutex_lock(&member->lock);
  STAILQ_INSERT_TAIL(&member->verdicts, verdict, next);
  pthread_cond_broadcast(&member->changed);
  pthread_mutex_unlock(&member->lock);
  return true;
}

/* Waits for a message, and keeps the pulse going. It counts ticks, and so not the time for which it is suspended. */
static bool await_message(struct ccl_bootstrap* member) {
  for (int64_t silent_ms = 0; silent_ms < ccl_silence_ms(member->self.timeout_ms);) {
    if (ccl_now_ms() >= member->next_pulse) {
      member->next_pulse = ccl_now_ms() + ccl_pulse_ms(member->self.timeout_ms);
      ccl_member_send(member, CCL_PULSE, 0, NULL, 0);
    }
    if (member->owner.on_tick) member->owner.on_tick(member->owner.context);
    const int ready = poll(&(struct pollfd){.fd = member->fd, .events = POLLIN}, 1, CCL_TICK_MS);
    if (ready > 0 || (ready < 0 && errno != EINTR)) return ready > 0;
    if (ready == 0) silent_ms += CCL_TICK_MS;
  }
  errno = ETIMEDOUT;
  return false;
}

/* Reads and acts on one message. Returns false if the connection has ended or the message is malformed. */
static bool read_message(struct ccl_bootstrap* member, int* host) {
  if (!await_message(member)) return false;
  const struct ccl_patience patience = {ccl_now_ms() + ccl_silence_ms(member->self.timeout_ms), NULL};
  struct ccl_header header;
  if (!ccl_receive_all(member->fd, &header, sizeof header, patience) || header.magic != CCL_WIRE_MAGIC ||
      header.length > (size_t)member->self.nranks * CCL_MAX_RECORD_BYTES) {
    return false;
  }
  char* body = malloc((size_t)header.length + 1);
  bool good = body && ccl_receive_all(member->fd, body, header.length, patience);
  struct ccl_error cause;
  if (good && (header.type == CCL_RECORDS || header.type == CCL_FAILED)) {
    good = post_verdict(member, &header, &body);
  } else if (good && header.type == CCL_STOP && ccl_wire_failure(body, header.length, &cause)) {
    stop(member, &cause, cause.result);
  } else if (good && header.type == CCL_LEFT) {
    good = note_left(member, body, header.length);
  } else if (good && header.type == CCL_HANDOVER && member->addresses && header.length == (size_t)member->self.nranks) {
    *host = follow_hub(member, *host, body);
  } else if (header.type != CCL_PULSE) {
    good = false;
  }
  free(body);
  return good;
}

/* Why the connection to the hub on rank `host` has ended, given errno. */
static struct ccl_error explain_end(const struct ccl_bootstrap* member, int host) {
  if (errno == ENOMEM) {
    return ccl_error_make(ncclSystemError, "rank %d is out of host memory for the bootstrap's messages",
                          member->self.rank);
  }
  const int silence_ms = ccl_silence_ms(member->self.timeout_ms);
  if (member->addresses) return errno == ETIMEDOUT ? ccl_wire_silence(host, silence_ms) : ccl_wire_death(host);
  if (errno == ETIMEDOUT) {
    return ccl_error_make(ncclTimeout, "the process that made the unique id was silent for %d ms (CCL_TIMEOUT_MS)",
                          silence_ms);
  }
  return ccl_error_make(ncclRemoteError, "the process that made the unique id ended before all ranks had joined");
}

static void* run_reader(void* argument) {
  struct ccl_bootstrap* member = argument;
  int host = 0;
  member->next_pulse = ccl_now_ms() + ccl_pulse_ms(member->self.timeout_ms);
  do {
    errno = 0;
  } while (read_message(member, &host) && host >= 0);
  const bool is_silent = errno == ETIMEDOUT;
  const struct ccl_error cause = explain_end(member, host);
  const bool is_loss = host >= 0 && !is_leaving(member);
  /* A hub that wakes would otherwise take this rank for the one that was lost. */
  if (is_loss && is_silent) ccl_member_send(member, CCL_STOP, 0, &cause, sizeof cause);
  /* First, so that a caller who hears of the stop cannot say goodbye: the others would take that for a clean end. */
  adopt(member, -1);
  if (is_loss) stop(member, &cause, ncclRemoteError);
  pthread_mutex_lock(&member->lock);
  member->reader_done = true;
  pthread_cond_broadcast(&member->changed);
  pthread_mutex_unlock(&member->lock);
  return NULL;
}

ncclResult_t ccl_member_connect(struct ccl_bootstrap* member, const union ccl_address* address,
                                const atomic_bool* cancel) {
  struct ccl_error answer;
  const struct ccl_patience patience = {ccl_now_ms() + member->self.timeout_ms, cancel};
  int fd = dial(member, address, patience, &answer);
  if (fd < 0 && errno == ETIMEDOUT) {
    return ccl_fail(ncclTimeout, "rank %d cannot join at %s: no answer came in %d ms (CCL_TIMEOUT_MS)",
                    member->self.rank, ccl_address_format(address).text, member->self.timeout_ms);
  }
  if (fd < 0) {
    const bool turned_away = errno == ECONNREFUSED || errno == ECONNRESET;
    return ccl_fail_errno("rank %d cannot join at %s%s", member->self.rank, ccl_address_format(address).text,
                          turned_away && !member->addresses
                              ? " (the unique id is used up or damaged, or the process that made it has ended)"
                              : "");
  }
  if (answer.result != ncclSuccess) {
    ccl_close(&fd);
    return ccl_fail(answer.result, "%s", answer.text);
  }
  member->fd = fd;
  socklen_t size = sizeof member->local;
  if (getsockname(fd, &member->local.any, &size) != 0) return ccl_fail_errno("cannot find this rank's address");
  CCL_TRY(ccl_thread_start(&member->reader, run_reader, member));
  member->reading = true;
  return ncclSuccess;
}

/* The hub answers a BYE by closing, which ends the reader. A hub that is frozen is not waited for. */
static void end_reader(struct ccl_bootstrap* member) {
  const int64_t deadline = ccl_now_ms() + FAREWELL_MS;
  pthread_mutex_lock(&member->lock);
  while (!member->reader_done && ccl_now_ms() < deadline) ccl_cond_wait_ms(&member->changed, &member->lock, 50);
  pthread_mutex_unlock(&member->lock);

  pthread_mutex_lock(&member->send_lock);
  member->cancel = true;
  if (member->fd >= 0) shutdown(member->fd, SHUT_RDWR);
  pthread_mutex_unlock(&member->send_lock);
  pthread_join(member->reader, NULL);
}

void ccl_bootstrap_close(struct ccl_bootstrap* member) {
  if (!member) return;
  pthread_mutex_lock(&member->send_lock);
  member->leaving = true;
  if (member->fd >= 0) say_farewell(member, member->fd);
  pthread_mutex_unlock(&member->send_lock);
  if (member->reading) end_reader(member);
  if (member->hub) ccl_hub_close(member->hub);

  ccl_close(&member->fd);
  ccl_close(&member->listener);
  for (struct ccl_verdict* verdict; (verdict = STAILQ_FIRST(&member->verdicts));) {
    STAILQ_REMOVE_HEAD(&member->verdicts, next);
    free(verdict->records);
    free(verdict);
  }
  pthread_cond_destroy(&member->changed);
  pthread_mutex_destroy(&member->lock);
  pthread_mutex_destroy(&member->send_lock);
  free(member->addresses);
  free(member);
}
