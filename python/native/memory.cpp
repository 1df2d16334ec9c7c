// Memory that peers can reach, and DLPack in both directions.
#include <ccl_host/window.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "call.hpp"

namespace devccl {
namespace {

void* allocate_on(int device, size_t bytes) {
  void* address = nullptr;
  on_device(device, [&] { check(ncclMemAlloc(&address, bytes)); });
  return address;
}

/// A share in the life of memory that ccl has allocated or mapped.
struct Memory {
  /// The free comes now, since it may wait for kernels, and the destructor runs at any time in any thread.
  static Memory* allocate(int device, size_t bytes) {
    const WithoutGil unlocked;
    void* address = allocate_on(device, bytes);
    Memory* memory = retain(reinterpret_cast<Address>(address));
    ncclMemFree(address);
    return memory;
  }

  static Memory* retain(Address address) {
    bool retained = false;
    check(cclMemRetain(reinterpret_cast<void*>(address), &retained));
    return new Memory{reinterpret_cast<void*>(address), retained, {}};
  }

  ~Memory() {
    const WithoutGil unlocked;
    if (is_retained && creator.is_this_process()) cclMemRelease(address);
  }

  void* address;
  bool is_retained;
  Creator creator;
};

using Format = std::tuple<uint8_t, uint8_t>;  // DLPack's code and bits.
using Place = std::tuple<int, int>;           // DLPack's kind of device, and its number.

auto export_array(Address address, const std::vector<size_t>& shape, Format format, Place place, nb::handle owner) {
  const auto [code, bits] = format;
  const auto [kind, device] = place;
  return nb::ndarray<nb::array_api>(reinterpret_cast<void*>(address), shape.size(), shape.data(), owner, nullptr,
                                    {code, bits, 1}, kind, device);
}

/// The first of what it gives keeps the array's memory alive. None stands for no array, or a read-only one.
template <class... Access>
nb::object import_array(nb::handle source) {
  nb::ndarray<Access...> array;
  if (!nb::try_cast(source, array, /*convert=*/false) || !array.is_valid()) return nb::none();
  std::vector<size_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  bool is_contiguous = true;
  for (size_t axis = array.ndim(), step = 1; axis-- > 0 && array.size() > 0; step *= shape[axis]) {
    is_contiguous &= shape[axis] == 1 || array.stride(axis) == static_cast<int64_t>(step);
  }
  const nb::capsule keeper(new auto(array), [](void* kept) noexcept { delete static_cast<decltype(array)*>(kept); });
  return nb::make_tuple(keeper, reinterpret_cast<Address>(array.data()), shape,
                        Format{array.dtype().code, array.dtype().bits * array.dtype().lanes}, is_contiguous);
}

}  // namespace

void bind_memory(nb::module_& module) {
  nb::class_<Memory>(module, "Memory")
      .def_static("allocate", Memory::allocate)
      .def_static("retain", Memory::retain)
      .def_prop_ro("address", [](const Memory& memory) { return reinterpret_cast<Address>(memory.address); });
  module.def("export_array", export_array);
  module.def("import_readable", import_array<nb::ro>, nb::arg().none());
  module.def("import_writable", import_array<>, nb::arg().none());
}

}  // namespace devccl

// For torch.cuda.MemPool, which looks these up by name. It takes NULL to mean that the device is full.
extern "C" CCL_EXPORT void* cclPoolAlloc(size_t bytes, int device, hipStream_t) {
  try {
    return devccl::allocate_on(device, bytes);
  } catch (const std::exception&) {
    return nullptr;
  }
}

extern "C" CCL_EXPORT void cclPoolFree(void* address, size_t, int, hipStream_t) { ncclMemFree(address); }
