// The time of one collective call: in a graph, eagerly, and on the host.
#pragma once

#include <vector>

#include "collective_options.hpp"
#include "ranks.hpp"
#include "report.hpp"

namespace bench {

/// Microseconds a call.
struct measurement {
  /// In a graph, unless the options ask for none.
  timing time;
  /// Of eager calls: until the stream has passed them, and until they return.
  timing eager, host;
  /// Elements, over all ranks and runs.
  size_t wrong;
};

/// `memory` has two buffers for each rank, of `made.bytes()` or more.
measurement measure(const ranks& job, const std::vector<operands>& memory, const call& made,
                    const collective_options& chosen);

}  // namespace bench
