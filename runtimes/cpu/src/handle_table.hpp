#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "error.hpp"

namespace ccl::cpu {

/// A handle that has never been in use, so that a stale one is always detected.
template <class Handle>
Handle fresh_handle() {
  static std::atomic<uintptr_t> next{0x1000};
  return reinterpret_cast<Handle>(next.fetch_add(16, std::memory_order_relaxed));
}

/// The live objects of one kind. Any thread may call; an unknown handle throws hipErrorInvalidHandle.
template <class Handle, class T>
class HandleTable {
 public:
  Handle add(std::shared_ptr<T> object) {
    const std::lock_guard lock(mutex_);
    return objects_.emplace(fresh_handle<Handle>(), std::move(object)).first->first;
  }

  std::shared_ptr<T> at(Handle handle) {
    const std::lock_guard lock(mutex_);
    return find(handle)->second;
  }

  std::shared_ptr<T> remove(Handle handle) {
    const std::lock_guard lock(mutex_);
    return std::move(objects_.extract(find(handle)).mapped());
  }

 private:
  auto find(Handle handle) {
    const auto entry = objects_.find(handle);
    require(entry != objects_.end(), hipErrorInvalidHandle);
    return entry;
  }

  std::mutex mutex_;
  std::map<Handle, std::shared_ptr<T>> objects_;
};

}  // namespace ccl::cpu
