// Sums over a block or a warp, for the norms and losses of fused kernels. They come from rocPRIM on hip and from CUB on
// cuda, which are slow to compile: so <nccl_device.h> does not include this header.
//
// The order of the additions is the library's. It is the same in every run on one backend, but not across backends.
#pragma once

#include <ccl_device/arch/sum.hpp>
#include <ccl_device/arch/wave.hpp>
#include <ccl_device/check.hpp>
#include <ccl_device/numeric.hpp>

namespace ccl {

/// The sum of `value` over the block, in every thread. Narrow floats are summed, and returned, as float.
///
/// Callers:  all threads of a one-dimensional block of exactly `Threads`.
/// Ordering: it synchronizes the block, and may be called again at once.
/// Failure:  with CCL_CHECKED, a block of another size traps with a message.
template <int Threads, class T>
CCL_DEVICE wide_t<T> block_sum(T value) {
  static_assert(Threads >= 1 && Threads <= 1024, "a block has 1 to 1,024 threads");
  detail::check_below("the size of block_sum's block", arch::block_threads(), Threads + 1);
  detail::check_below("block_sum's Threads", Threads, blockDim.x + 1LL);

  __shared__ wide_t<T> total;
  const wide_t<T> sum = arch::block_sum_to_first<Threads>(convert<wide_t<T>>(value));
  __syncthreads();  // Everyone has read the previous call's total.
  if (threadIdx.x == 0) total = sum;
  __syncthreads();
  return total;
}

/// The sum of `value` over the warp, of 32 or 64 lanes, in every lane. Narrow floats are summed, and returned, as
/// float.
///
/// Callers:  all lanes of a whole warp.
/// Ordering: none.
/// Failure:  with CCL_CHECKED, a block's last warp traps with a message if it is short.
template <class T>
CCL_DEVICE wide_t<T> warp_sum(T value) {
  detail::check_below("the number of lanes that warp_sum's warp lacks", arch::wave_size() - arch::wave_threads(), 1);
  return arch::wave_sum(convert<wide_t<T>>(value));
}

}  // namespace ccl
