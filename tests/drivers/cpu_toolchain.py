"""Builds programs against the CPU runtime of the build tree under test."""

import shutil
from pathlib import Path

import pytest

RUNTIME = Path(__file__).resolve().parents[2] / "runtimes/cpu"
INPUTS = Path(__file__).resolve().parent / "inputs/cpu"
LAUNCHER = RUNTIME / "launcher.py"
COMPILE_FLAGS = ["-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{RUNTIME / 'include'}"]


def need(compiler):
    if shutil.which(compiler) is None:
        pytest.skip(f"{compiler} is not installed")
    return compiler


def link_flags(build_dir, cmake_cache):
    """Links the library, with the sanitizer that it was built with."""
    if cmake_cache["CCL_RESOLVED_BACKEND"] != "cpu":
        pytest.skip("the build tree does not hold the CPU runtime")
    sanitizer = [f"-fsanitize={cmake_cache['CCL_SANITIZE']}"] if cmake_cache["CCL_SANITIZE"] else []
    return [*sanitizer, f"-L{build_dir / 'lib'}", f"-Wl,-rpath,{build_dir / 'lib'}", "-lccl_host", "-pthread"]
