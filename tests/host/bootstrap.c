/* Who can reach the bootstrap. The test connects only to the socket that its own ncclGetUniqueId has opened. */
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host/threads.h"
#include "support/shim.h"

enum { MAX_FD = 1024, IDLERS = 150 };

static bool is_listening(int fd) {
  int listening = 0;
  int family = 0;
  socklen_t size = sizeof listening;
  return getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) == 0 && listening &&
         getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &size) == 0 && family == AF_INET;
}

/* Makes a unique id, and finds the socket that came with it. */
static bool open_meeting(ncclUniqueId* id, struct sockaddr_in* address) {
  bool before[MAX_FD];
  for (int fd = 0; fd < MAX_FD; fd++) before[fd] = is_listening(fd);
  EXPECT_OK(ncclGetUniqueId(id));
  socklen_t size = sizeof *address;
  for (int fd = 0; fd < MAX_FD; fd++) {
    if (before[fd] || !is_listening(fd) || getsockname(fd, (struct sockaddr*)address, &size) != 0) continue;
    return EXPECT_EQ(ntohl(address->sin_addr.s_addr), INADDR_LOOPBACK);
  }
  return EXPECT(!"ncclGetUniqueId opened a socket");
}

static int intrude(const struct sockaddr_in* address, const void* bytes, size_t size) {
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  EXPECT_EQ(connect(fd, (const struct sockaddr*)address, sizeof *address), 0);
  EXPECT_EQ(send(fd, bytes, size, MSG_NOSIGNAL), size);
  return fd;
}

static void expect_dropped_unanswered(int fd) {
  char byte;
  EXPECT(recv(fd, &byte, 1, 0) <= 0);
  close(fd);
}

TEST("strangers at the bootstrap are dropped, and the job starts all the same") {
  ncclUniqueId id;
  struct sockaddr_in address;
  NEED(open_meeting(&id, &address));

  /* A header is the magic, a type, a step and a length. A HELLO follows with the secret, version, rank, count and time.
   */
  const uint32_t magic = 0x316c6363;
  const uint32_t wrong_secret[] = {magic, 1, 0, 32, 1, 2, 3, 4, 1, 0, 2, 1000};
  const uint32_t huge[] = {magic, 1, 0, UINT32_MAX};
  const uint32_t stop_without_hello[] = {magic, 6, 0, 0};
  const char garbage[] = "This is no message of ccl's at all.";
  expect_dropped_unanswered(intrude(&address, wrong_secret, sizeof wrong_secret));
  expect_dropped_unanswered(intrude(&address, huge, sizeof huge));
  expect_dropped_unanswered(intrude(&address, stop_without_hello, sizeof stop_without_hello));
  expect_dropped_unanswered(intrude(&address, garbage, sizeof garbage));
  int idlers[IDLERS];
  for (int i = 0; i < IDLERS; i++) idlers[i] = intrude(&address, wrong_secret, (size_t)i % sizeof wrong_secret);

  ncclComm_t comms[2];
  ncclGroupStart();
  for (int rank = 0; rank < 2; rank++) EXPECT_OK(ncclCommInitRank(&comms[rank], 2, id, rank));
  EXPECT_OK(ncclGroupEnd());
  for (int rank = 0; rank < 2; rank++) EXPECT_OK(ncclCommDestroy(comms[rank]));
  for (int i = 0; i < IDLERS; i++) expect_dropped_unanswered(idlers[i]);
}

TEST("a rank of another protocol version is refused with both versions named") {
  ncclUniqueId id;
  struct sockaddr_in address;
  NEED(open_meeting(&id, &address));
  uint32_t hello[] = {0x316c6363, 1, 0, 32, 0, 0, 0, 0, 77, 1, 2, 600000};
  memcpy(&hello[4], id.internal + 16, 16); /* The id holds the secret after its magic and its host. */
  const int fd = intrude(&address, hello, sizeof hello);
  char answer[16 + 512];
  EXPECT_EQ(recv(fd, answer, sizeof answer, MSG_WAITALL), sizeof answer);
  EXPECT(strstr(answer + 20, "rank 1 speaks version 77") != NULL);
  close(fd);

  ncclComm_t comm;
  EXPECT_ERROR(ncclCommInitRank(&comm, 2, id, 0), ncclInvalidUsage, "the unique id version ");
}
