// arch/vector.hpp for CPUs. The accesses are typed, so that UBSan checks the alignment that a GPU would fault on.
#pragma once

#include <ccl_device/arch/vector.hpp>

namespace ccl::arch {

CCL_DEVICE vector load_vector(const void* from) { return *static_cast<const vector*>(from); }
CCL_DEVICE void store_vector(void* to, const vector& value) { *static_cast<vector*>(to) = value; }
CCL_DEVICE vector load_global_vector(const void* from) { return load_vector(from); }
CCL_DEVICE void store_global_vector(void* to, const vector& value) { store_vector(to, value); }
CCL_DEVICE vector load_streamed_vector(const void* from) { return load_vector(from); }
CCL_DEVICE void store_streamed_vector(void* to, const vector& value) { store_vector(to, value); }
CCL_DEVICE int zero_from(size_t /*index*/) { return 0; }

}  // namespace ccl::arch
