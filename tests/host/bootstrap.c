/*
 * The bootstrap under strangers. A test connects only to loopback sockets that its own process listens on, and holds
 * a copy of each, so that no port passes to another program meanwhile.
 */
#include <errno.h>
#include <malloc.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host/threads.h"
#include "support/shim.h"

enum { MAX_FD = 1024, MOST_RANKS = 8, WATCHDOG_S = 60, CROWD = 1000, KEPT_STRANGERS = 64, HUB_CAP_BYTES = 128 << 10 };

/* The wire format, stated a second time. */
enum { MAGIC = 0x316c6363, HELLO = 1, RECORD = 3, STOP = 6, HEADER_BYTES = 16, LONGEST_BODY = 544 };

struct hello {
  uint32_t magic, type, step, length;
  char secret[16];
  int32_t version, rank, nranks, timeout_ms;
};

struct answer {
  uint32_t magic, type, step, length;
  ncclResult_t result;
  char text[508];
};

/* Of a version that no release has. The id holds the secret after its magic and its host. */
static struct hello hello_for(const ncclUniqueId* id) {
  struct hello hello = {MAGIC, HELLO, 0, sizeof hello - HEADER_BYTES, "", 77, 1, 2, 600000};
  memcpy(hello.secret, id->internal + 16, sizeof hello.secret);
  return hello;
}

/* The port is 0 unless `fd` listens on IPv4. */
static struct sockaddr_in listening_address(int fd) {
  int listening = 0;
  struct sockaddr_in address = {0};
  const bool listens = getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){sizeof listening}) == 0 &&
                       listening && getsockname(fd, (struct sockaddr*)&address, &(socklen_t){sizeof address}) == 0;
  return listens && address.sin_family == AF_INET ? address : (struct sockaddr_in){0};
}

struct door {
  int copy;
  struct sockaddr_in address;
};

static in_port_t earlier_ports[MAX_FD];

static void note_doors(void) {
  unsetenv("NCCL_SOCKET_IFNAME");
  for (int fd = 0; fd < MAX_FD; fd++) earlier_ports[fd] = listening_address(fd).sin_port;
}

/* Finds the `count` sockets that have begun to listen since note_doors, but for the port of `known`. */
static bool find_doors(struct door* doors, int count, const struct door* known) {
  int found = 0;
  for (int fd = 0; fd < MAX_FD; fd++) {
    const struct door door = {fd, listening_address(fd)};
    const in_port_t port = door.address.sin_port;
    if (port == 0 || port == earlier_ports[fd] || (known && port == known->address.sin_port)) continue;
    if (!EXPECT_EQ(ntohl(door.address.sin_addr.s_addr), INADDR_LOOPBACK) || !EXPECT(found < count)) return false;
    doors[found++] = door;
  }
  for (int i = 0; i < found; i++) doors[i].copy = dup(doors[i].copy);
  return EXPECT_EQ(found, count) && found == count;
}

static bool open_meeting(ncclUniqueId* id, struct door* door) {
  note_doors();
  return EXPECT_OK(ncclGetUniqueId(id)) && find_doors(door, 1, NULL);
}

static int new_socket(void) {
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  const struct timeval watchdog = {WATCHDOG_S, 0};
  setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &watchdog, sizeof watchdog);
  setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &watchdog, sizeof watchdog);
  return fd;
}

static bool knock(int fd, const struct door* door) {
  return connect(fd, (const struct sockaddr*)&door->address, sizeof door->address) == 0;
}

static int intrude(const struct door* door, const void* bytes, size_t size) {
  const int fd = new_socket();
  EXPECT(knock(fd, door));
  send(fd, bytes, size, MSG_NOSIGNAL); /* It fails if the hub has hung up already. */
  return fd;
}

/* Closes `fd` too. */
static bool is_dropped_unanswered(int fd) {
  char byte;
  const ssize_t got = recv(fd, &byte, 1, 0);
  const bool has_ended = got == 0 || (got < 0 && errno == ECONNRESET);
  close(fd);
  return has_ended;
}

static bool start_job(ncclComm_t* comms, int nranks, const ncclUniqueId* id) {
  ncclGroupStart();
  for (int rank = 0; rank < nranks; rank++) EXPECT_OK(ncclCommInitRank(&comms[rank], nranks, *id, rank));
  return EXPECT_OK(ncclGroupEnd());
}

/* A split takes several steps at the communicator's hub. */
static void use_and_end_job(ncclComm_t* comms, int nranks) {
  ncclComm_t none[MOST_RANKS];
  ncclGroupStart();
  for (int rank = 0; rank < nranks; rank++)
    EXPECT_OK(ncclCommSplit(comms[rank], NCCL_SPLIT_NOCOLOR, 0, &none[rank], NULL));
  EXPECT_OK(ncclGroupEnd());
  for (int rank = 0; rank < nranks; rank++) EXPECT_OK(ncclCommDestroy(comms[rank]));
}

static void expect_job_runs(const ncclUniqueId* id, int nranks) {
  ncclComm_t comms[MOST_RANKS];
  NEED(start_job(comms, nranks, id));
  use_and_end_job(comms, nranks);
}

/* Each must be dropped with no further byte from its side. */
static void send_rubbish(const struct door* door, const struct hello* hello) {
  static const char garbage[1 << 20] = "This is no message of ccl's at all.";
  EXPECT(is_dropped_unanswered(intrude(door, garbage, HEADER_BYTES)));
  EXPECT(is_dropped_unanswered(intrude(door, garbage, sizeof garbage)));
  const uint32_t headers[][4] = {{MAGIC, HELLO, 0, UINT32_MAX}, {MAGIC, HELLO, 0, INT32_MAX}, {MAGIC, HELLO, 0, 0},
                                 {MAGIC, STOP, 0, 0},           {MAGIC, RECORD, 0, 32},       {MAGIC, HELLO, 0, 33}};
  for (size_t i = 0; i < sizeof headers / sizeof headers[0]; i++) {
    NEED(EXPECT(is_dropped_unanswered(intrude(door, headers[i], HEADER_BYTES))));
  }
  for (size_t byte = 0; byte < sizeof hello->secret; byte++) {
    struct hello wrong = *hello;
    wrong.secret[byte] ^= 1;
    EXPECT(is_dropped_unanswered(intrude(door, &wrong, sizeof wrong)));
  }
}

TEST("garbage, a huge length and a wrong secret are dropped at once, and the job starts all the same") {
  ncclUniqueId id;
  struct door door;
  NEED(open_meeting(&id, &door));
  const struct hello hello = hello_for(&id);
  send_rubbish(&door, &hello);
  expect_job_runs(&id, 2);
  close(door.copy);
}

TEST("silence and half a message hold up no rank") {
  ncclUniqueId id;
  struct door door;
  NEED(open_meeting(&id, &door));
  const struct hello hello = hello_for(&id);
  int waiting[sizeof hello];
  for (size_t size = 0; size < sizeof hello; size++) {
    const int leaving = intrude(&door, &hello, size);
    shutdown(leaving, SHUT_WR);
    EXPECT(is_dropped_unanswered(leaving));
    waiting[size] = intrude(&door, &hello, size);
  }
  expect_job_runs(&id, 2);
  for (size_t size = 0; size < sizeof hello; size++) NEED(EXPECT(is_dropped_unanswered(waiting[size])));
  close(door.copy);
}

static bool allow_descriptors(rlim_t count) {
  struct rlimit limit;
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_cur < count) limit.rlim_cur = count;
  if (setrlimit(RLIMIT_NOFILE, &limit) == 0) return true;
  shim_skip("ulimit -Hn is too low for a crowd of connections");
  return false;
}

__attribute__((weak)) size_t __sanitizer_get_current_allocated_bytes(void);

static long long heap_bytes(void) {
  if (__sanitizer_get_current_allocated_bytes) return (long long)__sanitizer_get_current_allocated_bytes();
#if __GLIBC_PREREQ(2, 33)
  const struct mallinfo2 heap = mallinfo2();
#else
  const struct mallinfo heap = mallinfo();
#endif
  return (long long)heap.uordblks + (long long)heap.hblkhd;
}

TEST("of 1,000 idle connections a hub keeps 64, under a cap on memory, and the job starts all the same") {
  ncclUniqueId id;
  struct door door;
  NEED(allow_descriptors(2 * CROWD + MAX_FD) && open_meeting(&id, &door));
  const struct hello hello = hello_for(&id);
  const long long before = heap_bytes();
  int idlers[CROWD];
  for (int i = 0; i < CROWD; i++) idlers[i] = intrude(&door, &hello, (size_t)i % sizeof hello);
  for (int i = 0; i < CROWD - KEPT_STRANGERS; i++) NEED(EXPECT(is_dropped_unanswered(idlers[i])));
  for (int i = CROWD - KEPT_STRANGERS; i < CROWD; i++) {
    EXPECT_EQ(poll(&(struct pollfd){.fd = idlers[i], .events = POLLIN}, 1, 0), 0);
  }
  const long long growth = heap_bytes() - before;
  shim_check(growth > 0 && growth < HUB_CAP_BYTES, __FILE__, __LINE__, "the heap has grown by %lld bytes", growth);

  expect_job_runs(&id, 4);
  for (int i = CROWD - KEPT_STRANGERS; i < CROWD; i++) NEED(EXPECT(is_dropped_unanswered(idlers[i])));
  close(door.copy);
}

struct flood {
  struct door door;
  atomic_int knocks;
  atomic_bool is_over;
};

/* Keeps more connections open than a hub does. In all they are fewer than a listener queues. */
static void* flood_door(void* argument) {
  enum { OPEN = 2 * KEPT_STRANGERS, MOST = 3 * CROWD };
  struct flood* flood = argument;
  int fds[OPEN];
  int count = 0;
  for (; count < MOST && !flood->is_over; flood->knocks = ++count) {
    if (count >= OPEN) close(fds[count % OPEN]);
    fds[count % OPEN] = intrude(&flood->door, "", 0);
  }
  for (int i = 0; i < OPEN && i < count; i++) close(fds[i]);
  return NULL;
}

TEST("a job starts while strangers keep coming") {
  ncclUniqueId id;
  struct flood flood = {0};
  pthread_t thread;
  NEED(open_meeting(&id, &flood.door) && EXPECT_EQ(pthread_create(&thread, NULL, flood_door, &flood), 0));
  while (flood.knocks <= KEPT_STRANGERS) usleep(100);
  expect_job_runs(&id, MOST_RANKS);
  flood.is_over = true;
  pthread_join(thread, NULL);
  close(flood.door.copy);
}

/* Starts a job, and finds the socket of each rank, in no order. */
static bool open_job(ncclComm_t* comms, int nranks, struct door* doors) {
  ncclUniqueId id;
  struct door meeting;
  if (!open_meeting(&id, &meeting)) return false;
  const bool is_open = start_job(comms, nranks, &id) && find_doors(doors, nranks, &meeting);
  close(meeting.copy);
  return is_open;
}

TEST("strangers at every rank's port stop no job, and do not hinder the hand-over of its hub") {
  enum { RANKS = 3 };
  ncclComm_t comms[RANKS];
  struct door doors[RANKS];
  NEED(allow_descriptors(CROWD + MAX_FD) && open_job(comms, RANKS, doors));
  const uint32_t stop[HEADER_BYTES] = {MAGIC, STOP, 0, 512, ncclRemoteError};
  int strangers[CROWD];
  for (int i = 0; i < CROWD; i++) strangers[i] = intrude(&doors[i % RANKS], stop, (size_t)i % sizeof stop);

  EXPECT_OK(ncclCommDestroy(comms[0]));
  EXPECT_OK(ncclCommAbort(comms[1]));
  EXPECT_ERROR(await_error(comms[2]), ncclRemoteError, "rank 1 called ncclCommAbort");
  EXPECT_OK(ncclCommDestroy(comms[2]));
  for (int rank = 0; rank < RANKS; rank++) close(doors[rank].copy);
  for (int i = 0; i < CROWD; i++) NEED(EXPECT(is_dropped_unanswered(strangers[i])));
}

/* For a hub with one member. */
static void knock_without_descriptors(const struct door* door) {
  const int fd = new_socket();
  struct rlimit usual;
  getrlimit(RLIMIT_NOFILE, &usual);
  /* The standard streams hold the first three descriptors, and poll takes no more entries than this limit. */
  EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max}), 0);
  (void)knock(fd, door); /* The hub may hang up before this returns. */
  EXPECT(is_dropped_unanswered(fd));
  setrlimit(RLIMIT_NOFILE, &usual);
}

TEST("a stranger stops no job whose process has no descriptor left") {
  ncclComm_t comm;
  struct door door;
  NEED(open_job(&comm, 1, &door));
  knock_without_descriptors(&door);
  use_and_end_job(&comm, 1);
  close(door.copy);
}

/* Threads 0 and 1 both pass rank 0. The one that is turned away comes back as rank 1. */
static void join_twice(struct rank* self) {
  ncclResult_t result = ncclCommInitRank(&self->comm, 2, self->id, 0);
  if (result != ncclSuccess) {
    ++*(atomic_int*)self->context;
    EXPECT_ERROR(result, ncclInvalidUsage, "rank 0 has joined with this unique id before");
    result = ncclCommInitRank(&self->comm, 2, self->id, 1);
  }
  NEED(EXPECT_OK(result));
  expect_usable(self->comm);
}

TEST("a duplicate rank is turned away, and the job starts all the same") {
  atomic_int refusals = 0;
  run_threads(2, join_twice, &refusals);
  EXPECT_EQ(refusals, 1);
}

static bool is_answered(int fd, struct answer* answer) {
  return recv(fd, answer, sizeof *answer, MSG_WAITALL) == sizeof *answer;
}

TEST("a rank of another protocol version is refused with both versions named") {
  ncclUniqueId id;
  struct door door;
  NEED(open_meeting(&id, &door));
  const struct hello hello = hello_for(&id);
  const int fd = intrude(&door, &hello, sizeof hello);
  struct answer answer;
  EXPECT(is_answered(fd, &answer) && strstr(answer.text, "rank 1 speaks version 77"));
  close(fd);

  ncclComm_t comm;
  EXPECT_ERROR(ncclCommInitRank(&comm, 2, id, 0), ncclInvalidUsage, "the unique id version ");
  close(door.copy);
}

/* Reads it from the refusal of another. */
static int library_version(void) {
  ncclUniqueId id;
  struct door door;
  if (!open_meeting(&id, &door)) return 0;
  struct hello hello = hello_for(&id);
  hello.nranks = 1; /* So the meeting ends. */
  const int fd = intrude(&door, &hello, sizeof hello);
  struct answer answer;
  const char* words = is_answered(fd, &answer) ? strstr(answer.text, "id version ") : NULL;
  close(fd);
  close(door.copy);
  return words ? (int)strtol(words + strlen("id version "), NULL, 10) : 0;
}

/* Opens a meeting, and joins it as rank 1 of 2. Gives the connection, or -1. */
static int join_by_hand(ncclUniqueId* id, struct door* door) {
  const int version = library_version();
  if (!open_meeting(id, door)) return -1;
  struct hello hello = hello_for(id);
  hello.version = version;
  const int fd = intrude(door, &hello, sizeof hello);
  struct answer answer;
  return EXPECT(is_answered(fd, &answer) && answer.result == ncclSuccess) ? fd : -1;
}

TEST("a hub that has no descriptor for a missing rank tells the others why") {
  ncclUniqueId id;
  struct door door;
  const int fd = join_by_hand(&id, &door);
  NEED(fd >= 0);
  knock_without_descriptors(&door);
  struct answer answer;
  EXPECT(is_answered(fd, &answer) && answer.type == STOP && strstr(answer.text, "raise ulimit -n"));
  close(fd);
  close(door.copy);
}

TEST("a rank that announces too long a message is dropped at once, and the others are told") {
  const uint32_t lengths[] = {LONGEST_BODY + 1, UINT32_MAX};
  for (size_t i = 0; i < sizeof lengths / sizeof lengths[0]; i++) {
    ncclUniqueId id;
    struct door door;
    const int fd = join_by_hand(&id, &door);
    NEED(fd >= 0);
    EXPECT_EQ(send(fd, (uint32_t[]){MAGIC, RECORD, 0, lengths[i]}, HEADER_BYTES, MSG_NOSIGNAL), HEADER_BYTES);
    NEED(EXPECT(is_dropped_unanswered(fd)));
    ncclComm_t comm;
    EXPECT_ERROR(ncclCommInitRank(&comm, 2, id, 0), ncclRemoteError, "rank 1 is lost");
    close(door.copy);
  }
}

static void wait_alone(struct rank* self) {
  EXPECT_ERROR(ncclCommInitRank(&self->comm, CCL_MAX_RANKS, self->id, 1), ncclTimeout, "ranks 0, 2, 3, ");
  EXPECT(strstr(ncclGetLastError(NULL), ", 16 and 4079 more"));
}

TEST("a timeout with the most ranks names the first that are absent, and counts the rest") {
  setenv("CCL_TIMEOUT_MS", "2000", 1);
  run_threads(1, wait_alone, NULL);
  unsetenv("CCL_TIMEOUT_MS");
}
