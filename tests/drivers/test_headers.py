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
    return sorted(path.relative_to(root) for pattern in patterns for path in root.glob(pattern))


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
