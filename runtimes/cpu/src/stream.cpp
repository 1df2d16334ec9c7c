#include "stream.hpp"

#include <algorithm>

#include "allocation.hpp"
#include "handle_table.hpp"
#include "settings.hpp"

namespace ccl::cpu {
namespace {

constexpr int kLeastPriority = 1;
constexpr int kGreatestPriority = -1;

struct Registry {
  std::mutex mutex;
  std::map<hipStream_t, Stream> streams;
  hipStream_t null_streams[kMaxDevices] = {};

  hipStream_t create(Device& device, Stream::Kind kind) {
    return streams.try_emplace(fresh_handle<hipStream_t>(), device, kind).first->first;
  }
};

void destroy(Stream& stream) {
  // Nobody else could end a capture that began here.
  if (stream.point.capturing() && stream.point.lane == 0) stream.point.capture->status = hipStreamCaptureStatusNone;
  stream.point = {};
  stream.destroyed = true;
}

struct Backlog {
  const Device& device;
  Markers markers;
};

Backlog backlog_of(hipStream_t handle) {
  check_capture_mode();
  Streams streams;
  Stream& stream = streams.at(handle);
  forbid_capture(stream);
  return {stream.device, streams.pending(stream)};
}

}  // namespace

Streams::Streams() : lock_(immortal<Registry>().mutex) {}

std::map<hipStream_t, Stream>& Streams::all() { return immortal<Registry>().streams; }

Stream& Streams::at(hipStream_t handle) {
  if (handle == nullptr) {
    auto& registry = immortal<Registry>();
    hipStream_t& null_stream = registry.null_streams[current_device().ordinal];
    if (null_stream == nullptr) null_stream = registry.create(current_device(), Stream::Kind::kNull);
    handle = null_stream;
  }
  const auto entry = all().find(handle);
  require(entry != all().end() && !entry->second.destroyed, hipErrorInvalidHandle);
  return entry->second;
}

void Streams::add_implicit_order(const Stream& stream, Markers& markers) {
  if (stream.kind == Stream::Kind::kNonBlocking) return;
  const auto partner = stream.kind == Stream::Kind::kNull ? Stream::Kind::kBlocking : Stream::Kind::kNull;
  for (auto& [handle, other] : all()) {
    if (&other.device != &stream.device || other.kind != partner) continue;
    if (other.point.capturing()) other.point.capture->spoil(hipErrorStreamCaptureImplicit);
    markers.push_back(other.queue.tail());
  }
}

Marker Streams::submit(Stream& stream, Work work, Markers prerequisites) {
  stream.device.touch().require_healthy();
  if (stream.point.capturing()) {
    stream.point.append(std::move(work));
    return {};
  }
  add_implicit_order(stream, prerequisites);
  return stream.queue.push(std::move(prerequisites), std::move(work));
}

Markers Streams::pending(Stream& stream) {
  Markers markers{stream.queue.tail()};
  if (stream.kind == Stream::Kind::kNull) add_implicit_order(stream, markers);
  return markers;
}

void Streams::reap() {
  for (auto entry = all().begin(); entry != all().end();) {
    const Stream& stream = entry->second;
    entry = stream.destroyed && stream.queue.tail().reached() ? all().erase(entry) : std::next(entry);
  }
}

void drain(const Device& device) {
  Markers tails;
  {
    Streams streams;
    for (const auto& [handle, stream] : streams.all()) {
      if (&stream.device == &device) tails.push_back(stream.queue.tail());
    }
  }
  wait_for(tails);
  Streams().reap();
}

void synchronize(hipStream_t stream) {
  const Backlog backlog = backlog_of(stream);
  wait_for(backlog.markers);
  backlog.device.require_healthy();
}

bool is_idle(hipStream_t stream) {
  const Backlog backlog = backlog_of(stream);
  const bool idle = std::all_of(backlog.markers.begin(), backlog.markers.end(), std::mem_fn(&Marker::reached));
  backlog.device.require_healthy();
  return idle;
}

}  // namespace ccl::cpu

using namespace ccl::cpu;

hipError_t hipDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least != nullptr) *least = kLeastPriority;
  if (greatest != nullptr) *greatest = kGreatestPriority;
  return hipSuccess;
}

hipError_t hipStreamCreate(hipStream_t* stream) { return hipStreamCreateWithFlags(stream, hipStreamDefault); }

// A priority is a hint, and every stream has a thread of its own already.
hipError_t hipStreamCreateWithPriority(hipStream_t* stream, unsigned flags, int /*priority*/) {
  return hipStreamCreateWithFlags(stream, flags);
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
  return api([&] {
    require(stream != nullptr && flags <= hipStreamNonBlocking);
    const auto kind = flags == hipStreamNonBlocking ? Stream::Kind::kNonBlocking : Stream::Kind::kBlocking;
    const Streams lock;
    *stream = immortal<Registry>().create(current_device().touch(), kind);
  });
}

hipError_t hipStreamDestroy(hipStream_t stream) {
  return api([&] {
    require(stream != nullptr, hipErrorInvalidHandle);
    Streams streams;
    destroy(streams.at(stream));
    streams.reap();
  });
}

hipError_t hipStreamGetFlags(hipStream_t stream, unsigned* flags) {
  return api([&] {
    require(flags != nullptr);
    *flags = Streams().at(stream).kind == Stream::Kind::kNonBlocking ? hipStreamNonBlocking : hipStreamDefault;
  });
}

hipError_t hipStreamQuery(hipStream_t stream) {
  return query_api([&] { return is_idle(stream); });
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  return api([&] { synchronize(stream); });
}

hipError_t hipLaunchHostFunc(hipStream_t stream, hipHostFn_t function, void* data) {
  return api([&] {
    require(function != nullptr);
    Streams streams;
    streams.submit(streams.at(stream), [function, data] { function(data); });
  });
}

hipError_t hipDeviceSynchronize() {
  return api([&] {
    const Device& device = current_device();
    {
      Streams streams;
      for (auto& [handle, stream] : streams.all()) {
        if (&stream.device == &device) forbid_capture(stream);
      }
    }
    drain(device);
    device.require_healthy();
  });
}

hipError_t hipDeviceReset() {
  return api([&] {
    Device& device = current_device();
    {
      Streams streams;
      for (auto& [handle, stream] : streams.all()) {
        if (&stream.device == &device && stream.kind != Stream::Kind::kNull) destroy(stream);
      }
    }
    drain(device);
    Allocations().free_all(device);
    device.enabled_peers = 0;
    device.failed = false;
  });
}
