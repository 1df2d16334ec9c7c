// IPC handles of hipMalloc memory.
#include <cstring>

#include "allocation.hpp"
#include "error.hpp"

using namespace ccl::cpu;

static_assert(sizeof(SegmentName) <= sizeof(hipIpcMemHandle_t));

hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t* handle, void* pointer) {
  return api([&] {
    Allocations allocations;
    const Allocation* allocation = allocations.find(pointer);
    require(handle != nullptr && allocation != nullptr && allocation->kind == Allocation::Kind::kDevice);
    const SegmentName name = allocation->segment->export_name();
    *handle = {};
    std::memcpy(handle->reserved, &name, sizeof name);
  });
}

hipError_t hipIpcOpenMemHandle(void** pointer, hipIpcMemHandle_t handle, unsigned flags) {
  return api([&] {
    require(pointer != nullptr && flags == hipIpcMemLazyEnablePeerAccess);
    Device& device = current_device().touch();
    SegmentName name{};
    std::memcpy(&name, handle.reserved, sizeof name);
    const auto segment = Segment::open(name);
    Allocations().add({Allocation::Kind::kIpc, segment->data(), segment, &device});
    *pointer = segment->data();
  });
}

hipError_t hipIpcCloseMemHandle(void* pointer) {
  return api([&] { drain_and_free(pointer, {Allocation::Kind::kIpc}); });
}
