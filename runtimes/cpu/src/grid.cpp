// Nothing here orders one block against another: the counters are relaxed, and TSan does not see a bare futex.
#include "grid.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <memory>
#include <thread>
#include <vector>

#include "block.hpp"
#include "sanitizers.hpp"

namespace ccl::cpu {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr const char* kNoResources = "a kernel could not get its threads or stacks: see ulimit -u and -v";

/// TSan sees no race between blocks that share an OS thread, so this many blocks of a grid get one each.
constexpr uint64_t kBlocksWithOwnThread = 256;

class Grid {
 public:
  explicit Grid(const Kernel& kernel)
      : kernel_(kernel), device_(*kernel.device), blocks_(uint64_t{kernel.grid.x} * kernel.grid.y * kernel.grid.z) {}

  void run() {
    std::vector<std::thread> workers;
    while (take_place()) {
      const uint64_t index = next_.fetch_add(1, kRelaxed);
      // The last block needs no new thread, except to keep it apart from the stream's own state for sanitizers.
      if (index + 1 >= blocks_ && !under_tsan() && !under_asan()) {
        work(index);
        break;
      }
      try {
        workers.emplace_back([this, index] { work(index); });
      } catch (const std::exception&) {
        device_.fail(kNoResources);
        leave_place();
      }
    }
    for (std::thread& worker : workers) worker.join();
  }

 private:
  /// Waits for room on the device. False if, by then, no block is left to start.
  bool take_place() {
    for (;;) {
      const uint32_t departures = device_.departures.load(kRelaxed);
      std::atomic_thread_fence(std::memory_order_acquire);  // Pairs with the fence in leave_place().
      if (next_.load(kRelaxed) >= blocks_ || device_.has_failed()) return false;
      int resident = device_.resident_blocks.load(kRelaxed);
      if (resident == kResidentBlocks) {
        syscall(SYS_futex, &device_.departures, FUTEX_WAIT_PRIVATE, departures, nullptr);
      } else if (device_.resident_blocks.compare_exchange_weak(resident, resident + 1, kRelaxed)) {
        return true;
      }
    }
  }

  void leave_place() {
    device_.resident_blocks.fetch_sub(1, kRelaxed);
    std::atomic_thread_fence(std::memory_order_release);  // TSan ignores fences.
    device_.departures.fetch_add(1, kRelaxed);
    syscall(SYS_futex, &device_.departures, FUTEX_WAKE_PRIVATE, INT32_MAX);
  }

  /// Runs block `index`, and then whichever is next, in the same place.
  void work(uint64_t index) {
    try {
      // On the heap, because the leak checker does not scan this stack while a fiber runs.
      const auto block = std::make_unique<Block>(kernel_);
      for (; index < blocks_ && !device_.has_failed(); index = next_.fetch_add(1, kRelaxed)) {
        block->run(index);
        if (under_tsan() && index < kBlocksWithOwnThread) break;
      }
    } catch (const std::bad_alloc&) {
      device_.fail(kNoResources);
    }
    leave_place();
  }

  const Kernel& kernel_;
  Device& device_;
  const uint64_t blocks_;
  std::atomic<uint64_t> next_{0};
};

}  // namespace

void run_grid(const Kernel& kernel) { Grid(kernel).run(); }

}  // namespace ccl::cpu
