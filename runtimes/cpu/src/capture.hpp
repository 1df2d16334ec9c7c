// Stream capture, and the calls that it forbids.
#pragma once

#include <memory>
#include <thread>

#include "graph.hpp"

namespace ccl::cpu {

struct Stream;

struct Capture {
  Graph graph;
  unsigned long long id = 0;
  hipStreamCaptureMode mode = hipStreamCaptureModeGlobal;
  std::thread::id owner = std::this_thread::get_id();
  hipStreamCaptureStatus status = hipStreamCaptureStatusActive;  ///< None once it has ended.

  /// Invalidates the capture and throws `code`.
  [[noreturn]] void spoil(hipError_t code);
};

/// Where a stream stands in a capture, or stood when an event was recorded. Under the lock of Streams.
struct CapturePoint {
  std::shared_ptr<Capture> capture;
  size_t lane = 0;
  Graph::Frontier after;

  bool capturing() const { return capture && capture->status != hipStreamCaptureStatusNone; }

  /// Adds a node here, and moves past it.
  void append(Work work);

  /// Moves past `event`, joining its capture if this is in none.
  void wait_for(const CapturePoint& event);
};

/// For what cannot be captured: if the stream is capturing, invalidates the capture and throws.
void forbid_capture(Stream& stream);

/// For calls that allocate, free or wait: invalidates, and throws for, the captures that their modes and the thread's
/// mode protect from such calls. Takes the lock of Streams.
void check_capture_mode();

}  // namespace ccl::cpu
