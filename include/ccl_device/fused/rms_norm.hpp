// All-reduce, residual and RMSNorm: the end of a tensor-parallel layer.
//
//   x = (sum of input over the members) + residual_in, in fp32      residual_out = x
//   output = x * (1 / sqrt(mean of x * x over the row + eps)) * weight
//
// The operands are in norm/operands.hpp. `output` is a pointer, an ncclSymPtr, an fp8_output or a norm_output.
#pragma once

#include <ccl_device/fused/norm/held_rows.hpp>
#include <ccl_device/fused/norm/many_rows.hpp>

namespace ccl::fused {

/// The local half of all_reduce_rms_norm, with the same bits: `sums` begins with the first of `rows`.
///
/// Callers:  a block of a multiple of 32 threads.
/// Ordering: it synchronizes the block before and after.
/// Failure:  a block of another size, reversed `rows`, or a `hidden` that is not from 1 to kMostHidden, gives
///           ncclInvalidArgument, and the call does nothing.
template <class T, class Output>
CCL_DEVICE ncclResult_t add_and_normalize(ncclCoopCta block, const float* sums, dda::range rows,
                                          const rms_norm<T>& layer, Output output) {
  if (layer.hidden - 1 >= kMostHidden || block.size() % 32 != 0 || rows.begin > rows.end) return ncclInvalidArgument;
  block.sync();
  const norm_output<T> either(output);
  const parts::local_writers writers(parts::norm_arrays(layer, either), rows.end);
  parts::normalize_rows(layer, either, dda::local_sums(sums, layer.hidden, rows.begin), rows, writers.at);
  return ncclSuccess;
}

/// The whole operation on `rows`. `input` is what dda::all_reduce takes, and `output` may be the input's memory. Any
/// alignment will do; it is quickest with 16 bytes, `hidden` a multiple of 8, and for few rows a block for each.
///
/// Callers:  a block of a multiple of 32 threads. The rest, and ordering, are as for dda::all_reduce_rows.
/// Bits:     a row's depend on that row alone: not on the other rows, the block, the algorithm, the rank or the
///           backend.
/// Failure:  as for dda::all_reduce_rows, but a repeated call may read `input` again. A block of another size, or a
///           `hidden` above kMostHidden, stops the communicator with ncclInvalidArgument.
template <class Session, class Src, class T, class Output>
CCL_DEVICE ncclResult_t all_reduce_rms_norm(ncclCoopCta block, const Session& on, Src input, const rms_norm<T>& layer,
                                            Output output, dda::range rows) {
  if (layer.hidden > kMostHidden || block.size() % 32 != 0) {
    on.await_launch();
    stop(on.comm, ncclInvalidArgument,
         "RMSNorm has a hidden size of {} and {} threads, but takes at most {}, and a multiple of 32", layer.hidden,
         block.size(), kMostHidden);
    return ncclRemoteError;
  }
  const norm_output<T> either(output);
  // Only between two members does flag-in-data send about as few bytes as rows with owners do.
  if ((rows.size() == 1 || on.workspace.team.nRanks == 2) && parts::can_hold(rows.size(), layer.hidden) &&
      dda::suits_one_row<parts::kRowRuns>(block, on, input, rows.size() * layer.hidden))
    return parts::row_normalizer<T, parts::kRowRuns>(layer, either, rows).reduce_and_run(on, input);
  return parts::reduce_and_normalize_rows(on, input, layer, either, rows);
}

/// A crew trades one value for each tile.
constexpr size_t kMostHiddenInParts = size_t{dda::crew::kMostBlocks} * dda::crew::kMostEach * parts::kTile;

/// The same bits for one `row`, which the blocks of a dda::crew of `blocks` share. With 3 to 8 ranks and a token or
/// two, that is quicker than a block for each row.
///
/// Callers:  all blocks of the crew, each of a multiple of 32 threads. A block takes `hidden / blocks` columns, rounded
///           up to a multiple of 256, and dda::suits_row_part tells whether it can.
/// Ordering: each block writes its own columns, and the first the row's scale. Only they are done when it returns.
/// Failure:  as for that call and for the crew's all_gather. It has no timed form. A block of another size stops the
///           communicator with ncclInvalidArgument.
template <class Src, class T, class Output>
CCL_DEVICE ncclResult_t all_reduce_rms_norm_in_parts(ncclCoopCta block, const dda::session& on, Src input,
                                                     const rms_norm<T>& layer, Output output, size_t row,
                                                     uint32_t blocks) {
  if (layer.hidden - 1 >= kMostHiddenInParts || block.size() % 32 != 0 || blocks - 1 >= dda::crew::kMostBlocks) {
    on.await_launch();
    stop(
        on.comm, ncclInvalidArgument,
        "RMSNorm in parts has a hidden size of {} and {} blocks of {} threads, but takes a size of 1 to {}, and 1 to 8 "
        "blocks of a multiple of 32 threads",
        layer.hidden, blocks, block.size(), kMostHiddenInParts);
    return ncclRemoteError;
  }
  const norm_output<T> either(output);
  dda::crew crew(block, on, blocks);
  return parts::row_normalizer<T, 1>(layer, either, {row, row + 1}).reduce_and_run(on, input, crew);
}

}  // namespace ccl::fused
