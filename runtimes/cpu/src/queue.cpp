#include "queue.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>

namespace ccl::cpu {

struct QueueState {
  struct Task {
    Markers prerequisites;
    Work work;
  };

  std::mutex mutex;
  std::condition_variable has_work;
  std::condition_variable has_finished;
  std::deque<Task> tasks;
  uint64_t pushed = 0;
  uint64_t finished = 0;
  bool closing = false;

  void serve() {
    std::unique_lock lock(mutex);
    for (;;) {
      has_work.wait(lock, [&] { return closing || !tasks.empty(); });
      if (tasks.empty()) return;
      {
        const Task task = std::move(tasks.front());
        tasks.pop_front();
        lock.unlock();
        wait_for(task.prerequisites);
        task.work();
      }
      lock.lock();
      ++finished;
      has_finished.notify_all();
    }
  }
};

bool Marker::reached() const {
  if (count_ == 0) return true;
  const std::lock_guard lock(state_->mutex);
  return state_->finished >= count_;
}

void Marker::wait() const {
  if (count_ == 0) return;
  std::unique_lock lock(state_->mutex);
  state_->has_finished.wait(lock, [&] { return state_->finished >= count_; });
}

void wait_for(const Markers& markers) {
  for (const Marker& marker : markers) marker.wait();
}

Queue::Queue() : state_(std::make_shared<QueueState>()) {}

Queue::~Queue() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(state_->mutex);
    state_->closing = true;
  }
  state_->has_work.notify_one();
  thread_.join();
}

Marker Queue::push(Markers prerequisites, Work work) {
  Marker marker;
  marker.state_ = state_;
  {
    const std::lock_guard lock(state_->mutex);
    if (!thread_.joinable()) thread_ = std::thread(&QueueState::serve, state_.get());
    state_->tasks.push_back({std::move(prerequisites), std::move(work)});
    marker.count_ = ++state_->pushed;
  }
  state_->has_work.notify_one();
  return marker;
}

Marker Queue::tail() const {
  Marker marker;
  marker.state_ = state_;
  const std::lock_guard lock(state_->mutex);
  marker.count_ = state_->pushed;
  return marker;
}

}  // namespace ccl::cpu
