"""What GPUs before Hopper get in place of its one-sided fences. Nothing is run."""

import re

from toolchains import Toolchain, make_workspace

KERNEL = """
#include <nccl_device.h>

__global__ void kernel(ncclDevComm comm, cclWorkspaceHandle workspace, float* data, size_t count) {
  const ccl::dda::session session{comm, workspace, blockIdx.x, ccl::dda::algorithm::direct};
  ccl::dda::all_reduce(ncclCoopCta(), session, data, data, count);
}
"""


def test_a_collective_acquires_as_it_polls_the_headers(run, tmp_path):
    command = [word.replace("sm_90", "sm_80") for word in Toolchain("cuda", "nvcc").command()]
    (make_workspace(tmp_path) / "kernel.cu").write_text(KERNEL)
    run([*command, "-ptx", "kernel.cu"], cwd=tmp_path, timeout=300, check=True)
    line_loads = re.findall(r"ld\.(\w+)\.sys\.global\.v2\.b64", (tmp_path / "kernel.ptx").read_text())
    assert set(line_loads) == {"acquire"}
