#include "memory/courier.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/platform.h"
#include "base/system.h"

struct parcel {
  uint64_t token;
  uint64_t size;
  int64_t sender;
};

union one_descriptor {
  struct cmsghdr header;
  char room[CMSG_SPACE(sizeof(int))];
};

struct progress {
  const struct ccl_exchange* exchange;
  /* Sending: the segment at `offset`, exported as `fd`, is next due to `recipient`. */
  int segments_to_send;
  size_t offset;
  size_t size;
  int fd;
  int recipient;
  /* Receiving. */
  struct ccl_segment** segments;
  int received[CCL_MAX_LSA_RANKS];
  int outstanding;
};

ncclResult_t ccl_mailbox_open(struct ccl_mailbox* mailbox, int* opened) {
  CCL_TRY(ccl_random(&mailbox->token, sizeof mailbox->token));
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  socklen_t length = sizeof address;
  const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  /* With no name given, the kernel picks a free one, of 6 bytes. */
  if (fd < 0 || bind(fd, (struct sockaddr*)&address, sizeof address.sun_family) != 0 ||
      getsockname(fd, (struct sockaddr*)&address, &length) != 0) {
    const ncclResult_t result = ccl_fail_errno("cannot open a socket for sharing memory");
    if (fd >= 0) close(fd);
    return result;
  }
  mailbox->name_length = length - (uint32_t)sizeof address.sun_family;
  memcpy(mailbox->name, address.sun_path, sizeof mailbox->name);
  *opened = fd;
  return ncclSuccess;
}

static bool is_elsewhere(const struct ccl_exchange* exchange, int party) {
  return exchange->parties[party].share.id.process != exchange->parties[exchange->self].share.id.process;
}

static bool post(const struct progress* progress) {
  const struct ccl_mailbox* mailbox = &progress->exchange->parties[progress->recipient].mailbox;
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  memcpy(address.sun_path, mailbox->name, sizeof mailbox->name);
  struct parcel parcel = {mailbox->token, progress->size, progress->exchange->self};
  struct iovec body = {&parcel, sizeof parcel};
  union one_descriptor control;
  memset(&control, 0, sizeof control);
  control.header =
      (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(CMSG_DATA(&control.header), &progress->fd, sizeof(int));
  const struct msghdr message = {.msg_name = &address,
                                 .msg_namelen = sizeof address.sun_family + mailbox->name_length,
                                 .msg_iov = &body,
                                 .msg_iovlen = 1,
                                 .msg_control = &control,
                                 .msg_controllen = sizeof control};
  /* A mailbox that is gone belongs to a rank that has failed, and that rank reports why. */
  return sendmsg(progress->exchange->socket, &message, MSG_NOSIGNAL) >= 0 || errno == ECONNREFUSED;
}

/* Sends until all is sent or a mailbox is full. */
static ncclResult_t send_some(struct progress* progress) {
  const struct ccl_exchange* exchange = progress->exchange;
  char* base = (char*)(uintptr_t)exchange->parties[exchange->self].share.allocation_base;
  for (; progress->segments_to_send > 0; progress->segments_to_send--) {
    if (progress->fd < 0) CCL_TRY(ccl_share_export_segment(base + progress->offset, &progress->fd, &progress->size));
    for (; progress->recipient < exchange->count; progress->recipient++) {
      if (!is_elsewhere(exchange, progress->recipient) || post(progress)) continue;
      if (errno == EAGAIN || errno == EINTR || errno == ETOOMANYREFS) return ncclSuccess;
      return ccl_fail_errno("cannot send a descriptor to LSA rank %d", progress->recipient);
    }
    close(progress->fd);
    progress->fd = -1;
    progress->recipient = 0;
    progress->offset += progress->size;
  }
  return ncclSuccess;
}

/* A sender's parcels come in order. */
static ncclResult_t unpack(struct progress* progress, const struct parcel* parcel, int fd) {
  const struct ccl_exchange* exchange = progress->exchange;
  const int64_t sender = parcel->sender;
  if (parcel->token != exchange->parties[exchange->self].mailbox.token || sender < 0 || sender >= exchange->count ||
      !progress->segments[sender] || progress->received[sender] == exchange->parties[sender].share.segment_count) {
    return ncclSuccess;
  }
  if (fd < 0) return ccl_fail(ncclSystemError, "no descriptor is left for a peer's memory; raise ulimit -n");
  struct ccl_segment* segment = &progress->segments[sender][progress->received[sender]];
  CCL_TRY(CCL_HIP(hipMemImportFromShareableHandle(&segment->handle, ccl_shareable_handle(&fd),
                                                  hipMemHandleTypePosixFileDescriptor)));
  segment->size = parcel->size;
  progress->received[sender]++;
  progress->outstanding--;
  return ncclSuccess;
}

static ncclResult_t receive_one(struct progress* progress, bool* got_one) {
  struct parcel parcel = {0};
  struct iovec body = {&parcel, sizeof parcel};
  union one_descriptor control;
  /* Room for exactly one descriptor: the kernel closes any more. */
  struct msghdr message = {
      .msg_iov = &body, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = CMSG_LEN(sizeof(int))};
  *got_one = recvmsg(progress->exchange->socket, &message, MSG_CMSG_CLOEXEC) >= 0;
  if (!*got_one) return errno == EAGAIN || errno == EINTR ? ncclSuccess : ccl_fail_errno("cannot receive a descriptor");

  int fd = -1;
  if (message.msg_controllen >= CMSG_LEN(sizeof fd) && control.header.cmsg_type == SCM_RIGHTS) {
    memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
  }
  const ncclResult_t result = unpack(progress, &parcel, fd);
  if (fd >= 0) close(fd);
  return result;
}

/* Mailboxes hold as few as ten parcels, so everyone keeps receiving while they send. */
static ncclResult_t run(struct progress* progress) {
  const struct ccl_exchange* exchange = progress->exchange;
  const int64_t deadline = ccl_now_ms() + exchange->timeout_ms;
  for (;;) {
    bool got_one = false;
    CCL_TRY(send_some(progress));
    if (progress->outstanding > 0) CCL_TRY(receive_one(progress, &got_one));
    if (progress->outstanding == 0 && progress->segments_to_send == 0) return ncclSuccess;
    CCL_TRY(exchange->keep_waiting(exchange->context));
    if (ccl_now_ms() >= deadline) {
      int slow = progress->segments_to_send > 0 ? progress->recipient : 0;
      for (int party = exchange->count - 1; party >= 0; party--) {
        if (progress->segments[party] && progress->received[party] < exchange->parties[party].share.segment_count) {
          slow = party;
        }
      }
      return ccl_fail(ncclTimeout, "LSA rank %d did not share its memory within %d ms (CCL_TIMEOUT_MS)", slow,
                      exchange->timeout_ms);
    }
    if (!got_one) poll(&(struct pollfd){.fd = exchange->socket, .events = POLLIN}, 1, 1);
  }
}

ncclResult_t ccl_exchange_segments(const struct ccl_exchange* exchange, struct ccl_segment** segments) {
  struct progress progress = {.exchange = exchange, .fd = -1, .segments = segments};
  progress.segments_to_send = exchange->parties[exchange->self].share.segment_count;
  ncclResult_t result = ncclSuccess;
  for (int party = 0; party < exchange->count && result == ncclSuccess; party++) {
    const int count = exchange->parties[party].share.segment_count;
    if (count == 0 || !is_elsewhere(exchange, party)) continue;
    segments[party] = calloc((size_t)count, sizeof **segments);
    if (!segments[party]) result = ccl_fail_memory("a peer's segments");
    progress.outstanding += count;
  }
  if (result == ncclSuccess) result = run(&progress);
  if (progress.fd >= 0) close(progress.fd);
  for (int party = 0; party < exchange->count && result != ncclSuccess; party++) {
    ccl_segments_release(segments[party], progress.received[party]);
    free(segments[party]);
    segments[party] = NULL;
  }
  return result;
}
