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
  int most_ranks = 8;

  [[nodiscard]] bool wants(const std::string& cell) const { return cell.find(filter) != std::string::npos; }
};

/// Runs `body`, and gives main()'s exit code: 2 if it throws invalid_argument, for a bad command line; 1 for the rest.
int guard(const char* program, const std::function<void()>& body);

/// The whole of a main() that takes these options.
int run(int argc, char** argv, const char* summary, const std::function<void(const options&)>& benchmark);

}  // namespace bench
