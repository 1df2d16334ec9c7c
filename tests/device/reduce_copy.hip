// Every overload of NCCL's reduce and copy family that needs no multicast, between barriers.
#include "device/numeric_reference.hpp"
#include "support/job.hpp"

namespace {

/// Rank r works on slice r of the arrays, of kSlice elements, which start one element into their windows.
constexpr int kSlice = 1003;
constexpr size_t kStart = sizeof(float);

enum effect {
  sum_to_self,
  copy_to_all,
  sum_to_all,
  fold_to_all,
  sum_own_slices,
  copy_to_own_slices,
  sum_to_own_slices
};

struct form {
  effect does;
  int overloads;
};
constexpr form kForms[] = {{sum_to_self, 6},    {copy_to_all, 6},        {sum_to_all, 7},       {fold_to_all, 1},
                           {sum_own_slices, 1}, {copy_to_own_slices, 1}, {sum_to_own_slices, 1}};

__host__ __device__ float input(int rank, int index, int round) {
  return static_cast<float>((index * 5 + rank * 11 + round) % 97);
}

/// Neither commutative nor associative, so it shows the order.
struct twice_plus {
  __host__ __device__ float operator()(float a, float b) const { return 2 * a + b; }
};

__global__ void call(ncclDevComm comm, ncclWindow_t in, ncclWindow_t out, int round) {
  using coop = ncclCoopCta;
  const coop block;
  const ncclTeam team = ncclTeamLsa(comm);
  const int ranks = team.nRanks;
  const size_t at = kStart + team.rank * kSlice * sizeof(float);
  const ncclSymPtr<float> src(in, at), dst(out, at);
  float* const own_in = ncclSymPtr<float>(in, kStart).localPtr();
  float* const own_out = ncclSymPtr<float>(out, kStart).localPtr();
  const auto sources = [=](int peer) { return src.lsaPtr(peer); };
  const auto destinations = [=](int peer) { return dst.lsaPtr(peer); };
  using from = decltype(sources);
  using to = decltype(destinations);

  for (int i = block.thread_rank(); i < ranks * kSlice; i += block.size()) {
    own_in[i] = input(team.rank, i, round);
    own_out[i] = -1;
  }
  ncclLsaBarrierSession<coop> barrier{block, comm, ncclTeamTagLsa{}, 0};
  barrier.sync(block, cuda::memory_order_acq_rel);
  // Counts are of several types, and some calls spell out their template arguments, as programs for NCCL do.
  const int n = kSlice;
  switch (round) {
    case 0: ncclLsaReduceSum(block, src, dst.localPtr(), n, team); break;
    case 1: ncclLsaReduceSum<float, coop, size_t, 4>(block, src, dst.localPtr(), n, comm); break;
    case 2: ncclLsaReduceSum(block, in, at, dst.localPtr(), size_t{n}, team); break;
    case 3: ncclLsaReduceSum<float>(block, in, at, dst.localPtr(), n, comm); break;
    case 4: ncclLsaReduceSum<float, coop, from, int, 8>(block, sources, ranks, dst.localPtr(), n); break;
    case 5: ncclLocalReduceSum(block, sources, ranks, dst.localPtr(), short{n}); break;

    case 6: ncclLsaCopy(block, src.localPtr(), dst, n, team); break;
    case 7: ncclLsaCopy<float, coop, int, 4>(block, src.localPtr(), dst, n, comm); break;
    case 8: ncclLsaCopy(block, src.localPtr(), out, at, unsigned{n}, team); break;
    case 9: ncclLsaCopy<float>(block, src.localPtr(), out, at, n, comm); break;
    case 10: ncclLsaCopy<float, coop, to, int, 8>(block, src.localPtr(), destinations, ranks, n); break;
    case 11: ncclLocalCopy(block, src.localPtr(), destinations, ranks, n); break;

    case 12: ncclLsaReduceSumCopy(block, src, dst, n, team); break;
    case 13: ncclLsaReduceSumCopy<float, coop, size_t, 4>(block, src, dst, n, comm); break;
    case 14: ncclLsaReduceSumCopy<float>(block, in, at, out, at, n, team); break;
    case 15: ncclLsaReduceSumCopy<float>(block, in, at, out, at, n, comm); break;
    case 16: ncclLsaReduceSumCopy(block, src, team, dst, team, n); break;
    case 17:
      ncclLsaReduceSumLsaCopy<float, coop, from, to, int, 4>(block, sources, ranks, destinations, ranks, n);
      break;
    case 18:
      ncclLsaReduceLsaCopy<float>(block, sources, ranks, destinations, ranks, nccl::utility::OpSum<float>{}, n);
      break;

    case 19:
      ncclLsaReduceLsaCopy<float, coop, from, to, twice_plus, int, 4>(block, sources, ranks, destinations, ranks, {},
                                                                      n);
      break;
    case 20: ncclLocalReduceSum(block, ranks, own_in, kSlice, dst.localPtr(), n); break;
    case 21: ncclLocalCopy(block, src.localPtr(), ranks, own_out, kSlice, n); break;
    default: ncclLocalReduceSumCopy(block, ranks, own_in, kSlice, ranks, own_out, kSlice, n); break;
  }
  barrier.sync(block, cuda::memory_order_acq_rel);
}

float expected_output(effect does, int ranks, int rank, int index, int round) {
  const int slice = index / kSlice, within = index % kSlice;
  if ((does == sum_to_self || does == sum_own_slices) && slice != rank) return -1;
  if (does == copy_to_all) return input(slice, index, round);
  if (does == copy_to_own_slices) return input(rank, rank * kSlice + within, round);
  const bool own = does == sum_own_slices || does == sum_to_own_slices;
  float total = 0;
  for (int i = 0; i < ranks; ++i) {
    total = (does == fold_to_all ? 2 : 1) * total +
            (own ? input(rank, i * kSlice + within, round) : input(i, index, round));
  }
  return total;
}

__global__ void sum_with_operators(ccl::bfloat16* values, int count) {
  using T = ccl::bfloat16;
  const auto sources = [=](int i) { return values + i; };
  const auto to = [=](int place) { return [=](int) { return values + place; }; };
  ncclLsaReduceLsaCopy<T>(ncclCoopCta{}, sources, 3, to(3), 1, nccl::utility::OpSum<T>{}, count);
  ncclLsaReduceLsaCopy<T>(
      ncclCoopCta{}, sources, 3, to(4), 1, [](T a, T b) { return T(a + b); }, count);
}

}  // namespace

TEST_CASE("reduce_copy: every overload moves what it should, and nothing else", "[reduce_copy]") {
  const int ranks = GENERATE(2, 3, 8);
  const size_t count = ranks * kSlice + 2;
  test::job job(ranks);
  const test::window in = job.make_window(count * sizeof(float)), out = job.make_window(count * sizeof(float));
  const std::vector<ncclDevComm> comms = job.make_dev_comms(1);

  std::vector<float> expected = job.read<float>(0, out.memory[0], count);  // The first and the last are guards.
  int round = 0;
  for (const form& each : kForms) {
    for (int overload = 0; overload < each.overloads; ++overload, ++round) {
      for (int r = 0; r < ranks; ++r) job.launch(r, call, 1, 64, comms[r], in.handles[r], out.handles[r], round);
      job.sync();
      for (int r = 0; r < ranks; ++r) {
        CAPTURE(ranks, round, r);
        for (int i = 0; i < ranks * kSlice; ++i) expected[1 + i] = expected_output(each.does, ranks, r, i, round);
        REQUIRE((job.read<float>(r, out.memory[r], count) == expected));
      }
    }
  }
}

TEST_CASE("reduce_copy: OpSum rounds once, another operator at each step, and a negative count is none",
          "[reduce_copy]") {
  test::job job(1);
  auto* values = job.make_shared<ccl::bfloat16>(5);
  values[0] = ccl::bfloat16(256);
  values[1] = values[2] = ccl::bfloat16(1);
  job.launch(0, sum_with_operators, 1, 32, values, -1);
  job.sync();
  CHECK(values[3] == 0.F);
  job.launch(0, sum_with_operators, 1, 32, values, 1);
  job.sync();
  CHECK(values[3] == 258.F);
  CHECK(values[4] == 256.F);
}
