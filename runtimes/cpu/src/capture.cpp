#include "capture.hpp"

#include <algorithm>
#include <utility>

#include "error.hpp"
#include "stream.hpp"

namespace ccl::cpu {
namespace {

thread_local hipStreamCaptureMode thread_mode = hipStreamCaptureModeGlobal;

bool is_mode(hipStreamCaptureMode mode) { return static_cast<unsigned>(mode) <= hipStreamCaptureModeRelaxed; }

bool protects_against_caller(const Capture& capture) {
  if (capture.owner == std::this_thread::get_id()) return capture.mode != hipStreamCaptureModeRelaxed;
  return capture.mode == hipStreamCaptureModeGlobal && thread_mode == hipStreamCaptureModeGlobal;
}

}  // namespace

void Capture::spoil(hipError_t code) {
  status = hipStreamCaptureStatusInvalidated;
  throw Failure{code};
}

void CapturePoint::append(Work work) {
  require(capture->status == hipStreamCaptureStatusActive, hipErrorStreamCaptureInvalidated);
  capture->graph.nodes.push_back({lane, after, std::move(work)});
  after.resize(capture->graph.lanes);
  ++after[lane];
}

void CapturePoint::wait_for(const CapturePoint& event) {
  if (!capturing()) *this = {event.capture, event.capture->graph.lanes++, {}};
  if (capture != event.capture) capture->spoil(hipErrorStreamCaptureMerge);
  after.resize(capture->graph.lanes);
  for (size_t i = 0; i < event.after.size(); ++i) after[i] = std::max(after[i], event.after[i]);
}

void forbid_capture(Stream& stream) {
  if (stream.point.capturing()) stream.point.capture->spoil(hipErrorStreamCaptureUnsupported);
}

void check_capture_mode() {
  if (thread_mode == hipStreamCaptureModeRelaxed) return;
  Streams streams;
  for (auto& [handle, stream] : streams.all()) {
    if (stream.point.capturing() && protects_against_caller(*stream.point.capture)) forbid_capture(stream);
  }
}

}  // namespace ccl::cpu

using namespace ccl::cpu;

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
  return api([&] {
    require(is_mode(mode));
    require(stream != nullptr, hipErrorStreamCaptureUnsupported);
    Streams streams;
    CapturePoint& point = streams.at(stream).point;
    require(!point.capturing(), hipErrorIllegalState);
    point = {std::make_shared<Capture>(), 0, {}};
    point.capture->mode = mode;
    static unsigned long long last_id = 0;  // Under the lock of Streams.
    point.capture->id = ++last_id;
  });
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) {
  return api([&] {
    require(graph != nullptr);
    *graph = nullptr;
    Graph captured;  // Outlives the lock: destroying a kernel's arguments runs the user's code.
    Streams streams;
    CapturePoint& point = streams.at(stream).point;
    require(point.capturing(), hipErrorIllegalState);
    require(point.lane == 0, hipErrorStreamCaptureUnmatched);
    Capture& capture = *point.capture;
    require(capture.mode == hipStreamCaptureModeRelaxed || capture.owner == std::this_thread::get_id(),
            hipErrorStreamCaptureWrongThread);

    captured = std::move(capture.graph);
    const hipStreamCaptureStatus status = std::exchange(capture.status, hipStreamCaptureStatusNone);
    require(status == hipStreamCaptureStatusActive, hipErrorStreamCaptureInvalidated);
    size_t joined = 0;
    for (const size_t nodes : point.after) joined += nodes;
    require(joined == captured.nodes.size(), hipErrorStreamCaptureUnjoined);
    *graph = publish(std::move(captured));
  });
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
  return hipStreamGetCaptureInfo(stream, status, nullptr);
}

hipError_t hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status, unsigned long long* id) {
  return api([&] {
    require(status != nullptr);
    Streams streams;
    const CapturePoint& point = streams.at(stream).point;
    *status = point.capture ? point.capture->status : hipStreamCaptureStatusNone;
    if (id != nullptr && point.capturing()) *id = point.capture->id;
  });
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  return api([&] {
    require(mode != nullptr && is_mode(*mode));
    std::swap(*mode, thread_mode);
  });
}
