// A GEMM and its reduce-scatter in one kernel, which is in gemm.hpp. It works between hosts too.
//
//   $ gemm_reduce_scatter [ranks]
//   4 ranks: every product is exact
#include "gemm.hpp"
#include "launch.hpp"

constexpr size_t kRows = 64, kColumns = 192, kDepth = 32;
constexpr int kBlocks = 2;

float entry(int rank, size_t index) { return static_cast<float>((index * 7 + rank) % 11) - 5; }

bool run_rank(ncclUniqueId id, int rank, int ranks) {
  std::vector<float> left(ranks * kRows * kDepth), right(kDepth * kColumns), expected(kRows * kColumns);
  for (size_t i = 0; i < left.size(); ++i) left[i] = entry(rank, i);
  for (size_t i = 0; i < right.size(); ++i) right[i] = entry(rank, i + 3);
  for (size_t i = 0; i < expected.size(); ++i) {
    for (int peer = 0; peer < ranks; ++peer) {
      for (size_t k = 0; k < kDepth; ++k) {
        expected[i] +=
            entry(peer, (rank * kRows + i / kColumns) * kDepth + k) * entry(peer, k * kColumns + i % kColumns + 3);
      }
    }
  }

  Rank self(id, rank, ranks);
  const Buffer<float> a(self, left), b(self, right), c(self, std::vector<float>(expected.size()));
  const Gemm gemm = {a.data(), b.data(), kRows, kColumns, kDepth};
  const size_t bytes = exchange_bytes(ranks);
  cclExchangeHandle exchange;
  ncclDevResourceRequirements node;
  check(cclExchangeCreateRequirement(self.comm, ncclTeamWorld(self.comm), kBlocks, bytes, bytes, &exchange, &node));
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.resourceRequirementsList = &node;
  requirements.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
  check(ncclDevCommCreate(self.comm, &requirements, &self.dev_comm));

  gemm_reduce_scatter<<<kBlocks, kGemmThreads, 0, self.stream>>>(self.dev_comm, exchange, gemm, c.data());
  self.finish();
  return c.read() == expected;
}

int main(int argc, char** argv) { return launch(argc, argv, run_rank, "every product is exact"); }
