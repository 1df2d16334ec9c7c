// Streams, and the order between a device's null stream and its blocking streams.
#pragma once

#include <map>
#include <mutex>

#include "capture.hpp"
#include "device.hpp"
#include "queue.hpp"

namespace ccl::cpu {

struct Stream {
  enum class Kind { kNull, kBlocking, kNonBlocking };

  Stream(Device& owner, Kind how) : device(owner), kind(how) {}

  Device& device;
  const Kind kind;
  bool destroyed = false;  ///< It stays until its work is done.
  CapturePoint point;
  Queue queue;
};

/// Holds the one lock over all streams, events and captures. Only host calls take it, and none waits while it does.
class Streams {
 public:
  Streams();

  std::map<hipStream_t, Stream>& all();

  /// Null is the null stream of the current device. Throws hipErrorInvalidHandle.
  Stream& at(hipStream_t handle);

  /// Queues `work`, or captures it.
  Marker submit(Stream& stream, Work work, Markers prerequisites = {});

  /// What new work on `stream` would have to wait for.
  Markers pending(Stream& stream);

  /// Ends the threads of destroyed streams that have run dry.
  void reap();

 private:
  void add_implicit_order(const Stream& stream, Markers& markers);

  std::lock_guard<std::mutex> lock_;
};

/// Waits for the work queued so far on every stream of `device`. Captures are left alone.
void drain(const Device& device);

/// hipStreamSynchronize and hipStreamQuery, for use inside the runtime.
void synchronize(hipStream_t stream);
bool is_idle(hipStream_t stream);

}  // namespace ccl::cpu
