#include "allocation.hpp"

#include <algorithm>

#include "error.hpp"
#include "stream.hpp"

namespace ccl::cpu {
namespace {

struct Table {
  std::mutex mutex;
  std::map<const void*, Allocation> by_base;
  unsigned long long last_id = 0;
};

auto& by_base() { return immortal<Table>().by_base; }

}  // namespace

Allocations::Allocations() : lock_(immortal<Table>().mutex) {}

void Allocations::add(Allocation allocation) {
  allocation.id = ++immortal<Table>().last_id;
  const void* base = allocation.base;
  by_base().emplace(base, std::move(allocation));
}

Allocation* Allocations::find(const void* address) {
  const auto next = by_base().upper_bound(address);
  if (next == by_base().begin()) return nullptr;
  Allocation& allocation = std::prev(next)->second;
  return address < allocation.end() ? &allocation : nullptr;
}

Allocation& Allocations::at(const void* base) {
  Allocation* allocation = find(base);
  require(allocation != nullptr && allocation->base == base);
  return *allocation;
}

Allocation Allocations::remove(const void* base) { return std::move(by_base().extract(at(base).base).mapped()); }

std::vector<Allocation*> Allocations::covering(const void* address, size_t bytes) {
  std::vector<Allocation*> parts;
  for (const auto* next = static_cast<const char*>(address);; next = parts.back()->end()) {
    Allocation* part = find(next);
    require(part != nullptr && (parts.empty() || part->kind == Allocation::Kind::kVirtual));
    parts.push_back(part);
    if (bytes <= static_cast<size_t>(part->end() - static_cast<const char*>(address))) return parts;
  }
}

bool Allocations::overlaps(const void* address, size_t bytes) {
  const auto next = by_base().upper_bound(address);
  return find(address) != nullptr ||
         (next != by_base().end() && next->first < static_cast<const char*>(address) + bytes);
}

void Allocations::free_all(const Device& device) {
  for (auto entry = by_base().begin(); entry != by_base().end();) {
    const Allocation& allocation = entry->second;
    const bool spared = allocation.kind == Allocation::Kind::kPool || allocation.kind == Allocation::Kind::kVirtual;
    entry = allocation.device == &device && !spared ? by_base().erase(entry) : std::next(entry);
  }
}

void drain_and_free(const void* base, std::initializer_list<Allocation::Kind> kinds) {
  const Device* device = nullptr;
  {
    Allocations allocations;
    const Allocation& allocation = allocations.at(base);
    require(std::find(kinds.begin(), kinds.end(), allocation.kind) != kinds.end());
    device = allocation.device;
  }
  check_capture_mode();
  drain(*device);
  Allocations().remove(base);
}

}  // namespace ccl::cpu
