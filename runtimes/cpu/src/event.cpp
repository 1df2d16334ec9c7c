// Events: markers in a stream, or points in a capture.
#include <chrono>

#include "handle_table.hpp"
#include "stream.hpp"

using namespace ccl::cpu;

namespace {

using Clock = std::chrono::steady_clock;

/// The latest hipEventRecord of an event.
struct Record {
  const Device* device = nullptr;  ///< Null if there was none.
  Marker marker;
  std::shared_ptr<Clock::time_point> time;  ///< Only with timing; valid once the marker is reached.
  CapturePoint point;
};

struct Event {
  const Device& device;
  bool timed;
  Record record;  ///< Under the lock of Streams.
};

auto& events() { return immortal<HandleTable<hipEvent_t, Event>>(); }

/// The record, for the host to look at or wait for.
Record observe(hipEvent_t event) {
  const Streams lock;
  Record record = events().at(event)->record;
  if (record.point.capturing()) record.point.capture->spoil(hipErrorCapturedEvent);
  require(!record.point.capture, hipErrorCapturedEvent);
  return record;
}

bool has_happened(const Record& record) {
  const bool reached = record.marker.reached();
  if (record.device != nullptr) record.device->require_healthy();
  return reached;
}

}  // namespace

hipError_t hipEventCreate(hipEvent_t* event) { return hipEventCreateWithFlags(event, hipEventDefault); }

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) {
  return api([&] {
    require(event != nullptr && (flags & ~(hipEventBlockingSync | hipEventDisableTiming)) == 0);
    const bool timed = (flags & hipEventDisableTiming) == 0;
    *event = events().add(std::make_shared<Event>(Event{current_device().touch(), timed, {}}));
  });
}

hipError_t hipEventDestroy(hipEvent_t event) {
  return api([&] { events().remove(event); });
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return api([&] {
    const auto target = events().at(event);
    Streams streams;
    Stream& source = streams.at(stream);
    require(&source.device == &target->device, hipErrorInvalidHandle);
    Record record;
    record.device = &source.device;
    if (source.point.capturing()) {
      record.point = source.point;
    } else {
      if (target->timed) record.time = std::make_shared<Clock::time_point>();
      record.marker = streams.submit(source, [time = record.time] {
        if (time) *time = Clock::now();
      });
    }
    target->record = std::move(record);
  });
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
  return api([&] {
    require(flags == 0);
    const auto source = events().at(event);
    Streams streams;
    Stream& waiter = streams.at(stream);
    const Record& record = source->record;
    if (record.point.capture) {
      require(record.point.capturing(), hipErrorCapturedEvent);
      if (stream == nullptr) record.point.capture->spoil(hipErrorStreamCaptureImplicit);
      waiter.point.wait_for(record.point);
    } else if (record.device != nullptr) {
      if (waiter.point.capturing()) waiter.point.capture->spoil(hipErrorStreamCaptureIsolation);
      streams.submit(waiter, [] {}, {record.marker});
    }
  });
}

hipError_t hipEventQuery(hipEvent_t event) {
  return query_api([&] {
    const Record record = observe(event);
    check_capture_mode();
    return has_happened(record);
  });
}

hipError_t hipEventSynchronize(hipEvent_t event) {
  return api([&] {
    const Record record = observe(event);
    check_capture_mode();
    record.marker.wait();
    if (record.device != nullptr) record.device->require_healthy();
  });
}

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop) {
  return query_api([&] {
    require(milliseconds != nullptr);
    const Record first = observe(start);
    const Record last = observe(stop);
    require(first.time && last.time && first.device == last.device, hipErrorInvalidHandle);
    if (!has_happened(first) || !has_happened(last)) return false;
    *milliseconds = std::chrono::duration<float, std::milli>(*last.time - *first.time).count();
    return true;
  });
}
