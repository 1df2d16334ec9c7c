"""Fixtures for the tests of a build tree, which CCL_BUILD_DIR names."""

import os
import re
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def build_dir():
    name = os.environ.get("CCL_BUILD_DIR", "")
    if not name or not Path(name, "CMakeCache.txt").is_file():
        pytest.exit(f"CCL_BUILD_DIR is '{name}'; set it to a build tree, or use ./dev test", returncode=4)
    return Path(name).resolve()


@pytest.fixture(scope="session")
def cmake_cache(build_dir):
    """The build tree's CMake variables, by name."""
    return dict(re.findall(r"^([\w-]+):\w+=(.*)$", (build_dir / "CMakeCache.txt").read_text(), re.MULTILINE))


@pytest.fixture(scope="session")
def backend(cmake_cache):
    """hip, cuda or cpu."""
    return cmake_cache["CCL_RESOLVED_BACKEND"]


@pytest.fixture(scope="session")
def ucx(cmake_cache):
    if cmake_cache["CCL_HAVE_UCX"] != "ON":
        pytest.skip("this build has no UCX (libucx-dev)")


@pytest.fixture(scope="session")
def mpirun(run, build_dir, open_mpi):
    """mpirun(example, *options, inside=(), interface="lo", env=None) gives the output of a run that ended well."""

    def run_example(example, *options, inside=(), interface="lo", env=None):
        program = build_dir / "examples" / example
        if not program.exists() or not shutil.which("mpirun"):
            pytest.skip("MPI is not installed")
        return run(*inside, "mpirun", *options, program, env=open_mpi(interface) | (env or {}), check=True).stdout

    return run_example
