// Many rows, each of which has an *owner*. That member reads the row from all, runs the epilogue, and writes to all.
//
// An array that lies at the same place of a window on all members is used where it lies. The others pass through the
// workspace's stage, a chunk of rows at a time: members *offer* their inputs there, and *collect* the owners' outputs.
#pragma once

#include <ccl_device/dda/collective/direct.hpp>
#include <ccl_device/dda/row_access.hpp>

namespace ccl::detail {

/// Arrays whose addresses lie in shared memory, which spares an epilogue's registers.
template <class T>
struct tabled_arrays : global_access {
  using element = T;
  char* const* addresses;
  int count;

  CCL_DEVICE int size() const { return count; }
  CCL_DEVICE T* operator[](int index) const { return arch::in_global_memory(reinterpret_cast<T*>(addresses[index])); }
};

template <class Session, class Source, int Outputs>
class row_direct {
  using in = typename Source::element;
  using call_rounds = rounds<ncclCoopCta, Session>;
  using writer = dda::row_writer<tabled_arrays<char>>;
  using array = dda::row_output;
  using address_table = char * [Outputs + 1][CCL_MAX_LSA_RANKS];
  static constexpr uint32_t kAlignment = sizeof(arch::vector), kMostRows = 1 << 30;
  /// Arrays are numbered with the source after the outputs.
  static constexpr int kSource = Outputs;
  static_assert(Outputs <= 16, "a call has at most 16 outputs");

 public:
  CCL_DEVICE row_direct(const Session& session, const Source& src, uint32_t width, const dda::row_output* outputs)
      : session_(session), src_(src), width_(width), outputs_(outputs) {}

  /// Whether the stage has room for a row of every array.
  CCL_DEVICE bool fits() const { return staged_bytes() <= stage_bytes(); }

  template <class Epilogue>
  CCL_DEVICE ncclResult_t run(cclCall description, dda::range rows, Epilogue& epilogue) {
    const ncclCoopCta coop;
    __shared__ address_table table;
    uint32_t ids[Outputs + 1];
    for_arrays([&](int i, const array& each) {
      const ncclWindow_t window = each.bytes.symmetric.window;
      each.bytes.check(rows.end * each.row_bytes);
      ids[i] = arch::load_nearby(&(window != nullptr ? window : session_.comm.resourceWindow)->id);
    });
    arch::line places = {};
    bool is_usual = false;
    chunk some = chunk_of(rows, kMostRows);
    const auto get_ready = [&]() CCL_INLINED {
      places = find_places(ids, rows.begin);
      // A checked call would check windows that may be wrong.
      is_usual = !kChecked && staged_bytes() == 0 && rows.size() <= kMostRows;
      if (is_usual) fill(table, some);
    };
    // The usual call is prepared while the kernel before it runs, or else while its first round travels. A kernel that
    // admits the next one early has most likely been admitted so itself.
    const bool is_early = session_.overlaps_previous_kernel && session_.admits_next_kernel;
    if (is_early) get_ready();
    call_rounds call(coop, session_, description);
    if (!is_early) get_ready();
    if (!call.enter(needs_release(session_), places)) return call.result();
    uint32_t at_once = kMostRows;
    const bool is_prepared = is_usual && call.is_direct();
    if (!is_prepared) {
      if (!call.is_direct()) in_windows_ = 0;
      at_once = lay_out(call);
    }

    CCL_NO_UNROLL
    for (size_t first = rows.begin; first < rows.end; first += at_once) {
      if (!is_prepared) {
        some = chunk_of({first, rows.end}, at_once);
        fill(table, some);
        if (!is_in_window(kSource) && call.is_fresh()) offer({coop.thread_rank(), coop.size()}, some);
        // This also tells that the outputs of the chunk before have been collected.
        if ((!is_in_window(kSource) || first > rows.begin) && !call.meet(true)) break;
        coop.sync();
      }
      if (call.is_fresh() && some.own.size() > 0) finish(table, some.own, epilogue);
      if (!call.meet(true) || is_prepared) break;
      if (call.is_fresh()) collect(call, some);
    }
    if (!is_prepared) coop.sync();
    return call.result();
  }

 private:
  /// Rows from `first` on, of which each member owns up to `each`.
  struct chunk {
    size_t first;
    uint32_t count, each;
    dda::range own;
  };

  CCL_DEVICE uint32_t size() const { return session_.workspace.team.nRanks; }
  CCL_DEVICE int self() const { return session_.workspace.team.rank; }
  CCL_DEVICE bool is_in_window(int number) const { return (in_windows_ >> number & 1) != 0; }

  /// Calls `step(number, array)` for each.
  template <class Step>
  CCL_DEVICE void for_arrays(Step step) const {
    CCL_UNROLL
    for (int i = 0; i < Outputs; ++i) step(i, outputs_[i]);
    const auto& stored = src_.stored;
    step(kSource, array(any_ptr<in>(const_cast<in*>(stored.address), {stored.window, stored.offset}), width_));
  }

  /// For a number that is no constant. It also gives the array's place in the stage.
  CCL_DEVICE array find(int number, size_t* staged_at) const {
    array found;
    for_arrays([&](int i, const array& each) {
      if (i == 0 || i == number) found = each, *staged_at = staged_at_[i];
    });
    return found;
  }

  /// Both banks of direct.hpp, less what aligning the arrays may take.
  CCL_DEVICE uint32_t stage_bytes() const {
    return 2 * (size() + 1) * session_.workspace.slotBytes - Outputs * kAlignment;
  }

  /// What a row takes of the stage: of one array, and of all.
  CCL_DEVICE uint32_t staged_bytes(int number, const array& each) const {
    return is_in_window(number) ? 0 : each.row_bytes;
  }
  CCL_DEVICE size_t staged_bytes() const {
    size_t bytes = 0;
    for_arrays([&](int i, const array& each) { bytes += staged_bytes(i, each); });
    return bytes;
  }

  /// Notes which arrays are aligned in a window, and names their places alike on all members: the outputs' by a hash.
  CCL_DEVICE arch::line find_places(const uint32_t* ids, size_t row) {
    uint64_t input = 0, hash = 0;
    for_arrays([&](int i, const array& each) {
      const ncclSymPtr<char> where = each.bytes.symmetric;
      const bool suits = where.window != nullptr && reinterpret_cast<uintptr_t>(each.bytes.local()) % kAlignment == 0;
      const uint64_t place =
          suits ? place_of(dda::array<char>{nullptr, where.window, where.offset}, ids[i], row * each.row_bytes) : 0;
      in_windows_ |= uint32_t{place != 0} << i;
      if (i == kSource) {
        input = place;
      } else {
        hash = (hash ^ hash >> 32 ^ place) * UINT64_C(0x9e3779b97f4a7c15);
      }
    });
    return {input != 0 ? input : 1, hash >> (64 - CCL_FIELDS_END) | 1};
  }

  /// The stage has the outputs of an owner's rows, and then the inputs of a chunk. Returns the rows in a chunk.
  CCL_DEVICE uint32_t lay_out(const call_rounds& call) {
    if (staged_bytes() == 0) return kMostRows;
    const uint32_t input = is_in_window(kSource) ? 0 : width_ * uint32_t{sizeof(in)};
    const uint32_t outputs = static_cast<uint32_t>(staged_bytes()) - input, for_all = size() * input + outputs;
    const uint32_t most = stage_bytes() / for_all, each = most < 1                    ? 1
                                                          : most < kMostRows / size() ? most
                                                                                      : kMostRows / size();
    size_t at = call.wire.input_at(0, 0);
    for_arrays([&](int i, const array& one) {
      staged_at_[i] = at;
      at += (each * staged_bytes(i, one) + kAlignment - 1) / kAlignment * kAlignment;
    });
    return most > 0 ? each * size() : (stage_bytes() - outputs) / input;
  }

  CCL_DEVICE chunk chunk_of(dda::range rest, uint32_t most) const {
    const uint32_t count = rest.size() < most ? static_cast<uint32_t>(rest.size()) : most;
    chunk some = {rest.begin, count, (count + size() - 1) / size(), 0};
    some.own = rows_of(self(), some);
    return some;
  }

  /// Indices begin with different members, which spreads the work if they have few rows.
  CCL_DEVICE dda::range rows_of(int member, const chunk& some) const {
    const uint32_t first = (member + session_.index) % size() * some.each, last = first + some.each;
    return {some.first + (first < some.count ? first : some.count),
            some.first + (last < some.count ? last : some.count)};
  }

  CCL_DEVICE char* local(size_t offset) const { return arch::in_global_memory(session_.comm.ccl.resources) + offset; }

  CCL_DEVICE char* on_member(int member, ncclSymPtr<char> where) const {
    return where.lsaPtr(lsa_wire<Session>(session_).lsa_rank_of(member));
  }

  /// The caller's own rows are offered only if they have to be computed.
  CCL_DEVICE void offer(coop_part threads, const chunk& some) const {
    const size_t end = some.first + some.count;
    const dda::range kept = src_.is_computed() ? dda::range{end, end} : some.own;
    CCL_NO_UNROLL
    for (int part = 0; part < 2; ++part) {
      const dda::range rows = part == 0 ? dda::range{some.first, kept.begin} : dda::range{kept.end, end};
      in* to = reinterpret_cast<in*>(local(staged_at_[kSource])) + (rows.begin - some.first) * width_;
      offer_to(threads, src_, {rows.begin * width_, rows.end * width_}, to);
    }
  }

  /// A staged output has two destinations: the caller's array, and its stage.
  CCL_DEVICE int count_of(int number) const {
    return number == kSource || is_in_window(number) ? static_cast<int>(size()) : 2;
  }

  /// With the addresses of the first of the caller's rows. The first threads do it, since the last serve the members.
  CCL_DEVICE void fill(address_table& table, const chunk& some) const {
    const ncclCoopCta coop;
    CCL_NO_UNROLL
    for (uint32_t i = coop.thread_rank(); i < (Outputs + 1) * CCL_MAX_LSA_RANKS; i += coop.size()) {
      const int number = i % (Outputs + 1), index = i / (Outputs + 1);
      if (index >= count_of(number) || some.own.size() == 0) continue;
      size_t staged_at = 0;
      const array whole = find(number, &staged_at);
      const size_t skipped = some.own.begin * whole.row_bytes;
      char*& address = table[number][index];
      if (is_in_window(number)) {
        address = on_member(index, whole.bytes.symmetric + skipped);
      } else if (number != kSource) {
        address = index == 0 ? whole.bytes.local() + skipped : local(staged_at);
      } else if (index == self() && !src_.is_computed()) {
        address = whole.bytes.address + skipped;
      } else {
        address = on_member(
            index, {session_.comm.resourceWindow, staged_at + (some.own.begin - some.first) * whole.row_bytes});
      }
    }
  }

  template <class Epilogue>
  CCL_DEVICE void finish(const address_table& table, dda::range own, Epilogue& epilogue) const {
    writer writers[Outputs];
    CCL_UNROLL
    for (int i = 0; i < Outputs; ++i)
      writers[i] = writer({{{}, table[i], count_of(i)}, table[i][0], own.begin, outputs_[i].row_bytes});
    const tabled_arrays<const in> inputs = {{}, table[kSource], count_of(kSource)};
    epilogue(dda::row_sums<tabled_arrays<const in>>({inputs, inputs[self()], own.begin, width_}), own, writers);
  }

  CCL_DEVICE void collect(const call_rounds& call, const chunk& some) const {
    CCL_NO_UNROLL
    for (int number = 0; number < Outputs; ++number) {
      size_t staged_at = 0;
      const array whole = find(number, &staged_at);
      const uint32_t bytes = staged_bytes(number, whole);
      deal(call.coop, bytes == 0 ? 0 : static_cast<int>(size()) - 1, [&](coop_part threads, int job) {
        const auto owner = static_cast<int>((self() + 1 + job) % size());
        const dda::range rows = rows_of(owner, some);
        if (rows.size() == 0) return;
        dda::copy(threads, on_member(owner, {session_.comm.resourceWindow, staged_at}),
                  arch::in_global_memory(whole.bytes.local()) + rows.begin * bytes, rows.size() * bytes);
      });
    }
  }

  const Session& session_;
  const Source& src_;
  const uint32_t width_;
  const array* const outputs_;
  /// A bit for each array.
  uint32_t in_windows_ = 0;
  /// In the resource window.
  size_t staged_at_[Outputs + 1] = {};
};

}  // namespace ccl::detail
