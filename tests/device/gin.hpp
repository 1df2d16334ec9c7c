// What the kernels of the GIN tests share.
#pragma once

#include <algorithm>

#include "support/coops.hpp"
#include "support/gin_job.hpp"

/// A check in a kernel. gin_job::finish reports the line of a rank's first failure.
#define EXPECT_ON(self, ...) test::expect_on(self, (__VA_ARGS__), __LINE__)

namespace test {

constexpr ccl::nanoseconds kAmple = ccl::seconds(100);
constexpr size_t kMiB = size_t{1} << 20;

__device__ inline void expect_on(const gin_rank& self, bool passed, int line) {
  if (!passed && ccl::arch::load_relaxed(self.failed_line) == 0) ccl::arch::store_relaxed(self.failed_line, line);
}

/// The caller's neighbours in a ring of all ranks.
__device__ inline int next(const gin_rank& self) { return (self.comm.rank + 1) % self.comm.nRanks; }
__device__ inline int previous(const gin_rank& self) {
  return (self.comm.rank + self.comm.nRanks - 1) % self.comm.nRanks;
}

/// What a rank sends in a round as word `index` of its source.
__host__ __device__ inline uint64_t stamp(int rank, int round, size_t index) {
  return ((uint64_t{1} + rank) << 56 | static_cast<uint64_t>(round) << 36 | index) * 0x9e3779b97f4a7c15U;
}

/// The rank of the stamps that nobody may receive.
constexpr int kSpoilt = 99;

/// A run of words in a window.
struct run {
  size_t first;
  size_t count;

  __host__ __device__ size_t offset() const { return first * sizeof(uint64_t); }
  __host__ __device__ size_t bytes() const { return count * sizeof(uint64_t); }
};

// The next two go backwards, and so begin with the words that a copy reaches last.

/// Writes a rank's stamps. It does not synchronize the coop.
template <class Coop>
__device__ void fill(Coop coop, ncclWindow_t window, run words, int rank, int round) {
  uint64_t* base = ncclSymPtr<uint64_t>(window).localPtr();
  const size_t step = coop.size();
  for (size_t i = coop.thread_rank(); i < words.count; i += step) {
    const size_t index = words.first + words.count - 1 - i;
    base[index] = stamp(rank, round, index);
  }
}

/// Whether the calling thread's share of the words holds a rank's stamps.
template <class Coop>
__device__ bool holds(Coop coop, ncclWindow_t window, run words, int rank, int round) {
  const uint64_t* base = ncclSymPtr<uint64_t>(window).localPtr();
  const size_t step = coop.size();
  bool right = true;
  for (size_t i = coop.thread_rank(); i < words.count; i += step) {
    const size_t index = words.first + words.count - 1 - i;
    right &= base[index] == stamp(rank, round, index);
  }
  return right;
}

/// Puts words of the source to the same place in the next rank's target. `rest` are `put`'s optional arguments.
template <class... Rest>
__device__ void put_on(const gin_rank& self, const ncclGin& gin, run words, Rest... rest) {
  gin.put(ncclTeamWorld(self.comm), next(self), self.target, words.offset(), self.source, words.offset(), words.bytes(),
          rest...);
}

/// Reads a word that a kernel writes.
template <class T>
T peek(const T* word) {
  return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

/// The stamps that `fill` would write.
inline std::vector<uint64_t> stamps(run words, int rank, int round) {
  std::vector<uint64_t> values(words.count);
  for (size_t i = 0; i < words.count; ++i) values[i] = stamp(rank, round, words.first + i);
  return values;
}

/// Gives every rank's source its stamps.
inline void fill_sources(const gin_job& job, run words, int round) {
  for (int rank = 0; rank < job.size(); ++rank) {
    job.copy(rank, job.source.memory[rank] + words.offset(), stamps(words, rank, round).data(), words.bytes());
  }
}

/// The position of the first difference, or -1.
template <class T>
ptrdiff_t first_difference(const std::vector<T>& a, const std::vector<T>& b) {
  const auto where = std::mismatch(a.begin(), a.end(), b.begin(), b.end());
  return where.first == a.end() && where.second == b.end() ? -1 : where.first - a.begin();
}

}  // namespace test
