// The collectives that load and store straight from and into the members' memory, between barriers.
//
// Each member owns a piece of the elements, and *exchanges* it: it reads the piece from the senders, and writes the
// result to the receivers. In all-to-all and scatter a member *collects* its pieces from the senders instead.
//
// Arrays that peers cannot reach are staged. A member *offers* a chunk of each piece in its own workspace. The owner
// exchanges it into its workspace, from where the receivers collect it. These three steps run side by side on
// successive chunks, so that a chunk costs one barrier.
#pragma once

#include <ccl_device/dda/collective/operands.hpp>
#include <ccl_device/dda/collective/rounds.hpp>

namespace ccl::detail {

/// Some of a coop's threads, for work that does not synchronize.
struct coop_part {
  int rank, threads;

  CCL_DEVICE int thread_rank() const { return rank; }
  CCL_DEVICE int size() const { return threads; }
};

/// Calls `work(part, job)` for each job, with the coop cut into parts so that the jobs' loads are in flight together.
template <class Coop, class Work>
CCL_DEVICE void deal(Coop coop, int jobs, Work work) {
  constexpr uint32_t kRow = 32;
  if (jobs <= 0) return;
  const uint32_t thread = coop.thread_rank();
  const uint32_t threads = coop.size();
  const uint32_t rows = threads / kRow / jobs;
  const uint32_t each = jobs == 1 || threads < kRow ? threads : rows > 1 ? rows * kRow : kRow;
  const int parts = static_cast<int>(threads / each);
  const coop_part part = {static_cast<int>(thread % each), static_cast<int>(each)};
  const int first = static_cast<int>(thread / each);
  CCL_NO_UNROLL
  for (int job = first; job < jobs && first < parts; job += parts) work(part, job);
}

/// Stages some of a source's elements.
template <class Source>
CCL_DEVICE void offer_to(coop_part threads, const Source& src, dda::range elements, typename Source::element* to) {
  if (src.is_computed()) {
    for (size_t i = threads.rank; i < elements.size(); i += threads.threads) to[i] = src(elements.begin + i);
  } else if (elements.size() > 0) {
    dda::copy(threads, src.stored.address + elements.begin, to, elements.size());
  }
}

/// An array of each of some members, of which the caller's own may lie elsewhere.
template <class T>
struct member_arrays : peer_arrays<T> {
  T* own;
  int own_index;

  CCL_DEVICE T* operator[](int index) const {
    T* peers = peer_arrays<T>::operator[](index);
    return index == own_index ? own : peers;
  }
};

/// Whether a member exchanges a piece, and whether any reads a peer's source.
template <class Operands>
CCL_DEVICE bool exchanges(const route& way) {
  return Operands::kReduces || !way.scatters();
}
template <class Operands>
CCL_DEVICE bool reads_peers(const route& way) {
  return Operands::kReduces || way.scatters() || !way.gathers();
}

/// The most elements in a member's piece.
template <class Operands>
CCL_DEVICE size_t piece_size(const route& way) {
  constexpr size_t kGranule = CCL_LINE_BYTES / Operands::kLargest;
  const size_t size = way.elements.size();
  return way.splits() ? ((size + kGranule - 1) / kGranule + way.size - 1) / way.size * kGranule : size;
}

template <class Rounds, class Session, class Operands>
class direct_collective {
  using in = typename Operands::in;
  using out = typename Operands::out;
  /// What an exchange writes. The epilogue of a reduction has run by then, and that of a move has not.
  using exchanged = std::conditional_t<Operands::kReduces, out, in>;
  static constexpr bool kExchangesOutputs = Operands::kReduces || Operands::kCopies;

  /// Up to `chunk_` elements of each piece.
  struct chunk {
    size_t at;
    uint32_t bank;
  };

 public:
  CCL_DEVICE direct_collective(Rounds& rounds, const Session& session, const route& way, const Operands& operands,
                               size_t each, bool staged)
      : rounds_(rounds),
        session_(session),
        way_(way),
        operands_(operands),
        pieces_(way.splits() ? way.shares(each) : way.blocks(true)),
        each_(each),
        chunk_(staged ? session.workspace.slotBytes / Operands::kLargest : each),
        staged_(staged) {}

  /// Unless it is staged, a call is one chunk.
  CCL_DEVICE void run() {
    // By how many chunks the steps lag behind the offers.
    const bool stages_outputs = staged_ && !way_.scatters();
    const uint32_t exchange_lag = staged_ && reads_peers();
    const uint32_t last_lag = exchange_lag + stages_outputs;
    const bool collects = !exchanges() || stages_outputs;
    CCL_NO_UNROLL
    for (uint32_t step = 0;; ++step) {
      const auto lagging = [&](uint32_t lag) { return chunk{(step - lag) * chunk_, step - lag}; };
      if (rounds_.is_fresh()) {
        if (staged_ && lagging(0).at < each_) offer(lagging(0));
        if (exchanges() && step >= exchange_lag && lagging(exchange_lag).at < each_) exchange(lagging(exchange_lag));
        if (collects && step >= last_lag) collect(lagging(last_lag));
      }
      const bool is_last = step >= last_lag && lagging(last_lag).at + chunk_ >= each_;
      // From here on peers use only the workspace, and the next call that stages begins with a barrier.
      if (is_last && staged_) return rounds_.coop.sync();
      const bool orders = staged_ || !way_.scatters();
      if (!rounds_.meet(orders) || is_last) return;
    }
  }

 private:
  CCL_DEVICE bool exchanges() const { return detail::exchanges<Operands>(way_); }
  CCL_DEVICE bool reads_peers() const { return detail::reads_peers<Operands>(way_); }

  CCL_DEVICE size_t count(int owner, chunk part) const {
    return pieces_.count(owner, part.at, chunk_ < each_ - part.at ? chunk_ : each_ - part.at);
  }

  /// Where an owner's piece begins in the source, and in the destination.
  CCL_DEVICE size_t src_index(int owner, chunk part) const {
    return (reads_peers() ? pieces_.begin(owner) : way_.elements.begin) + part.at;
  }
  CCL_DEVICE size_t dst_index(int owner, chunk part) const {
    return (way_.scatters() && !way_.gathers() ? way_.elements.begin : pieces_.begin(owner)) + part.at;
  }

  /// The members in turn, from the one after the caller to the caller itself.
  CCL_DEVICE int member_after(int steps) const {
    const int member = way_.self + 1 + steps;
    return member < way_.size ? member : member - way_.size;
  }

  template <class T>
  CCL_DEVICE T* local(size_t offset) const {
    return reinterpret_cast<T*>(arch::in_global_memory(session_.comm.ccl.resources) + offset);
  }

  /// The array at `where` on each of `group`, but `own` on the caller.
  template <class T>
  CCL_DEVICE member_arrays<T> arrays_on(members group, ncclSymPtr<T> where, T* own) const {
    return {{{}, where, group.count, rounds_.wire.lsa_rank_of(group.first), session_.workspace.team.stride},
            own,
            way_.self - group.first};
  }

  CCL_DEVICE const in* own_input(chunk part) const {
    const auto& src = operands_.src;
    if (src.is_computed() || !way_.senders().has(way_.self)) {
      return local<const in>(rounds_.wire.input_at(part.bank, way_.self));
    }
    return src.stored.address + src_index(way_.self, part);
  }

  /// The caller's piece on each of `group`.
  CCL_DEVICE member_arrays<const in> inputs_on(members group, chunk part) const {
    const auto& src = operands_.src.stored;
    const ncclSymPtr<const in> staged(session_.comm.resourceWindow, rounds_.wire.input_at(part.bank, way_.self));
    const ncclSymPtr<const in> stored(src.window, src.offset + src_index(way_.self, part) * sizeof(in));
    return arrays_on(group, staged_ ? staged : stored, own_input(part));
  }

  /// Where the caller's result goes: to the receivers; or to its workspace, and to its destination if it can.
  CCL_DEVICE member_arrays<exchanged> outputs(chunk part) const {
    const size_t first = dst_index(way_.self, part);
    const ncclSymPtr<exchanged> staged(session_.comm.resourceWindow, rounds_.wire.output_at(part.bank));
    exchanged* own = nullptr;
    if constexpr (kExchangesOutputs) {
      if (way_.receivers().has(way_.self)) own = operands_.dst.address + first;
    }
    if (way_.scatters()) return arrays_on({way_.self, 1}, staged, own);
    if (staged_) return {{{}, staged, own != nullptr ? 2 : 1, session_.comm.lsaRank, 0}, own, 1};
    return arrays_on(way_.receivers(), {operands_.dst.window, operands_.dst.offset + first * sizeof(exchanged)}, own);
  }

  /// The caller's own piece is offered only if it has to be computed.
  CCL_DEVICE void offer(chunk part) const {
    if (!way_.senders().has(way_.self)) return;
    const auto& src = operands_.src;
    const int others = reads_peers() ? way_.size - 1 : 0;
    deal(rounds_.coop, others + src.is_computed(), [&](coop_part threads, int job) {
      const int owner = job < others ? member_after(job) : way_.self;
      const size_t first = src_index(owner, part);
      offer_to(threads, src, {first, first + count(owner, part)}, local<in>(rounds_.wire.input_at(part.bank, owner)));
    });
    if (!reads_peers() && src.is_computed()) rounds_.coop.sync();
  }

  CCL_DEVICE void exchange(chunk part) const {
    const size_t elements = count(way_.self, part);
    if (elements == 0) return;
    const auto to = outputs(part);
    if constexpr (Operands::kReduces) {
      operands_.with_fold(dst_index(way_.self, part), SIZE_MAX, [&](const auto& fold) {
        sweep(rounds_.coop, inputs_on(way_.everyone(), part), to, elements, fold);
      });
    } else {
      dda::copy(rounds_.coop, reads_peers() ? inputs_on(way_.senders(), part)[0] : own_input(part), to, elements);
    }
  }

  CCL_DEVICE void collect(chunk part) const {
    if (!way_.receivers().has(way_.self)) return;
    const bool has_one_sender = !exchanges() && !way_.gathers();
    const int jobs = has_one_sender ? 1 : way_.size - (exchanges() && kExchangesOutputs);
    deal(rounds_.coop, jobs, [&](coop_part threads, int job) {
      const int member = has_one_sender ? way_.root : member_after(job);
      const size_t elements = count(exchanges() ? member : way_.self, part);
      if (elements == 0) return;
      const size_t first = dst_index(member, part);
      const auto* from = static_cast<const exchanged*>(ncclGetLsaPointer(
          session_.comm.resourceWindow, rounds_.wire.output_at(part.bank), rounds_.wire.lsa_rank_of(member)));
      if constexpr (Operands::kReduces) {
        dda::copy(threads, from, operands_.dst.address + first, elements);
      } else {
        if (!exchanges()) from = inputs_on({member, 1}, part)[0];
        operands_.with_fold(first, SIZE_MAX, [&](const auto& fold) {
          sweep(threads, as_arrays(from), as_arrays(operands_.dst.address + first), elements, fold);
        });
      }
    });
  }

  Rounds& rounds_;
  const Session& session_;
  const route& way_;
  const Operands& operands_;
  const pieces pieces_;
  /// The most elements in a piece, and in a chunk of it.
  const size_t each_;
  const size_t chunk_;
  const bool staged_;
};

/// Names element `first` of an array in the window `id` alike on all members, or is 0.
template <class T>
CCL_DEVICE uint64_t place_of(const dda::array<T>& array, uint64_t id, size_t first) {
  constexpr int kOffsetBits = 40;
  const uint64_t offset = array.offset + first * sizeof(T);
  return id >> (CCL_FIELDS_END - kOffsetBits) == 0 && offset >> kOffsetBits == 0 ? id << kOffsetBits | offset : 0;
}

/// Whether the first barrier has to publish the source.
template <class Session>
CCL_DEVICE bool needs_release(const Session& session) {
  return !(session.inputs_predate_launch && arch::kLaunchOrdersPeers);
}

template <class Coop, class Session, class Operands>
CCL_DEVICE ncclResult_t run_directly(Coop coop, const Session& session, const route& way, const Operands& operands,
                                     cclCall call) {
  const auto place = [&](const auto& array) -> uint64_t {
    return array.window == nullptr ? 0 : place_of(array, arch::load_constant(&array.window->id), way.elements.begin);
  };
  // An array that no peer touches may lie anywhere. A computed source needs the stage, and the epilogue of a move
  // has to run at the receiver.
  const uint64_t dst_place = Operands::kReduces || Operands::kCopies ? place(operands.dst) : 0;
  const arch::line places = {reads_peers<Operands>(way) ? place(operands.src.stored) : !operands.src.is_computed(),
                             way.scatters() ? 1 : dst_place};

  using call_rounds = rounds<Coop, Session>;
  call_rounds attempt(coop, session, call);
  if (attempt.enter(needs_release(session), places)) {
    using work = direct_collective<call_rounds, Session, Operands>;
    work(attempt, session, way, operands, piece_size<Operands>(way), !attempt.is_direct()).run();
  }
  return attempt.result();
}

}  // namespace ccl::detail
