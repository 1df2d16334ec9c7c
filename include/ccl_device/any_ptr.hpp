// An array that may lie in a window, for the calls that are quicker if it does.
#pragma once

#include <ccl_device/sym_ptr.hpp>

namespace ccl {

/// Made from a pointer to global memory or from an ncclSymPtr, on the host too.
template <class T>
struct CCL_ABI any_ptr {
  /// Null if only the window knows it.
  T* address;
  /// Its window is null if the array lies in none.
  ncclSymPtr<T> symmetric;

  // NOLINTBEGIN(google-explicit-constructor)
  CCL_HOST_DEVICE constexpr any_ptr(T* local = nullptr, ncclSymPtr<T> where = {}) : address(local), symmetric(where) {}
  template <class U, class = std::enable_if_t<std::is_convertible_v<U*, T*>>>
  CCL_HOST_DEVICE constexpr any_ptr(ncclSymPtr<U> where) : address(nullptr), symmetric(where.window, where.offset) {}
  // NOLINTEND(google-explicit-constructor)

#if CCL_CAN_BUILD_KERNELS
  CCL_DEVICE T* local() const { return address != nullptr ? address : symmetric.localPtr(); }

  /// With CCL_CHECKED, requires that the caller's part of the window, if there is one, holds the first `count`
  /// elements.
  CCL_DEVICE void check([[maybe_unused]] size_t count) const {
    if constexpr (detail::kChecked) {
      if (symmetric.window != nullptr)
        detail::check_range(symmetric.window, symmetric.window->lsaRank, symmetric.offset, count * sizeof(T));
    }
  }
#endif
};

}  // namespace ccl
