// Checks launches and queues them.
#include "error.hpp"
#include "grid.hpp"
#include "settings.hpp"
#include "stream.hpp"

using namespace ccl::cpu;

namespace {

struct KnownKernels {
  std::mutex mutex;
  std::map<const void*, cclCpuBinder> binders;
};

cclCpuBinder binder_of(const void* kernel) {
  auto& known = immortal<KnownKernels>();
  const std::lock_guard lock(known.mutex);
  const auto entry = known.binders.find(kernel);
  require(entry != known.binders.end(), hipErrorInvalidDeviceFunction);
  return entry->second;
}

bool within(uint64_t extent, uint64_t limit) { return extent >= 1 && extent <= limit; }

bool is_valid_shape(dim3 grid, dim3 block, size_t shared_bytes) {
  const uint64_t plane = uint64_t{block.x} * block.y;
  const bool block_fits = within(plane, kMaxBlockThreads) && within(plane * block.z, kMaxBlockThreads);
  // ROCm counts the threads along each axis in 32 bits.
  const bool grid_fits = within(grid.x, kMaxGridX) && within(uint64_t{grid.x} * block.x, UINT32_MAX) &&
                         within(grid.y, kMaxGridYZ) && within(grid.z, kMaxGridYZ);
  return block_fits && grid_fits && shared_bytes <= kMaxSharedBytes;
}

void launch(cclCpuClosure closure, dim3 grid, dim3 block, size_t shared_bytes, hipStream_t handle) {
  const std::shared_ptr<void> arguments(closure.data, closure.destroy);
  require(is_valid_shape(grid, block, shared_bytes), hipErrorInvalidConfiguration);
  Streams streams;
  Stream& stream = streams.at(handle);
  const Kernel kernel{closure, grid, block, shared_bytes, settings().wave_size, &stream.device};
  streams.submit(stream, [kernel, arguments] { run_grid(kernel); });
}

}  // namespace

hipError_t cclCpuLaunch(cclCpuClosure closure, dim3 grid, dim3 block, size_t shared_bytes, hipStream_t stream) {
  return api([&] { launch(closure, grid, block, shared_bytes, stream); });
}

void cclCpuRegisterKernel(const void* kernel, cclCpuBinder binder) {
  if (kernel == nullptr) return;
  auto& known = immortal<KnownKernels>();
  const std::lock_guard lock(known.mutex);
  known.binders[kernel] = binder;
}

hipError_t hipLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                           hipStream_t stream) {
  return api([&] {
    const cclCpuClosure closure = binder_of(kernel)(kernel, arguments);
    require(closure.data != nullptr);
    launch(closure, grid, block, shared_bytes, stream);
  });
}

hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, const void* kernel) {
  return api([&] {
    require(attributes != nullptr);
    require(kernel != nullptr, hipErrorInvalidDeviceFunction);
    *attributes = {};
    attributes->maxDynamicSharedSizeBytes = kMaxSharedBytes;
    attributes->maxThreadsPerBlock = kMaxBlockThreads;
  });
}

hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel, int threads,
                                                        size_t shared_bytes) {
  return api([&] {
    require(blocks != nullptr && threads > 0);
    require(kernel != nullptr, hipErrorInvalidDeviceFunction);
    *blocks = is_valid_shape(1, static_cast<uint32_t>(threads), shared_bytes) ? kBlocksPerMultiprocessor : 0;
  });
}
