// The command line of bench/collectives: nccl-tests' flags, and lists where a start for each value would cost too much.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "collective_call.hpp"

namespace bench {

struct buffer_kind {
  const char* name;
  bool windows;
};

struct collective_options {
  std::vector<collective> collectives = {kCollectives[0]};
  std::vector<element_type> types;
  std::vector<reduction> ops = {kOps[0]};
  std::vector<buffer_kind> buffers;
  std::vector<size_t> sizes;
  bool per_block = false, out_of_place_only = false;
  int ranks = 2, root = 0;
  /// 0 leaves the number to the size.
  int calls = 0;
  int warm_ups = 1, checks = 1, replays = 1, samples = 5;
  int patience_seconds = 0;
  std::string json;
};

/// Throws invalid_argument. For --help it prints that, and gives nothing.
std::optional<collective_options> parse_collective_options(int argc, char** argv);

}  // namespace bench
