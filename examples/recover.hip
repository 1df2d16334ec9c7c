// A job that outlives one of its ranks. The survivors learn of the death, abort, and make a new communicator in the
// same processes. Who takes part is not ccl's to decide: here a launcher does that, as a cluster's scheduler would.
//
//   $ recover
//   the communicator is stopped: rank 1 is lost: its process ended, or its connection broke, before ncclCommDestroy
//   2 of 3 workers took all 10 steps, and every sum was exact
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "common.hpp"

constexpr int kWorkers = 3, kSteps = 10, kDoomed = 1, kFatalStep = 5;
constexpr size_t kCount = 1000;

struct Order {
  ncclUniqueId id;
  int rank, ranks, first_step;
};

struct Report {
  /// The first step that this worker has not finished.
  int next_step;
  bool is_exact;
  char error[256];
};

/// A result counts only if the communicator is free of errors once the stream has passed the call.
ncclResult_t sum(ncclComm_t comm, hipStream_t stream, float* data, std::vector<float>& values) {
  check(hipMemcpyAsync(data, values.data(), kCount * sizeof(float), hipMemcpyDefault, stream));
  ncclResult_t result = ncclAllReduce(data, data, kCount, ncclFloat, ncclSum, comm, stream);
  check(hipStreamSynchronize(stream));  // A stop ends the kernel.
  if (result == ncclSuccess) check(ncclCommGetAsyncError(comm, &result));
  check(hipMemcpyAsync(values.data(), data, kCount * sizeof(float), hipMemcpyDefault, stream));
  check(hipStreamSynchronize(stream));
  return result;
}

Report take_steps(const Order& order, int worker, hipStream_t stream, float* data) {
  Report report = {order.first_step, true, ""};
  ncclComm_t comm = nullptr;
  ncclResult_t result = ncclCommInitRank(&comm, order.ranks, order.id, order.rank);
  while (result == ncclSuccess && report.next_step < kSteps) {
    if (worker == kDoomed && report.next_step == kFatalStep) std::raise(SIGKILL);
    std::vector<float> values(kCount, static_cast<float>(report.next_step));
    result = sum(comm, stream, data, values);
    if (result != ncclSuccess) break;
    report.is_exact &= values == std::vector<float>(kCount, static_cast<float>(report.next_step * order.ranks));
    ++report.next_step;
  }
  if (result != ncclSuccess) std::snprintf(report.error, sizeof report.error, "%s", ncclGetLastError(comm));
  // Unlike a destroy, an abort also ends the waits of any rank that has not noticed the failure.
  if (comm != nullptr) check(result == ncclSuccess ? ncclCommDestroy(comm) : ncclCommAbort(comm));
  return report;
}

/// The stream and the memory serve every communicator in turn.
void work(int worker, int launcher) {
  int devices = 0;
  hipStream_t stream = nullptr;
  float* data = nullptr;
  check(hipGetDeviceCount(&devices));
  check(hipSetDevice(worker % devices));
  check(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  check(hipMalloc(&data, kCount * sizeof(float)));
  for (Order order; recv(launcher, &order, sizeof order, 0) == sizeof order;) {
    const Report report = take_steps(order, worker, stream, data);
    send(launcher, &report, sizeof report, MSG_NOSIGNAL);
  }
  check(hipFree(data));
  check(hipStreamDestroy(stream));
}

int main() {
  std::vector<int> workers;
  for (int worker = 0; worker < kWorkers; ++worker) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0) return 1;
    workers.push_back(ends[0]);
    if (fork() == 0) {
      for (const int end : workers) close(end);
      work(worker, ends[1]);
      return 0;
    }
    close(ends[1]);
  }

  // Workers may stop a step apart, so all go on from the earliest.
  Report earliest = {0, true, ""};
  bool is_exact = true;
  for (int attempt = 0; attempt < kWorkers && earliest.next_step < kSteps; ++attempt) {
    Order order = {{}, 0, static_cast<int>(workers.size()), earliest.next_step};
    check(ncclGetUniqueId(&order.id));
    for (; order.rank < order.ranks; ++order.rank) send(workers[order.rank], &order, sizeof order, MSG_NOSIGNAL);

    earliest = {kSteps, true, ""};
    std::vector<int> survivors;
    for (const int worker : workers) {
      Report report;
      if (recv(worker, &report, sizeof report, 0) != sizeof report) continue;
      survivors.push_back(worker);
      is_exact &= report.is_exact;
      if (report.next_step < earliest.next_step) earliest = report;
    }
    if (earliest.next_step < kSteps) std::printf("%s\n", earliest.error);
    workers = survivors;
  }

  for (const int worker : workers) close(worker);
  while (wait(nullptr) > 0) continue;
  if (workers.empty() || earliest.next_step < kSteps || !is_exact) return 1;
  std::printf("%zu of %d workers took all %d steps, and every sum was exact\n", workers.size(), kWorkers, kSteps);
  return 0;
}
