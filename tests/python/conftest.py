"""Fixtures for the tests of the Python package, which `./dev python` builds and installs."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import devccl

os.environ.setdefault("CCL_TIMEOUT_MS", "120000")


@pytest.fixture
def on_cpu():
    if devccl.BACKEND != "cpu":
        pytest.skip("NumPy's arrays serve only ccl for cpu")


@pytest.fixture
def ranks(on_cpu):
    """ranks(size, body) calls body(communicator) in a thread for each rank, and gives the results."""

    def run_ranks(size, body):
        all_joined = threading.Barrier(size, timeout=120)  # An abort must not reach a rank that is still in its init.

        def run_rank(unique_id, rank):
            with devccl.Communicator(unique_id, rank, size, device=rank) as comm:
                all_joined.wait()
                return body(comm)

        with ThreadPoolExecutor(size) as pool:
            futures = [
                pool.submit(run_rank, *pair) for pair in zip([devccl.unique_id()] * size, range(size), strict=True)
            ]
        errors = [future.exception() for future in futures if future.exception()]
        if errors:  # A rank that fails aborts the others.
            raise min(errors, key=lambda error: isinstance(error, devccl.RemoteError))
        return [future.result() for future in futures]

    return run_ranks


@pytest.fixture
def alone(on_cpu):
    with devccl.Communicator(devccl.unique_id(), 0, 1) as comm:
        yield comm


@pytest.fixture
def script(run, tmp_path, on_cpu):
    """script(text, *launcher, ...) runs a program that has `devccl` and `np`. Further arguments are those of `run`."""

    def run_script(text, *launcher, **options):
        (tmp_path / "program.py").write_text("import numpy as np\nimport devccl\n" + text)
        return run(*launcher, sys.executable, tmp_path / "program.py", **options)

    return run_script


@pytest.fixture(scope="session")
def promised_output(source_dir):
    """What an example's docstring shows after its `$ command` line."""
    return lambda name: (
        (source_dir / "examples/python" / name).read_text().split('"""')[1].split("$")[1].split("\n", 1)[1]
    )
