// arch/sum.hpp for NVIDIA, from CUB.
#pragma once

#include <ccl_device/config.hpp>
#include <cub/block/block_reduce.cuh>
#include <cub/warp/warp_reduce.cuh>

namespace ccl::arch {

template <int Threads, class T>
CCL_DEVICE T block_sum_to_first(T value) {
  using reducer = cub::BlockReduce<T, Threads>;
  __shared__ typename reducer::TempStorage storage;
  return reducer(storage).Sum(value);
}

template <class T>
CCL_DEVICE T wave_sum(T value) {
  using reducer = cub::WarpReduce<T>;
  typename reducer::TempStorage unused;  // A whole warp reduces by shuffles alone.
  return __shfl_sync(~0U, reducer(unused).Sum(value), 0);
}

}  // namespace ccl::arch
