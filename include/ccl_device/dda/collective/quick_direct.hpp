// The usual large call, in straight-line code: the steps of direct.hpp in the rounds of quick_rounds.hpp. It takes the
// four kinds without a root, on stored arrays of whole, aligned packs.
#pragma once

#include <ccl_device/dda/collective/direct.hpp>
#include <ccl_device/dda/collective/quick_rounds.hpp>

namespace ccl::detail {

template <class Coop, class Session, class Operands>
class quick_direct {
  using in = typename Operands::in;
  using out = typename Operands::out;
  using rounds = quick_rounds<Coop, Session>;
  static constexpr int kW = kWidth<in, out>;
  static_assert(kMostQuick <= kMostHeld);

 public:
  CCL_DEVICE quick_direct(Coop coop, const Session& session, const route& way, const Operands& operands, cclCall call)
      : coop_(coop),
        session_(session),
        way_(way),
        operands_(operands),
        call_(call),
        each_(static_cast<uint32_t>(piece_size<Operands>(way))),
        pieces_(way.splits() ? way.shares(each_) : way.blocks(true)) {
    // The copies give each member an equal part of the threads.
    part_.threads = static_cast<int>(static_cast<uint32_t>(coop.size()) >> (way.size <= 2 ? 1 : way.size <= 4 ? 2 : 3));
  }

  /// Returns whether the call is over, the same in every thread.
  CCL_DEVICE bool run() {
    if (!suits()) return false;
    const bool has_windows = (!reads_peers<Operands>(way_) || src().window != nullptr) &&
                             (way_.scatters() || operands_.dst.window != nullptr);
    return has_windows ? run_on_windows() : run_staged();
  }

 private:
  CCL_DEVICE const dda::array<const in>& src() const { return operands_.src.stored; }
  CCL_DEVICE bool exchanges() const { return detail::exchanges<Operands>(way_); }

  template <class T>
  CCL_DEVICE static uint32_t misalignment(const T* address) {
    return reinterpret_cast<uintptr_t>(address) % (kW * sizeof(T));
  }

  CCL_DEVICE bool suits() const {
    const size_t first = way_.elements.begin;
    return way_.is(cclAllReduceKind, cclReduceScatterKind, cclAllGatherKind, cclAllToAllKind) && way_.size >= 2 &&
           way_.size <= kMostQuick && session_.workspace.team.stride == 1 && coop_.size() >= kMostQuick &&
           way_.elements.size() <= INT32_MAX / Operands::kLargest && (way_.elements.size() | way_.stride) % kW == 0 &&
           (misalignment(src().address + first) | misalignment(operands_.dst.address + first)) == 0;
  }

  CCL_DEVICE bool run_on_windows() {
    rounds call(coop_, session_, call_);
    const size_t first = way_.elements.begin;
    const size_t own = pieces_.begin(way_.self);
    const dda::array<out>& dst = operands_.dst;
    held_arrays<const in> from = only(src().address);
    held_arrays<out> to = only(dst.address);
    uint32_t src_id = 0, dst_id = 0;
    if (reads_peers<Operands>(way_)) src_id = arch::load_nearby(&src().window->id);
    if (!way_.scatters()) dst_id = arch::load_nearby(&dst.window->id);
    if (Operands::kReduces) from = bases_of<const in>(src().window);
    if (!way_.scatters()) to = bases_of<out>(dst.window);
    if (!exchanges()) from = only(reinterpret_cast<const in*>(base_of(src().window, take_part())));

    arch::settle_stores();
    call.await_launch();
    call.read_state();
    hint::ready(src_id, dst_id);  // No load above is used before this, so that they all take one trip together.
    const arch::line places = {reads_peers<Operands>(way_) ? place_of(src(), src_id, first) : 1,
                               way_.scatters() ? 1 : place_of(dst, dst_id, first)};
    call.announce(needs_release(session_), places);
    // While the headers travel. Members' parts of a window need not be aligned alike.
    const size_t written = way_.scatters() ? (exchanges() ? first : pieces_.begin(member_)) : own;
    const uint32_t misaligned =
        shift(from, reads_peers<Operands>(way_) ? src().offset + own * sizeof(in) : first * sizeof(in)) |
        shift(to, (way_.scatters() ? 0 : dst.offset) + written * sizeof(out));
    uint32_t elements = pieces_.count(way_.self, 0, each_);
    hint::ready(elements);
    if (!call.close(call.hear(true, &places) && places.low != 0 && places.high != 0 && misaligned == 0, 1))
      return false;

    if (exchanges()) {
      exchange<kMostQuick>(from, to, written, elements);
    } else if constexpr (!Operands::kReduces) {
      if (has_part_)
        copy(global_array<const in>{{}, from.addresses.at[0]}, global_array<out>{{}, to.addresses.at[0]}, elements);
    }
    return call.meet(!way_.scatters(), 2, true) && call.end();
  }

  CCL_DEVICE bool run_staged() {
    rounds call(coop_, session_, call_);
    const lsa_wire<Session> layout(session_);
    held_arrays<const in> inputs = only(src().address + way_.elements.begin);
    if (Operands::kReduces) inputs = bases_of<const in>(session_.comm.resourceWindow);
    const char* const theirs = base_of(session_.comm.resourceWindow, take_part());
    call.await_launch();
    call.read_state();
    call.announce();

    // While the headers travel: where the three steps read and write chunk 0.
    const bool is_peer = member_ != way_.self;
    const size_t own = pieces_.begin(way_.self), part = pieces_.begin(member_);
    const size_t written = way_.scatters() ? way_.elements.begin : own;
    const uint32_t part_size = has_part_ ? pieces_.count(member_, 0, each_) : 0;
    uint32_t offered = is_peer && reads_peers<Operands>(way_) ? part_size : 0;
    uint32_t exchanged = exchanges() ? pieces_.count(way_.self, 0, each_) : 0;
    uint32_t collected = !exchanges() || (is_peer && !way_.scatters()) ? part_size : 0;
    const in* offer_from = src().address + part;
    char* offer_to = session_.comm.ccl.resources + layout.input_at(0, member_);
    const char* collect_from = theirs + (exchanges() ? layout.output_at(0) : layout.input_at(0, way_.self));
    if (!exchanges() && !is_peer) collect_from = reinterpret_cast<const char*>(offer_from);
    out* collect_to = operands_.dst.address + part;
    if constexpr (Operands::kReduces) {
      shift(inputs, layout.input_at(0, way_.self));
      for_members(way_.size, [&](int m) {
        if (m == way_.self) inputs.addresses.at[m] = src().address + own;
        arch::prepare(inputs.addresses.at[m]);
      });
    }
    hint::ready(offered, exchanged, collected, offer_from, offer_to, collect_from, collect_to);
    if (!call.close(call.hear(false), 1)) return false;

    const uint32_t chunk = session_.workspace.slotBytes / Operands::kLargest;
    const uint32_t exchange_lag = reads_peers<Operands>(way_), last_lag = exchange_lag + !way_.scatters();
    const auto left = [&](uint32_t size, uint32_t at) { return size - at < chunk ? size - at : chunk; };
    CCL_NO_UNROLL
    for (uint32_t step = 0;; ++step) {
      // A chunk before the first wraps round, to one that lies past the last.
      if (const uint32_t at = step * chunk; at < offered) {
        copy(streamed_array<const in>{{{}, offer_from + at}},
             global_array<in>{{}, reinterpret_cast<in*>(offer_to + layout.bank_of(step))}, left(offered, at));
      }
      if (const uint32_t at = (step - exchange_lag) * chunk; at < exchanged) {
        const uint32_t bank = layout.bank_of(step - exchange_lag);
        held_arrays<const in> from = inputs;
        CCL_UNROLL
        for (int m = 0; m < (Operands::kReduces ? kMostQuick : 1); ++m) {
          if (m < 2 || m < from.count)
            from.addresses.at[m] += !Operands::kReduces || m == way_.self ? at : bank / sizeof(in);
        }
        auto* const output = reinterpret_cast<out*>(session_.comm.ccl.resources + layout.output_at(0) + bank);
        exchange<2>(from, {{}, {{operands_.dst.address + written + at, output}}, way_.scatters() ? 1 : 2}, written + at,
                    left(exchanged, at));
      }
      const uint32_t at = (step - last_lag) * chunk;
      if (at < collected) {
        const char* from = collect_from + (is_peer ? layout.bank_of(step - last_lag) : at * uint32_t{sizeof(out)});
        copy(global_array<const out>{{}, reinterpret_cast<const out*>(from)},
             streamed_array<out>{{{}, collect_to + at}}, left(collected, at));
      }

      if (step >= last_lag && at + chunk >= each_) return call.end();
      if (!call.meet(true, step + 2, false)) return false;
    }
  }

  /// Finds the member whose copies this thread helps with, or else takes the last member, to no effect.
  CCL_DEVICE int take_part() {
    const auto part = static_cast<int>(static_cast<uint32_t>(coop_.thread_rank()) / part_.threads);
    part_.rank = static_cast<int>(coop_.thread_rank()) - part * part_.threads;
    has_part_ = part < way_.size;
    return member_ = has_part_ ? part : way_.size - 1;
  }

  // Unlike a load_constant, this load stays ahead of the wait for the launch.
  CCL_DEVICE char* base_of(ncclWindow_t window, int member) const {
    return arch::load_nearby(&(window->parts + (session_.comm.lsaRank - way_.self))[member].base);
  }

  /// Calls `step(m)` for the first `count` members, and perhaps more. One branch spares two most of the instructions.
  template <class Step>
  CCL_DEVICE static void for_members(int count, Step step) {
    step(0);
    step(1);
    if (count <= 2) return;
    CCL_UNROLL
    for (int m = 2; m < kMostQuick; ++m) step(m);
  }

  template <class T>
  CCL_DEVICE held_arrays<T> bases_of(ncclWindow_t window) const {
    held_arrays<T> bases = {{}, {}, way_.size};
    for_members(way_.size, [&](int m) {
      if (m < 2 || m < way_.size) bases.addresses.at[m] = reinterpret_cast<T*>(base_of(window, m));
    });
    return bases;
  }

  template <class T>
  CCL_DEVICE static held_arrays<T> only(T* address) {
    return {{}, {{address}}, 1};
  }

  /// Moves the arrays on by `bytes`. Returns nonzero if one is then not aligned.
  template <class T>
  CCL_DEVICE static uint32_t shift(held_arrays<T>& arrays, size_t bytes) {
    using byte = std::conditional_t<std::is_const_v<T>, const char, char>;
    uint32_t bits = 0;
    for_members(arrays.count, [&](int m) {
      T*& address = arrays.addresses.at[m];
      if (m >= arrays.count) return;
      address = reinterpret_cast<T*>(reinterpret_cast<byte*>(address) + bytes);
      bits |= misalignment(address);
      arch::prepare(address);
    });
    return bits;
  }

  /// To at most `Stores` destinations. `written` is the index of the first output.
  template <int Stores>
  CCL_DEVICE void exchange(const held_arrays<const in>& from, const held_arrays<out>& to, size_t written,
                           uint32_t elements) const {
    const auto thread = static_cast<uint32_t>(coop_.thread_rank()), threads = static_cast<uint32_t>(coop_.size());
    operands_.with_fold(written, SIZE_MAX, [&](const auto& fold) {
      if constexpr (!Operands::kReduces) {
        sweep_tiles<tile<kW, 4, 1, 1, 0, Stores>>(thread, threads, from, to, elements, fold);
      } else if (way_.size == 2) {
        sweep_tiles<tile<kW, from_two<kW>::kPacks, 2, 2, 0, 2>>(thread, threads, from, to, elements, fold);
      } else if (way_.size <= 4) {
        sweep_tiles<tile<kW, from_four<kW>::kPacks, 3, 4, 0, (Stores < 4 ? Stores : 4)>>(thread, threads, from, to,
                                                                                         elements, fold);
      } else {
        sweep_tiles<tile<kW, 1, 5, kMostQuick, 0, Stores>>(thread, threads, from, to, elements, fold);
      }
    });
  }

  template <class From, class To>
  CCL_DEVICE void copy(From from, To to, uint32_t elements) const {
    sweep_tiles<tile<kW, 8, 1, 1, 0, 1>>(part_.rank, part_.threads, from, to, elements, keep_bits<element_t<To>>{});
  }

  Coop coop_;
  const Session& session_;
  const route& way_;
  const Operands& operands_;
  const cclCall call_;
  const uint32_t each_;
  const pieces pieces_;

  coop_part part_ = {};
  int member_ = 0;
  bool has_part_ = false;
};

/// Returns whether the call is over.
template <class Coop, class Session, class Operands>
CCL_DEVICE bool try_quick_direct(Coop coop, const Session& session, const route& way, const Operands& operands,
                                 cclCall call) {
  // A checked build checks every range, and none in a peer's window before it knows that this is the right one.
  constexpr bool kIsStored = !std::decay_t<decltype(operands.src)>::kMayCompute;
  if constexpr (kVotes<Coop> && kIsStored && (Operands::kReduces || Operands::kCopies) && !kChecked) {
    return quick_direct<Coop, Session, Operands>(coop, session, way, operands, call).run();
  }
  return false;
}

}  // namespace ccl::detail
