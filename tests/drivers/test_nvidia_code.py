"""What nvcc makes of the headers. Nothing is run."""

import re

from toolchains import Toolchain, make_workspace

KERNEL = """
#include <nccl_device.h>

__global__ void kernel(ncclDevComm comm, cclWorkspaceHandle workspace, float* data, size_t count) {
  const ccl::dda::session session{comm, workspace, blockIdx.x, ccl::dda::algorithm::direct};
  ccl::dda::all_reduce(ncclCoopCta(), session, data, data, count);
}
"""


def test_before_hopper_a_collective_acquires_as_it_polls_the_headers(run, tmp_path):
    command = [word.replace("sm_90", "sm_80") for word in Toolchain("cuda", "nvcc").command()]
    (make_workspace(tmp_path) / "kernel.cu").write_text(KERNEL)
    run([*command, "-ptx", "kernel.cu"], cwd=tmp_path, timeout=300, check=True)
    line_loads = re.findall(r"ld\.(\w+)\.sys\.global\.v2\.b64", (tmp_path / "kernel.ptx").read_text())
    assert set(line_loads) == {"acquire"}


STORES = """
#include "gemm.hpp"

extern "C" __global__ void kernel(Gemm gemm, float* to, const uint64_t* from, uint64_t* copy) {
  for (size_t tile = 0; tile < gemm.tiles(); ++tile) gemm.multiply(0, tile, to + gemm.column_of(tile), gemm.columns);
  ccl::dda::copy(ncclCoopCta(), from, copy, gemm.rows);
}
"""


def test_a_run_is_stored_whole_and_stays_in_registers(run, tmp_path, source_dir):
    (make_workspace(tmp_path) / "kernel.cu").write_text(STORES)
    command = [*Toolchain("cuda", "nvcc").command(), f"-I{source_dir / 'examples'}", "-ptx", "kernel.cu"]
    run(command, cwd=tmp_path, timeout=300, check=True)
    (code,) = [part for part in (tmp_path / "kernel.ptx").read_text().split(".entry ") if part.startswith("kernel(")]
    assert re.search(r"st\.global\.v[24]\.", code)
    assert not re.findall(r"st\.global\.[fub]32|\.local", code)
