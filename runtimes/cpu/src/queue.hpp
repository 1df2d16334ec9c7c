// In-order execution on a thread of its own: the engine of streams, and of a graph's branches.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

namespace ccl::cpu {

using Work = std::function<void()>;
struct QueueState;

/// A point in a queue's work, which may outlive the queue. The default one has always been reached.
class Marker {
 public:
  Marker() = default;
  bool reached() const;
  void wait() const;

 private:
  friend class Queue;
  std::shared_ptr<QueueState> state_;
  uint64_t count_ = 0;
};

using Markers = std::vector<Marker>;

void wait_for(const Markers& markers);

/// Each queue has its own lock, so that TSan sees no order between the work of unrelated queues.
class Queue {
 public:
  Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  /// Waits for all the work.
  ~Queue();

  /// Runs `work` after the earlier work and after `prerequisites`. The first push starts the thread.
  Marker push(Markers prerequisites, Work work);

  /// The end of the work pushed so far.
  Marker tail() const;

 private:
  std::shared_ptr<QueueState> state_;
  std::thread thread_;
};

}  // namespace ccl::cpu
