// arch/sum.hpp for AMD, from rocPRIM.
#pragma once

#include <ccl_device/config.hpp>
#include <rocprim/block/block_reduce.hpp>
#include <rocprim/warp/warp_reduce.hpp>

namespace ccl::arch {

template <int Threads, class T>
CCL_DEVICE T block_sum_to_first(T value) {
  T sum;
  rocprim::block_reduce<T, Threads>().reduce(value, sum);
  return sum;
}

template <class T>
CCL_DEVICE T wave_sum(T value) {
  using reducer = rocprim::warp_reduce<T>;
  typename reducer::storage_type unused;  // A whole wave reduces across its lanes alone.
  T sum;
  reducer().reduce(value, sum, unused);
  return rocprim::warp_shuffle(sum, 0);
}

}  // namespace ccl::arch
