"""Each example prints what its opening comment says, and nothing else."""

import re
import shutil

import pytest


def promised_output(source):
    """The lines that follow the `$ command` line of the opening comment."""
    block = re.search(r"^//   \$ .*\n((?://   .*\n)+)", source.read_text(), re.MULTILINE).group(1)
    return block.replace("//   ", "")


@pytest.mark.parametrize("name", ["fused_all_reduce", "timeout"])
def test_example(run, build_dir, source_dir, name):
    output = run(build_dir / "examples" / name, check=True)
    assert (output.stdout, output.stderr) == (promised_output(source_dir / "examples" / f"{name}.hip"), "")


@pytest.mark.parametrize("ranks", [1, 2, 3, 8])
def test_fused_all_reduce_with_other_rank_counts(run, build_dir, ranks):
    assert "every sum is exact" in run(build_dir / "examples/fused_all_reduce", ranks, check=True).stdout


def test_barrier_under_mpirun(run, build_dir, source_dir):
    program = build_dir / "examples/barrier_mpi"
    if not program.exists() or not shutil.which("mpirun"):
        pytest.skip("MPI is not installed")
    open_mpi = {
        "OMPI_ALLOW_RUN_AS_ROOT": 1,
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
        "OMPI_MCA_rmaps_base_oversubscribe": 1,
        "OMPI_MCA_oob_tcp_if_include": "lo",
        "OMPI_MCA_btl_tcp_if_include": "lo",
        "OMPI_MCA_pml": "ob1",
    }
    output = run("mpirun", "-n", 2, program, env=open_mpi, check=True)
    assert output.stdout == promised_output(source_dir / "examples/barrier_mpi.hip")


def test_the_library_prints_only_when_asked(run, build_dir):
    output = run(build_dir / "examples/fused_all_reduce", 2, env={"NCCL_DEBUG": "info"}, check=True)
    assert "rank 1 of 2 is ready" in output.stderr


def test_init_warns_of_too_few_hardware_queues(run, build_dir, backend):
    if backend != "cuda":
        pytest.skip("the CPU runtime has no hardware queues, and AMD's default is not set from here")
    variables = {"NCCL_DEBUG": "WARN", "CUDA_DEVICE_MAX_CONNECTIONS": 2, "CUDA_VISIBLE_DEVICES": 0}
    output = run(build_dir / "tests/programs/misuse", "none", env=variables, check=True)
    assert "set CUDA_DEVICE_MAX_CONNECTIONS=32" in output.stderr


def test_the_readme_shows_the_example_kernel(source_dir):
    kernel = re.search(r"^__global__.*?^}", (source_dir / "examples/fused_all_reduce.hip").read_text(), re.M | re.S)
    assert kernel.group(0) in (source_dir / "README.md").read_text()
