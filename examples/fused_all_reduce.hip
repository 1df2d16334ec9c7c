// An all-reduce fused with a bias and a ReLU, in one kernel. The ranks are threads.
//
//   $ fused_all_reduce [ranks]
//   4 ranks, 100000 floats: every sum is exact
#include "bias_relu.hpp"

// data = relu(sum of every rank's data + bias), on every rank.
__global__ void all_reduce_bias_relu(ncclDevComm comm, cclWorkspaceHandle workspace, ncclSymPtr<float> data,
                                     const float* bias, size_t n) {
  const ccl::dda::session session{comm, workspace, blockIdx.x};
  const auto mine = ccl::dda::share(n, blockIdx.x, gridDim.x);
  ccl::dda::all_reduce(ncclCoopCta{}, session, data, data, mine, ccl::sum{},
                       [=](size_t i, float sum) { return fmaxf(sum + bias[i], 0.0f); });
}

void start(Rank& self, ncclSymPtr<float> data, const float* bias, size_t n) {
  // A workspace with an index for each block, of the default size.
  constexpr int kBlocks = 4;
  cclWorkspaceHandle workspace;
  ncclDevResourceRequirements node;
  check(cclWorkspaceCreateRequirement(self.comm, ncclTeamLsa(self.comm), kBlocks, 0, &workspace, &node));
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.resourceRequirementsList = &node;
  check(ncclDevCommCreate(self.comm, &requirements, &self.dev_comm));

  all_reduce_bias_relu<<<kBlocks, 256, 0, self.stream>>>(self.dev_comm, workspace, data, bias, n);
}

int main(int argc, char** argv) { return check_bias_relu<start>(argc, argv); }
