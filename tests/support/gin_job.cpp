#include "support/gin_job.hpp"

#include <chrono>
#include <cstdlib>
#include <thread>

namespace test {

namespace {
constexpr size_t kWordsBytes = kWords * sizeof(uint64_t);
}

std::ostream& operator<<(std::ostream& out, layout shape) {
  out << shape.ranks << " ranks";
  return shape.team_size == 0 ? out : out << " with NCCL_LSA_TEAM_SIZE=" << shape.team_size;
}

void for_each_layout(std::initializer_list<layout> shapes, const std::function<void(layout)>& body) {
  for (const layout shape : shapes) {
    INFO(shape);
    if (CCL_TEST_UCX || !shape.uses_proxy()) {
      body(shape);
    } else {
      note_skip("the proxy needs UCX, which this build lacks: install libucx-dev");
    }
  }
}

ncclDevCommRequirements gin_requirements() {
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
  requirements.ginSignalCount = kSignals;
  requirements.ginCounterCount = kCounters;
  requirements.barrierCount = kBarriers;
  requirements.lsaBarrierCount = kBarriers;
  requirements.railGinBarrierCount = kBarriers;
  requirements.worldGinBarrierCount = kBarriers;
  return requirements;
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

team_setting::team_setting(int team_size) {
  unsetenv("NCCL_LSA_TEAM_SIZE");
  if (team_size != 0) setenv("NCCL_LSA_TEAM_SIZE", std::to_string(team_size).c_str(), 1);
}

team_setting::~team_setting() { unsetenv("NCCL_LSA_TEAM_SIZE"); }

gin_job::gin_job(layout shape, size_t window_bytes)
    : team_setting(shape.team_size),
      job(shape.ranks),
      source(make_window(window_bytes, kPoison)),
      target(make_window(window_bytes, kPoison)),
      words(register_window(make_window(kWordsBytes).memory, kWordsBytes, NCCL_WIN_STRICT_ORDERING)),
      window_bytes_(window_bytes),
      failed_lines_(make_shared<int>(shape.ranks)) {
  renew();
}

void gin_job::renew(const ncclDevCommRequirements& requirements) {
  renew_each(std::vector<ncclDevCommRequirements>(size(), requirements));
}

void gin_job::renew(const std::function<ncclDevResourceRequirements*(int)>& list_of) {
  std::vector<ncclDevCommRequirements> requirements(size(), gin_requirements());
  for (int rank = 0; rank < size(); ++rank) requirements[rank].resourceRequirementsList = list_of(rank);
  renew_each(requirements);
}

void gin_job::renew_each(const std::vector<ncclDevCommRequirements>& requirements) {
  for (size_t rank = 0; rank < dev_comms.size(); ++rank) {
    REQUIRE_OK(ncclDevCommDestroy(comm(static_cast<int>(rank)), &dev_comms[rank]));
  }
  dev_comms.resize(size());
  ncclGroupStart();
  for (int rank = 0; rank < size(); ++rank) ncclDevCommCreate(comm(rank), &requirements[rank], &dev_comms[rank]);
  REQUIRE_OK(ncclGroupEnd());
  for (int rank = 0; rank < size(); ++rank) {
    select(rank);
    REQUIRE_OK(hipMemsetAsync(target.memory[rank], kPoison, window_bytes_, stream(rank)));
    REQUIRE_OK(hipMemsetAsync(words.memory[rank], 0, kWordsBytes, stream(rank)));
  }
  sync();
}

window gin_job::register_window(const std::vector<char*>& memory, size_t bytes, int flags) const {
  window made{std::vector<ncclWindow_t>(size()), memory};
  ncclGroupStart();
  for (int rank = 0; rank < size(); ++rank) {
    ncclCommWindowRegister(comm(rank), memory[rank], bytes, &made.handles[rank], flags);
  }
  REQUIRE_OK(ncclGroupEnd());
  return made;
}

gin_rank gin_job::view(int rank) const {
  return {dev_comms[rank], source.handles[rank], target.handles[rank], words.handles[rank], failed_lines_ + rank};
}

void gin_job::finish() const {
  sync();
  for (int rank = 0; rank < size(); ++rank) {
    INFO("rank " << rank);
    const int line_of_a_failed_check = failed_lines_[rank];
    REQUIRE(line_of_a_failed_check == 0);
  }
}

cclFailure_t gin_job::last_failure(int rank) const {
  cclFailure_t record;
  REQUIRE_OK(cclDevCommLastFailure(comm(rank), &dev_comms[rank], &record));
  return record;
}

ncclResult_t gin_job::async_error(int rank) const {
  ncclResult_t error = ncclInternalError;
  REQUIRE_OK(ncclCommGetAsyncError(comm(rank), &error));
  return error;
}

}  // namespace test
