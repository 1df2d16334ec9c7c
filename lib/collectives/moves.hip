#include "collectives/kernel.hpp"

namespace {

using ccl::dda::algorithm;
using ccl::dda::no_op;
using ccl::library::kernel_for;

template <class T>
const void* move_kernel(ccl_algorithm chosen, bool through_gin) {
  return through_gin            ? kernel_for<T, no_op, algorithm::one_shot, true>()
         : chosen == CCL_DIRECT ? kernel_for<T, no_op, algorithm::direct>()
                                : kernel_for<T, no_op, algorithm::one_shot>();
}

}  // namespace

// Bytes would do for all, but arrays that are not aligned alike move an element at a time.
const void* ccl_move_kernel(size_t element_bytes, ccl_algorithm algorithm, bool through_gin) {
  switch (element_bytes) {
    case 1: return move_kernel<uint8_t>(algorithm, through_gin);
    case 2: return move_kernel<uint16_t>(algorithm, through_gin);
    case 4: return move_kernel<uint32_t>(algorithm, through_gin);
    default: return move_kernel<uint64_t>(algorithm, through_gin);
  }
}
