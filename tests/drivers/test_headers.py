"""The public headers compile alone, and beside the names and habits of programs written for NCCL."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from toolchains import SOURCE, TOOLCHAINS, Toolchain, make_workspace, require

each_toolchain = pytest.mark.parametrize("toolchain", TOOLCHAINS, ids=str)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return make_workspace(tmp_path_factory.mktemp("headers"))


def public_headers(toolchain):
    patterns = ["ccl_compat/**/*.h", "ccl_host/*.h"]
    if toolchain.builds_kernels:
        patterns += ["ccl_device/*.hpp", "ccl_device/dda/*.hpp", "ccl_device/fused/*.hpp"]
    root = SOURCE / "include"
    paths = [path for pattern in patterns for path in root.glob(pattern)]
    if toolchain.compiler in ("nvcc", "hipcc"):
        # These take seconds a header, and what a header lacks differs by backend only where it includes the backend's.
        paths = [path for path in paths if re.search("#include <(hip/|ccl_device/arch/)", path.read_text())]
    return sorted(path.relative_to(root) for path in paths)


@each_toolchain
def test_each_header_compiles_alone(toolchain, workspace, run):
    # The device pass reads all that the host pass does, and is the only one that reads the intrinsics.
    front_end = {
        "nvcc": ["-ptx", "-o", os.devnull],
        "hipcc": ["--cuda-device-only", "-fsyntax-only", "-Wno-unused-command-line-argument"],
    }
    command = toolchain.command() + front_end.get(toolchain.compiler, ["-fsyntax-only"])

    def complaint(header):
        name = "alone_" + re.sub(r"\W", "_", str(header))
        (workspace / name).write_text(f"#include <{header}>\n#include <{header}>\nint not_empty;\n")
        result = run([*command, name], cwd=workspace)
        return f"{header}:\n{result.stderr}" if result.returncode != 0 else ""

    headers = public_headers(toolchain)
    assert "ccl_compat/nccl.h" in map(str, headers)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        complaints = "".join(pool.map(complaint, headers))
    assert not complaints, complaints


def test_the_fused_operations_use_only_what_is_public():
    sources = list((SOURCE / "include/ccl_device/fused").rglob("*.hpp"))
    assert sources
    assert [path.name for path in sources if re.search(r"\b(detail|arch)(::|/)|\.ccl\.", path.read_text())] == []


@each_toolchain
@pytest.mark.parametrize("macros", [[], ["-DMACROS_FIRST", "-DNCCL_OS_LINUX"]], ids=["plain", "own-macros"])
def test_program_written_for_nccl_compiles_and_calls_ccl(toolchain, macros, workspace, run):
    flags = [*macros, *(["-DWITH_KERNEL"] if toolchain.builds_kernels else [])]
    flags += ["-maxrregcount=96"] if toolchain.compiler == "nvcc" else []
    run([*toolchain.command(), *flags, "-c", "user_program.h", "-o", "user_program.o"], cwd=workspace, check=True)

    undefined = run([require("nm"), "--undefined-only", workspace / "user_program.o"], check=True).stdout.split()
    assert not [name for name in undefined if name.startswith("nccl")]
    for name in ("CommWindowRegister", "CommWindowDeregister", "DevCommCreate", "CommQueryProperties", "GetLastError"):
        assert f"ccl{name}" in undefined


@pytest.mark.parametrize("toolchain", [Toolchain("cuda", "nvcc"), Toolchain("hip", "hipcc")], ids=str)
def test_narrow_floats_work_with_the_flags_of_pytorch_s_extensions(toolchain, workspace, run):
    flags = {
        "nvcc": [
            *(f"-D__CUDA_NO_{what}__" for what in ("HALF_OPERATORS", "HALF2_OPERATORS", "HALF_CONVERSIONS")),
            *("-D__CUDA_NO_BFLOAT16_CONVERSIONS__", "--expt-relaxed-constexpr", "-ptx", "-o", os.devnull),
        ],
        "hipcc": ["-D__HIP_NO_HALF_OPERATORS__=1", "-D__HIP_NO_HALF_CONVERSIONS__=1", "-fsyntax-only", "-Wno-error"],
    }
    (workspace / "narrow.hip").write_text("""
        #include <nccl_device.h>
        #include <ccl_device/fused/moe.hpp>
        #include <ccl_device/fused/rms_norm.hpp>
        template <class T>
        __global__ void sum(ncclDevComm comm, cclWorkspaceHandle workspace, T* data, ncclSymPtr<T> window) {
          const ccl::dda::session session{comm, workspace, 0};
          ccl::dda::all_reduce(ncclCoopCta{}, session, data, data, 1000);
          ncclLsaReduceSum<T>(ncclCoopCta{}, window, data, 1000, comm);
        }
        template __global__ void sum(ncclDevComm, cclWorkspaceHandle, __half*, ncclSymPtr<__half>);
        template __global__ void sum(ncclDevComm, cclWorkspaceHandle, __hip_bfloat16*, ncclSymPtr<__hip_bfloat16>);
        """)
    run([*toolchain.command(), *flags[toolchain.compiler], "narrow.hip"], cwd=workspace, check=True)


@pytest.mark.parametrize("header", ["ccl_compat/nccl.h", "ccl_host/alloc.h", "ccl_device/lsa_barrier.hpp"])
def test_nccl_header_first_is_a_clear_error(header, workspace, run):
    (workspace / "both.cpp").write_text(f"#define NCCL_H_\n#define NCCL_VERSION_CODE 22809\n#include <{header}>\n")
    result = run([*Toolchain("cpu", "g++").command(), "-fsyntax-only", "both.cpp"], cwd=workspace)
    assert result.returncode != 0
    assert "header came first" in next(line for line in result.stderr.splitlines() if "error" in line)


def test_real_nccl_header_first_is_a_clear_error(workspace, run):
    command = Toolchain("cuda", "g++").command()
    candidates = [word.removeprefix("-isystem") + "/nccl.h" for word in command if word.startswith("-isystem")]
    real = next(filter(os.path.exists, [*candidates, "/usr/include/nccl.h"]), None)
    if not real:
        pytest.skip("NCCL's header is not installed")
    (workspace / "both.cpp").write_text(f'#include "{real}"\n#include <ccl_host/comm.h>\n')
    result = run([*command, "-fsyntax-only", "both.cpp"], cwd=workspace)
    assert result.returncode != 0
    assert "header came first" in next(line for line in result.stderr.splitlines() if "error" in line)
