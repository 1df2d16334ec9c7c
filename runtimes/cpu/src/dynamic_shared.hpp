// Dynamic shared memory. Static shared memory is thread_local, and needs nothing from the runtime.
#pragma once

#include <cstring>
#include <memory>

#include "device.hpp"
#include "sanitizers.hpp"

namespace ccl::cpu {

/// One buffer for the life of the OS thread, since kernels bind thread_local references to it.
inline char* dynamic_shared_buffer() {
  struct alignas(256) Buffer {
    char bytes[kMaxSharedBytes];
  };
  thread_local const std::unique_ptr<Buffer> buffer(new Buffer);
  return buffer->bytes;
}

/// Makes the first `bytes` dirty, and the rest an error under ASan.
inline void prepare_dynamic_shared(size_t bytes) {
  char* const buffer = dynamic_shared_buffer();
  asan_allow(buffer, bytes);
  asan_forbid(buffer + bytes, kMaxSharedBytes - bytes);
  std::memset(buffer, 0xa5, bytes);
}

}  // namespace ccl::cpu
