// A context's bounded queue of letters to the proxy. Any number of threads use it at once, each by itself.
#pragma once

#include <ccl_device/gin/await.hpp>

namespace ccl::detail {

class gin_queue {
 public:
  /// How far letters have come. ccl_host/gin_layout.h says what each means.
  enum class stage { done, delivered };

  CCL_DEVICE explicit gin_queue(gin_context context) : context_(context) {}

  /// Appends a cclGinLetter or a cclGinArrival. While the queue is full it waits; only a stop drops the letter.
  template <class Letter>
  CCL_DEVICE void post(const Letter& letter) const {
    uint64_t words[CCL_GIN_LETTER_WORDS];
    static_assert(sizeof(words) == sizeof(letter));
    __builtin_memcpy(words, &letter, sizeof(words));
    const uint64_t depth = context_.depth();
    uint64_t done = arch::load_fenced(&context_.state()->seenDone);
    const uint64_t ticket = arch::fetch_add_fenced(&context_.state()->issued, 1);

    // A lane with room must write before the others of its wave get theirs, so all stay in the loop to the end.
    const arch::lane_mask lanes = arch::active_lanes();
    bool pending = true;
    CCL_NO_UNROLL
    for (uint32_t polls = 1;; ++polls) {
      if (pending && ticket - done < depth) {
        write(ticket, words);
        pending = false;
      }
      if (arch::wave_ballot(lanes, pending) == 0) return;
      if (!pending) continue;
      if (polls > 1) arch::pause();
      done = refresh(stage::done);
      if (CCL_UNLIKELY(saw_stop(context_.comm) || polls % kPollsPerClosureCheck == 0)) pending = !gives_up();
    }
  }

  /// How many letters have been posted, or are being.
  CCL_DEVICE uint64_t issued() const { return arch::load_relaxed(&context_.state()->issued); }

  /// Waits until the first `letters` letters have reached `goal`.
  CCL_DEVICE ncclResult_t drain(uint64_t letters, stage goal, budget timeout) const {
    if (arch::load_fenced(cache(goal)) >= letters) return ncclSuccess;
    if (await(context_, timeout, [&](bool fresh) { return fresh && refresh(goal) >= letters; })) return ncclSuccess;
    return record(cclPrimitiveGinFlush, goal);
  }

 private:
  CCL_DEVICE void write(uint64_t ticket, const uint64_t (&words)[CCL_GIN_LETTER_WORDS]) const {
    constexpr uint64_t kTop = uint64_t{1} << 63;
    const uint64_t depth = context_.depth();
    const uint64_t lap = CCL_GIN_LAP_BIT(ticket, depth);
    uint64_t marked[CCL_GIN_LETTER_WORDS];
    uint64_t top_bits = 0;
    for (int i = 0; i < CCL_GIN_LETTER_WORDS; ++i) {
      top_bits |= words[i] >> 63 << i;
      marked[i] = (words[i] & ~kTop) | lap;
    }
    marked[0] |= top_bits;
    auto* to = reinterpret_cast<arch::line*>(context_.letters() + (ticket & (depth - 1)));
    for (int i = 0; i < CCL_GIN_LETTER_WORDS; i += 2) arch::store_line_fenced(to + i / 2, {marked[i], marked[i + 1]});
  }

  CCL_DEVICE uint64_t* cache(stage goal) const {
    return goal == stage::done ? &context_.state()->seenDone : &context_.state()->seenDelivered;
  }

  /// Racing threads may set the cache back a little, which only costs someone another look.
  CCL_DEVICE uint64_t refresh(stage goal) const {
    const uint64_t letters =
        arch::load_fenced(goal == stage::done ? &context_.port()->done : &context_.port()->delivered);
    arch::store_fenced(cache(goal), letters);
    return letters;
  }

  CCL_DEVICE bool gives_up() const {
    context_.notice_closure();
    if (!stopped(context_.comm)) return false;
    record(cclPrimitiveGinQueue, stage::done);
    return true;
  }

  CCL_DEVICE ncclResult_t record(cclPrimitive_t primitive, stage goal) const {
    const cclGinPort* port = context_.port();
    const int rank = arch::load_relaxed(goal == stage::done ? &port->doneAwaits : &port->deliveredAwaits);
    const ncclTeam only_it = {1, context_.comm.rank - rank, 1};
    return record_failure(context_.comm, {primitive, context_.index, 0, 0, rank >= 0, only_it});
  }

  const gin_context context_;
};

}  // namespace ccl::detail
