// Seeded sequences of the host's collectives, sends and receives, against a scalar model. Every algorithm, layout and
// backend is held to the same bits.
#include "device/host_sequence.hpp"

namespace {

using namespace test;
using namespace test::host;

void check_sequences(layout shape, const settings& chosen, uint32_t first_seed, int count) {
  modelled_job ranks(shape, kSequenceCapacity, chosen);
  for (uint32_t seed = first_seed; seed < first_seed + count; ++seed) {
    CAPTURE(shape, seed);
    sequence(ranks, seed).check();
  }
}

/// The CPU takes every number of ranks, and a GPU takes one. A sanitizer makes each sequence slow.
void check_rank_counts(const settings& chosen, uint32_t first_seed, int on_gpu) {
  constexpr int kSequences = CCL_TEST_SANITIZED ? 1 : kOnCpu ? 3 : 16;
  for (int ranks = 1; ranks <= 9; ++ranks) {
    if (kOnCpu || ranks == on_gpu) check_sequences({ranks, 0}, chosen, first_seed + 100 * ranks, kSequences);
  }
}

}  // namespace

TEST_CASE("random host calls are exact with the built-in thresholds", "[collective]") {
  check_rank_counts({}, 1000, 9);
}

TEST_CASE("random host calls are exact in one shot", "[collective]") { check_rank_counts(one_shot_only(), 2000, 2); }

TEST_CASE("random host calls are exact in two shots", "[collective]") { check_rank_counts(two_shot_only(), 3000, 3); }

TEST_CASE("random host calls are exact when direct or staged", "[collective]") {
  check_rank_counts(no_flag_in_data(), 4000, 3);
}

TEST_CASE("random host calls are exact between LSA teams", "[collective]") {
  for_each_layout({kMixed}, [](layout shape) { check_sequences(shape, {}, 5000, 4); });
  if (!kOnCpu) return;
  for_each_layout({{2, 1}}, [](layout shape) { check_sequences(shape, no_flag_in_data(), 5100, 4); });
  for_each_layout({kUneven}, [](layout shape) { check_sequences(shape, one_shot_only(), 5200, 2); });
  for_each_layout({{9, 3}}, [](layout shape) { check_sequences(shape, two_shot_only(), 5300, 1); });
}

TEST_CASE("random host calls are exact over a network that reorders", "[collective]") {
  for_each_layout({{kOnCpu ? 3 : 2, 1}}, [](layout shape) {
    network wire;
    wire.scramble(6000);
    check_sequences(shape, {}, 6000, 3);
    CHECK(wire.overtakes() > 0);
  });
}
