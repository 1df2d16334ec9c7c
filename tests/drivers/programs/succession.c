/*
 * One of three processes freezes, and rank 0, which hosts the hub, then leaves in good order:
 *   succession VICTIM freeze|kill
 * With `kill`, the victim is killed once rank 0 has gone. The third rank prints its async error.
 */
#include <nccl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 3, PATIENCE_SECONDS = 60 };

static struct {
  pthread_barrier_t all, parent_and_host;
  ncclUniqueId id;
} * shared;

static int run_rank(int rank, int victim) {
  alarm(PATIENCE_SECONDS);
  int devices;
  if (hipGetDeviceCount(&devices) != hipSuccess || hipSetDevice(rank % devices) != hipSuccess) return 1;
  if (rank == 0) ncclGetUniqueId(&shared->id);
  pthread_barrier_wait(&shared->all);
  ncclComm_t comm;
  ncclResult_t error = ncclCommInitRank(&comm, RANKS, shared->id, rank);
  pthread_barrier_wait(&shared->all);
  if (rank == victim) return raise(SIGSTOP);
  if (rank == 0) {
    pthread_barrier_wait(&shared->parent_and_host);
    return ncclCommDestroy(comm) != ncclSuccess;
  }
  while (error == ncclSuccess && ncclCommGetAsyncError(comm, &error) == ncclSuccess) usleep(1000);
  puts(ncclGetLastError(comm));
  return 0;
}

int main(int argc, char** argv) {
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (argc != 3 || shared == MAP_FAILED) return 2;
  const int victim = argv[1][0] == '1' ? 1 : 2;
  pthread_barrierattr_t between_processes;
  pthread_barrierattr_init(&between_processes);
  pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared->all, &between_processes, RANKS);
  pthread_barrier_init(&shared->parent_and_host, &between_processes, 2);
  pid_t ranks[RANKS];
  for (int rank = 0; rank < RANKS; rank++) {
    if ((ranks[rank] = fork()) <= 0) return ranks[rank] < 0 ? 2 : run_rank(rank, victim);
  }

  int host = 1, survivor = 1;
  waitpid(ranks[victim], NULL, WUNTRACED);
  pthread_barrier_wait(&shared->parent_and_host);
  waitpid(ranks[0], &host, 0);
  if (strcmp(argv[2], "kill") == 0) kill(ranks[victim], SIGKILL);
  waitpid(ranks[RANKS - victim], &survivor, 0);
  kill(ranks[victim], SIGKILL);
  return host != 0 || survivor != 0;
}
