"""Compilers for the tests that build from the source tree's headers, whichever backend the build tree has."""

import functools
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
INPUTS = SOURCE / "tests/drivers/inputs"
WARNINGS = ("-Wall", "-Wextra", "-Werror")


def make_workspace(folder):
    """Copies the headers and the inputs into `folder`, since a ROCm root sees only the folder that it starts in."""
    shutil.copytree(SOURCE / "include", folder / "include")
    for backend in ("cpu", "cuda"):
        shutil.copytree(SOURCE / "runtimes" / backend / "include", folder / backend)
    shutil.copytree(INPUTS, folder, dirs_exist_ok=True)
    return folder


def require(tool):
    path = shutil.which(tool)
    if not path:
        pytest.skip(f"{tool} is not installed")
    return path


@functools.cache
def native_rocm():
    """The major version of the ROCm on PATH, if it is 6.4 or later."""
    if not shutil.which("hipconfig"):
        return None
    text = subprocess.run(["hipconfig", "--version"], capture_output=True, text=True, check=False).stdout
    version = tuple(int(number) for number in re.findall(r"\d+", text)[:2])
    return version[0] if version >= (6, 4) else None


def inside_rocm(*versions):
    """The words to put before a command, so that it runs with the first of these ROCm versions that is at hand."""
    if native_rocm() in versions:
        return []
    for version in versions:
        root = [str(SOURCE / "tools/rocm-root"), str(version)]
        if subprocess.run([*root, "--ready"], check=False).returncode == 0:
            return root
    pytest.skip(f"ROCm {versions[0]} is not at hand; ./dev amd {versions[0]} fetches it")


def cuda_includes():
    """The toolkit's folders, for a host compiler."""
    plan = subprocess.run([require("nvcc"), "--dryrun", "-c", "x.cu"], capture_output=True, text=True, check=True)
    folders = re.findall(r'"(?:-I)?(/[^"]*)"', " ".join(re.findall(r"^#\$ \w*INCLUDES=.*", plan.stderr, re.MULTILINE)))
    return [f"-isystem{folder}" for folder in folders]


@dataclass(frozen=True)
class Toolchain:
    backend: str
    compiler: str

    def __str__(self):
        return f"{self.backend}-{self.compiler}"

    @property
    def is_c(self):
        return self.compiler == "gcc"

    @property
    def builds_kernels(self):
        return self.compiler in ("nvcc", "hipcc") or (self.backend == "cpu" and not self.is_c)

    def command(self):
        """Compiles what follows, inside a workspace, with warnings as errors. Skips the test if a tool is absent."""
        flags = ["-Iinclude/ccl_compat", "-Iinclude", *([] if self.backend == "hip" else [f"-I{self.backend}"])]
        if self.compiler == "nvcc":
            strict = ["-Werror=all-warnings", "-Xcompiler=" + ",".join(WARNINGS)]
            return [require("nvcc"), *flags, *strict, "-std=c++17", "-arch=sm_90", "--extended-lambda", "-x", "cu"]
        if self.compiler == "hipcc":
            return [*inside_rocm(7, 6), "hipcc", *flags, *WARNINGS, "-std=c++17", "--offload-arch=gfx942", "-x", "hip"]

        flags += [*WARNINGS, *(["-std=c11", "-Wpedantic", "-x", "c"] if self.is_c else ["-std=c++17", "-x", "c++"])]
        if self.backend == "hip":
            rocm = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "include")
            return [*inside_rocm(7, 6), self.compiler, "-D__HIP_PLATFORM_AMD__", f"-isystem{rocm}", *flags]
        return [require(self.compiler), *(cuda_includes() if self.backend == "cuda" else []), *flags]


TOOLCHAINS = [
    Toolchain(backend, compiler)
    for backend, compilers in {
        "cpu": ("gcc", "g++", "clang++"),
        "cuda": ("gcc", "g++", "nvcc"),
        "hip": ("gcc", "g++", "hipcc"),
    }.items()
    for compiler in compilers
]
