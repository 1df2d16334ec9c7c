// Inputs whose results are the same in any order of reduction, and the check of those results on the device.
#pragma once

#include "collective_call.hpp"

namespace bench {

struct pattern {
  unsigned seed;
  /// In place, a reduction's result is the next call's input. Steady inputs give one result after any number of calls.
  bool steady;
};

/// Enqueues the writing of a rank's input, and of a value that no reduction gives over the rest of its output.
void prepare(const call& made, pattern data, int rank, operands buffers, hipStream_t stream);

/// Enqueues a kernel that adds the wrong elements of a rank's output to `*wrong`.
void count_wrong(const call& made, pattern data, int rank, operands buffers, unsigned* wrong, hipStream_t stream);

}  // namespace bench
