// The two ways by which a round's headers and words reach the members: stores, and GIN's puts.
//
// Everything has two banks, which rounds take in turn. A member announces a round only when it has finished with the
// one before, and nobody ends a round before all have announced it. So a bank is free whenever its turn comes.
#pragma once

#include <ccl_device/dda/collective/route.hpp>
#include <ccl_device/dda/session.hpp>
#include <ccl_device/gin/transfer.hpp>

namespace ccl::detail {

/// What a member announces: its call, and where its arrays lie if it can go direct.
struct header {
  cclCall call;
  arch::line places;
};

/// How many members' words a thread has in flight together.
constexpr int kMemberBatch = 4;

/// Each word travels in a line of its own, with the round in both halves.
template <class Session>
class lsa_wire {
 public:
  CCL_DEVICE explicit lsa_wire(const Session& session) : session_(session) {}

  /// How many words a member may send to each other in a round.
  CCL_DEVICE uint32_t capacity() const { return session_.workspace.lines; }

  /// Every header is written in every round, so two bits tell it from the one that it replaces.
  CCL_DEVICE static arch::line flagged(uint32_t round, arch::line words) {
    const uint64_t flag = uint64_t{round} << CCL_FIELDS_END;
    return {words.low ^ flag, words.high ^ flag};
  }

  CCL_DEVICE static void store_header(char* to, uint32_t round, const header& mine) {
    arch::store_line_fenced(reinterpret_cast<arch::line*>(to), flagged(round, {mine.call.count, mine.call.fields}));
    arch::store_line_fenced(reinterpret_cast<arch::line*>(to) + 1, flagged(round, mine.places));
  }

  CCL_DEVICE void announce(int member, uint32_t round, const header& mine, uint32_t /*words*/, bool muted) const {
    char* to = outbox(member) + header_at(team().rank, round);
    if (!muted) store_header(to, round, mine);
  }

  /// With a fence_acquire, this pairs with the fenced stores of store_header.
  CCL_DEVICE bool has_announced(int member, uint32_t round, bool with_places, header* theirs) const {
    const auto* from = reinterpret_cast<const arch::line*>(local() + header_at(member, round));
    const arch::line call = flagged(round, arch::load_line_fenced(from));
    *theirs = {{call.low, call.high}, with_places ? flagged(round, arch::load_line_fenced(from + 1)) : arch::line{}};
    return (call.low | call.high | theirs->places.low | theirs->places.high) >> CCL_FIELDS_END == 0;
  }

  CCL_DEVICE static arch::line stamped(uint32_t round, uint64_t word) {
    const uint64_t flag = uint64_t{round} << 32;
    return {(word & UINT32_MAX) | flag, word >> 32 | flag};
  }
  CCL_DEVICE static uint64_t word_of(arch::line line) { return (line.low & UINT32_MAX) | line.high << 32; }

  /// Zero if the line is of that round.
  CCL_DEVICE static uint32_t staleness(arch::line line, uint32_t round) {
    return (static_cast<uint32_t>(line.low >> 32) ^ round) | (static_cast<uint32_t>(line.high >> 32) ^ round);
  }

  CCL_DEVICE static void store_word(char* to, uint32_t round, uint64_t word) {
    arch::store_line(reinterpret_cast<arch::line*>(to), stamped(round, word));
  }

  /// A member's resource window, and its copy of the workspace's index.
  CCL_DEVICE char* resources(int member) const {
    return arch::in_global_memory(arch::load_nearby(&session_.comm.resourceWindow->parts[lsa_rank_of(member)].base));
  }
  CCL_DEVICE char* outbox(int member) const { return resources(member) + session_.offset(); }

  CCL_DEVICE void write(char* outbox, uint32_t round, uint32_t index, uint64_t word) const {
    store_word(outbox + line_at(team().rank, round, index), round, word);
  }

  /// Loads word `index` of up to kMemberBatch members. Returns those that have not come, a bit each.
  CCL_DEVICE uint32_t read(members from, uint32_t round, uint32_t index, uint64_t* words) const {
    const auto* first = reinterpret_cast<const arch::line*>(local() + line_at(from.first, round, index));
    arch::line lines[kMemberBatch] = {};
    CCL_UNROLL
    for (int i = 0; i < kMemberBatch; ++i) {
      if (i < from.count) lines[i] = arch::load_line(first + i * (CCL_LINE_BYTES / sizeof(arch::line)));
    }
    uint32_t absent = 0;
    CCL_UNROLL
    for (int i = 0; i < kMemberBatch; ++i) {
      if (i < from.count && staleness(lines[i], round) != 0) absent |= 1U << i;
      words[i] = word_of(lines[i]);
    }
    return absent;
  }

  /// After a round, with the coop synchronized.
  template <class Coop>
  CCL_DEVICE void tidy(Coop coop, uint32_t round) const {
    if (!CCL_UNLIKELY(round % CCL_RESTAMP_ROUNDS < 2)) return;
    auto* bank = reinterpret_cast<arch::line*>(local() + line_at(0, round, 0));
    CCL_NO_UNROLL
    for (uint32_t i = coop.thread_rank(); i < team().nRanks * capacity(); i += coop.size()) {
      arch::store_line(bank + i, stamped(round, 0));
    }
    arch::fence_release();  // The stamps must land before the lines that replace them.
    coop.sync();
  }

  /// Where, in the resource window, a member stages a chunk of the input of `owner`; and of its own output.
  CCL_DEVICE size_t input_at(uint32_t chunk, int owner) const { return stage_at(owner) + bank_of(chunk); }
  CCL_DEVICE size_t output_at(uint32_t chunk) const { return input_at(chunk, team().nRanks); }

  /// How far a chunk's places lie after those of chunk 0.
  CCL_DEVICE uint32_t bank_of(uint32_t chunk) const {
    return chunk % 2 * (bank_bytes() + session_.workspace.slotBytes);
  }

  CCL_DEVICE int lsa_rank_of(int member) const { return ncclTeamRankToLsa(session_.comm, team(), member); }

  CCL_DEVICE char* local() const { return reinterpret_cast<char*>(session_.state()); }

  CCL_DEVICE uint32_t header_at(int sender, uint32_t round) const {
    return CCL_LINE_BYTES + (round % 2 * team().nRanks + sender) * CCL_WORKSPACE_HEADER_BYTES;
  }

  /// A cache line of each sender's words is followed by the next sender's, so that a reader's offsets are constants.
  CCL_DEVICE uint32_t line_at(int sender, uint32_t round, uint32_t index) const {
    constexpr uint32_t kRow = CCL_LINE_BYTES / sizeof(arch::line);
    const uint32_t members = team().nRanks;
    return CCL_WORKSPACE_LINES_AT(members) + round % 2 * bank_bytes() +
           (index / kRow * members + sender) * CCL_LINE_BYTES + index % kRow * uint32_t{sizeof(arch::line)};
  }

  /// Of the lines.
  CCL_DEVICE uint32_t bank_bytes() const { return team().nRanks * session_.workspace.slotBytes; }

 private:
  CCL_DEVICE const ncclTeam& team() const { return session_.workspace.team; }

  CCL_DEVICE size_t stage_at(uint32_t slot) const {
    return session_.offset() + (line_at(0, 0, 0) + 2 * bank_bytes() + slot * session_.workspace.slotBytes);
  }

  const Session& session_;
};

/// Words are written to a slot, and leave with the header in one put. Each sender has a signal, which counts rounds.
template <class Session>
class gin_wire {
 public:
  CCL_DEVICE explicit gin_wire(const Session& session) : session_(session) {}

  CCL_DEVICE uint32_t capacity() const { return (session_.workspace.slotBytes - sizeof(cclCall)) / sizeof(uint64_t); }

  CCL_DEVICE void announce(int member, uint32_t round, const header& mine, uint32_t words, bool muted) const {
    if (muted) return;
    *reinterpret_cast<cclCall*>(outbox(member) + bank_at(round)) = mine.call;
    const gin_route way(context(), team(), member);
    const gin_signal signal = signal_of(ncclGin_SignalInc{signal_from(team().rank)});
    const ncclWindow_t window = session_.comm.resourceWindow;
    const size_t bytes = is_near(member) ? 0 : sizeof(cclCall) + words * sizeof(uint64_t);
    way.put(ncclCoopThread{}, {window, slot_at(false, team().rank) + bank_at(round)},
            {window, slot_at(true, member) + bank_at(round)}, bytes, signal, 0, false);
  }

  CCL_DEVICE bool has_announced(int member, uint32_t round, bool /*with_places*/, header* theirs) const {
    if (!has_reached(static_cast<uint32_t>(context().signal(signal_from(member)).read(32, true)), round)) {
      if (context().has_proxy()) context().notice_closure();
      return false;
    }
    *theirs = {*reinterpret_cast<const cclCall*>(inbox(member, round)), {}};
    return true;
  }

  /// An LSA peer's slot is written directly.
  CCL_DEVICE char* outbox(int member) const {
    if (!is_near(member)) return arch::in_global_memory(session_.comm.ccl.resources) + slot_at(true, member);
    return static_cast<char*>(ncclGetLsaPointer(session_.comm.resourceWindow, slot_at(false, team().rank),
                                                ncclTeamRankToLsa(session_.comm, team(), member)));
  }

  CCL_DEVICE void write(char* outbox, uint32_t round, uint32_t index, uint64_t word) const {
    reinterpret_cast<uint64_t*>(outbox + bank_at(round) + sizeof(cclCall))[index] = word;
  }

  /// They have all come with their headers.
  CCL_DEVICE uint32_t read(members from, uint32_t round, uint32_t index, uint64_t* words) const {
    CCL_UNROLL
    for (int i = 0; i < kMemberBatch; ++i) {
      words[i] =
          i < from.count ? reinterpret_cast<const uint64_t*>(inbox(from.first + i, round) + sizeof(cclCall))[index] : 0;
    }
    return 0;
  }

  template <class Coop>
  CCL_DEVICE void tidy(Coop /*coop*/, uint32_t /*round*/) const {}

 private:
  CCL_DEVICE const ncclTeam& team() const { return session_.workspace.team; }
  CCL_DEVICE gin_context context() const { return {session_.comm, 0}; }

  CCL_DEVICE bool is_near(int member) const {
    return is_lsa_rank(session_.comm, ncclTeamRankToLsa(session_.comm, team(), member));
  }

  CCL_DEVICE ncclGinSignal_t signal_from(int member) const {
    return session_.workspace.signals + session_.index * team().nRanks + member;
  }

  CCL_DEVICE uint32_t bank_at(uint32_t round) const { return round % 2 * team().nRanks * session_.workspace.slotBytes; }

  /// In bank 0.
  CCL_DEVICE size_t slot_at(bool outgoing, int member) const {
    return session_.offset() + CCL_LINE_BYTES + (2 * outgoing * team().nRanks + member) * session_.workspace.slotBytes;
  }

  CCL_DEVICE const char* inbox(int member, uint32_t round) const {
    return arch::in_global_memory(session_.comm.ccl.resources) + slot_at(false, member) + bank_at(round);
  }

  const Session& session_;
};

}  // namespace ccl::detail
