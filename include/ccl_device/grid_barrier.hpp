// The barrier of all blocks of all ranks.
#pragma once

#include <ccl_host/grid_barrier.h>

#include <ccl_device/gin_barrier.hpp>

namespace ccl {

/// Joins every block of the caller's grid with every block of the kernel that uses `index` on each other member of the
/// handle's team. A cheap value, which any thread may build.
///
/// Callers:  every thread of the grid makes each `sync`, with equal arguments. The blocks must be resident together:
///           see cclGridBarrierMaxBlocks. Grids may differ between ranks and between launches. One kernel at a time
///           uses an index.
/// Ordering: acq_rel: every thread then sees what any thread of any member wrote before. GIN's puts and gets, on all
///           contexts, are fenced as in ncclGinBarrierSession.
/// Reuse:    rounds carry on across kernels and graph replays, and wrap safely. Nothing needs a reset.
/// Failure:  as for ncclLsaBarrierSession, with one result in all threads of the grid: repeat a failed `sync`, in this
///           or a later kernel, until it succeeds. The budget counts from the arrival of the grid's last block.
///           For that block, the others wait as long as the budget, but at least 10^9 of its units. Then each gives up
///           by itself, the record names this rank, and no round has opened. So a grid that is too large times out.
class CCL_ABI grid_barrier {
 public:
  /// `comm` must outlive the barrier.
  CCL_DEVICE grid_barrier(const ncclDevComm& comm, const cclGridBarrierHandle& handle, uint32_t index = 0)
      : comm_(comm), handle_(handle), index_(index) {
    detail::check_below("a grid barrier's index", index, handle.members.nBarriers);
  }

  CCL_DEVICE void sync(ncclCoopCta block) const { run<false>(block, budget::unlimited()); }
  CCL_DEVICE ncclResult_t sync(ncclCoopCta block, budget timeout) const { return run<true>(block, timeout); }

  /// Whether the whole grid has arrived at a round that then failed, here or in an earlier kernel. Any thread may ask.
  CCL_DEVICE bool is_open() const { return result_in(arch::load_relaxed(gate())) != ncclSuccess; }

 private:
  // The blocks count themselves in at a word of this rank's, the gate. The last one meets the other members, and then
  // lets all go with one store. From its low end, the gate holds the count, the latest result, and a bit that each such
  // store flips. That is enough, since the next store needs every block again.
  static constexpr int kResultShift = 32;
  static constexpr uint64_t kPhase = uint64_t{1} << 63;

  /// Blocks start and run unevenly. With less patience for each other, they might never all be in at once.
  static constexpr uint64_t kLeastPatience = 1000 * 1000 * 1000;

  CCL_DEVICE static uint32_t count_in(uint64_t word) { return static_cast<uint32_t>(word); }
  CCL_DEVICE static ncclResult_t result_in(uint64_t word) {
    return static_cast<ncclResult_t>((word & ~kPhase) >> kResultShift);
  }
  CCL_DEVICE static uint32_t blocks() { return gridDim.x * gridDim.y * gridDim.z; }

  CCL_DEVICE uint64_t* gate() const {
    char* buffer = static_cast<char*>(ncclGetResourceBufferLocalPointer(comm_, handle_.members.bufHandle));
    return reinterpret_cast<uint64_t*>(buffer + handle_.gates + size_t{index_} * CCL_LINE_BYTES);
  }

  /// Building it reads the round, which another block may have advanced: only do so after an acquire on the gate.
  template <class Coop>
  CCL_DEVICE ncclGinBarrierSession<Coop> members(Coop coop) const {
    return {cclPrimitiveGridBarrier, coop, ncclGinAllContexts(comm_), handle_.team, handle_.members, index_};
  }

  template <bool Timed>
  CCL_DEVICE ncclResult_t run(ncclCoopCta block, budget timeout) const {
    arch::settle_stores();
    block.sync();
    uint64_t found = 0;
    bool is_last = false;
    if (block.thread_rank() == 0) {
      arch::fence_release();
      found = arch::fetch_add_fenced(gate(), 1);
      is_last = count_in(found) + 1 == blocks();
      if (is_last) {
        static_cast<void>(arch::load_fenced(gate()));  // Pairs with every block's addition.
        arch::fence_acquire();
      }
    }
    if (block.sync_or(is_last)) return lead<Timed>(block, found, timeout);
    return detail::wait_as_one<Timed>(block, [&] { return follow(found, timeout); });
  }

  template <bool Timed>
  CCL_DEVICE ncclResult_t lead(ncclCoopCta block, uint64_t found, budget timeout) const {
    const ncclGinFenceLevel fence = ncclGinFenceLevel::Put | ncclGinFenceLevel::Get;
    ncclResult_t result = ncclSuccess;
    if constexpr (Timed) {
      result = members(block).sync(block, cuda::memory_order_acq_rel, fence, timeout);
    } else {
      members(block).sync(block, cuda::memory_order_acq_rel, fence);
    }
    arch::settle_stores();  // The next round may have another leader, which needs this one's notes.
    block.sync();
    if (block.thread_rank() == 0) {
      arch::fence_device();
      arch::store_fenced(gate(), (~found & kPhase) | static_cast<uint64_t>(result) << kResultShift);
    }
    block.sync();  // For is_open.
    return result;
  }

  CCL_DEVICE ncclResult_t follow(uint64_t found, budget timeout) const {
    uint64_t word = 0;
    const auto is_let_go = [&] {
      word = arch::load_fenced(gate());  // Pairs with the store in lead.
      return ((word ^ found) & kPhase) != 0;
    };
    if (timeout.amount < kLeastPatience) timeout.amount = kLeastPatience;
    if (CCL_UNLIKELY(!detail::deadline(timeout).poll(comm_, is_let_go))) {
      // Once the count is full there is a leader, whose own wait ends. Until then a block can take its arrival back.
      for (; !is_let_go(); arch::pause()) {
        const cuda::atomic_ref<uint64_t, cuda::thread_scope_device> shared(*gate());
        if (count_in(word) < blocks() && shared.compare_exchange_strong(word, word - 1, cuda::memory_order_relaxed)) {
          return record_absent_blocks();
        }
      }
    }
    arch::fence_acquire();
    return result_in(word);
  }

  CCL_DEVICE ncclResult_t record_absent_blocks() const {
    arch::fence_acquire();
    const ncclCoopThread alone;
    const auto session = members(alone);
    const uint32_t round = session.round() + (session.is_open(alone) ? 0 : 1);
    return detail::record_failure(comm_, {cclPrimitiveGridBarrier, index_, round, 0, 0, handle_.team},
                                  [&](int member) { return member == handle_.team.rank; });
  }

  const ncclDevComm& comm_;
  const cclGridBarrierHandle handle_;
  const uint32_t index_;
};

}  // namespace ccl
