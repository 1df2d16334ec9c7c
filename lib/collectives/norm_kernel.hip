#include <ccl_device/fused/rms_norm.hpp>

#include "collectives/fused_kernels.h"
#include "collectives/kernel.hpp"

namespace {

static_assert(CCL_MOST_HIDDEN == ccl::fused::kMostHidden);

template <class T, bool Gin>
__global__ void __launch_bounds__(CCL_MOST_THREADS, 1)
    rms_norm(const ncclDevComm comm, const cclWorkspaceHandle workspace, const ccl_norm_work work) {
  if (work.share == 0) return;
  if (workspace.usesGin != Gin) __builtin_unreachable();
  auto session =
      ccl::library::session_for<Gin>(comm, workspace, ccl::library::algorithm_of(work.algorithm), work.admits_next);
  session.label.count = work.tokens & SIZE_MAX / 2;

  const size_t begin = blockIdx.x * work.share;
  const size_t end = begin + work.share < work.tokens ? begin + work.share : work.tokens;
  const ccl::fused::rms_norm<T> layer = {static_cast<const T*>(work.residual_in), static_cast<const T*>(work.weight),
                                         static_cast<T*>(work.residual_out), work.hidden, work.eps};
  const ncclCoopCta block;
  // The two outputs share one all-reduce, which is most of the code.
  const auto epilogue = [&](const float* sums, ccl::dda::range rows) {
    if (!work.is_fp8) return ccl::fused::add_and_normalize(block, sums, rows, layer, static_cast<T*>(work.output));
    const ccl::fused::fp8_output output = {static_cast<ccl::fp8_e4m3*>(work.output), work.scales,
                                           work.scaling == cclScalePerRow};
    ccl::fused::add_and_normalize(block, sums, rows, layer, output);
  };
  ccl::dda::all_reduce_rows(block, session, ccl::library::typed<const T>(work.input), work.hidden, {begin, end},
                            epilogue);
}

template <class T>
const void* kernel_for(bool through_gin) {
  return through_gin ? reinterpret_cast<const void*>(rms_norm<T, true>)
                     : reinterpret_cast<const void*>(rms_norm<T, false>);
}

}  // namespace

const void* ccl_norm_kernel(ncclDataType_t type, bool through_gin) {
  switch (type) {
    case ncclFloat32: return kernel_for<float>(through_gin);
    case ncclFloat16: return kernel_for<__half>(through_gin);
    case ncclBfloat16: return kernel_for<ccl::bfloat16>(through_gin);
    default: return nullptr;
  }
}
