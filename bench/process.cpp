#include "process.hpp"

#include <sys/resource.h>

#include <ctime>
#include <filesystem>
#include <fstream>
#include <stdexcept>

namespace bench {

std::vector<double> cpu_times(const std::string& thread_name) {
  std::vector<double> times;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream file(task.path() / "comm");
    std::string name;
    if (!std::getline(file, name) || name != thread_name) continue;
    // The clock that pthread_getcpuclockid would give, made from the thread's id.
    const auto clock = static_cast<clockid_t>(~std::stoul(task.path().filename()) << 3 | 6);
    timespec time{};
    if (clock_gettime(clock, &time) != 0) throw std::runtime_error("cannot read the CPU time of " + thread_name);
    times.push_back(1e6 * static_cast<double>(time.tv_sec) + 1e-3 * static_cast<double>(time.tv_nsec));
  }
  return times;
}

int open_sockets() {
  int sockets = 0;
  for (const auto& descriptor : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed_meanwhile;
    sockets += std::filesystem::is_socket(descriptor.path(), closed_meanwhile) ? 1 : 0;
  }
  return sockets;
}

double resident_mebibytes() {
  std::ifstream file("/proc/self/smaps_rollup");
  double kibibytes = 0;
  for (std::string word; file >> word;) {
    if (word == "Pss:" && file >> kibibytes) return kibibytes / 1024;
  }
  throw std::runtime_error("cannot read Pss from /proc/self/smaps_rollup");
}

void allow_many_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace bench
