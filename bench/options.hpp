// The command line that all benchmarks share.
#pragma once

#include <functional>
#include <string>

namespace bench {

struct options {
  bool quick = false;
  int samples = 9;
  std::string filter;
  std::string json;

  [[nodiscard]] bool wants(const std::string& cell) const { return cell.find(filter) != std::string::npos; }
};

/// The whole of a benchmark's main(). Returns the exit code: 2 for a bad command line, 1 if `benchmark` throws.
int run(int argc, char** argv, const char* summary, const std::function<void(const options&)>& benchmark);

}  // namespace bench
