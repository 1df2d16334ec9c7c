// The sums of a part of one row, in a single round of flag-in-data. Each thread sends all members one word and adds
// theirs, and the sums pass through shared memory to the threads that have their runs.
#pragma once

#include <ccl_device/dda/collective/word_adder.hpp>

namespace ccl::detail {

constexpr uint32_t kMostPart = 2048;

CCL_HOST_DEVICE bool takes_parts(const cclWorkspaceHandle& workspace, uint32_t threads) {
  const auto members = static_cast<uint32_t>(workspace.team.nRanks);
  return !workspace.usesGin && members >= 3 && members <= kMostQuick && members <= threads;
}

/// Whole runs, of which each has `sizeof(In)` words.
template <class In>
CCL_HOST_DEVICE uint32_t most_in_part(const cclWorkspaceHandle& workspace, uint32_t threads) {
  const uint32_t elements = (threads < workspace.lines ? threads : workspace.lines) / uint32_t{sizeof(In)} * kHeldRun;
  return elements < kMostPart ? elements : kMostPart;
}

template <class In>
CCL_HOST_DEVICE bool part_fits(const cclWorkspaceHandle& workspace, size_t elements, uint32_t threads) {
  return takes_parts(workspace, threads) && elements <= most_in_part<In>(workspace, threads);
}

template <class Session, class In>
class row_part {
  using adder = word_adder<Session, In>;
  static constexpr uint32_t kW = adder::kW;

 public:
  /// It reads no memory that an earlier kernel may be writing.
  CCL_DEVICE row_part(const Session& session, uint32_t elements)
      : session_(session), elements_(elements), adder_(session) {
    const lsa_wire<Session> layout(session);
    const uint32_t thread = block_.thread_rank();
    adder_.take(thread, thread * kW < elements);
    line_at_ = layout.line_at(session.workspace.team.rank, 0, thread);
    bank_bytes_ = layout.bank_bytes();
    hint::ready(line_at_, bank_bytes_);
  }

  /// `src` begins with the part.
  template <class Source, class Meanwhile>
  CCL_DEVICE ncclResult_t run(cclCall call, const Source& src, Meanwhile meanwhile, held_run& sums) const {
    __shared__ held_run of_threads[kMostPart / kHeldRun];
    quick_rounds<ncclCoopCta, Session> quick(block_, session_, call);
    const uint32_t thread = block_.thread_rank(), first = thread * kW;
    const In* own = src.is_computed() ? nullptr : src.stored.address + first;
    int is_whole = !src.is_computed() && first + kW <= elements_ && is_aligned_for<kW>(own);
    hint::ready(is_whole, own);
    quick.await_launch();
    uint64_t word = 0;
    if (is_whole) {
      word = to_word(plain_access::load<kW>(arch::in_global_memory(own)));
    } else if (CCL_UNLIKELY(adder_.has_word())) {
      word = load_elements<kW>(src, first, static_cast<int>(elements_ - first));
    }
    quick.read_state();  // Any earlier, and ptxas waits for the round before it loads the word.

    arch::line lines[kMostQuick] = {};
    const auto send = [&](uint32_t round) {
      if (adder_.has_word()) adder_.send_to_all(line_at_ + bank_of(round), round, word);
    };
    const auto absent = [&](uint32_t round) { return adder_.receive(round, bank_of(round), lines); };
    const auto hand_over = [&] {
      if (first >= (elements_ + kHeldRun - 1) / kHeldRun * kHeldRun) return;
      const auto total = adder_.total(lines);
      CCL_UNROLL
      for (uint32_t e = 0; e < kW; ++e) of_threads[first / kHeldRun].at[first % kHeldRun + e] = total.at[e];
    };

    quick.announce();
    if (!quick.is_muted()) send(quick.round());
    meanwhile();
    if (!CCL_UNLIKELY(!quick.close(quick.is_muted() || quick.hear_lines(absent), 1))) {
      hand_over();
      quick.end();
    } else {
      rounds<ncclCoopCta, Session> slow(block_, session_, call);
      if (!slow.trade_lines(send, absent)) return slow.result();
      hand_over();
      block_.sync();
    }
    sums = thread * kHeldRun < elements_ ? of_threads[thread] : held_run{};
    return ncclSuccess;
  }

 private:
  CCL_DEVICE uint32_t bank_of(uint32_t round) const { return round % 2 * bank_bytes_; }

  const ncclCoopCta block_ = {};
  const Session& session_;
  const uint32_t elements_;
  adder adder_;
  /// Of this thread's word in the members' bank 0.
  uint32_t line_at_ = 0;
  uint32_t bank_bytes_ = 0;
};

}  // namespace ccl::detail
