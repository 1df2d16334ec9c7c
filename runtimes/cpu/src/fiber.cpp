#include "fiber.hpp"

#include <atomic>

#include "sanitizers.hpp"

namespace ccl::cpu {

namespace context = boost::context::detail;

namespace {

// A TSan fiber gives a GPU thread its own call stack in reports, but costs about as much as an OS thread. Beyond this
// many, fibers pass for their block's thread: races are still found, with other fibers' frames below the kernel's.
constexpr int kMaxTsanFibers = 1024;
std::atomic<int> tsan_fibers{0};

void* create_tsan_fiber() {
  if (!under_tsan() || tsan_fibers.load(std::memory_order_relaxed) >= kMaxTsanFibers) return nullptr;
  tsan_fibers.fetch_add(1, std::memory_order_relaxed);
  return __tsan_create_fiber(0);
}

void destroy_tsan_fiber(void* fiber) {
  if (fiber == nullptr) return;
  __tsan_destroy_fiber(fiber);
  tsan_fibers.fetch_sub(1, std::memory_order_relaxed);
}

}  // namespace

void Fiber::prepare(Stack stack, void (*body)()) {
  stack_ = stack;
  body_ = body;
  ended_ = false;
  other_side_ = context::make_fcontext(stack.bottom + stack.bytes, stack.bytes, enter);
  tsan_self_ = create_tsan_fiber();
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
  // These switches order all the threads of a block, so TSan reports races between blocks only.
  void* const tsan_caller = tsan_self_ != nullptr ? __tsan_get_current_fiber() : nullptr;
  if (tsan_self_ != nullptr) __tsan_switch_to_fiber(tsan_self_, 0);
  other_side_ = context::jump_fcontext(other_side_, this).fctx;
  if (tsan_self_ != nullptr) __tsan_switch_to_fiber(tsan_caller, 0);
  if (under_asan()) __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
  if (!ended_) return;

  // The frames that never returned have left their red zones behind.
  const auto* lowest = static_cast<const char*>(other_side_);
  asan_allow(lowest, static_cast<size_t>(stack_.bottom + stack_.bytes - lowest));
  destroy_tsan_fiber(tsan_self_);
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
