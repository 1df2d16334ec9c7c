// Mixture-of-experts dispatch and combine, for decoding. No count passes through the host.
#pragma once

#include <ccl_device/data_type.hpp>
#include <ccl_device/fused/moe/combine.hpp>
#include <ccl_device/fused/moe/inbound.hpp>
#include <ccl_device/fused/moe/outbound.hpp>

namespace ccl::fused {

/// A member's tokens, packed by expert. An expert's are in the order of their members, and then of their tokens.
struct CCL_ABI expert_inputs {
  /// [localExperts][capacity][hidden], of the config's type or of fp8_e4m3. Rows past an expert's count are left alone.
  void* rows;
  /// With fp8, [localExperts][capacity][groups in a row]: a value is its fp8 times its group's scale.
  float* scales;
  /// [localExperts]. Index 0 writes them, and zeros if its call fails.
  int32_t* counts;
};

/// One index of a layer from cclMoeCreateRequirement. T is the config's type.
///
/// Callers:  a block of a multiple of 32 threads for each of the handle's `blocks` indices, on every member, all with
///           the same arguments on one member. Blocks with the same index must be able to run at the same time.
/// Halves:   a call is quickest whole. Or make it as a `send`, which waits for no member, and before the next call
///           its `receive`, in this or a later kernel. `halves` chooses the same at run time. Members need not agree.
/// Order:    a combine answers the latest dispatch. For two batches in flight, make two layers.
/// Arrays:   in global memory, with rows aligned to 16 bytes. None need be a window, and no peer touches one, but
///           see `combine`.
/// Ordering: a call synchronizes the block before and after. An index reads and writes only its own `columns()` of the
///           rows. To use the others', or the counts, end the kernel or take a barrier of all blocks.
/// Failure:  every thread gets the same result: ncclSuccess, or ncclRemoteError once the communicator is stopped. These
///           stop it, and are named in its error: an expert id, a count, a type or a block that is out of range; an
///           expert's capacity exceeded; halves out of turn; members that differ; and a wait of CCL_TIMEOUT_MS. Nothing
///           is then written out of bounds. A `send` alone does not look for a stop. A `receive` may be given a budget,
///           and then also gives ncclTimeout: repeat it.
template <class T>
class CCL_ABI moe_session {
 public:
  /// It reads no memory, and does arithmetic that a kernel which starts early can hide. `comm` and `layer` must outlive
  /// the session.
  CCL_DEVICE moe_session(ncclCoopCta /*block*/, const ncclDevComm& comm, const cclMoeHandle& layer, uint32_t index)
      : comm_(comm), layer_(layer), index_(index), plan_(comm, layer, index, sizeof(T)) {}

  CCL_DEVICE dda::range columns() const {
    return dda::share(static_cast<size_t>(layer_.config.hidden), index_, layer_.blocks, layer_.columns);
  }

  /// Sends each of `count` tokens, [count][hidden], to the experts that `expert_ids`, [count][topK], names, and packs
  /// those of all members. -1 masks a slot. A token that names an expert twice comes to it once.
  CCL_DEVICE ncclResult_t dispatch(const T* tokens, const int32_t* expert_ids, int count, const expert_inputs& into,
                                   cclMoeHalves_t halves = cclMoeSendAndReceive) const {
    return run_dispatch(halves, tokens, expert_ids, count, into);
  }

  CCL_DEVICE void dispatch_send(const T* tokens, const int32_t* expert_ids, int count) const {
    run_dispatch(cclMoeSend, tokens, expert_ids, count, {});
  }

  template <class... Budget>
  CCL_DEVICE ncclResult_t dispatch_receive(const expert_inputs& into, Budget... timeout) const {
    return run_dispatch(cclMoeReceive, nullptr, nullptr, 0, into, timeout...);
  }

  /// Sends back each row of `outputs`, [localExperts][capacity][hidden], that the latest dispatch filled. Writes each
  /// token's sum of its rows, times its `weights`, [count][topK], to `result`, [count][hidden], which must not overlap
  /// `outputs`. `count` is that of the dispatch.
  ///
  /// In a whole call, the members may read `outputs` where it lies, if that is in a window. The call waits for that.
  ///
  /// Bits: products are rounded to fp32 and added to 0 in the order of the slots, without the masked ones. Where the
  /// experts are changes no bit.
  CCL_DEVICE ncclResult_t combine(any_ptr<const T> outputs, const float* weights, T* result, int count,
                                  cclMoeHalves_t halves = cclMoeSendAndReceive) const {
    return run_combine(halves, outputs, weights, result, count);
  }

  CCL_DEVICE void combine_send(any_ptr<const T> outputs) const {
    run_combine(cclMoeSend, outputs, nullptr, nullptr, 0);
  }

  template <class... Budget>
  CCL_DEVICE ncclResult_t combine_receive(const float* weights, T* result, int count, Budget... timeout) const {
    return run_combine(cclMoeReceive, {}, weights, result, count, timeout...);
  }

 private:
  /// Fewer tokens are sent, since over a link that is quicker than to fetch them.
  static constexpr int kLeastAtHome = 8;

  /// Whether rows may wait until the members fetch them.
  CCL_DEVICE bool may_stay(cclMoeHalves_t halves) const {
    return halves == cclMoeSendAndReceive && !layer_.exchange.usesGin;
  }

  /// For a dispatch of so many `tokens`. It synchronizes the block.
  CCL_DEVICE bool suits(cclMoeHalves_t halves, int tokens) const {
    __syncthreads();
    const bool block_fits = index_ < static_cast<uint32_t>(layer_.blocks) && blockDim.x % 32 == 0;
    const bool type_fits = kDataType<T> == layer_.config.type;
    const bool halves_exist = static_cast<uint32_t>(halves) - cclMoeSend < cclMoeSendAndReceive;
    const bool tokens_fit = static_cast<uint32_t>(tokens) <= static_cast<uint32_t>(layer_.config.maxTokens);
    if (!CCL_UNLIKELY(!block_fits || !type_fits || !halves_exist || !tokens_fit)) return true;

    struct complaint {
      const char* text;
      int64_t numbers[3];
    };
    const complaint found =
        !block_fits
            ? complaint{"an MoE block has index {} and {} threads, but needs one below {}, and a multiple of 32",
                        {index_, blockDim.x, layer_.blocks}}
        : !type_fits    ? complaint{"an MoE session has the ncclDataType_t {}, but its layer {}",
                                 {kDataType<T>, layer_.config.type}}
        : !halves_exist ? complaint{"an MoE call has the halves {}, which is no cclMoeHalves_t", {halves}}
                        : complaint{"MoE dispatch has {} tokens, but must have from 0 to maxTokens, {}",
                                    {tokens, layer_.config.maxTokens}};
    stop(comm_, ncclInvalidArgument, found.text, found.numbers[0], found.numbers[1], found.numbers[2]);
    return false;
  }

  template <class... Budget>
  CCL_DEVICE ncclResult_t run_dispatch(cclMoeHalves_t halves, const T* tokens, const int32_t* expert_ids, int count,
                                       const expert_inputs& into, Budget... timeout) const {
    const bool sends = (halves & cclMoeSend) != 0, receives = (halves & cclMoeReceive) != 0;
    int32_t* counts = receives && index_ == 0 ? into.counts : nullptr;
    if (!sends) count = 0;
    ncclResult_t result = ncclRemoteError;
    if (suits(halves, count)) {
      parts::moe_slice slice(plan_, comm_, index_, {"MoE dispatch", layer_.tag});
      if (!sends || parts::send_tokens(slice, tokens, expert_ids, count, may_stay(halves) && count >= kLeastAtHome))
        result = receives ? slice.exchange.receive(timeout...) : ncclSuccess;
      if (receives && result == ncclSuccess) result = pack(slice, into, counts);
    }
    if (CCL_UNLIKELY(result != ncclSuccess) && counts != nullptr)
      parts::spread(layer_.localExperts, [&](uint32_t i) { counts[i] = 0; });
    __syncthreads();
    return result;
  }

  CCL_DEVICE ncclResult_t pack(const parts::moe_slice& slice, const expert_inputs& into, int32_t* counts) const {
    if (!parts::count_arrivals(slice, counts)) return ncclRemoteError;
    parts::pack_rows(slice, static_cast<char*>(into.rows), layer_.config.fp8 ? 1 : sizeof(T), into.scales);
    return ncclSuccess;
  }

  template <class... Budget>
  CCL_DEVICE ncclResult_t run_combine(cclMoeHalves_t halves, any_ptr<const T> outputs, const float* weights, T* result,
                                      int count, Budget... timeout) const {
    const bool sends = (halves & cclMoeSend) != 0, receives = (halves & cclMoeReceive) != 0;
    if (!suits(halves, 0)) return ncclRemoteError;
    const cclMoeNotes notes = plan_.notes();
    parts::moe_slice slice(plan_, comm_, index_, {"MoE combine", ~layer_.tag});
    if (sends && !slice.exchange.begin()) return ncclRemoteError;
    if (CCL_UNLIKELY(receives && static_cast<uint32_t>(count) != notes.tokens)) {
      stop(comm_, ncclInvalidArgument, "MoE combine has {} tokens, but the dispatch before it had {}", count,
           notes.tokens);
      return ncclRemoteError;
    }

    const parts::moe_returner<T> returner(slice, outputs, notes.entries, may_stay(halves));
    parts::moe_weigher<T> weigher(slice, index_, weights, result, count, returner.own_rows(),
                                  sends ? outputs.symmetric.window : nullptr);
    if (sends) returner.name_kept_rows();
    ncclResult_t outcome;
    if (CCL_UNLIKELY(returner.suits_parts())) {
      outcome = slice.exchange.trade_in_parts(
          parts::kParts, [&](uint32_t part) { returner.store_part(part); },
          [&](uint32_t part) { weigher.take(part, part + 1); });
    } else {
      if (sends) returner.send();
      if (!receives) return ncclSuccess;
      outcome = slice.exchange.receive(timeout...);
      if (outcome == ncclSuccess) weigher.take(0, parts::kParts);
    }
    return outcome == ncclSuccess ? weigher.finish() : outcome;
  }

  const ncclDevComm& comm_;
  const cclMoeHandle& layer_;
  const uint32_t index_;
  const parts::moe_plan plan_;
};

}  // namespace ccl::fused
