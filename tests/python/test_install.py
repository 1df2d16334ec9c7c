"""The wheel that these tests run from, and an install from git, each serve a user outside the checkout."""

import ast
import os
import shutil
import sys
from pathlib import Path

import pytest

import devccl

RIGHT = "fused all-reduce: right\n"


def test_the_wheel_s_programs_are_on_the_path(run, tmp_path, source_dir):
    assert Path(shutil.which("ccl-info")).parents[1] == devccl.build.PREFIX.parent
    report = run("ccl-info", "--self-test", cwd=tmp_path, check=True).stdout
    assert report.split()[:2] == ["ccl", devccl.__version__ + ","]
    assert report.endswith(RIGHT)
    run("cclc++", source_dir / "tests/drivers/inputs/consumer/all_reduce.hip", cwd=tmp_path, timeout=600, check=True)
    assert run(tmp_path / "a.out", check=True).stdout == "3003 of 3003 sums are exact\n"


def test_the_package_needs_no_torch(run):
    assert "torch" not in run("ldd", devccl._native.__file__, check=True).stdout.replace(str(devccl.build.PREFIX), "")
    run(sys.executable, "-c", "import sys, devccl; sys.exit('torch' in sys.modules)", check=True)


def test_the_stub_names_what_the_native_module_has():
    assert (devccl.build.PREFIX / "py.typed").exists()
    body = ast.parse((devccl.build.PREFIX / "_native.pyi").read_text()).body
    names = {node.target.id if isinstance(node, ast.AnnAssign) else getattr(node, "name", "_") for node in body}
    assert {name for name in names if name[0] != "_"} == {name for name in dir(devccl._native) if name[0] != "_"}


@pytest.mark.usefixtures("on_cpu")
def test_pip_installs_from_git_with_numpy_alone(git_copy, run, tmp_path, promised_output):
    if os.environ.get("CCL_NO_INSTALL"):
        pytest.skip("CCL_NO_INSTALL is set, and pip would fetch the build's tools")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv", check=True)
    python = tmp_path / "venv/bin/python"
    env = {"PYTHONPATH": None, "CCL_BACKEND": "cpu", "SKBUILD_CMAKE_BUILD_TYPE": "None"}
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--no-compile", f"git+{git_copy.as_uri()}", env=env, timeout=900, check=True)
    assert run(*pip, "freeze", env=env, check=True).stdout.count("\n") == 2

    example = run(python, git_copy / "examples/python/rms_norm.py", env=env, cwd=tmp_path, check=True)
    assert example.stdout == promised_output("rms_norm.py")
    assert run(tmp_path / "venv/bin/ccl-info", "--self-test", env=env, check=True).stdout.endswith(RIGHT)
