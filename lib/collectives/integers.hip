#include "collectives/kernel.hpp"

const void* ccl_integer_kernel(ncclDataType_t type, bool through_gin) {
  using ccl::library::any_op_kernel;
  return type <= ncclUint8    ? any_op_kernel<uint8_t>(through_gin)
         : type <= ncclUint32 ? any_op_kernel<uint32_t>(through_gin)
                              : any_op_kernel<uint64_t>(through_gin);
}
