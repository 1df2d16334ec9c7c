"""What a compiler needs to build a kernel of your own against this package's ccl."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from . import _native

PREFIX = Path(_native.__file__).parent
"""A whole install of ccl, also for `CMAKE_PREFIX_PATH`."""


def include_dirs() -> list[str]:
    """Pass them with `-I`: as system folders they would lose to an NCCL that is installed beside CUDA."""
    folders = ["ccl_compat", "", *([] if _native.BACKEND == "hip" else ["ccl_runtime"])]
    return [str(PREFIX / "include" / folder) for folder in folders]


def kernel_flags() -> list[str]:
    """For the compiler of kernels: hipcc, nvcc, or on cpu that of C++. It must also be set to C++17 or later."""
    return _native.KERNEL_FLAGS.split()


def link_flags() -> list[str]:
    """They name the library that Python has loaded, so its handles are valid in your module."""
    return [f"-L{PREFIX / 'lib'}", f"-Wl,-rpath,{PREFIX / 'lib'}", "-lccl_host"]


def _run_program() -> NoReturn:
    """Stands for the install's program of the same name, since pip puts only scripts on the path."""
    program = PREFIX / "bin" / Path(sys.argv[0]).name
    os.execv(program, [str(program), *sys.argv[1:]])
