#include "stacks.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <mutex>
#include <new>

#include "error.hpp"
#include "sanitizers.hpp"

namespace ccl::cpu {
namespace {

constexpr size_t kStackBytes = 256 << 10;
constexpr size_t kStacksPerSlab = 32;
constexpr size_t kSlabBytes = kStackBytes * kStacksPerSlab;
constexpr size_t kMaxSpareSlabs = 2048;
constexpr int kMadviseGuardInstall = 102;  // Linux 6.13: a guard page that needs no mapping of its own.

struct Spares {
  std::mutex mutex;
  std::vector<char*> slabs;
};

// Under TSan nothing is reused: the lock would order one block after another, and hide the races between them.
bool keep_spare(char* slab) {
  if (under_tsan()) return false;
  auto& spares = immortal<Spares>();
  const std::lock_guard lock(spares.mutex);
  if (spares.slabs.size() == kMaxSpareSlabs) return false;
  spares.slabs.push_back(slab);
  return true;
}

char* take_spare() {
  if (under_tsan()) return nullptr;
  auto& spares = immortal<Spares>();
  const std::lock_guard lock(spares.mutex);
  if (spares.slabs.empty()) return nullptr;
  char* slab = spares.slabs.back();
  spares.slabs.pop_back();
  return slab;
}

char* map_slab() {
  void* mapped =
      mmap(nullptr, kSlabBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  auto* slab = static_cast<char*>(mapped);
  madvise(slab, kSlabBytes, MADV_NOHUGEPAGE);
  for (size_t i = 0; i < kStacksPerSlab; ++i) {
    madvise(slab + i * kStackBytes, static_cast<size_t>(getpagesize()), kMadviseGuardInstall);
  }
  return slab;
}

}  // namespace

Stacks::~Stacks() {
  for (char* slab : slabs_) {
    if (!keep_spare(slab)) munmap(slab, kSlabBytes);
  }
}

Stack Stacks::at(size_t index) {
  while (index / kStacksPerSlab >= slabs_.size()) {
    char* spare = take_spare();
    slabs_.push_back(spare != nullptr ? spare : map_slab());
  }
  // The tops are staggered, or all would compete for the same few cache sets.
  const size_t place = index % kStacksPerSlab;
  return {slabs_[index / kStacksPerSlab] + place * kStackBytes, kStackBytes - place * 64};
}

}  // namespace ccl::cpu
