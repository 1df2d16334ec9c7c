// Accesses to multicast addresses, relaxed and at system scope. In ccl::arch:
//
//   kHasMultimem                        Whether the target has them. Only sm_90 and later do.
//   kMultimemSums<T>                    Whether it can also sum elements of T.
//   multimem_sum<Width>(from)           A pack: the sum over the members. Only where kMultimemSums<T>.
//   multimem_store<Width>(to, pack)     Reaches every member. Only where kHasMultimem.
#pragma once

#include <ccl_device/pack.hpp>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#include <ccl_device/arch/ptx/multimem.hpp>
#else
namespace ccl::arch {

inline constexpr bool kHasMultimem = false;
template <class T>
inline constexpr bool kMultimemSums = false;

template <int Width, class T>
CCL_DEVICE detail::pack<T, Width> multimem_sum(const T* from) = delete;
template <int Width, class T>
CCL_DEVICE void multimem_store(T* to, const detail::pack<T, Width>& packed) = delete;

}  // namespace ccl::arch
#endif
