// The host's data calls between ranks that a driver starts:  collective_ranks SCENARIO (RANKS | RANK RANKS ID_FILE)
// A rank that finds something wrong exits with 1.
#include <map>

#include "../../../examples/launch.hpp"

namespace {

using Word = uint64_t;
using Words = std::vector<Word>;

constexpr Word kPoison = 0xa5a5a5a5a5a5a5a5;

Word word_of(Word rank, Word i) { return (rank + 1) << 40 | i * (rank + 1); }

Word sum_of(int ranks, Word i) {
  Word sum = 0;
  for (int rank = 0; rank < ranks; ++rank) sum += word_of(rank, i);
  return sum;
}

Words words_of(int rank, size_t count) {
  Words words(count);
  for (size_t i = 0; i < count; ++i) words[i] = word_of(rank, i);
  return words;
}

/// Runs each call from the first half of `memory` to the second, whose halves have `ranks` blocks.
bool each_call_is_exact(const Rank& self, int rank, int ranks, Word* memory, size_t count) {
  const size_t all = count * ranks, own = count * rank;
  const int root = ranks - 1, left = (rank + ranks - 1) % ranks;
  const Word* const in = memory;
  Word* const out = memory + all;
  self.copy(memory, words_of(rank, all).data(), all * sizeof(Word));

  bool right = true;
  const auto expect = [&](const char* name, size_t written, auto call, auto word_at) {
    Words found(all, kPoison), wanted = found;
    self.copy(out, found.data(), all * sizeof(Word));
    check(call());
    self.finish();
    self.copy(found.data(), out, all * sizeof(Word));
    for (size_t i = 0; i < written; ++i) wanted[i] = word_at(i);
    if (found != wanted) std::printf("%s of %zu words is wrong\n", name, count);
    right = right && found == wanted;
  };
#define EXPECT(written, word_at_i, function, ...)                                        \
  expect(                                                                                \
      #function, written, [&] { return function(__VA_ARGS__, self.comm, self.stream); }, \
      [&](size_t i) { return word_at_i; })
  EXPECT(count, sum_of(ranks, i), ncclAllReduce, in, out, count, ncclUint64, ncclSum);
  EXPECT(rank == root ? count : 0, sum_of(ranks, i), ncclReduce, in, out, count, ncclUint64, ncclSum, root);
  EXPECT(count, sum_of(ranks, own + i), ncclReduceScatter, in, out, count, ncclUint64, ncclSum);
  EXPECT(count, word_of(root, i), ncclBroadcast, in, out, count, ncclUint64, root);
  EXPECT(all, word_of(i / count, i % count), ncclAllGather, in, out, count, ncclUint64);
  EXPECT(rank == root ? all : 0, word_of(i / count, i % count), ncclGather, in, out, count, ncclUint64, root);
  EXPECT(count, word_of(root, own + i), ncclScatter, in, out, count, ncclUint64, root);
  EXPECT(all, word_of(i / count, own + i % count), ncclAlltoAll, in, out, count, ncclUint64);
  const auto pass_right = [&] {
    check(ncclGroupStart());
    check(ncclSend(in, count, ncclUint64, (rank + 1) % ranks, self.comm, self.stream));
    check(ncclRecv(out, count, ncclUint64, left, self.comm, self.stream));
    return ncclGroupEnd();
  };
  expect("the ring", count, pass_right, [&](size_t i) { return word_of(left, i); });
  return right;
}

bool every_call(ncclUniqueId id, int rank, int ranks) {
  constexpr size_t kLarge = 100001;
  const Rank self(id, rank, ranks);
  const Buffer<Word> window(self, Words(2 * ranks * kLarge));
  Word* plain = nullptr;
  check(hipMalloc(&plain, 2 * ranks * kLarge * sizeof(Word)));
  bool right = each_call_is_exact(self, rank, ranks, plain, 3);
  right &= each_call_is_exact(self, rank, ranks, plain, kLarge);
  right &= each_call_is_exact(self, rank, ranks, window.data(), kLarge);
  check(hipFree(plain));
  return right;
}

// If a kernel were loaded only now, its load would wait for rank 0's kernel, which waits for it.
bool late_first_call(ncclUniqueId id, int rank, int ranks) {
  constexpr size_t kCount = 1 << 18;
  const Rank self(id, rank, ranks);
  const Buffer<Word> words(self, words_of(rank, kCount + 1));
  if (rank != 0) usleep(100000);
  check(ncclAllReduce(words.data(), words.data(), 1, ncclUint64, ncclSum, self.comm, self.stream));
  check(ncclAllReduce(words.data() + 1, words.data() + 1, kCount, ncclUint64, ncclSum, self.comm, self.stream));
  // These change nothing, since the ranks now hold the same words; but they may take other kernels.
  check(ncclAllReduce(words.data(), words.data(), 8, ncclInt32, ncclMax, self.comm, self.stream));
  check(ncclBcast(words.data(), kCount, ncclBfloat16, 0, self.comm, self.stream));
  self.finish();
  const Words sums = words.read();
  return sums.front() == sum_of(ranks, 0) && sums.back() == sum_of(ranks, kCount);
}

bool report_stop(const Rank& self) {
  check(hipStreamSynchronize(self.stream));
  ncclResult_t error = ncclSuccess;
  check(ncclCommGetAsyncError(self.comm, &error));
  if (error != ncclSuccess) std::printf("error %d: %s\n", error, ncclGetLastError(self.comm));
  return error != ncclSuccess;
}

bool different_counts(ncclUniqueId id, int rank, int ranks) {
  const Rank self(id, rank, ranks);
  const Buffer<float> values(self, std::vector<float>(9));
  // A rank may have heard of the stop before its own call.
  ncclAllReduce(values.data(), values.data(), rank == 1 ? 9 : 8, ncclFloat32, ncclSum, self.comm, self.stream);
  return report_stop(self);
}

// The last rank dies with a thousand calls to go.
bool death(ncclUniqueId id, int rank, int ranks) {
  const Rank self(id, rank, ranks);
  const Buffer<Word> words(self, Words(1000));
  const auto sum = [&] {
    return ncclAllReduce(words.data(), words.data(), 1000, ncclUint64, ncclSum, self.comm, self.stream);
  };
  if (rank == ranks - 1) {
    for (int i = 0; i < 10; ++i) check(sum());
    self.finish();
    std::_Exit(0);
  }
  for (int i = 0; i < 1010 && sum() == ncclSuccess; ++i) continue;
  return report_stop(self);
}

bool refused_init(ncclUniqueId id, int rank, int ranks) {
  ncclComm_t comm = nullptr;
  const ncclResult_t result = ncclCommInitRank(&comm, ranks, id, rank);
  std::printf("%s\n", ncclGetLastError(nullptr));
  return result != ncclSuccess;
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, RankMain> scenarios = {{"every_call", every_call},
                                                     {"late_first_call", late_first_call},
                                                     {"different_counts", different_counts},
                                                     {"death", death},
                                                     {"refused_init", refused_init}};
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  if (argc < 2 || scenarios.count(argv[1]) == 0) return 2;
  alarm(200);
  return launch(argc - 1, argv + 1, scenarios.at(argv[1]), "right");
}
