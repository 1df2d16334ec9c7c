// Copies, fills and stores.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "allocation.hpp"
#include "error.hpp"
#include "sanitizers.hpp"
#include "stream.hpp"

using namespace ccl::cpu;

namespace {

enum class Memory { kPageable, kPinned, kDevice };

/// Checks one side of a copy.
Memory classify(const void* address, size_t bytes, bool said_to_be_on_device) {
  require(address != nullptr);
  Allocations allocations;
  if (!said_to_be_on_device && allocations.find(address) == nullptr) return Memory::kPageable;
  return allocations.covering(address, bytes).front()->on_host() ? Memory::kPinned : Memory::kDevice;
}

struct Sides {
  Memory to;
  Memory from;
};

Sides classify(const void* to, const void* from, size_t bytes, hipMemcpyKind kind) {
  require(static_cast<unsigned>(kind) <= hipMemcpyDefault, hipErrorInvalidMemcpyDirection);
  return {classify(to, bytes, kind == hipMemcpyHostToDevice || kind == hipMemcpyDeviceToDevice),
          classify(from, bytes, kind == hipMemcpyDeviceToHost || kind == hipMemcpyDeviceToDevice)};
}

Marker submit(hipStream_t stream, Work work) {
  Streams streams;
  return streams.submit(streams.at(stream), std::move(work));
}

template <class Word>
bool store_words(void* to, const std::vector<char>& bytes) {
  if ((reinterpret_cast<uintptr_t>(to) | bytes.size()) % sizeof(Word) != 0) return false;
  for (size_t i = 0; i < bytes.size() / sizeof(Word); ++i) {
    Word word;
    std::memcpy(&word, &bytes[i * sizeof word], sizeof word);
    __atomic_store_n(static_cast<Word*>(to) + i, word, __ATOMIC_RELEASE);
  }
  return true;
}

/// As on GPUs, a running kernel that watches a small upload sees each aligned word whole.
void upload(void* to, const std::vector<char>& bytes) {
  constexpr size_t kSmall = 1024;
  if (bytes.size() <= kSmall && (store_words<uint64_t>(to, bytes) || store_words<uint32_t>(to, bytes))) return;
  std::memcpy(to, bytes.data(), bytes.size());
}

/// Zeroes a large range by giving its pages back, so that those that nobody uses cost nothing. TSan would miss that
/// write.
void fill(void* to, int value, size_t bytes) {
  constexpr size_t kLarge = 256 << 10;
  auto* const first = static_cast<char*>(to);
  const auto page = static_cast<size_t>(getpagesize());
  const size_t head = -reinterpret_cast<uintptr_t>(to) % page, tail = (bytes - head) % page;
  if (value == 0 && bytes >= kLarge && !under_tsan() && madvise(first + head, bytes - head - tail, MADV_REMOVE) == 0) {
    std::memset(first, 0, head);
    std::memset(first + bytes - tail, 0, tail);
  } else {
    std::memset(to, value, bytes);
  }
}

}  // namespace

hipError_t hipMemcpy(void* to, const void* from, size_t bytes, hipMemcpyKind kind) {
  return api([&] {
    if (bytes == 0) return;
    classify(to, from, bytes, kind);
    current_device().touch();
    synchronize(nullptr);
    std::memmove(to, from, bytes);
  });
}

// As on GPUs, the call is done with pageable memory when it returns, unless it is captured.
hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
  return api([&] {
    const bool captured = Streams().at(stream).point.capturing();
    if (bytes == 0) return;
    const Sides sides = classify(to, from, bytes, kind);
    if (!captured && sides.from == Memory::kPageable && sides.to != Memory::kPageable) {
      const auto* first = static_cast<const char*>(from);
      submit(stream, [to, staged = std::vector<char>(first, first + bytes)] { upload(to, staged); });
      return;
    }
    const Marker copied = submit(stream, [=] { std::memmove(to, from, bytes); });
    if (sides.to == Memory::kPageable) copied.wait();
  });
}

// As on GPUs, filling device memory does not make the host wait for earlier work.
hipError_t hipMemset(void* to, int value, size_t bytes) {
  return api([&] {
    if (bytes == 0) return;
    if (classify(to, bytes, true) == Memory::kPinned) synchronize(nullptr);
    current_device().touch();
    if (is_idle(nullptr)) {
      fill(to, value, bytes);
    } else {
      submit(nullptr, [=] { fill(to, value, bytes); });
    }
  });
}

hipError_t hipMemsetAsync(void* to, int value, size_t bytes, hipStream_t stream) {
  return api([&] {
    Streams().at(stream);
    if (bytes == 0) return;
    classify(to, bytes, true);
    submit(stream, [=] { fill(to, value, bytes); });
  });
}

hipError_t hipStreamWriteValue64(hipStream_t stream, void* pointer, uint64_t value, unsigned flags) {
  return api([&] {
    require(flags == 0 && reinterpret_cast<uintptr_t>(pointer) % sizeof value == 0);
    classify(pointer, sizeof value, true);
    submit(stream, [=] { __atomic_store_n(static_cast<uint64_t*>(pointer), value, __ATOMIC_RELEASE); });
  });
}
