// What the host's collectives compute: for each type and op, at awkward sizes and addresses, and in each kind of
// memory.
#include <numeric>

#include "device/host_model.hpp"

using namespace test;
using namespace test::host;

namespace {

void check_each_type_and_op(modelled_job& ranks, size_t count, const placer& where) {
  for (int type = 0; type < ncclNumTypes; ++type) {
    std::vector<collective> calls;
    for (int op = 0; op < ncclNumOps + 2; ++op) {
      collective call{kind::all_reduce, count, static_cast<ncclDataType_t>(type)};
      if (op < ncclNumOps) call.op = static_cast<ncclRedOp_t>(op);
      if (op >= ncclNumOps) call.residence = op == ncclNumOps ? ncclScalarDevice : ncclScalarHostImmediate;
      calls.push_back(ranks.lay_out(call, where));
    }
    ranks.check(calls);
  }
}

}  // namespace

TEST_CASE("every type works with every op, in each algorithm", "[collective]") {
  // 37 elements take one shot, 301 two, and 2,411 none, whatever their size.
  modelled_job ranks({3, 0}, 1 << 20, {{"CCL_ONE_SHOT_BYTES", "300"}, {"CCL_TWO_SHOT_BYTES", "2408"}});
  check_each_type_and_op(ranks, 37, in_plain);
  check_each_type_and_op(ranks, 301, in_plain);
  check_each_type_and_op(ranks, 2411, in_plain);
  check_each_type_and_op(ranks, 2411, in_window);
}

TEST_CASE("ranks may shift their buffers differently, and use different memory", "[collective]") {
  modelled_job ranks({3, 0}, 8 << 20, {{"CCL_ONE_SHOT_BYTES", "16"}, {"CCL_TWO_SHOT_BYTES", "2046"}});
  for (const size_t count : {0, 1, 7, 8, 9, 1023, 1025}) {
    std::vector<collective> calls;
    for (size_t shift = 0; shift < 8; ++shift) {
      const area in = shift % 2 == 0 ? area::window : area::plain;
      const auto send = [&](int rank) { return spot{in, (shift + 3 * rank) % 8}; };
      const auto recv = [&](int rank) { return spot{in, (5 * shift + rank) % 8}; };
      calls.push_back(ranks.lay_out({kind::all_reduce, count, ncclBfloat16}, send, recv));
    }
    ranks.check(calls);
  }

  const placer different_windows = [](int rank) { return spot{rank == 1 ? area::other_window : area::window}; };
  const placer different_offsets = [](int rank) { return spot{area::window, size_t{4} * rank}; };
  const placer one_unregistered = [](int rank) { return spot{rank == 2 ? area::plain : area::window}; };
  for (const placer& odd : {different_windows, different_offsets, one_unregistered}) {
    for (const size_t count : {4, 1 << 18}) {
      ranks.check({ranks.lay_out({kind::all_reduce, count}, odd, in_window),
                   ranks.lay_out({kind::all_reduce, count}, in_window, odd),
                   ranks.lay_out({kind::all_reduce, count}, odd)});
    }
  }
}

TEST_CASE("a window that one rank has registered at an odd address is used in place", "[collective]") {
  constexpr int kRanks = 3;
  constexpr size_t kCount = 12288, kBytes = kCount * sizeof(int32_t);
  const environment direct(no_flag_in_data());
  job ranks(kRanks);
  std::vector<char*> memory(kRanks);
  std::vector<ncclWindow_t> windows(kRanks);
  std::vector<int32_t> values(kCount);
  for (int rank = 0; rank < kRanks; ++rank) {
    ranks.select(rank);
    REQUIRE_OK(hipMalloc(&memory[rank], kBytes + sizeof(int32_t)));
  }
  const auto data = [&](int rank) { return memory[rank] + (rank == 1) * sizeof(int32_t); };
  ncclGroupStart();
  for (int rank = 0; rank < kRanks; ++rank) {
    ncclCommWindowRegister(ranks.comm(rank), data(rank), kBytes, &windows[rank], NCCL_WIN_COLL_SYMMETRIC);
  }
  REQUIRE_OK(ncclGroupEnd());

  for (int rank = 0; rank < kRanks; ++rank) {
    std::iota(values.begin(), values.end(), 0);
    for (size_t i = 0; i < kCount; ++i) values[i] = i / (kCount / kRanks) == size_t(rank) ? values[i] : -1;
    ranks.copy(rank, data(rank), values.data(), kBytes);
  }
  for (int rank = 0; rank < kRanks; ++rank) {
    REQUIRE_OK(ncclAllGather(data(rank) + rank * kBytes / kRanks, data(rank), kCount / kRanks, ncclInt32,
                             ranks.comm(rank), ranks.stream(rank)));
  }
  ranks.sync();
  std::iota(values.begin(), values.end(), 0);
  for (int rank = 0; rank < kRanks; ++rank) REQUIRE(ranks.read<int32_t>(rank, data(rank), kCount) == values);

  ncclGroupStart();
  for (int rank = 0; rank < kRanks; ++rank) ncclCommWindowDeregister(ranks.comm(rank), windows[rank]);
  REQUIRE_OK(ncclGroupEnd());
  for (char* each : memory) REQUIRE_OK(hipFree(each));
}

// In bfloat16 itself, 256 + 1 is 256.
TEST_CASE("a bfloat16 sum is rounded once, at every size", "[collective]") {
  constexpr uint16_t k256 = 0x4380, kOne = 0x3f80, k262 = 0x4383;
  modelled_job ranks({8, 0}, 5 << 20);
  for (const size_t count : {8, 4096, 1 << 20}) {
    for (const auto where : {in_window, in_plain}) {
      const collective call = ranks.lay_out({kind::all_reduce, count, ncclBfloat16}, where);
      const auto fill = [&](int rank, const array& which, uint16_t bits) {
        std::fill_n(reinterpret_cast<uint16_t*>(ranks.model(rank, which)), count, bits);
      };
      for (int rank = 0; rank < 8; ++rank) fill(rank, call.send, rank == 0 ? k256 : rank == 7 ? 0 : kOne);
      ranks.upload();
      for (int rank = 0; rank < 8; ++rank) {
        REQUIRE_OK(ranks.issue(call, rank));
        fill(rank, call.recv, k262);
      }
      INFO(call);
      ranks.verify();
      ranks.forget_arrays();
    }
  }
}

TEST_CASE("messages far larger than the workspace are exact", "[collective]") {
  constexpr size_t kBytes = kOnCpu ? 6 << 20 : 24 << 20;
  const auto check_each_kind = [](layout shape, const settings& chosen, size_t bytes) {
    modelled_job ranks(shape, bytes + (1 << 20), chosen);
    for (const kind what : kKinds) {
      const bool one_block = what == kind::all_reduce || what == kind::reduce || what == kind::broadcast;
      collective call{what, bytes / sizeof(float) / (one_block ? 1 : shape.ranks) + 3, ncclFloat32, ncclSum, 1};
      call.in_place = what != kind::all_to_all;
      ranks.check({ranks.lay_out(call, in_plain, in_window)});
    }
  };
  check_each_kind({2, 0}, {}, kBytes);
  if (!kOnCpu) return;
  check_each_kind({3, 0}, one_shot_only(), kBytes / 2);
  for_each_layout({{2, 1}}, [&](layout shape) { check_each_kind(shape, {}, kBytes); });
}

TEST_CASE("an all-to-all in place ends, and stays within its buffer", "[collective]") {
  if (CCL_TEST_TSAN) SKIP_BECAUSE("its result is undefined because of a race, which ThreadSanitizer would report");
  modelled_job ranks({2, 0}, 4 << 20);
  for (const size_t count : {5, 1 << 18}) {
    for (const auto where : {in_window, in_plain}) {
      collective call{kind::all_to_all, count};
      call.in_place = true;
      call = ranks.lay_out(call, where);
      ranks.upload();
      for (int rank = 0; rank < 2; ++rank) REQUIRE_OK(ranks.issue(call, rank));
      for (int rank = 0; rank < 2; ++rank) ranks.spoil(rank, call.recv, 2 * count * sizeof(float));
      ranks.verify();
      ranks.forget_arrays();
    }
  }
}
