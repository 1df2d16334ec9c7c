#include <ccl_device/fused/rms_norm.hpp>

#include "collectives/fused_kernels.h"
#include "collectives/kernel.hpp"

namespace {

using ccl::library::anywhere;
namespace parts = ccl::fused::parts;

static_assert(CCL_MOST_HIDDEN == ccl::fused::kMostHidden && CCL_NORM_TILE == parts::kTile);

// The ways have a kernel each: in one they would spill registers.
template <class T, ccl_norm_way Way>
__global__ void __launch_bounds__(Way == CCL_NORM_IN_PARTS ? int{CCL_MOST_PART_THREADS} : CCL_MOST_THREADS, 1)
    rms_norm(const ncclDevComm comm, const cclWorkspaceHandle workspace, const ccl_norm_work work) {
  constexpr bool kGin = Way == CCL_NORM_THROUGH_GIN;
  if (work.share == 0) return;
  if (workspace.usesGin != kGin) __builtin_unreachable();
  auto session =
      ccl::library::session_for<kGin>(comm, workspace, ccl::library::algorithm_of(work.algorithm), work.admits_next);
  session.label.count = work.tokens & SIZE_MAX / 2;

  const ccl::fused::rms_norm<T> layer = {static_cast<const T*>(work.residual_in), static_cast<const T*>(work.weight),
                                         anywhere<T>(work.residual_out), work.hidden, work.eps};
  const ccl::fused::fp8_output fp8 = {anywhere<ccl::fp8_e4m3>(work.output), work.scales,
                                      work.scaling == cclScalePerRow};
  const auto output = work.is_fp8 ? ccl::fused::norm_output<T>(fp8) : anywhere<T>(work.output);
  const auto input = ccl::library::typed<const T>(work.input);
  const size_t begin = blockIdx.x * work.share;
  const ccl::dda::range rows = {begin, begin + work.share < work.tokens ? begin + work.share : work.tokens};
  if constexpr (Way == CCL_NORM_IN_PARTS) {
    ccl::fused::all_reduce_rms_norm_in_parts(ncclCoopCta{}, session, input, layer, output, blockIdx.x / work.crew,
                                             work.crew);
  } else if constexpr (Way == CCL_NORM_ONE_ROW) {
    const size_t row = blockIdx.x;
    parts::row_normalizer<T, parts::kRowRuns>(layer, output, {row, row + 1}).reduce_and_run(session, input);
  } else if constexpr (Way == CCL_NORM_FEW_ROWS) {
    parts::row_normalizer<T, parts::kRowRuns>(layer, output, rows).reduce_and_run(session, input);
  } else {
    parts::reduce_and_normalize_rows(session, input, layer, output, rows);
  }
}

template <class T>
const void* kernel_for(ccl_norm_way way) {
  switch (way) {
    case CCL_NORM_IN_PARTS: return reinterpret_cast<const void*>(rms_norm<T, CCL_NORM_IN_PARTS>);
    case CCL_NORM_ONE_ROW: return reinterpret_cast<const void*>(rms_norm<T, CCL_NORM_ONE_ROW>);
    case CCL_NORM_FEW_ROWS: return reinterpret_cast<const void*>(rms_norm<T, CCL_NORM_FEW_ROWS>);
    case CCL_NORM_MANY_ROWS: return reinterpret_cast<const void*>(rms_norm<T, CCL_NORM_MANY_ROWS>);
    default: return reinterpret_cast<const void*>(rms_norm<T, CCL_NORM_THROUGH_GIN>);
  }
}

}  // namespace

const void* ccl_norm_kernel(ncclDataType_t type, ccl_norm_way way) {
  switch (type) {
    case ncclFloat32: return kernel_for<float>(way);
    case ncclFloat16: return kernel_for<__half>(way);
    case ncclBfloat16: return kernel_for<ccl::bfloat16>(way);
    default: return nullptr;
  }
}

bool ccl_norm_holds_rows(const cclWorkspaceHandle_t* workspace, const struct ccl_norm_work* work, size_t rows,
                         int threads) {
  const auto fits =
      work->type == ncclFloat32 ? ccl::detail::held_shape<float>::fits : ccl::detail::held_shape<__half>::fits;
  return parts::can_hold(rows, work->hidden) && fits(*workspace, rows * work->hidden, threads, parts::kRowRuns);
}

bool ccl_norm_holds_part(const cclWorkspaceHandle_t* workspace, const struct ccl_norm_work* work, size_t columns) {
  const auto fits = work->type == ncclFloat32 ? ccl::detail::part_fits<float> : ccl::detail::part_fits<__half>;
  return fits(*workspace, columns, CCL_MOST_PART_THREADS);
}
