// Which addresses the runtime has handed out, and as what.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "device.hpp"
#include "segment.hpp"

namespace ccl::cpu {

/// What a hipMemGenericAllocationHandle_t names. Its mappings keep it alive after the last release.
struct Physical {
  std::shared_ptr<Segment> segment;
  hipMemAllocationHandleType exportable_as;
  hipMemGenericAllocationHandle_t handle;
  int references;
};

struct Allocation {
  enum class Kind { kDevice, kHost, kManaged, kPool, kIpc, kVirtual };

  Kind kind;
  char* base;
  std::shared_ptr<Segment> segment;
  Device* device;
  unsigned flags = 0;
  unsigned long long id = 0;

  // Only for kVirtual.
  std::shared_ptr<Physical> physical = {};
  std::vector<hipMemAccessFlags> access = {};  ///< For each device, then for the host.

  size_t bytes() const { return segment->bytes(); }
  char* end() const { return base + bytes(); }
  bool on_host() const { return segment->location().type == hipMemLocationTypeHost; }
};

/// Holds the one lock over allocations, reservations and VMM handles.
class Allocations {
 public:
  Allocations();

  /// Gives the allocation an id that is never used again.
  void add(Allocation allocation);

  /// The allocation that holds `address`, or null.
  Allocation* find(const void* address);

  /// The allocation that starts at `base`. Throws hipErrorInvalidValue.
  Allocation& at(const void* base);
  Allocation remove(const void* base);

  /// The allocations that hold the range: one, or adjacent VMM mappings. Throws if it reaches beyond them.
  std::vector<Allocation*> covering(const void* address, size_t bytes);

  bool overlaps(const void* address, size_t bytes);

  /// As on GPUs, this spares pool and VMM memory.
  void free_all(const Device& device);

 private:
  std::lock_guard<std::mutex> lock_;
};

/// Frees the allocation at `base`, of one of these kinds, after the work queued on its device.
void drain_and_free(const void* base, std::initializer_list<Allocation::Kind> kinds);

}  // namespace ccl::cpu
