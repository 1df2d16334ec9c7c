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

/// When a send's rows may travel. Members need not agree.
enum class transfer {
  /// During the send, so that work between the halves hides them.
  on_send,
  /// When the members receive, if that saves copies: for a `receive` that follows at once. It applies within an LSA
  /// team, and changes no bit.
  on_receive
};

/// One index of a layer from cclMoeCreateRequirement. T is the config's type.
///
/// Callers:  a block of a multiple of 32 threads for each of the handle's `blocks` indices, on every member, all with
///           the same arguments on one member. Blocks with the same index must be able to run at the same time.
/// Order:    each `send` is followed by its `receive`, in this or a later kernel, before the next `send`. A combine
///           answers the latest dispatch. For two batches in flight, make two layers.
/// Arrays:   in global memory, with rows aligned to 16 bytes. None need be a window, and no peer touches one, but
///           see combine_send.
/// Ordering: a call synchronizes the block before and after. An index reads and writes only its own `columns()` of the
///           rows. To use the others', or the counts, end the kernel or take a barrier of all blocks.
/// Failure:  every thread gets the same result: ncclSuccess, or ncclRemoteError once the communicator is stopped. These
///           stop it, and are named in its error: an expert id, a count, a type or a block that is out of range; an
///           expert's capacity exceeded; halves out of turn; members that differ; and a wait of CCL_TIMEOUT_MS. Nothing
///           is then written out of bounds. With a budget, a `receive` may also give ncclTimeout: repeat it.
template <class T>
class CCL_ABI moe_session {
 public:
  /// `comm` and `layer` must outlive the session.
  CCL_DEVICE moe_session(ncclCoopCta /*block*/, const ncclDevComm& comm, const cclMoeHandle& layer, uint32_t index)
      : comm_(comm), layer_(layer), index_(index) {}

  CCL_DEVICE dda::range columns() const {
    return dda::share(static_cast<size_t>(layer_.config.hidden), index_, layer_.blocks, layer_.columns);
  }

  /// Sends each of `count` tokens, [count][hidden], to the experts that `expert_ids`, [count][topK], names. -1 masks a
  /// slot. A token that names an expert twice comes to it once. It waits for no member.
  CCL_DEVICE void dispatch_send(const T* tokens, const int32_t* expert_ids, int count,
                                transfer when = transfer::on_send) const {
    if (!suits()) return;
    parts::moe_slice slice = dispatch();
    if (count < 0 || count > layer_.config.maxTokens) {
      return stop(comm_, ncclInvalidArgument, "MoE dispatch has {} tokens, but must have from 0 to maxTokens, {}",
                  count, layer_.config.maxTokens);
    }
    if (!slice.exchange.begin()) return;
    const bool stays = may_stay(when) && count >= kLeastAtHome;
    char* home = stays ? slice.letter_to(layer_.exchange.team.rank) : nullptr;
    const parts::moe_router router(slice, expert_ids, count, stays);
    router.route();
    if (layer_.config.fp8) {
      parts::send_as_fp8(slice, home, tokens, count);
    } else {
      parts::send_as_they_are(slice, home, tokens, count);
    }
    slice.exchange.send([&](int member, auto post) { router.post_letter(member, post); });
  }

  /// Waits for all members' tokens, and packs them. It may be given a budget.
  template <class... Budget>
  CCL_DEVICE ncclResult_t dispatch_receive(const expert_inputs& into, Budget... timeout) const {
    int32_t* counts = index_ == 0 ? into.counts : nullptr;
    const ncclResult_t result = suits() ? receive_and_pack(into, counts, timeout...) : ncclRemoteError;
    if (result != ncclSuccess && counts != nullptr)
      parts::spread(layer_.localExperts, [&](uint32_t i) { counts[i] = 0; });
    __syncthreads();
    return result;
  }

  /// Sends back each row of `outputs`, [localExperts][capacity][hidden], that the latest dispatch filled. It waits for
  /// no member.
  ///
  /// With transfer::on_receive, the members may read `outputs` where it lies, if that is in a window. It must then stay
  /// as it is until this index's combine_receive has succeeded, which waits for their reads, whatever its budget.
  CCL_DEVICE void combine_send(any_ptr<const T> outputs, transfer when = transfer::on_send) const {
    if (!suits()) return;
    parts::moe_slice slice = combine();
    if (slice.exchange.begin()) parts::return_rows(slice, outputs, may_stay(when));
  }

  /// Waits for the experts' rows, and writes each token's sum of them, times its `weights`, [count][topK], to `result`,
  /// [count][hidden]. `count` is that of the dispatch. It may be given a budget.
  ///
  /// Bits: products are rounded to fp32 and added to 0 in the order of the slots, without the masked ones. Where the
  /// experts are changes no bit.
  template <class... Budget>
  CCL_DEVICE ncclResult_t combine_receive(const float* weights, T* result, int count, Budget... timeout) const {
    if (!suits()) return ncclRemoteError;
    parts::moe_slice slice = combine();
    if (static_cast<uint32_t>(count) != slice.notes().tokens) {
      stop(comm_, ncclInvalidArgument, "MoE combine has {} tokens, but the dispatch before it had {}", count,
           slice.notes().tokens);
      return ncclRemoteError;
    }
    const ncclResult_t outcome = slice.exchange.receive(timeout...);
    if (outcome != ncclSuccess) return outcome;
    return parts::moe_weigher<T>(slice, index_).run(weights, result, count) ? ncclSuccess : ncclRemoteError;
  }

 private:
  /// Fewer tokens are sent, since over a link that is quicker than to fetch them.
  static constexpr int kLeastAtHome = 8;

  CCL_DEVICE bool may_stay(transfer when) const { return when == transfer::on_receive && !layer_.exchange.usesGin; }

  CCL_DEVICE parts::moe_slice dispatch() const { return {comm_, layer_, index_, {"MoE dispatch", layer_.tag}}; }
  CCL_DEVICE parts::moe_slice combine() const { return {comm_, layer_, index_, {"MoE combine", ~layer_.tag}}; }

  /// Synchronizes the block.
  CCL_DEVICE bool suits() const {
    __syncthreads();
    if (index_ >= static_cast<uint32_t>(layer_.blocks) || blockDim.x % 32 != 0) {
      stop(comm_, ncclInvalidArgument,
           "an MoE block has index {} and {} threads, but needs one below {}, and a multiple of 32", index_, blockDim.x,
           layer_.blocks);
    } else if (kDataType<T> != layer_.config.type) {
      stop(comm_, ncclInvalidArgument, "an MoE session has the ncclDataType_t {}, but its layer {}", kDataType<T>,
           layer_.config.type);
    } else {
      return true;
    }
    return false;
  }

  template <class... Budget>
  CCL_DEVICE ncclResult_t receive_and_pack(const expert_inputs& into, int32_t* counts, Budget... timeout) const {
    parts::moe_slice slice = dispatch();
    const ncclResult_t result = slice.exchange.receive(timeout...);
    if (result != ncclSuccess) return result;
    parts::moe_tallies& tallies = parts::shared_tallies();
    if (!parts::count_arrivals(slice, tallies, counts)) return ncclRemoteError;
    parts::pack_rows(slice, tallies, static_cast<char*>(into.rows), layer_.config.fp8 ? 1 : sizeof(T), into.scales);
    return ncclSuccess;
  }

  const ncclDevComm& comm_;
  const cclMoeHandle& layer_;
  const uint32_t index_;
};

}  // namespace ccl::fused
