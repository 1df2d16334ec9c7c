// The reduce and copy functions that take multicast addresses: a load sums over the members, a store reaches them all.
//
// They need sm_90 or later and a multicast object. Loads take half, bfloat16, float, double and integers of 32 and 64
// bits, and add in the hardware's order. On other targets and for other types they compile, and trap with a message.
// In all else reduce_copy.hpp's contract holds.
#pragma once

#include <ccl_device/arch/multimem.hpp>
#include <ccl_device/reduce_copy_lsa.hpp>

namespace ccl::detail {

/// A list whose addresses are multicast addresses. Where the target cannot reach them, making one traps.
template <class Arrays>
struct multicast_arrays : Arrays {
  template <int Width, class T>
  static CCL_DEVICE pack<T, Width> load([[maybe_unused]] const T* from) {
    pack<T, Width> sums{};
    if constexpr (arch::kMultimemSums<T>) sums = arch::multimem_sum<Width>(from);
    return sums;
  }

  template <int Width, class T>
  static CCL_DEVICE void store([[maybe_unused]] T* to, [[maybe_unused]] const pack<T, Width>& packed) {
    if constexpr (arch::kHasMultimem) arch::multimem_store<Width>(to, packed);
  }
};

template <class Arrays>
inline constexpr bool kIsSingle<multicast_arrays<Arrays>> = kIsSingle<Arrays>;

template <class Arrays>
CCL_DEVICE auto multicast_dst(Arrays arrays) {
  if constexpr (!arch::kHasMultimem) {
    printf("ccl: the multimem functions need an NVIDIA GPU of sm_90 or later\n");
    arch::trap();
  }
  return multicast_arrays<decltype(as_arrays(arrays))>{as_arrays(arrays)};
}

template <class Arrays>
CCL_DEVICE auto multicast_src(Arrays arrays) {
  const auto result = multicast_dst(arrays);
  if constexpr (arch::kHasMultimem && !arch::kMultimemSums<std::remove_const_t<element_t<decltype(result)>>>) {
    printf("ccl: multimem loads sum only half, bfloat16 and types of 32 or 64 bits\n");
    arch::trap();
  }
  return result;
}

}  // namespace ccl::detail

// Multicast loads into one array.

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclMultimemReduceSum(Coop coop, const T* mcSrc, T* dst, IntCount count) {
  ccl::dda::reduce(coop, ccl::detail::multicast_src(mcSrc), dst, ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclMultimemReduceSum(Coop coop, ncclSymPtr<T> src, T* dst, IntCount count,
                                                                 ncclMultimemHandle multimem) {
  ccl::dda::reduce(coop, ccl::detail::multicast_src(src.multimemPtr(multimem)), dst, ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclMultimemReduceSum(Coop coop, ncclWindow_t srcWindow, size_t srcOffset,
                                                                 T* dst, IntCount count, ncclMultimemHandle multimem) {
  ccl::dda::reduce(coop, ccl::detail::multicast_src(ncclSymPtr<T>(srcWindow, srcOffset).multimemPtr(multimem)), dst,
                   ccl::detail::first_n(count));
}

// One array to multicast stores.

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclMultimemCopy(Coop coop, const T* src, T* mcDst, IntCount count) {
  ccl::dda::copy(coop, src, ccl::detail::multicast_dst(mcDst), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclMultimemCopy(Coop coop, const T* src, ncclSymPtr<T> dst, IntCount count,
                                                            ncclMultimemHandle multimem) {
  ccl::dda::copy(coop, src, ccl::detail::multicast_dst(dst.multimemPtr(multimem)), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclMultimemCopy(Coop coop, const T* src, ncclWindow_t dstWindow,
                                                            size_t dstOffset, IntCount count,
                                                            ncclMultimemHandle multimem) {
  ccl::dda::copy(coop, src, ccl::detail::multicast_dst(ncclSymPtr<T>(dstWindow, dstOffset).multimemPtr(multimem)),
                 ccl::detail::first_n(count));
}

// Multicast on both sides.

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclMultimemReduceSumCopy(Coop coop, const T* mcSrc, T* mcDst,
                                                                     IntCount count) {
  ccl::dda::reduce(coop, ccl::detail::multicast_src(mcSrc), ccl::detail::multicast_dst(mcDst),
                   ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclMultimemReduceSumCopy(Coop coop, ncclSymPtr<T> src,
                                                                     ncclMultimemHandle srcMultimem, ncclSymPtr<T> dst,
                                                                     ncclMultimemHandle dstMultimem, IntCount count) {
  ccl::dda::reduce(coop, ccl::detail::multicast_src(src.multimemPtr(srcMultimem)),
                   ccl::detail::multicast_dst(dst.multimemPtr(dstMultimem)), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclMultimemReduceSumCopy(Coop coop, ncclWindow_t srcWindow,
                                                                     size_t srcOffset, ncclMultimemHandle srcMultimem,
                                                                     ncclWindow_t dstWindow, size_t dstOffset,
                                                                     ncclMultimemHandle dstMultimem, IntCount count) {
  ccl::dda::reduce(coop, ccl::detail::multicast_src(ncclSymPtr<T>(srcWindow, srcOffset).multimemPtr(srcMultimem)),
                   ccl::detail::multicast_dst(ncclSymPtr<T>(dstWindow, dstOffset).multimemPtr(dstMultimem)),
                   ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename SrcLambda, typename DstLambda, typename IntCount,
          int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclMultimemReduceSumMultimemCopy(Coop coop, SrcLambda srcLambda, int nSrc,
                                                                             DstLambda dstLambda, int nDst,
                                                                             IntCount count) {
  ccl::dda::reduce(coop, ccl::detail::multicast_src(ccl::dda::list(srcLambda, nSrc)),
                   ccl::detail::multicast_dst(ccl::dda::list(dstLambda, nDst)), ccl::detail::first_n(count));
}

// Plain loads, multicast stores.

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaReduceSumMultimemCopy(Coop coop, ncclSymPtr<T> src, ncclTeam srcTeam,
                                                                        T* mcDst, IntCount count) {
  ccl::dda::reduce(coop, ccl::dda::peers(srcTeam, src), ccl::detail::multicast_dst(mcDst), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaReduceSumMultimemCopy(Coop coop, ncclSymPtr<T> src, ncclTeam srcTeam,
                                                                        ncclSymPtr<T> dst,
                                                                        ncclMultimemHandle dstMultimem,
                                                                        IntCount count) {
  ccl::dda::reduce(coop, ccl::dda::peers(srcTeam, src), ccl::detail::multicast_dst(dst.multimemPtr(dstMultimem)),
                   ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename SrcLambda, typename DstLambda, typename IntCount,
          int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaReduceSumMultimemCopy(Coop coop, SrcLambda srcLambda, int nSrc,
                                                                        DstLambda dstLambda, int nDst, IntCount count) {
  ccl::dda::reduce(coop, ccl::dda::list(srcLambda, nSrc), ccl::detail::multicast_dst(ccl::dda::list(dstLambda, nDst)),
                   ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename SrcLambda, typename DstLambda, typename RedOp, typename IntCount,
          int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaReduceMultimemCopy(Coop coop, SrcLambda srcLambda, int nSrc,
                                                                     DstLambda dstLambda, int nDst, const RedOp& op,
                                                                     IntCount count) {
  ccl::detail::reduce_with<T>(coop, ccl::dda::list(srcLambda, nSrc),
                              ccl::detail::multicast_dst(ccl::dda::list(dstLambda, nDst)), ccl::detail::first_n(count),
                              op);
}

// Multicast loads, plain stores.

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclMultimemReduceSumLsaCopy(Coop coop, const T* mcSrc, ncclSymPtr<T> dst,
                                                                        ncclTeam dstTeam, IntCount count) {
  ccl::dda::reduce(coop, ccl::detail::multicast_src(mcSrc), ccl::dda::peers(dstTeam, dst), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclMultimemReduceSumLsaCopy(Coop coop, ncclSymPtr<T> src,
                                                                        ncclMultimemHandle srcMultimem,
                                                                        ncclSymPtr<T> dst, ncclTeam dstTeam,
                                                                        IntCount count) {
  ccl::dda::reduce(coop, ccl::detail::multicast_src(src.multimemPtr(srcMultimem)), ccl::dda::peers(dstTeam, dst),
                   ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename SrcLambda, typename DstLambda, typename IntCount,
          int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclMultimemReduceSumLsaCopy(Coop coop, SrcLambda srcLambda, int nSrc,
                                                                        DstLambda dstLambda, int nDst, IntCount count) {
  ccl::dda::reduce(coop, ccl::detail::multicast_src(ccl::dda::list(srcLambda, nSrc)), ccl::dda::list(dstLambda, nDst),
                   ccl::detail::first_n(count));
}
