// Sends and receives, on GIN's puts and signals. A transfer is cut into slots, which take its lanes in turn. A block
// never waits for one transfer while another of its own could move, so all of them advance together.
#include <ccl_device/gin.hpp>

#include "collectives/kernels.h"

namespace {

/// One lane of one direction between this rank and a peer. A signal's shadow counts the slots that this rank has moved.
class lane {
 public:
  __device__ lane(const ncclGin& gin, const ccl_ports& ports, const ccl_transfer& transfer)
      : gin_(gin),
        ports_(ports),
        transfer_(transfer),
        index_((blockIdx.x + gridDim.x - transfer.first_block) % gridDim.x) {}

  /// The first of the transfer's slots that goes by this lane. It may be past the last.
  __device__ size_t first_slot() const { return index_ < ports_.lanes ? index_ : SIZE_MAX; }

  /// Even an empty transfer has one, so that its peer can tell.
  __device__ bool has_slot(size_t slot) const { return slot == 0 || (slot != SIZE_MAX && slot * room() < bytes()); }

  __device__ bool is_ready() const {
    const uint64_t theirs = gin_.readSignal(own_signal());
    return transfer_.sends ? moved() < theirs + CCL_PORT_SLOTS : moved() < theirs;
  }

  __device__ cclCall call(cclKind_t kind) const {
    return {transfer_.count, static_cast<uint64_t>(kind) << CCL_KIND_AT | uint64_t{transfer_.type} << CCL_TYPE_AT};
  }

  /// The whole block calls it, once the lane is ready.
  __device__ void move(size_t slot) const {
    const ncclCoopCta block;
    const ncclDevComm& comm = gin_.comm;
    const int peer = transfer_.peer;
    const size_t at = slot * room();
    const size_t size = bytes() - at < room() ? bytes() - at : room();
    const size_t inbox = slot_at(false, transfer_.sends ? comm.rank : peer);
    const size_t outbox = slot_at(true, peer);
    auto* near = static_cast<char*>(ncclGetPeerPointer(comm.resourceWindow, inbox, transfer_.sends ? peer : comm.rank));
    char* place = near != nullptr ? near : static_cast<char*>(ncclGetLocalPointer(comm.resourceWindow, outbox));

    auto* header = reinterpret_cast<cclCall*>(place);
    const cclCall sent = call(cclSendKind);
    if (transfer_.sends) {
      if (threadIdx.x == 0) *header = sent;
    } else if (header->count != sent.count || header->fields != sent.fields) {
      if (threadIdx.x == 0) ccl::detail::raise_stop(comm, CCL_STOPPED_BY_MISMATCH, peer, call(cclRecvKind), *header);
      return;
    }
    char* user = transfer_.address + at;
    char* payload = place + CCL_LINE_BYTES;
    copy(transfer_.sends ? payload : user, transfer_.sends ? user : payload, size);
    gin_.put(ncclTeamWorld(comm), peer, comm.resourceWindow, inbox, comm.resourceWindow, outbox,
             near != nullptr ? 0 : CCL_LINE_BYTES + size, ncclGin_SignalInc{signal(comm.rank, !transfer_.sends)},
             ncclGin_None{}, block);
    if (threadIdx.x == 0) ++*gin_.getSignalShadowPtr(own_signal());
  }

 private:
  __device__ size_t bytes() const { return transfer_.count * transfer_.element_bytes; }
  __device__ size_t room() const { return ports_.slot_bytes - CCL_LINE_BYTES; }

  __device__ ncclGinSignal_t signal(int from, bool emptied) const {
    return ports_.signals + (from * ports_.lanes + index_) * 2 + emptied;
  }
  __device__ ncclGinSignal_t own_signal() const { return signal(transfer_.peer, transfer_.sends); }
  __device__ uint64_t moved() const { return *gin_.getSignalShadowPtr(own_signal()); }

  __device__ size_t slot_at(bool outgoing, int rank) const {
    const size_t lanes_before = (outgoing * gin_.comm.nRanks + rank) * ports_.lanes + index_;
    return ncclGetResourceBufferOffset(ports_.slots) +
           (lanes_before * CCL_PORT_SLOTS + moved() % CCL_PORT_SLOTS) * ports_.slot_bytes;
  }

  /// Bytes that are not aligned to 16 move an element at a time, so the elements should be large.
  __device__ static void copy(char* to, const char* from, size_t size) {
    const bool has_words =
        (reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % sizeof(uint32_t) == 0;
    const size_t words = has_words ? size / sizeof(uint32_t) : 0;
    const ncclCoopCta block;
    if (words > 0)
      ccl::dda::copy(block, reinterpret_cast<const uint32_t*>(from), reinterpret_cast<uint32_t*>(to), words);
    if (words * sizeof(uint32_t) < size) ccl::dda::copy(block, from, to, {words * sizeof(uint32_t), size});
  }

  const ncclGin& gin_;
  const ccl_ports& ports_;
  const ccl_transfer transfer_;
  const uint32_t index_;
};

__global__ void __launch_bounds__(CCL_MOST_THREADS)
    transfer(const ncclDevComm comm, const ccl_ports ports, const ccl_transfers all) {
  constexpr int kNone = CCL_MOST_TRANSFERS;
  __shared__ size_t next_slots[CCL_MOST_TRANSFERS];
  __shared__ int chosen;
  if (all.count == 0) return;
  const ncclGin gin{comm, 0};
  const int thread = static_cast<int>(threadIdx.x);
  const int threads = static_cast<int>(blockDim.x);
  const auto lane_of = [&](int i) { return lane(gin, ports, all.at[i]); };
  const auto is_unfinished = [&](int i) { return lane_of(i).has_slot(next_slots[i]); };
  const auto has_its_turn = [&](int i) {
    if (!is_unfinished(i)) return false;
    while (all.at[i].follows) {
      if (is_unfinished(--i)) return false;
    }
    return true;
  };

  for (int i = thread; i < all.count; i += threads) next_slots[i] = lane_of(i).first_slot();
  for (;;) {
    if (thread == 0) chosen = kNone;
    __syncthreads();
    int awaited = kNone;
    const auto one_is_ready = [&] {
      for (int i = thread; i < all.count; i += threads) {
        if (!has_its_turn(i)) continue;
        awaited = i;
        if (lane_of(i).is_ready()) atomicMin(&chosen, i);
      }
      return awaited == kNone || atomicMin(&chosen, kNone) != kNone;
    };
    if (!ccl::detail::deadline(ccl::patience_of(comm)).poll(comm, one_is_ready)) {
      const ccl_transfer late = all.at[awaited];
      ccl::detail::raise_stop(comm, CCL_STOPPED_BY_ABSENCE, late.peer,
                              lane_of(awaited).call(late.sends ? cclSendKind : cclRecvKind));
    }
    if (__syncthreads_or(ccl::detail::saw_stop(comm)) != 0 || chosen == kNone) return;
    const int i = chosen;
    lane_of(i).move(next_slots[i]);
    if (__syncthreads_or(ccl::detail::saw_stop(comm)) != 0) return;
    if (thread == 0) next_slots[i] += ports.lanes;
  }
}

}  // namespace

const void* ccl_transfer_kernel() { return reinterpret_cast<const void*>(transfer); }
