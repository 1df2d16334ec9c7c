"""ccl's link names are its own, so it can share a process with the real NCCL or RCCL."""

import re
import site
from pathlib import Path

import pytest
from toolchains import SOURCE, Toolchain, make_workspace, require

TAGGED_TYPES = [
    "ncclComm_t",
    "ncclWindow_t",
    "ncclUniqueId",
    "ncclConfig_t",
    "ncclCommProperties_t",
    "ncclDevComm",
    "ncclDevCommRequirements",
    "ncclDevResourceRequirements",
    "ncclTeamRequirements",
    "ncclTeam",
    "ncclTeamTagLsa",
    "ncclLsaBarrierHandle",
    "ncclLLA2AHandle",
    "ncclMultimemHandle",
    "ncclSymPtr<float>",
    "ncclCoopCta",
    "ncclCoopThread",
    "ncclCoopWarp",
    "ncclCoopLanes",
    "ncclCoopWarpSpan",
    "ncclCoopAny",
    "ncclLsaBarrierSession<int>*",
    "ncclLLA2ASession<int>*",
    "ncclGin",
    "ncclGinBarrierHandle",
    "ncclGinBarrierSession<int>*",
    "ncclBarrierSession<int>*",
    "ncclGin_SignalInc",
]


@pytest.fixture(scope="module")
def library(build_dir):
    return build_dir / "lib/libccl_host.so"


@pytest.fixture(scope="module")
def symbols(run):
    def names(*arguments):
        return set(run([require("nm"), "--format=just-symbols", *arguments], check=True).stdout.split())

    return names


@pytest.fixture(scope="module")
def real_nccl(cmake_cache):
    folders = [Path(cmake_cache.get("CCL_BENCH_NCCL") or "/usr/local/cuda", "lib"), Path("/usr/local/cuda/lib64")]
    folders += [*Path("/usr/lib").glob("*-linux-gnu"), Path("/opt/rocm/lib")]
    folders += [Path(packages, "nvidia/nccl/lib") for packages in site.getsitepackages()]
    for path in (folder / name for folder in folders for name in ("libnccl.so.2", "librccl.so.1")):
        if path.exists():
            return path.resolve()
    pytest.skip("neither NCCL nor RCCL is installed")


def test_every_export_begins_with_ccl(library, symbols):
    exports = symbols("--dynamic", "--defined-only", library)
    assert "cclCommInitRank" in exports
    assert [name for name in exports if not name.startswith("ccl")] == []


def test_every_declared_function_is_exported(library, symbols):
    text = "".join(header.read_text() for header in (SOURCE / "include/ccl_host").glob("*.h"))
    declared = {"ccl" + name for name in re.findall(r"^CCL_EXPORT [^(;]*?\bn?ccl(\w+)\(", text, re.MULTILINE)}
    assert "cclCommInitRank" in declared
    assert declared - symbols("--dynamic", "--defined-only", library) == set()


def test_library_needs_neither_nccl_nor_nvidia_driver(library, symbols, run):
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", run([require("readelf"), "--dynamic", library], check=True).stdout)
    assert "libc.so.6" in needed
    assert [name for name in needed if re.match("lib(nccl|rccl|cuda)", name)] == []
    assert [name for name in symbols("--dynamic", "--undefined-only", library) if name.startswith("nccl")] == []


@pytest.mark.usefixtures("ucx")
@pytest.mark.parametrize(("team_size", "loaded"), [(2, set()), (1, {"libucp", "libucm"})])
def test_ucx_is_loaded_only_between_teams(team_size, loaded, build_dir, run):
    # Loading it patches the C library's mmap, and takes over signals.
    log = run(build_dir / "examples/ring", 2, env={"NCCL_LSA_TEAM_SIZE": team_size, "LD_DEBUG": "files"}, check=True)
    assert set(re.findall(r"calling init: \S*/(libuc[pm])\.so", log.stderr)) == loaded


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_public_types_are_tagged_in_mangled_names(compiler, tmp_path, run, symbols):
    functions = "".join(f"void takes_{number:02}({name}) {{}}\n" for number, name in enumerate(TAGGED_TYPES))
    (make_workspace(tmp_path) / "tags.cpp").write_text("#include <nccl_device.h>\n" + functions)
    run([*Toolchain("cpu", compiler).command(), "-c", "tags.cpp"], cwd=tmp_path, check=True)

    mangled = sorted(name for name in symbols("--defined-only", tmp_path / "tags.o") if "takes_" in name)
    assert [
        name for name, symbol in zip(TAGGED_TYPES, mangled, strict=True) if not re.search("B3ccl|7ccl_abi", symbol)
    ] == []


@pytest.mark.parametrize("first", ["ccl", "nccl"])
def test_no_call_reaches_the_other_library(first, library, real_nccl, build_dir, run):
    # The loader resolves every reference at once and logs where it leads.
    settings = {"LD_BIND_NOW": "1", "LD_DEBUG": "bindings", "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0"}
    program = [build_dir / "tests/programs/beside_nccl", real_nccl]
    if (probe := run(program)).returncode == 77:
        pytest.skip(probe.stderr)
    result = run(program, env=settings | {"LD_PRELOAD": real_nccl if first == "nccl" else None}, check=True)

    answers = {
        caller: (int(version), Path(file).resolve())
        for caller, version, file in map(str.split, result.stdout.splitlines())
    }
    assert answers["ccl"] == (23007, library)
    assert answers["nccl"][1] == real_nccl

    bindings = {
        (Path(a).name, Path(b).name) for a, b in re.findall(r"binding file (\S+) \[\d+\] to (\S+)", result.stderr)
    }
    assert {(library.name, "libc.so.6"), (real_nccl.name, "libc.so.6")} <= bindings
    assert not bindings & {(library.name, real_nccl.name), (real_nccl.name, library.name)}
