// A stencil and its halo exchange in one persistent kernel, which is in stencil.hpp. The ranks are one LSA team.
//
//   $ stencil [ranks]
//   4 ranks: every cell is exact
#include "stencil.hpp"

#include "launch.hpp"

constexpr unsigned kRows = 12, kWidth = 96;
constexpr size_t kSteps = 50;
constexpr int kBlocks = 3;

bool run_rank(ncclUniqueId id, int rank, int ranks) {
  std::vector<float> torus(size_t{kRows} * kWidth * ranks);
  for (size_t i = 0; i < torus.size(); ++i) torus[i] = static_cast<float>(i * i % 97);

  Rank self(id, rank, ranks);
  const Buffer<float> cells(self, band_of(torus, rank, kRows, kWidth));
  cclPairHandle links;
  ncclDevResourceRequirements node;
  check(cclPairCreateRequirement(ncclTeamLsa(self.comm), 2 * kBlocks, &links, &node));
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.resourceRequirementsList = &node;
  check(ncclDevCommCreate(self.comm, &requirements, &self.dev_comm));

  diffuse<<<kBlocks, 128, 0, self.stream>>>(self.dev_comm, links, Band{cells.start(), kRows, kWidth}, kSteps);
  self.finish();

  // An even number of steps ends in the first buffer.
  diffuse_on_host(torus, kWidth, kSteps);
  const std::vector<float> found = cells.read(), expected = band_of(torus, rank, kRows, kWidth);
  return std::equal(found.begin(), found.begin() + static_cast<ptrdiff_t>(found.size() / 2), expected.begin());
}

int main(int argc, char** argv) { return launch(argc, argv, run_rank, "every cell is exact"); }
