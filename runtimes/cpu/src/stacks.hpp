// Fiber stacks.
#pragma once

#include <cstddef>
#include <vector>

namespace ccl::cpu {

struct Stack {
  char* bottom;
  size_t bytes;
};

/// The stacks of one OS thread. They come in slabs, which a process keeps for reuse, because a mapping for each of
/// 65,536 GPU threads would be slow and would pass vm.max_map_count.
class Stacks {
 public:
  Stacks() = default;
  Stacks(const Stacks&) = delete;
  Stacks& operator=(const Stacks&) = delete;
  ~Stacks();

  /// The same index always gives the same stack. Throws std::bad_alloc.
  Stack at(size_t index);

 private:
  std::vector<char*> slabs_;
};

}  // namespace ccl::cpu
