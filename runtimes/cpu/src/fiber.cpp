#include "fiber.hpp"

#include "sanitizers.hpp"

namespace ccl::cpu {

namespace context = boost::context::detail;

namespace {

// TSan is not told of fibers, and takes a whole block for one thread. It tells at most 256 threads apart, so with one
// for each fiber it misses races between blocks. All that a switch must then do is to keep the frames of waiting fibers
// off TSan's copy of the call stack. They cannot be read back, so they return under this name.
void frame_from_before_a_wait() { __builtin_trap(); }

size_t tsan_depth() {
  return &__tsan_testonly_shadow_stack_current_size != nullptr ? __tsan_testonly_shadow_stack_current_size() : 0;
}

void push_tsan_frames(size_t count) {
  for (size_t i = 0; i < count; ++i) __tsan_func_entry(reinterpret_cast<char*>(&frame_from_before_a_wait) + 1);
}

void pop_tsan_frames(size_t count) {
  for (size_t i = 0; i < count; ++i) ccl_tsan_func_exit();
}

}  // namespace

void Fiber::prepare(Stack stack, void (*body)()) {
  stack_ = stack;
  body_ = body;
  ended_ = false;
  other_side_ = context::make_fcontext(stack.bottom + stack.bytes, stack.bytes, enter);
  tsan_frames_ = 0;
}

void Fiber::enter(context::transfer_t from) {
  auto& self = *static_cast<Fiber*>(from.data);
  self.other_side_ = from.fctx;
  if (under_asan()) __sanitizer_finish_switch_fiber(nullptr, &self.caller_bottom_, &self.caller_bytes_);
  self.body_();
  self.end();
}

void Fiber::resume() {
  void* fake_stack = nullptr;
  if (under_asan()) __sanitizer_start_switch_fiber(&fake_stack, stack_.bottom, stack_.bytes);
  const size_t caller_frames = tsan_depth();
  push_tsan_frames(tsan_frames_);
  other_side_ = context::jump_fcontext(other_side_, this).fctx;
  tsan_frames_ = tsan_depth() - caller_frames;
  pop_tsan_frames(tsan_frames_);
  if (under_asan()) __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
  if (!ended_) return;

  // The frames that never returned have left their red zones behind.
  const auto* lowest = static_cast<const char*>(other_side_);
  asan_allow(lowest, static_cast<size_t>(stack_.bottom + stack_.bytes - lowest));
}

void Fiber::suspend() {
  void* fake_stack = nullptr;
  if (under_asan()) __sanitizer_start_switch_fiber(&fake_stack, caller_bottom_, caller_bytes_);
  other_side_ = context::jump_fcontext(other_side_, nullptr).fctx;
  if (under_asan()) __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

void Fiber::end() {
  ended_ = true;
  if (under_asan()) __sanitizer_start_switch_fiber(nullptr, caller_bottom_, caller_bytes_);
  context::jump_fcontext(other_side_, nullptr);
  __builtin_unreachable();
}

}  // namespace ccl::cpu
