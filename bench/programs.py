"""Starts the benchmarks, with the settings that each library is to have and no others."""

import os
import re
import subprocess
import sys
from pathlib import Path

from results import BenchError, Result, load

# What NCCL needs to put several ranks on one GPU. ccl runs with no settings.
NCCL_SETTINGS = {
    "NCCL_MULTI_RANK_GPU_ENABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_MAX_CTAS": "16",
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",
}


def require_program(program: Path) -> None:
    if not program.is_file() or not os.access(program, os.X_OK):
        raise BenchError(f"{program} is not a program: ./dev bench builds it")


def environment(settings: dict[str, str]) -> dict[str, str]:
    """The caller's, with `settings` in place of any that steer either library. The cpu runtime's stay."""
    steers = re.compile(r"NCCL_|RCCL_|CCL_(?!CPU_)")
    kept = {name: value for name, value in os.environ.items() if not steers.match(name)}
    return kept | {"NCCL_SOCKET_IFNAME": "lo"} | settings


def run_into(path: Path, program: Path, flags: list[str], settings: dict[str, str], seconds: float | None) -> Result:
    """Runs a benchmark, and reads what it stores at `path`. What it prints is progress, so it goes to stderr."""
    command = [str(program.absolute()), *flags, f"--json={path}"]
    try:
        subprocess.run(command, env=environment(settings), stdout=sys.stderr, timeout=seconds, check=True)
    except OSError as error:
        raise BenchError(f"cannot run {program}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise BenchError(f"{' '.join(command)} did not end in {seconds} s") from error
    except subprocess.CalledProcessError as error:
        raise BenchError(f"{' '.join(command)} failed with status {error.returncode}") from error
    return load(path)
