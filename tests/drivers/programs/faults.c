/*
 * Two processes go through whole life cycles, while calls of the library fail on one of them:
 *   faults allocations|runtime|system VICTIM    fails the first such call, then in the next cycle the second, and so on
 *   faults disturbed VICTIM                     makes its system calls slow, partial and interrupted
 *   faults alone                                fails each allocation of one process's ncclCommInitAll
 * It prints a line for each cycle, and exits with 1 if a rank hangs, leaks, gets wrong data or is not told of a
 * failure.
 */
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(__has_feature)
#define IS_SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#elif defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED 1
#else
#define IS_SANITIZED 0
#endif

#if !defined(__HIP_PLATFORM_CPU__) || IS_SANITIZED

int main(void) {
  puts("skipped: it interposes the CPU runtime's calls and malloc, and so needs cpu with no sanitizer");
  return 0;
}

#else

#include <ccl_host/dev_comm.h>
#include <dirent.h>
#include <link.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "injection.h"

enum { WORDS = 1024, PATIENCE_SECONDS = 60, DISTURBED_CYCLES = 5 };

static int rank, link_to_peer, cycle;

static void require(bool holds, const char* complaint, const char* detail) {
  if (holds) return;
  fprintf(stderr, "cycle %d, rank %d: %s: %s\n", cycle, rank, complaint, detail);
  _exit(1);
}

/* Waits for the peer, past the library. */
static void trade(const void* mine, void* theirs, size_t bytes) {
  require(write(link_to_peer, mine, bytes) == (ssize_t)bytes, "the peer is gone", "write");
  require(read(link_to_peer, theirs, bytes) == (ssize_t)bytes, "the peer is gone", "read");
}

struct life {
  ncclUniqueId id;
  ncclComm_t comm, child;
  hipStream_t stream;
  int* words;
  ncclWindow_t window;
  ncclDevComm_t dev_comm;
};

static ncclResult_t make_id(struct life* life) {
  const ncclResult_t result = rank == 0 ? ncclGetUniqueId(&life->id) : ncclSuccess;
  ncclUniqueId theirs;
  trade(&life->id, &theirs, sizeof theirs);
  if (rank == 1) life->id = theirs;
  return result;
}

static ncclResult_t init(struct life* life) { return ncclCommInitRank(&life->comm, 2, life->id, rank); }
static ncclResult_t allocate(struct life* life) { return ncclMemAlloc((void**)&life->words, WORDS * sizeof(int)); }
static ncclResult_t split(struct life* life) { return ncclCommSplit(life->comm, rank, 0, &life->child, NULL); }

static ncclResult_t register_window(struct life* life) {
  return ncclCommWindowRegister(life->comm, life->words, WORDS * sizeof(int), &life->window, NCCL_WIN_COLL_SYMMETRIC);
}

static ncclResult_t make_dev_comm(struct life* life) {
  ncclDevCommRequirements_t requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.lsaBarrierCount = requirements.ginSignalCount = 1;
  requirements.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
  return ncclDevCommCreate(life->comm, &requirements, &life->dev_comm);
}

/* The host can touch the CPU runtime's memory. A refused call leaves the peer waiting, and so calls for an abort. */
static ncclResult_t reduce(struct life* life) {
  for (int i = 0; i < WORDS; i++) life->words[i] = cycle + i * (rank + 1);
  ncclGroupStart();
  ncclAllReduce(life->words, life->words, WORDS, ncclInt, ncclSum, life->comm, life->stream);
  ncclResult_t result = ncclGroupEnd();
  if (result != ncclSuccess) return result;
  require(hipStreamSynchronize(life->stream) == hipSuccess, "the stream fails", "");
  require(ncclCommGetAsyncError(life->comm, &result) == ncclSuccess, "no async error", ncclGetLastError(NULL));
  for (int i = 0; i < WORDS; i++)
    require(result != ncclSuccess || life->words[i] == 2 * cycle + 3 * i, "wrong sum", "");
  return result;
}

static ncclResult_t destroy_dev_comm(struct life* life) { return ncclDevCommDestroy(life->comm, &life->dev_comm); }
static ncclResult_t deregister(struct life* life) { return ncclCommWindowDeregister(life->comm, life->window); }
static ncclResult_t finalize(struct life* life) { return ncclCommFinalize(life->comm); }

static const struct step {
  const char* name;
  ncclResult_t (*run)(struct life*);
  bool is_collective;
} steps[] = {{"id", make_id, false},
             {"init", init, true},
             {"allocate", allocate, false},
             {"register", register_window, true},
             {"devComm", make_dev_comm, true},
             {"split", split, true},
             {"all-reduce", reduce, false},
             {"destroy devComm", destroy_dev_comm, false},
             {"deregister", deregister, false},
             {"finalize", finalize, false}};

struct outcome {
  ncclResult_t result;
  char text[300];
};

static void abort_comm(ncclComm_t* comm) {
  if (*comm) ncclCommAbort(*comm);
  *comm = NULL;
}

/* A link that breaks with the last message of a call fails it at one end alone, and stops the other. */
static void await_stop(ncclComm_t comm) {
  bool stopped = false;
  while (cclCommStopped(comm, &stopped) == ncclSuccess && !stopped) usleep(1000);
}

/* Returns the step that failed on either rank, or NULL. */
static const char* live(struct life* life, struct outcome outcomes[2]) {
  for (const struct step* step = steps; step < steps + sizeof steps / sizeof *steps; step++) {
    struct outcome *mine = &outcomes[rank], *theirs = &outcomes[1 - rank];
    *mine = (struct outcome){.result = step->run(life)};
    if (mine->result != ncclSuccess) snprintf(mine->text, sizeof mine->text, "%s", ncclGetLastError(NULL));
    require(mine->result == ncclSuccess || mine->text[0], "an error has no text", step->name);
    if (mine->result != ncclSuccess && step->run == reduce) abort_comm(&life->comm);
    trade(mine, theirs, sizeof *mine);
    if (mine->result == ncclSuccess && theirs->result == ncclSuccess) continue;
    if (mine->result == ncclSuccess && step->is_collective) await_stop(life->comm);
    trade(&(char){0}, &(char){0}, 1);
    return step->name;
  }
  return NULL;
}

static int count_entries(const char* folder) {
  int count = 0;
  DIR* listing = opendir(folder);
  while (listing && readdir(listing)) count++;
  if (listing) closedir(listing);
  return count;
}

/* Threads of the library end a little after their last use, and each holds a block or a descriptor until then. */
static void require_no_leak(void) {
  static int descriptors, blocks, objects;
  for (int ms = 0; ms < 5000; ms++, usleep(1000)) {
    const int now = count_entries("/proc/self/fd");
    if (cycle == 0) descriptors = now, blocks = held_blocks, objects = held_objects;
    if (cycle == 0 ? ms == 200 : now <= descriptors && held_blocks <= blocks && held_objects <= objects) return;
  }
  char detail[100];
  snprintf(detail, sizeof detail, "%d descriptors, %d blocks, %d objects", count_entries("/proc/self/fd") - descriptors,
           held_blocks - blocks, held_objects - objects);
  require(false, "the library leaks", detail);
}

/* Returns whether a call was made to fail. */
static bool run_cycle(enum sort sort, int number, int victim, hipStream_t stream) {
  struct life life = {.stream = stream};
  struct outcome outcomes[2];
  alarm(PATIENCE_SECONDS);
  inject(sort, rank == victim ? number : 0);
  const char* failed = live(&life, outcomes);
  if (failed) abort_comm(&life.comm);
  if (life.child) ncclCommDestroy(life.child);
  if (life.comm) ncclCommDestroy(life.comm);
  const bool is_freed = !life.words || ncclMemFree(life.words) == ncclSuccess;
  const char* struck = inject(sort, 0);
  if (!is_freed) require(ncclMemFree(life.words) == ncclSuccess, "a free cannot be repeated", ncclGetLastError(NULL));

  bool peer_was_struck;
  trade(&(bool){struck != NULL}, &peer_was_struck, sizeof(bool));
  require(!failed || struck || peer_was_struck, "a failure has no cause", outcomes[rank].text);
  if (rank == victim) {
    printf("%d | %s | %s | %s | %s\n", cycle, struck ? struck : "", failed ? failed : "", outcomes[rank].text,
           outcomes[1 - rank].text);
  }
  require_no_leak();
  return struck || peer_was_struck;
}

/* With one rank, nobody is left to report what the call itself has dropped. */
static void init_all_alone(void) {
  for (bool is_struck = true; is_struck;) {
    ncclComm_t comm = NULL;
    alarm(PATIENCE_SECONDS);
    inject(0, ++cycle);
    const ncclResult_t result = ncclCommInitAll(&comm, 1, NULL);
    is_struck = inject(0, 0) != NULL;
    require((result == ncclSuccess) == (comm != NULL), "the result and the handle disagree", ncclGetLastError(NULL));
    puts(comm ? "made" : "refused");
    ncclCommDestroy(comm);
  }
}

static int find_library(struct dl_phdr_info* object, size_t size, void* unused) {
  (void)size, (void)unused;
  if (!strstr(object->dlpi_name, "libccl_host")) return 0;
  for (const ElfW(Phdr)* part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
    if (part->p_type != PT_LOAD || !(part->p_flags & PF_X)) continue;
    library_begin = object->dlpi_addr + part->p_vaddr;
    library_end = library_begin + part->p_memsz;
  }
  return 1;
}

int main(int argc, char** argv) {
  static const char* const modes[] = {"allocations", "runtime", "system", "disturbed"};
  dl_iterate_phdr(find_library, NULL);
  if (argc == 2 && strcmp(argv[1], "alone") == 0) {
    init_all_alone();
    return 0;
  }
  enum sort sort = 0;
  while (argc == 3 && sort <= SORTS && strcmp(argv[1], modes[sort]) != 0) sort++;
  int links[2];
  if (argc != 3 || sort > SORTS || socketpair(AF_UNIX, SOCK_SEQPACKET, 0, links) != 0) return 2;
  const int victim = argv[2][0] == '1';
  setvbuf(stdout, NULL, _IOLBF, 0);
  rank = fork() == 0;
  link_to_peer = links[rank];
  close(links[1 - rank]);

  hipStream_t stream;
  require(hipSetDevice(rank) == hipSuccess && hipStreamCreate(&stream) == hipSuccess, "no stream", "");
  run_cycle(sort, 0, victim, stream); /* What the library keeps for good, it takes now. */
  disturbs = sort == SORTS && rank == victim;
  for (cycle = 1; run_cycle(sort, cycle, victim, stream) || (sort == SORTS && cycle < DISTURBED_CYCLES);) cycle++;
  require(!disturbs || disturbances > 0, "no call was disturbed", "");
  int status = 0;
  return rank == 0 && (wait(&status) < 0 || status != 0);
}

#endif
