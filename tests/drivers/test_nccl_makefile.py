"""A makefile and a program that were written for NCCL build against an install, given only NCCL_HOME."""

import os
import re
import shutil
from pathlib import Path

import pytest
from toolchains import INPUTS, SOURCE, require


@pytest.fixture
def make(run, tmp_path):
    """make(tree, **variables) installs that build tree, builds the program, and gives NCCL_HOME."""

    def install_and_make(tree, **variables):
        run(require("cmake"), "--install", tree, "--prefix", tmp_path / "install", check=True)
        home = tmp_path / "install/lib/ccl/nccl_home"
        shutil.copytree(INPUTS / "nccl_style", tmp_path, dirs_exist_ok=True)
        words = [f"{name}={value}" for name, value in (variables | {"NCCL_HOME": home}).items()]
        run(require("make"), "-j2", *words, cwd=tmp_path, timeout=600, check=True)
        return home

    return install_and_make


def cuda_home(tree):
    nvcc = re.search(r"^CMAKE_CUDA_COMPILER:\w+=(.*)$", (tree / "CMakeCache.txt").read_text(), re.MULTILINE)[1]
    home = Path(nvcc).resolve().parents[1]
    if not (home / "lib64/libcudart.so").exists():
        pytest.skip(f"{home} lacks lib64/libcudart.so, which such makefiles expect")
    return home


def test_the_program_builds_and_runs(make, backend, build_dir, cmake_cache, run, tmp_path):
    folders = [os.environ.get("LD_LIBRARY_PATH", "")]
    if backend == "cuda":
        variables = {"CUDA_HOME": cuda_home(build_dir)}
        folders.append(variables["CUDA_HOME"] / "lib64")
    elif backend == "cpu":
        sanitize = f"-fsanitize={cmake_cache['CCL_SANITIZE']}" if cmake_cache["CCL_SANITIZE"] else ""
        variables = {"NVCC": tmp_path / "install/bin/cclc++", "CXX": cmake_cache["CMAKE_CXX_COMPILER"]}
        variables |= {"CXXFLAGS": sanitize, "NVCCFLAGS": "", "CUDA_INCLUDES": "", "CUDA_LIBS": ""}
    else:
        pytest.skip("NCCL's makefiles are for CUDA")
    folders.append(make(build_dir, **variables) / "lib")

    if backend == "cuda" and run(SOURCE / "tools/detect-gpu", check=True).stdout.strip() != "cuda":
        pytest.skip("the program was built, but no cuda GPU is here to run it")
    path = os.pathsep.join(str(folder) for folder in reversed(folders) if folder)
    assert run(tmp_path / "program", env={"LD_LIBRARY_PATH": path}, check=True).stdout == "400 of 400 sums are exact\n"


def test_nvcc_builds_it_against_the_cuda_tree_and_weak_names_link_as_ccl_s(make, backend, build_dir, run, tmp_path):
    tree = build_dir.with_name("cuda")
    library = tree / "lib/libccl_host.so"
    if backend == "cuda":
        pytest.skip("the other test builds with nvcc")
    if not library.exists() or any(path.stat().st_mtime > library.stat().st_mtime for path in SOURCE.glob("lib/*/*")):
        pytest.skip("no current cuda build is at hand; ./dev build cuda makes one")
    make(tree, CUDA_HOME=cuda_home(tree))

    # A weak reference under NCCL's own name would link without complaint, and be null.
    wanted = run(require("nm"), "--dynamic", "--undefined-only", tmp_path / "program", check=True).stdout
    names = set(re.findall(r"\bn?ccl\w+", wanted))
    assert {"cclAlltoAll", "cclDevCommCreate", "cclGetLastError"} <= names
    assert [name for name in names if name.startswith("nccl")] == []
