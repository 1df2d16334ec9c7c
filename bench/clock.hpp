// The ways in which benchmarks take a time. All give microseconds.
#pragma once

#include <functional>

#include "ranks.hpp"
#include "report.hpp"

namespace bench {

/// By the host's clock.
double microseconds(const std::function<void()>& run);

/// Calls `launch` for each rank, waits for all, and gives the time of the last rank's launch. Its peers are waiting by
/// then, so their launches are not counted.
double time_last_rank(const ranks& job, const std::function<void(const rank&)>& launch);

/// What `enqueue` issues on each rank's stream, as graphs that have run once.
class graphs {
 public:
  graphs(const ranks& job, const std::function<void(const rank&)>& enqueue);
  ~graphs();
  graphs(const graphs&) = delete;
  graphs& operator=(const graphs&) = delete;

  /// Launches them with time_last_rank.
  double replay() const;

 private:
  const ranks& job_;
  std::vector<hipGraphExec_t> graphs_;
};

/// One hipMemcpyAsync on one device, in runs of `calls`, for `traffic` bytes read plus written.
timing time_memcpy(size_t traffic, int calls, int samples);

/// How many rounds, at least `least`, make a launch last about `target`. `time` gives the time of a round.
int rounds_lasting(double target, int least, const std::function<double(int rounds)>& time);

}  // namespace bench
