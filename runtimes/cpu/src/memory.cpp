// Allocating and freeing, and questions about pointers.
#include <atomic>
#include <cstring>

#include "allocation.hpp"
#include "error.hpp"
#include "stream.hpp"

using namespace ccl::cpu;

namespace {

using Kind = Allocation::Kind;

std::atomic<bool> reaches_host_memory{false};

void allocate(void** pointer, size_t bytes, Kind kind, Device& device, unsigned flags) {
  require(pointer != nullptr);
  *pointer = nullptr;
  if (kind != Kind::kPool) check_capture_mode();
  device.touch().require_healthy();
  if (bytes == 0) return;
  const auto where = kind == Kind::kHost ? hipMemLocationTypeHost : hipMemLocationTypeDevice;
  const auto segment = Segment::create(bytes, {where, device.ordinal});
  Allocations().add({kind, segment->data(), segment, &device, flags});
  *pointer = segment->data();
}

/// Graphs here have no memory nodes, so stream-ordered allocation cannot be captured.
Device& uncaptured_device(hipStream_t handle) {
  Streams streams;
  Stream& stream = streams.at(handle);
  forbid_capture(stream);
  return stream.device;
}

}  // namespace

hipError_t hipMalloc(void** pointer, size_t bytes) {
  return hipExtMallocWithFlags(pointer, bytes, hipDeviceMallocDefault);
}

hipError_t hipExtMallocWithFlags(void** pointer, size_t bytes, unsigned flags) {
  return api([&] {
    require(flags == hipDeviceMallocDefault || flags == hipDeviceMallocFinegrained || flags == hipDeviceMallocUncached);
    allocate(pointer, bytes, Kind::kDevice, current_device(), flags);
  });
}

hipError_t hipMallocManaged(void** pointer, size_t bytes, unsigned flags) {
  return api([&] {
    require(bytes != 0 && (flags == hipMemAttachGlobal || flags == hipMemAttachHost));
    allocate(pointer, bytes, Kind::kManaged, current_device(), flags);
  });
}

hipError_t hipMallocAsync(void** pointer, size_t bytes, hipStream_t stream) {
  return api([&] { allocate(pointer, bytes, Kind::kPool, uncaptured_device(stream), 0); });
}

hipError_t hipHostMalloc(void** pointer, size_t bytes, unsigned flags) {
  return api([&] {
    require((flags & ~(hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent)) == 0);
    allocate(pointer, bytes, Kind::kHost, current_device(), flags);
  });
}

hipError_t hipHostAlloc(void** pointer, size_t bytes, unsigned flags) { return hipHostMalloc(pointer, bytes, flags); }

hipError_t hipFree(void* pointer) {
  return api([&] {
    if (pointer != nullptr) drain_and_free(pointer, {Kind::kDevice, Kind::kManaged, Kind::kPool});
  });
}

hipError_t hipHostFree(void* pointer) {
  return api([&] {
    if (pointer != nullptr) drain_and_free(pointer, {Kind::kHost});
  });
}

hipError_t hipFreeHost(void* pointer) { return hipHostFree(pointer); }

hipError_t hipFreeAsync(void* pointer, hipStream_t stream) {
  return api([&] {
    uncaptured_device(stream);
    if (pointer == nullptr) return;
    {
      Allocations allocations;
      const Kind kind = allocations.at(pointer).kind;
      require(kind == Kind::kPool || kind == Kind::kDevice);
    }
    // The memory goes with the task, when the stream has passed it.
    Work keep = [segment = Allocations().remove(pointer).segment] {};
    Streams streams;
    streams.submit(streams.at(stream), std::move(keep));
  });
}

hipError_t hipHostGetDevicePointer(void** device_pointer, void* host_pointer, unsigned flags) {
  return api([&] {
    Allocations allocations;
    const Allocation* allocation = allocations.find(host_pointer);
    require(device_pointer != nullptr && flags == 0 && allocation != nullptr && allocation->kind == Kind::kHost);
    *device_pointer = host_pointer;
  });
}

hipError_t hipMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  return api([&] {
    const size_t used = Segment::bytes_in_use(current_device().ordinal);
    if (free_bytes != nullptr) *free_bytes = total_memory() - used;
    if (total_bytes != nullptr) *total_bytes = total_memory();
  });
}

hipError_t hipMemGetAddressRange(hipDeviceptr_t* base, size_t* bytes, hipDeviceptr_t pointer) {
  return api([&] {
    require(base != nullptr && bytes != nullptr);  // ROCm would write through them.
    Allocations allocations;
    const Allocation* allocation = allocations.find(pointer);
    require(allocation != nullptr, hipErrorNotFound);
    *base = allocation->base;
    *bytes = allocation->bytes();
  });
}

void cclCpuReachHostMemory() { reaches_host_memory = true; }

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* pointer) {
  return api([&] {
    require(attributes != nullptr);
    Allocations allocations;
    const Allocation* allocation = allocations.find(pointer);
    if (allocation == nullptr) {
      *attributes = {hipMemoryTypeUnregistered, -2, nullptr, nullptr, 0, 0};
      void* const address = const_cast<void*>(pointer);
      if (reaches_host_memory) *attributes = {hipMemoryTypeHost, current_device().ordinal, address, address, 0, 0};
      return;
    }
    const bool managed = allocation->kind == Kind::kManaged;
    const hipMemoryType unmanaged = allocation->on_host() ? hipMemoryTypeHost : hipMemoryTypeDevice;
    attributes->type = managed ? hipMemoryTypeManaged : unmanaged;
    attributes->device = allocation->device->ordinal;
    attributes->devicePointer = const_cast<void*>(pointer);
    attributes->hostPointer = attributes->type == hipMemoryTypeDevice ? nullptr : attributes->devicePointer;
    attributes->isManaged = managed;
    attributes->allocationFlags = allocation->flags;
  });
}

hipError_t hipPointerGetAttribute(void* value, hipPointer_attribute attribute, hipDeviceptr_t pointer) {
  return api([&] {
    Allocations allocations;
    const Allocation* allocation = allocations.find(pointer);
    require(value != nullptr && allocation != nullptr);
    if (attribute == HIP_POINTER_ATTRIBUTE_BUFFER_ID) {
      std::memcpy(value, &allocation->id, sizeof allocation->id);
    } else {
      require(attribute == HIP_POINTER_ATTRIBUTE_MEMPOOL_HANDLE);
      // Each device has one pool.
      void* const pool = allocation->kind == Kind::kPool ? allocation->device : nullptr;
      std::memcpy(value, &pool, sizeof pool);
    }
  });
}
