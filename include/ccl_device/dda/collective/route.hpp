// Which elements a collective takes from whom to whom.
#pragma once

#include <ccl_host/call.h>

#include <ccl_device/dda/share.hpp>

namespace ccl {
namespace dda {

/// The geometry of a call: see the function of each kind in dda/collectives.hpp.
struct CCL_ABI shape {
  cclKind_t kind;
  range elements;
  size_t stride = 0;
  int root = 0;
};

}  // namespace dda

namespace detail {

/// A run of a team's members.
struct members {
  int first, count;

  CCL_DEVICE bool has(int member) const { return static_cast<unsigned>(member - first) < static_cast<unsigned>(count); }
};

/// A piece of an array for each member. They are `step` apart, and end at `end + member * end_step` at the latest.
struct pieces {
  size_t first, step, end, end_step;

  CCL_DEVICE size_t begin(int member) const { return first + member * step; }

  /// How many of the `most` elements from `at` on lie in a member's piece.
  template <class Count>
  CCL_DEVICE Count count(int member, size_t at, Count most) const {
    const auto left = static_cast<int64_t>(end + member * end_step - (begin(member) + at));
    return left <= 0 ? 0 : static_cast<size_t>(left) < static_cast<size_t>(most) ? static_cast<Count>(left) : most;
  }
};

struct route : dda::shape {
  int size, self;

  template <class... Kinds>
  CCL_DEVICE bool is(Kinds... kinds) const {
    return (((1U << kinds) | ...) >> kind & 1) != 0;
  }

  CCL_DEVICE members everyone() const { return {0, size}; }
  CCL_DEVICE members senders() const { return is(cclBroadcastKind, cclScatterKind) ? members{root, 1} : everyone(); }
  CCL_DEVICE members receivers() const { return is(cclReduceKind, cclGatherKind) ? members{root, 1} : everyone(); }

  /// Whether the source has a block for each receiver, and whether the destination has one for each sender. If neither,
  /// members can split the elements.
  CCL_DEVICE bool scatters() const { return is(cclReduceScatterKind, cclScatterKind, cclAllToAllKind); }
  CCL_DEVICE bool gathers() const { return is(cclAllGatherKind, cclGatherKind, cclAllToAllKind); }
  CCL_DEVICE bool splits() const { return !scatters() && !gathers(); }

  /// The elements from `at` on, in each member's block or else the same for all.
  CCL_DEVICE pieces blocks(bool separate, size_t at = 0) const {
    const size_t step = separate ? stride : 0;
    return {elements.begin + at, step, elements.end, step};
  }

  /// The elements from `at` on, dealt out `each` to a member.
  CCL_DEVICE pieces shares(size_t each, size_t at = 0) const { return {elements.begin + at, each, elements.end, 0}; }
};

}  // namespace detail
}  // namespace ccl
