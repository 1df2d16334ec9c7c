// The collectives that load and store straight from and into the members' memory, between barriers.
//
// Each member owns a piece of the elements, and *exchanges* it: it reads the piece from the senders, and writes the
// result to the receivers. In all-to-all and scatter a member *collects* its pieces from the senders instead.
//
// Arrays that peers cannot reach are staged. A chunk of each piece is *offered* in the workspace, exchanged there, and
// collected from there. These three steps run side by side on successive chunks, so that a chunk costs one barrier.
#pragma once

#include <ccl_device/dda/collective/operands.hpp>
#include <ccl_device/dda/collective/rounds.hpp>
#include <ccl_device/dda/held_sweep.hpp>

namespace ccl::detail {

/// Some of a coop's threads, for work that does not synchronize.
struct coop_part {
  int rank, threads;

  CCL_DEVICE int thread_rank() const { return rank; }
  CCL_DEVICE int size() const { return threads; }
};

/// No part is smaller, unless the coop is.
constexpr int kDealtRow = 32;

/// Calls `work(part, job)` for each job, with the coop cut into parts so that the jobs' loads are in flight together.
template <class Coop, class Work>
CCL_DEVICE void deal(Coop coop, int jobs, Work work) {
  constexpr uint32_t kRow = kDealtRow;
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

  /// Offers `held` the thread's work in a call that is not staged. In a team that it can hold, that is one sweep.
  template <class Held>
  CCL_DEVICE void prepare(Held& held) const {
    if (way_.size > kMostHeld || (!exchanges() && rounds_.coop.size() < kDealtRow * way_.size)) return;
    const auto hold = [&](auto threads, const auto& from, const auto& to, size_t elements, const auto& /*fold*/) {
      held.hold(threads, from, to, elements);
    };
    exchanges() ? exchange({}, hold) : collect({}, hold);
  }

  template <class Held>
  CCL_DEVICE void run_held(const Held& held) const {
    if (!rounds_.is_fresh()) return;
    operands_.with_fold(dst_index(way_.self, {}), SIZE_MAX, [&](const auto& fold) { held.run(fold); });
  }

  /// Unless it is staged, a call is one chunk, and this does not synchronize. Returns whether the call goes on.
  CCL_DEVICE bool run() {
    const auto now = [](auto threads, const auto& from, const auto& to, size_t elements, const auto& fold) {
      sweep(threads, from, to, elements, fold);
    };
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
        if (exchanges() && step >= exchange_lag && lagging(exchange_lag).at < each_)
          exchange(lagging(exchange_lag), now);
        if (collects && step >= last_lag) collect(lagging(last_lag), now);
      }
      if (step >= last_lag && lagging(last_lag).at + chunk_ >= each_) return true;
      if (!rounds_.meet(true, true)) return false;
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
  CCL_DEVICE T* stage(bool outputs, int owner, chunk part) const {
    char* resources = arch::in_global_memory(session_.comm.ccl.resources);
    return reinterpret_cast<T*>(resources + rounds_.wire.stage_at(outputs, part.bank, owner));
  }

  /// The caller's piece on each of `group`: in `array`, from `index` on, or else in the stage.
  template <class T, class Array>
  CCL_DEVICE member_arrays<T> piece_on(members group, const Array& array, size_t index, bool outputs, chunk part,
                                       T* own) const {
    const ncclSymPtr<T> where =
        !staged_ && array.window != nullptr
            ? ncclSymPtr<T>(array.window, array.offset + index * sizeof(T))
            : ncclSymPtr<T>(session_.comm.resourceWindow, rounds_.wire.stage_at(outputs, part.bank, way_.self));
    return {{{}, where, group.count, rounds_.wire.lsa_rank_of(group.first), session_.workspace.team.stride},
            own,
            way_.self - group.first};
  }

  CCL_DEVICE const in* own_input(chunk part) const {
    const auto& src = operands_.src;
    if (src.is_computed() || !way_.senders().has(way_.self)) return stage<const in>(false, way_.self, part);
    return src.stored.address + src_index(way_.self, part);
  }

  CCL_DEVICE member_arrays<const in> inputs_on(members group, chunk part) const {
    return piece_on(group, operands_.src.stored, src_index(way_.self, part), false, part, own_input(part));
  }

  /// The caller's own piece is offered only if it has to be computed.
  CCL_DEVICE void offer(chunk part) const {
    if (!way_.senders().has(way_.self)) return;
    const auto& src = operands_.src;
    const int others = reads_peers() ? way_.size - 1 : 0;
    deal(rounds_.coop, others + src.is_computed(), [&](coop_part threads, int job) {
      const int owner = job < others ? member_after(job) : way_.self;
      in* to = stage<in>(false, owner, part);
      const size_t first = src_index(owner, part);
      const size_t elements = count(owner, part);
      if (src.is_computed()) {
        for (size_t i = threads.rank; i < elements; i += threads.threads) to[i] = src(first + i);
      } else if (elements > 0) {
        dda::copy(threads, src.stored.address + first, to, elements);
      }
    });
    if (!reads_peers() && src.is_computed()) rounds_.coop.sync();
  }

  /// This and the next hand their sweeps to `apply`.
  template <class Apply>
  CCL_DEVICE void exchange(chunk part, Apply apply) const {
    const size_t elements = count(way_.self, part);
    if (elements == 0) return;
    const members receivers = way_.scatters() ? members{way_.self, 1} : way_.receivers();
    const size_t first = dst_index(way_.self, part);
    auto* own = stage<exchanged>(true, way_.self, part);
    if constexpr (kExchangesOutputs) {
      if (receivers.has(way_.self)) own = operands_.dst.address + first;
    }
    const auto to = piece_on(receivers, operands_.dst, first, true, part, own);
    if constexpr (Operands::kReduces) {
      operands_.with_fold(first, SIZE_MAX, [&](const auto& fold) {
        apply(rounds_.coop, inputs_on(way_.everyone(), part), to, elements, fold);
      });
    } else {
      const in* from = reads_peers() ? inputs_on(way_.senders(), part)[0] : own_input(part);
      apply(rounds_.coop, as_arrays(from), to, elements, keep_bits<in>{});
    }
  }

  template <class Apply>
  CCL_DEVICE void collect(chunk part, Apply apply) const {
    if (!way_.receivers().has(way_.self)) return;
    const bool has_one_sender = !exchanges() && !way_.gathers();
    const int jobs = has_one_sender ? 1 : way_.size - (exchanges() && kExchangesOutputs);
    deal(rounds_.coop, jobs, [&](coop_part threads, int job) {
      const int member = has_one_sender ? way_.root : member_after(job);
      const size_t elements = count(exchanges() ? member : way_.self, part);
      if (elements == 0) return;
      const size_t first = dst_index(member, part);
      const exchanged* from = stage<const exchanged>(true, member, part);
      if constexpr (Operands::kReduces) {
        dda::copy(threads, from, operands_.dst.address + first, elements);
      } else {
        if (!exchanges()) from = inputs_on({member, 1}, part)[0];
        operands_.with_fold(first, SIZE_MAX, [&](const auto& fold) {
          apply(threads, as_arrays(from), as_arrays(operands_.dst.address + first), elements, fold);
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

/// Names an array's element `first` alike on all members, or is 0.
template <class T>
CCL_DEVICE uint64_t place_of(const dda::array<T>& array, size_t first) {
  constexpr int kOffsetBits = 40;
  if (array.window == nullptr) return 0;
  const uint64_t id = arch::load_constant(&array.window->id);
  const uint64_t offset = array.offset + first * sizeof(T);
  return id >> (CCL_FIELDS_END - kOffsetBits) == 0 && offset >> kOffsetBits == 0 ? id << kOffsetBits | offset : 0;
}

template <class Coop, class Session, class Operands>
CCL_DEVICE ncclResult_t run_directly(Coop coop, const Session& session, const route& way, const Operands& operands,
                                     cclCall call) {
  constexpr size_t kGranule = CCL_LINE_BYTES / Operands::kLargest;
  const size_t size = way.elements.size();
  const size_t each = way.splits() ? ((size + kGranule - 1) / kGranule + way.size - 1) / way.size * kGranule : size;
  // An array that no peer touches may lie anywhere. The epilogue of a move has to run at the receiver.
  const size_t first = way.elements.begin;
  const uint64_t dst_place = Operands::kReduces || Operands::kCopies ? place_of(operands.dst, first) : 0;
  const arch::line places = {reads_peers<Operands>(way) ? place_of(operands.src.stored, first) : 1,
                             way.scatters() ? 1 : dst_place};

  using call_rounds = rounds<Coop, Session>;
  call_rounds attempt(coop, session, call);
  using work = direct_collective<call_rounds, Session, Operands>;
  const work unstaged(attempt, session, way, operands, each, false);
  // A checked build must not look into peers' windows before it knows that they are the right ones.
  constexpr bool kHolds = (Operands::kReduces || Operands::kCopies) && !kChecked;
  held_sweep<typename Operands::in, typename Operands::out, Operands::kReduces> held;
  const auto prepare = [&] {
    if constexpr (kHolds) {
      if (places.low != 0 && places.high != 0) unstaged.prepare(held);
    }
  };
  if (!attempt.enter(!(session.inputs_predate_launch && arch::kLaunchOrdersPeers), places, prepare)) {
    return attempt.result();
  }

  if (attempt.is_direct() && held.is_held()) {
    if constexpr (kHolds) unstaged.run_held(held);
  } else if (!work(attempt, session, way, operands, each, !attempt.is_direct()).run()) {
    return attempt.result();
  }
  if (attempt.is_direct()) {
    attempt.meet(!way.scatters(), !way.scatters());
  } else {
    coop.sync();  // Peers now use only the workspace, and the next call that stages begins with a barrier.
  }
  return attempt.result();
}

}  // namespace ccl::detail
