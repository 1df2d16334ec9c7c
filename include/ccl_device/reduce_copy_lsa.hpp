// The reduce and copy functions that use plain loads and stores. reduce_copy.hpp has their contract.
#pragma once

#include <ccl_device/dda/copy.hpp>
#include <ccl_device/dda/reduce.hpp>

namespace nccl::utility {

/// As the operator of a reduction, this accumulates like the Sum functions. Any other operator works in T itself.
template <class T>
struct CCL_ABI OpSum {
  using EltType = T;
  CCL_DEVICE T operator()(const T& a, const T& b) const { return ccl::sum{}(a, b); }
};

}  // namespace nccl::utility

namespace ccl::detail {

/// void, for a count. It keeps a team or a handle from being taken for one, where overloads differ in nothing else.
template <class IntCount>
using if_count = std::enable_if_t<std::is_convertible_v<IntCount, size_t>>;

/// A negative count is no elements.
template <class IntCount>
CCL_DEVICE dda::range first_n(IntCount count) {
  return count > 0 ? static_cast<size_t>(count) : 0;
}

template <class T, class Coop, class Src, class Dst, class Op>
CCL_DEVICE void reduce_with(Coop coop, const Src& src, const Dst& dst, dda::range elements, const Op& op) {
  if constexpr (std::is_same_v<Op, nccl::utility::OpSum<T>>) {
    dda::reduce(coop, src, dst, elements);
  } else {
    reduce_as<T>(coop, src, dst, elements, op, dda::unchanged{});
  }
}

}  // namespace ccl::detail

// Many arrays summed into one.

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaReduceSum(Coop coop, ncclSymPtr<T> src, T* dst, IntCount count,
                                                            ncclTeam team) {
  ccl::dda::reduce(coop, ccl::dda::peers(team, src), dst, ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaReduceSum(Coop coop, ncclSymPtr<T> src, T* dst, IntCount count,
                                                            const ncclDevComm& comm) {
  ccl::dda::reduce(coop, ccl::dda::peers(comm, src), dst, ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaReduceSum(Coop coop, ncclWindow_t srcWindow, size_t srcOffset, T* dst,
                                                            IntCount count, ncclTeam team) {
  ccl::dda::reduce(coop, ccl::dda::peers(team, ncclSymPtr<T>(srcWindow, srcOffset)), dst, ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaReduceSum(Coop coop, ncclWindow_t srcWindow, size_t srcOffset, T* dst,
                                                            IntCount count, const ncclDevComm& comm) {
  ccl::dda::reduce(coop, ccl::dda::peers(comm, ncclSymPtr<T>(srcWindow, srcOffset)), dst, ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename SrcLambda, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaReduceSum(Coop coop, SrcLambda srcLambda, int nSrc, T* dst,
                                                            IntCount count) {
  ccl::dda::reduce(coop, ccl::dda::list(srcLambda, nSrc), dst, ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename SrcLambda, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLocalReduceSum(Coop coop, SrcLambda srcLambda, int nSrc, T* dst,
                                                              IntCount count) {
  ccl::dda::reduce(coop, ccl::dda::list(srcLambda, nSrc), dst, ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLocalReduceSum(Coop coop, int nSrc, const T* src, size_t displ, T* dst,
                                                              IntCount count) {
  ccl::dda::reduce(coop, ccl::dda::strided(src, nSrc, displ), dst, ccl::detail::first_n(count));
}

// One array copied to many.

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaCopy(Coop coop, const T* src, ncclSymPtr<T> dst, IntCount count,
                                                       ncclTeam team) {
  ccl::dda::copy(coop, src, ccl::dda::peers(team, dst), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaCopy(Coop coop, const T* src, ncclSymPtr<T> dst, IntCount count,
                                                       const ncclDevComm& comm) {
  ccl::dda::copy(coop, src, ccl::dda::peers(comm, dst), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaCopy(Coop coop, const T* src, ncclWindow_t dstWindow,
                                                       size_t dstOffset, IntCount count, ncclTeam team) {
  ccl::dda::copy(coop, src, ccl::dda::peers(team, ncclSymPtr<T>(dstWindow, dstOffset)), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaCopy(Coop coop, const T* src, ncclWindow_t dstWindow,
                                                       size_t dstOffset, IntCount count, const ncclDevComm& comm) {
  ccl::dda::copy(coop, src, ccl::dda::peers(comm, ncclSymPtr<T>(dstWindow, dstOffset)), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename DstLambda, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaCopy(Coop coop, const T* src, DstLambda dstLambda, int nDst,
                                                       IntCount count) {
  ccl::dda::copy(coop, src, ccl::dda::list(dstLambda, nDst), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename DstLambda, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLocalCopy(Coop coop, const T* src, DstLambda dstLambda, int nDst,
                                                         IntCount count) {
  ccl::dda::copy(coop, src, ccl::dda::list(dstLambda, nDst), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLocalCopy(Coop coop, const T* src, int nDst, T* dst, size_t displ,
                                                         IntCount count) {
  ccl::dda::copy(coop, src, ccl::dda::strided(dst, nDst, displ), ccl::detail::first_n(count));
}

// Many arrays reduced into many.

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaReduceSumCopy(Coop coop, ncclSymPtr<T> src, ncclSymPtr<T> dst,
                                                                IntCount count, ncclTeam team) {
  ccl::dda::reduce(coop, ccl::dda::peers(team, src), ccl::dda::peers(team, dst), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaReduceSumCopy(Coop coop, ncclSymPtr<T> src, ncclSymPtr<T> dst,
                                                                IntCount count, const ncclDevComm& comm) {
  ccl::dda::reduce(coop, ccl::dda::peers(comm, src), ccl::dda::peers(comm, dst), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaReduceSumCopy(Coop coop, ncclWindow_t srcWindow, size_t srcOffset,
                                                                ncclWindow_t dstWindow, size_t dstOffset,
                                                                IntCount count, ncclTeam team) {
  ccl::dda::reduce(coop, ccl::dda::peers(team, ncclSymPtr<T>(srcWindow, srcOffset)),
                   ccl::dda::peers(team, ncclSymPtr<T>(dstWindow, dstOffset)), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaReduceSumCopy(Coop coop, ncclWindow_t srcWindow, size_t srcOffset,
                                                                ncclWindow_t dstWindow, size_t dstOffset,
                                                                IntCount count, const ncclDevComm& comm) {
  ccl::dda::reduce(coop, ccl::dda::peers(comm, ncclSymPtr<T>(srcWindow, srcOffset)),
                   ccl::dda::peers(comm, ncclSymPtr<T>(dstWindow, dstOffset)), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaReduceSumCopy(Coop coop, ncclSymPtr<T> src, ncclTeam srcTeam,
                                                                ncclSymPtr<T> dst, ncclTeam dstTeam, IntCount count) {
  ccl::dda::reduce(coop, ccl::dda::peers(srcTeam, src), ccl::dda::peers(dstTeam, dst), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename SrcLambda, typename DstLambda, typename IntCount,
          int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaReduceSumLsaCopy(Coop coop, SrcLambda srcLambda, int nSrc,
                                                                   DstLambda dstLambda, int nDst, IntCount count) {
  ccl::dda::reduce(coop, ccl::dda::list(srcLambda, nSrc), ccl::dda::list(dstLambda, nDst), ccl::detail::first_n(count));
}

template <typename T, typename Coop, typename SrcLambda, typename DstLambda, typename RedOp, typename IntCount,
          int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLsaReduceLsaCopy(Coop coop, SrcLambda srcLambda, int nSrc,
                                                                DstLambda dstLambda, int nDst, const RedOp& op,
                                                                IntCount count) {
  ccl::detail::reduce_with<T>(coop, ccl::dda::list(srcLambda, nSrc), ccl::dda::list(dstLambda, nDst),
                              ccl::detail::first_n(count), op);
}

template <typename T, typename Coop, typename IntCount, int UNROLL = 4 * 16 / sizeof(T)>
CCL_DEVICE ccl::detail::if_count<IntCount> ncclLocalReduceSumCopy(Coop coop, int nSrc, const T* src, size_t srcDispl,
                                                                  int nDst, T* dst, size_t dstDispl, IntCount count) {
  ccl::dda::reduce(coop, ccl::dda::strided(src, nSrc, srcDispl), ccl::dda::strided(dst, nDst, dstDispl),
                   ccl::detail::first_n(count));
}
