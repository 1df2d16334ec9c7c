// A barrier times out, names the rank that is absent, and succeeds once that rank comes. The ranks are processes.
//
//   $ timeout
//   rank 0: LSA barrier 0 timed out in round 1, waiting for rank 1
//   rank 0: passed round 1 on the next try
#include <sys/wait.h>
#include <unistd.h>

#include "common.hpp"

__global__ void meet(ncclDevComm comm, ccl::nanoseconds budget, ncclResult_t* result) {
  const ncclCoopCta block;
  ncclLsaBarrierSession<ncclCoopCta> barrier{block, comm, ncclTeamTagLsa{}, blockIdx.x};
  // Every thread gets the same result. After a timeout the round stays open, and the next sync takes it up again.
  const ncclResult_t outcome = barrier.sync(block, cuda::memory_order_acq_rel, budget);
  if (threadIdx.x == 0) *result = outcome;
}

ncclResult_t try_to_meet(const Rank& self, ccl::nanoseconds budget) {
  ncclResult_t* on_device = nullptr;
  ncclResult_t result = ncclInternalError;
  check(hipMalloc(&on_device, sizeof result));
  meet<<<1, 256, 0, self.stream>>>(self.dev_comm, budget, on_device);
  check(hipGetLastError());
  self.copy(&result, on_device, sizeof result);
  check(hipFree(on_device));
  return result;
}

bool run_punctual_rank(int to_peer) {
  ncclUniqueId id;
  check(ncclGetUniqueId(&id));
  if (write(to_peer, &id, sizeof id) != sizeof id) return false;
  const Rank self(id, 0, 2, lsa_barriers(1));

  if (try_to_meet(self, ccl::milliseconds(100)) != ncclTimeout) return false;
  cclFailure_t failure;
  char text[128];
  check(cclDevCommLastFailure(self.comm, &self.dev_comm, &failure));
  std::printf("rank 0: %s\n", cclFailureDescribe(&failure, text, sizeof text));

  if (write(to_peer, "!", 1) != 1 || try_to_meet(self, ccl::seconds(30)) != ncclSuccess) return false;
  std::printf("rank 0: passed round %u on the next try\n", failure.round);
  return failure.nMissing == 1 && failure.missing[0] == 1;
}

bool run_late_rank(int from_peer) {
  ncclUniqueId id;
  if (read(from_peer, &id, sizeof id) != sizeof id) return false;
  const Rank self(id, 1, 2, lsa_barriers(1));
  char nudge = 0;  // This rank stays away until rank 0 has given up once.
  return read(from_peer, &nudge, 1) == 1 && try_to_meet(self, ccl::seconds(30)) == ncclSuccess;
}

int main() {
  int channel[2];
  const pid_t child = pipe(channel) == 0 ? fork() : -1;  // Before any use of the GPU.
  if (child < 0) return 1;
  close(channel[child == 0 ? 1 : 0]);
  if (child == 0) return run_late_rank(channel[0]) ? 0 : 1;

  const bool right = run_punctual_rank(channel[1]);
  close(channel[1]);
  int status = 1;
  waitpid(child, &status, 0);
  return right && status == 0 ? 0 : 1;
}
