// The host side that fused_all_reduce.hip and all_reduce_by_hand.hip share: ranks, inputs, and a check of the result.
#pragma once

#include "launch.hpp"

/// Makes the rank's devComm, and launches its kernel on `n` floats.
using Start = void (*)(Rank& self, ncclSymPtr<float> data, const float* bias, size_t n);

constexpr size_t kCount = 100000;

inline float input_of(int rank, size_t i) { return static_cast<float>((i + 7 * rank) % 101) - 50; }

template <Start start>
bool run_rank(ncclUniqueId id, int rank, int ranks) {
  std::vector<float> inputs(kCount), biases(kCount), expected(kCount);
  for (size_t i = 0; i < kCount; ++i) {
    inputs[i] = input_of(rank, i);
    biases[i] = static_cast<float>(i % 9) / 4;
    float sum = 0;
    for (int peer = 0; peer < ranks; ++peer) sum += input_of(peer, i);
    expected[i] = fmaxf(sum + biases[i], 0.0f);
  }

  Rank self(id, rank, ranks);
  const Buffer<float> data(self, inputs), bias(self, biases);
  start(self, data.start(), bias.data(), kCount);
  self.finish();
  return data.read() == expected;
}

/// The whole of `main`.
template <Start start>
int check_bias_relu(int argc, char** argv) {
  const long ranks = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 4;
  if (ranks < 1 || ranks > 16) {
    std::fprintf(stderr, "usage: %s [ranks, from 1 to 16]\n", argv[0]);
    return 2;
  }
  ask_for_hardware_queues();
  const bool exact = run_as_threads(run_rank<start>, static_cast<int>(ranks));
  std::printf("%ld ranks, %zu floats: %s\n", ranks, kCount, exact ? "every sum is exact" : "WRONG");
  return exact ? 0 : 1;
}
