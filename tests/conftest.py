"""Fixtures for all tests that start programs."""

import contextlib
import os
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
    return Path(__file__).resolve().parents[1]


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
def git_copy(run, source_dir, tmp_path_factory):
    """A repository with one commit, of the sources as they are now."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    folder = tmp_path_factory.mktemp("git") / "ccl"
    shutil.copytree(source_dir, folder, ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for words in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message=Copy"]):
        run(*git, *words, cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def open_mpi():
    """open_mpi(interface) gives variables that keep mpirun to that interface, and let it run as root on few cores."""
    return lambda interface: {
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
