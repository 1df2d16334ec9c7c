// A typed position in a window, which means the same on every rank.
#pragma once

#include <ccl_device/team.hpp>
#include <cstddef>
#include <type_traits>

#if CCL_CAN_BUILD_KERNELS
#include <ccl_device/window.hpp>
#endif

/// Steps and compares like a pointer, on the host too. Its device members are the getters of window.hpp.
template <class T>
struct CCL_ABI ncclSymPtr {
  using ElementType = T;

  ncclWindow_t window;
  /// In bytes.
  size_t offset;

  // NOLINTNEXTLINE(google-explicit-constructor)
  CCL_HOST_DEVICE constexpr ncclSymPtr(ncclWindow_t in = nullptr, size_t at = 0) : window(in), offset(at) {}

  template <class U>
  CCL_HOST_DEVICE constexpr operator ncclSymPtr<U>() const {  // NOLINT(google-explicit-constructor)
    return {window, offset};
  }

  template <class Int, class = std::enable_if_t<std::is_integral_v<Int>>>
  CCL_HOST_DEVICE constexpr ncclSymPtr& operator+=(Int elements) {
    offset += static_cast<size_t>(elements) * sizeof(T);
    return *this;
  }
  template <class Int, class = std::enable_if_t<std::is_integral_v<Int>>>
  CCL_HOST_DEVICE constexpr ncclSymPtr& operator-=(Int elements) {
    offset -= static_cast<size_t>(elements) * sizeof(T);
    return *this;
  }
  template <class Int, class = std::enable_if_t<std::is_integral_v<Int>>>
  CCL_HOST_DEVICE friend constexpr ncclSymPtr operator+(ncclSymPtr pointer, Int elements) {
    return pointer += elements;
  }
  template <class Int, class = std::enable_if_t<std::is_integral_v<Int>>>
  CCL_HOST_DEVICE friend constexpr ncclSymPtr operator-(ncclSymPtr pointer, Int elements) {
    return pointer -= elements;
  }
  CCL_HOST_DEVICE friend constexpr ptrdiff_t operator-(ncclSymPtr a, ncclSymPtr b) {
    return static_cast<ptrdiff_t>(a.offset - b.offset) / static_cast<ptrdiff_t>(sizeof(T));
  }
  CCL_HOST_DEVICE friend constexpr bool operator==(ncclSymPtr a, ncclSymPtr b) {
    return a.window == b.window && a.offset == b.offset;
  }
  CCL_HOST_DEVICE friend constexpr bool operator!=(ncclSymPtr a, ncclSymPtr b) { return !(a == b); }

#if CCL_CAN_BUILD_KERNELS
  /// With a null window, `offset` is the address.
  CCL_DEVICE T* localPtr() const {
    return window == nullptr ? reinterpret_cast<T*>(offset) : static_cast<T*>(ncclGetLocalPointer(window, offset));
  }
  CCL_DEVICE T* lsaPtr(int peer) const { return static_cast<T*>(ncclGetLsaPointer(window, offset, peer)); }
  CCL_DEVICE T* peerPtr(int peer) const { return static_cast<T*>(ncclGetPeerPointer(window, offset, peer)); }
  CCL_DEVICE T* peerPtr(ncclTeam team, int peer) const {
    return static_cast<T*>(ncclGetPeerPointer(window, offset, team, peer));
  }
  CCL_DEVICE T* multimemPtr(ncclMultimemHandle multimem) const {
    return static_cast<T*>(ncclGetMultimemPointer(window, offset, multimem));
  }
  CCL_DEVICE T* lsaMultimemPtr(const ncclDevComm& comm) const { return multimemPtr(comm.lsaMultimem); }
#endif
};
