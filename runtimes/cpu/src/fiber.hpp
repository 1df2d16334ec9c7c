// A context switch that sanitizers can follow.
#pragma once

#include <boost/context/detail/fcontext.hpp>

#include "stacks.hpp"

namespace ccl::cpu {

/// Runs a function on its own stack, in turns with the thread that started it. A fiber never changes OS thread.
///
/// This is Boost.Context's bare switch: its fiber class tells sanitizers nothing, unless built on the slow ucontext,
/// and unwinds an unfinished stack with an exception, which a noexcept kernel would not survive.
class Fiber {
 public:
  /// The next resume() calls `body`.
  void prepare(Stack stack, void (*body)());

  /// From outside: runs the fiber until it suspends or ends.
  void resume();

  /// From inside: goes back to the caller of resume().
  void suspend();

  /// From inside: the same, for good. Nothing on the stack is destroyed.
  [[noreturn]] void end();

 private:
  static void enter(boost::context::detail::transfer_t from);

  boost::context::detail::fcontext_t other_side_ = nullptr;
  void (*body_)() = nullptr;
  Stack stack_{};
  bool ended_ = false;

  // For sanitizers.
  const void* caller_bottom_ = nullptr;
  size_t caller_bytes_ = 0;
  size_t tsan_frames_ = 0;
};

}  // namespace ccl::cpu
