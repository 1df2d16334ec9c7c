"""Fixtures for the tests that start programs. CCL_BUILD_DIR names the build tree under test."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

# Ranks that share a GPU spin on each other, so each of their streams needs its own hardware queue.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
os.environ.setdefault("GPU_MAX_HW_QUEUES", "32")


@pytest.fixture(scope="session")
def source_dir():
    return Path(__file__).resolve().parents[2]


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
def run():
    """run(command, timeout=120, env=None, cwd=None, input=None, check=False) gives a CompletedProcess with text output.

    `command` is one list, or the words themselves. `env` is added to the environment, where None removes a variable.
    The test fails, showing the output, when the time runs out or `check` sees a status other than 0.
    Nothing that the command started outlives the call.
    """

    def run_command(*command, timeout=120, env=None, cwd=None, input=None, check=False):
        if len(command) == 1 and isinstance(command[0], (list, tuple)):
            command = command[0]
        words = [str(word) for word in command]
        variables = {name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(
            words, env=variables, cwd=cwd, text=True, errors="replace", start_new_session=True, **pipes
        ) as process:
            try:
                output, expired = process.communicate(input, timeout=timeout), False
            except subprocess.TimeoutExpired as expiry:
                output = [(stream or b"").decode(errors="replace") for stream in (expiry.stdout, expiry.stderr)]
                expired = True
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if expired or (check and process.returncode != 0):
            verdict = f"did not end in {timeout} s" if expired else f"exited with {process.returncode}"
            pytest.fail(f"{shlex.join(words)} {verdict}\n{output[0]}\n{output[1]}", pytrace=False)
        return subprocess.CompletedProcess(words, process.returncode, *output)

    return run_command


@pytest.fixture(scope="session")
def ucx(cmake_cache):
    if cmake_cache["CCL_HAVE_UCX"] != "ON":
        pytest.skip("this build has no UCX (libucx-dev)")


@pytest.fixture(scope="session")
def mpirun(run, build_dir):
    """mpirun(example, *options, inside=(), interface="lo", env=None) gives the output of a run that ended well."""

    def run_example(example, *options, inside=(), interface="lo", env=None):
        program = build_dir / "examples" / example
        if not program.exists() or not shutil.which("mpirun"):
            pytest.skip("MPI is not installed")
        open_mpi = {
            "OMPI_ALLOW_RUN_AS_ROOT": 1,
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
            "OMPI_MCA_rmaps_base_oversubscribe": 1,
            "OMPI_MCA_hwloc_base_binding_policy": "none",
            "OMPI_MCA_oob_tcp_if_include": interface,
            "OMPI_MCA_btl_tcp_if_include": interface,
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,tcp",
            "OMPI_MCA_osc": "^ucx",
            "ASAN_OPTIONS": "detect_leaks=0",  # Open MPI leaks.
        }
        return run(*inside, "mpirun", *options, program, env=open_mpi | (env or {}), check=True).stdout

    return run_example
