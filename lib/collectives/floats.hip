#include "collectives/kernel.hpp"

const void* ccl_float_kernel(ncclDataType_t type, bool through_gin) {
  using ccl::library::any_op_kernel;
  switch (type) {
    case ncclFloat16: return any_op_kernel<__half>(through_gin);
    case ncclFloat32: return any_op_kernel<float>(through_gin);
    case ncclFloat64: return any_op_kernel<double>(through_gin);
    case ncclBfloat16: return any_op_kernel<ccl::bfloat16>(through_gin);
    case ncclFloat8e4m3: return any_op_kernel<ccl::fp8_e4m3>(through_gin);
    default: return any_op_kernel<ccl::fp8_e5m2>(through_gin);
  }
}
