// Lists of arrays: what dda::copy and dda::reduce read and write. Each has `size()` and `operator[]`, which gives the
// address of an array, and is a small value that owns nothing.
#pragma once

#include <ccl_device/dda/share.hpp>
#include <ccl_device/pack.hpp>
#include <ccl_device/sym_ptr.hpp>

namespace ccl {
namespace detail {

template <class Arrays>
using element_t = typename Arrays::element;

/// How a list's arrays are reached, unless it says otherwise.
struct plain_access {
  template <int Width, class T>
  static CCL_DEVICE pack<T, Width> load(const T* from) {
    if constexpr (kIsVector<T, Width>) {
      return arch::load_vector(from);
    } else {
      return *reinterpret_cast<const pack<T, Width>*>(from);
    }
  }

  template <int Width, class T>
  static CCL_DEVICE void store(T* to, const pack<T, Width>& packed) {
    if constexpr (kIsVector<T, Width>) {
      arch::store_vector(to, packed);
    } else {
      *reinterpret_cast<pack<T, Width>*>(to) = packed;
    }
  }

  /// A bare address has no bounds to check.
  CCL_DEVICE void check(dda::range /*elements*/) const {}
};

template <class T>
struct single_array : plain_access {
  using element = T;
  T* address;

  CCL_DEVICE int size() const { return 1; }
  CCL_DEVICE T* operator[](int /*index*/) const { return address; }
};

template <class Arrays>
inline constexpr bool kIsSingle = false;
template <class T>
inline constexpr bool kIsSingle<single_array<T>> = true;

/// The same for arrays that are known to lie in global memory.
struct global_access : plain_access {
  template <int Width, class T>
  static CCL_DEVICE auto load(const T* from) {
    if constexpr (kIsVector<T, Width>) {
      return arch::load_global_vector(from);
    } else {
      return plain_access::load<Width>(arch::in_global_memory(from));
    }
  }

  template <int Width, class T>
  static CCL_DEVICE void store(T* to, const pack<T, Width>& packed) {
    if constexpr (kIsVector<T, Width>) {
      arch::store_global_vector(to, packed);
    } else {
      plain_access::store<Width>(arch::in_global_memory(to), packed);
    }
  }
};

template <class T>
struct global_array : global_access {
  using element = T;
  T* address;

  CCL_DEVICE int size() const { return 1; }
  CCL_DEVICE T* operator[](int /*index*/) const { return address; }
};

/// One that is touched just once, and so should be the first to leave the caches.
template <class T>
struct streamed_array : global_array<T> {
  template <int Width>
  static CCL_DEVICE auto load(const T* from) {
    if constexpr (kIsVector<T, Width>) {
      return arch::load_streamed_vector(from);
    } else {
      return global_access::load<Width>(from);
    }
  }

  template <int Width>
  static CCL_DEVICE void store(T* to, const pack<T, Width>& packed) {
    if constexpr (kIsVector<T, Width>) {
      arch::store_streamed_vector(to, packed);
    } else {
      global_access::store<Width>(to, packed);
    }
  }
};

template <class T>
struct peer_arrays : global_access {
  using element = T;
  ncclSymPtr<T> where;
  int count, first, stride;  // In LSA ranks.

  CCL_DEVICE int size() const { return count; }
  CCL_DEVICE T* operator[](int index) const { return where.lsaPtr(first + index * stride); }

  CCL_DEVICE void check(dda::range elements) const {
    for (int i = 0; i < count; ++i) {
      check_range(where.window, first + i * stride, where.offset + elements.begin * sizeof(T),
                  elements.size() * sizeof(T));
    }
  }
};

constexpr int kMostHeld = 8;

/// Addresses in registers, which only constants can index. So it has no `operator[]`, and tile.hpp treats it apart.
template <class T>
struct held_arrays : global_access {
  using element = T;
  values<T*, kMostHeld> addresses;
  int count;

  CCL_DEVICE int size() const { return count; }
};

template <class T, class Lookup>
struct listed_arrays : plain_access {
  using element = T;
  mutable Lookup lookup;
  int count;

  CCL_DEVICE int size() const { return count; }
  CCL_DEVICE T* operator[](int index) const { return lookup(index); }
};

template <class T>
struct strided_arrays : plain_access {
  using element = T;
  T* base;
  int count;
  size_t stride;

  CCL_DEVICE int size() const { return count; }
  CCL_DEVICE T* operator[](int index) const { return base + index * stride; }
};

template <class T>
CCL_DEVICE single_array<T> as_arrays(T* address) {
  return {{}, address};
}

template <class Arrays>
CCL_DEVICE Arrays as_arrays(const Arrays& arrays) {
  static_assert(
      std::is_base_of_v<plain_access, Arrays>,
      "pass a pointer, or ccl::dda::peers(team, symPtr), list(lambda, count) or strided(base, count, stride)");
  return arrays;
}

}  // namespace detail

namespace dda {

/// The array at `where` on every member of `team`, in rank order. `team` is the LSA team or a part of it.
template <class T>
CCL_DEVICE detail::peer_arrays<T> peers(ncclTeam team, ncclSymPtr<T> where) {
  return {{}, where, team.nRanks, detail::lsa_rank_of(where.window, team, 0), team.stride};
}

/// The same for the devComm's LSA team.
template <class T>
CCL_DEVICE detail::peer_arrays<T> peers(const ncclDevComm& comm, ncclSymPtr<T> where) {
  return {{}, where, comm.lsaSize, 0, 1};
}

/// The arrays `lookup(0)` to `lookup(count - 1)`. `lookup` maps an int to a pointer, and is called any number of times.
template <class Lookup>
CCL_DEVICE auto list(Lookup lookup, int count) {
  using pointer = std::decay_t<decltype(lookup(0))>;
  static_assert(std::is_pointer_v<pointer>, "a list's lambda maps an index to a pointer");
  return detail::listed_arrays<std::remove_pointer_t<pointer>, Lookup>{{}, lookup, count};
}

/// `count` arrays that start `stride` elements apart.
template <class T>
CCL_DEVICE detail::strided_arrays<T> strided(T* base, int count, size_t stride) {
  return {{}, base, count, stride};
}

}  // namespace dda
}  // namespace ccl
