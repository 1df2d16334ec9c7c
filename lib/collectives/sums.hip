#include "collectives/kernel.hpp"

namespace {

using ccl::dda::algorithm;
using ccl::library::kernel_for;

template <class T>
const void* sum_kernel(ccl_algorithm chosen) {
  return chosen == CCL_ONE_SHOT   ? kernel_for<T, ccl::sum, algorithm::one_shot>()
         : chosen == CCL_TWO_SHOT ? kernel_for<T, ccl::sum, algorithm::two_shot>()
                                  : kernel_for<T, ccl::sum, algorithm::direct>();
}

}  // namespace

const void* ccl_sum_kernel(ncclDataType_t type, ccl_algorithm algorithm) {
  switch (type) {
    case ncclFloat32: return sum_kernel<float>(algorithm);
    case ncclFloat16: return sum_kernel<__half>(algorithm);
    case ncclBfloat16: return sum_kernel<ccl::bfloat16>(algorithm);
    default: return nullptr;
  }
}
