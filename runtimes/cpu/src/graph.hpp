// Captured work, and its replay.
#pragma once

#include <hip/hip_runtime_api.h>

#include <cstddef>
#include <vector>

#include "queue.hpp"

namespace ccl::cpu {

/// Each stream that takes part in a capture is a lane; lane 0 is where it began.
struct Graph {
  /// A point in the graph: for each lane, how many of its nodes come before.
  using Frontier = std::vector<size_t>;

  struct Node {
    size_t lane;
    Frontier after;
    Work work;
  };

  size_t lanes = 1;
  std::vector<Node> nodes;
};

hipGraph_t publish(Graph graph);

}  // namespace ccl::cpu
