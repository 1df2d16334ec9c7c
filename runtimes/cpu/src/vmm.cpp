// Virtual memory management: physical handles, address reservations, and mappings of the one into the other.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "allocation.hpp"
#include "handle_table.hpp"
#include "settings.hpp"

using namespace ccl::cpu;

namespace {

constexpr size_t kGranularity = 2 << 20;  // The coarsest among GPUs.

// Both are under the lock of Allocations.
auto& handles() { return immortal<std::map<hipMemGenericAllocationHandle_t, std::shared_ptr<Physical>>>(); }
auto& reservations() { return immortal<std::map<char*, size_t>>(); }

bool is_granular(size_t value) { return value % kGranularity == 0; }

/// Checks a location, and gives its index in Allocation::access.
size_t index_of(const hipMemLocation& location) {
  if (location.type == hipMemLocationTypeHost) return static_cast<size_t>(settings().devices);
  require(location.type == hipMemLocationTypeDevice);
  return static_cast<size_t>(device_at(location.id).ordinal);
}

void check(const hipMemAllocationProp* properties) {
  require(properties != nullptr && properties->type == hipMemAllocationTypePinned);
  require(properties->requestedHandleType == hipMemHandleTypeNone ||
              properties->requestedHandleType == hipMemHandleTypePosixFileDescriptor,
          hipErrorNotSupported);
  index_of(properties->location);
}

std::shared_ptr<Physical> physical_of(hipMemGenericAllocationHandle_t handle) {
  const auto entry = handles().find(handle);
  require(entry != handles().end());
  return entry->second;
}

hipMemGenericAllocationHandle_t retain(const std::shared_ptr<Physical>& physical) {
  handles().emplace(physical->handle, physical);
  ++physical->references;
  return physical->handle;
}

hipMemGenericAllocationHandle_t new_handle(std::shared_ptr<Segment> segment, hipMemAllocationHandleType type) {
  const Allocations lock;
  return retain(std::make_shared<Physical>(
      Physical{std::move(segment), type, fresh_handle<hipMemGenericAllocationHandle_t>(), 0}));
}

char* map_nothing(void* address, size_t bytes, int flags) {
  void* mapped = mmap(address, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
  require(mapped != MAP_FAILED, hipErrorOutOfMemory);
  return static_cast<char*>(mapped);
}

bool is_reserved(char* address, size_t bytes) {
  const auto next = reservations().upper_bound(address);
  if (next == reservations().begin()) return false;
  const auto [base, reserved] = *std::prev(next);
  return bytes <= reserved && static_cast<size_t>(address - base) <= reserved - bytes;
}

/// The mappings that make up exactly this range.
std::vector<Allocation*> whole_mappings(Allocations& allocations, void* address, size_t bytes) {
  std::vector<Allocation*> parts = allocations.covering(address, bytes);
  require(parts.front()->physical && parts.front()->base == address && parts.back()->end() == parts[0]->base + bytes);
  return parts;
}

Allocation& mapping_at(Allocations& allocations, const void* address) {
  Allocation* allocation = allocations.find(address);
  require(allocation != nullptr && allocation->physical);
  return *allocation;
}

}  // namespace

hipError_t hipMemGetAllocationGranularity(size_t* granularity, const hipMemAllocationProp* properties,
                                          hipMemAllocationGranularity_flags /*option*/) {
  return api([&] {
    require(granularity != nullptr);
    check(properties);
    *granularity = kGranularity;
  });
}

hipError_t hipMemCreate(hipMemGenericAllocationHandle_t* handle, size_t bytes, const hipMemAllocationProp* properties,
                        unsigned long long flags) {
  return api([&] {
    require(handle != nullptr && bytes != 0 && is_granular(bytes) && flags == 0);
    check(properties);
    if (properties->location.type == hipMemLocationTypeDevice) device_at(properties->location.id).touch();
    *handle = new_handle(Segment::create(bytes, properties->location), properties->requestedHandleType);
  });
}

hipError_t hipMemRelease(hipMemGenericAllocationHandle_t handle) {
  return api([&] {
    const Allocations lock;
    if (--physical_of(handle)->references == 0) handles().erase(handle);
  });
}

hipError_t hipMemRetainAllocationHandle(hipMemGenericAllocationHandle_t* handle, void* pointer) {
  return api([&] {
    require(handle != nullptr);
    Allocations allocations;
    *handle = retain(mapping_at(allocations, pointer).physical);
  });
}

hipError_t hipMemGetAllocationPropertiesFromHandle(hipMemAllocationProp* properties,
                                                   hipMemGenericAllocationHandle_t handle) {
  return api([&] {
    require(properties != nullptr);
    const Allocations lock;
    const auto physical = physical_of(handle);
    *properties = {hipMemAllocationTypePinned, physical->exportable_as, physical->segment->location(), nullptr, {}};
  });
}

hipError_t hipMemExportToShareableHandle(void* descriptor, hipMemGenericAllocationHandle_t handle,
                                         hipMemAllocationHandleType type, unsigned long long flags) {
  return api([&] {
    require(descriptor != nullptr && type == hipMemHandleTypePosixFileDescriptor && flags == 0);
    const Allocations lock;
    const auto physical = physical_of(handle);
    require(physical->exportable_as == type);
    *static_cast<int*>(descriptor) = physical->segment->export_descriptor();
  });
}

hipError_t hipMemImportFromShareableHandle(hipMemGenericAllocationHandle_t* handle, void* descriptor,
                                           hipMemAllocationHandleType type) {
  return api([&] {
    const auto value = reinterpret_cast<uintptr_t>(descriptor);
    require(handle != nullptr && type == hipMemHandleTypePosixFileDescriptor && value <= INT32_MAX);
    *handle = new_handle(Segment::import_descriptor(static_cast<int>(value)), hipMemHandleTypeNone);
  });
}

hipError_t hipMemAddressReserve(void** pointer, size_t bytes, size_t alignment, void* hint, unsigned long long flags) {
  return api([&] {
    require(pointer != nullptr && bytes != 0 && is_granular(bytes) && (alignment & (alignment - 1)) == 0 && flags == 0);
    alignment = std::max(alignment, kGranularity);
    require(bytes <= SIZE_MAX - alignment, hipErrorOutOfMemory);
    char* const wide = map_nothing(hint, bytes + alignment, 0);
    const size_t lead = -reinterpret_cast<uintptr_t>(wide) % alignment;
    if (lead != 0) munmap(wide, lead);
    munmap(wide + lead + bytes, alignment - lead);
    const Allocations lock;
    reservations().emplace(wide + lead, bytes);
    *pointer = wide + lead;
  });
}

hipError_t hipMemAddressFree(void* pointer, size_t bytes) {
  return api([&] {
    Allocations allocations;
    const auto entry = reservations().find(static_cast<char*>(pointer));
    require(entry != reservations().end() && entry->second == bytes && !allocations.overlaps(pointer, bytes));
    reservations().erase(entry);
    munmap(pointer, bytes);
  });
}

hipError_t hipMemMap(void* pointer, size_t bytes, size_t offset, hipMemGenericAllocationHandle_t handle,
                     unsigned long long flags) {
  return api([&] {
    auto* const base = static_cast<char*>(pointer);
    Allocations allocations;
    const auto physical = physical_of(handle);
    require(offset == 0 && flags == 0 && bytes == physical->segment->bytes());
    require(is_granular(reinterpret_cast<uintptr_t>(base)) && is_reserved(base, bytes));
    require(!allocations.overlaps(base, bytes));

    const hipMemLocation location = physical->segment->location();
    Device& device = location.type == hipMemLocationTypeDevice ? device_at(location.id) : current_device();
    const std::vector<hipMemAccessFlags> no_access(index_of({hipMemLocationTypeHost, 0}) + 1);
    physical->segment->map_at(base);
    allocations.add({Allocation::Kind::kVirtual, base, physical->segment, &device, 0, 0, physical, no_access});
  });
}

hipError_t hipMemUnmap(void* pointer, size_t bytes) {
  return api([&] {
    Allocations allocations;
    const std::vector<Allocation*> parts = whole_mappings(allocations, pointer, bytes);
    map_nothing(pointer, bytes, MAP_FIXED);
    for (const Allocation* part : parts) allocations.remove(part->base);
  });
}

// All devices share one address space, so pages get the widest access that any location has.
hipError_t hipMemSetAccess(void* pointer, size_t bytes, const hipMemAccessDesc* access, size_t count) {
  return api([&] {
    require(access != nullptr && count != 0);
    Allocations allocations;
    for (Allocation* part : whole_mappings(allocations, pointer, bytes)) {
      std::vector<hipMemAccessFlags> granted = part->access;
      for (size_t i = 0; i < count; ++i) {
        const hipMemAccessFlags flags = access[i].flags;
        require(flags == hipMemAccessFlagsProtNone || flags == hipMemAccessFlagsProtRead ||
                flags == hipMemAccessFlagsProtReadWrite);
        granted[index_of(access[i].location)] = flags;
      }
      static_assert(hipMemAccessFlagsProtRead == PROT_READ &&
                    hipMemAccessFlagsProtReadWrite == (PROT_READ | PROT_WRITE));
      const int widest = *std::max_element(granted.begin(), granted.end());
      require(mprotect(part->base, part->bytes(), widest) == 0, hipErrorOutOfMemory);
      part->access = std::move(granted);
    }
  });
}

hipError_t hipMemGetAccess(unsigned long long* flags, const hipMemLocation* location, void* pointer) {
  return api([&] {
    require(flags != nullptr && location != nullptr);
    Allocations allocations;
    *flags = mapping_at(allocations, pointer).access[index_of(*location)];
  });
}
