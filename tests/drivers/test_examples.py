"""Each example prints what its opening comment says, and nothing else."""

import re

import pytest

ALL_REDUCES = ["fused_all_reduce", "all_reduce_by_hand", "host_all_reduce"]
FUSED = ["rms_norm", "moe", "gemm_reduce_scatter", "stencil"]


def promised_output(source):
    """The lines that follow the `$ command` line of the opening comment."""
    block = re.search(r"^//   \$ .*\n((?://   .*\n)+)", source.read_text(), re.MULTILINE).group(1)
    return block.replace("//   ", "")


@pytest.mark.parametrize("name", [*ALL_REDUCES, *FUSED, "timeout", "recover"])
def test_example(run, build_dir, source_dir, name):
    output = run(build_dir / "examples" / name, check=True)
    assert (output.stdout, output.stderr) == (promised_output(source_dir / "examples" / f"{name}.hip"), "")


@pytest.mark.parametrize(
    ("name", "ranks"), [("fused_all_reduce", 1), ("fused_all_reduce", 8), *((name, 3) for name in ALL_REDUCES)]
)
def test_all_reduce_with_other_rank_counts(run, build_dir, name, ranks):
    output = run(build_dir / "examples" / name, ranks, check=True)
    assert output.stdout == f"{ranks} ranks, 100000 floats: every sum is exact\n"


@pytest.mark.usefixtures("ucx")
def test_host_all_reduce_between_teams(run, build_dir):
    output = run(build_dir / "examples/host_all_reduce", env={"NCCL_LSA_TEAM_SIZE": 2}, check=True)
    assert "every sum is exact" in output.stdout


@pytest.mark.parametrize(
    ("name", "ranks", "team_size"),
    [*((name, ranks, ranks) for name in FUSED for ranks in (1, 3)), ("moe", 4, 2), ("gemm_reduce_scatter", 3, 1)],
)
def test_fused_example_with_other_teams(run, build_dir, request, name, ranks, team_size):
    if team_size < ranks:
        request.getfixturevalue("ucx")
    output = run(build_dir / "examples" / name, ranks, env={"NCCL_LSA_TEAM_SIZE": team_size}, check=True)
    assert output.stdout.startswith(f"{ranks} ranks: ")


def test_the_tutorial_quotes_its_example(source_dir):
    snippets = re.findall(r"```cpp\n(.*?)```", (source_dir / "docs/tutorial.md").read_text(), re.DOTALL)
    example = (source_dir / "examples/rms_norm.hip").read_text()
    assert snippets
    assert [snippet for snippet in snippets if snippet not in example] == []


@pytest.mark.parametrize("name", ["fused_all_reduce", "host_all_reduce"])
def test_a_wrong_rank_count_gets_the_usage(run, build_dir, name):
    output = run(build_dir / "examples" / name, 17)
    assert (output.returncode, output.stderr[:6]) == (2, "usage:")


@pytest.mark.parametrize(("name", "team_size"), [("ring", None), ("ring", 1), ("ring", 2), ("all_to_all", 2)])
def test_gin_example(run, build_dir, source_dir, request, name, team_size):
    if team_size:
        request.getfixturevalue("ucx")
    output = run(build_dir / "examples" / name, env={"NCCL_LSA_TEAM_SIZE": team_size}, check=True)
    assert (output.stdout, output.stderr) == (promised_output(source_dir / "examples" / f"{name}.hip"), "")


@pytest.mark.parametrize(("ranks", "team_size"), [(1, 1), (3, 3), (2, 1), (4, 1), (6, 3)])
def test_all_to_all_with_other_teams(run, build_dir, request, ranks, team_size):
    if team_size < ranks:
        request.getfixturevalue("ucx")
    output = run(build_dir / "examples/all_to_all", ranks, env={"NCCL_LSA_TEAM_SIZE": team_size}, check=True)
    assert output.stdout.splitlines() == [
        f"rank 0 reaches {team_size} of {ranks} ranks directly",
        f"{ranks} ranks: every word is exact",
    ]


@pytest.mark.parametrize("arguments", [["0"], ["17"], ["2x"], ["0", "2"], ["2", "2", "id"]], ids=" ".join)
def test_wrong_arguments_get_the_usage(run, build_dir, tmp_path, arguments):
    output = run(build_dir / "examples/ring", *arguments, cwd=tmp_path)
    assert (output.returncode, output.stderr[:6]) == (2, "usage:")


def test_rank_0_replaces_no_file_with_its_id(run, build_dir, tmp_path):
    (tmp_path / "id").write_text("kept")
    output = run(build_dir / "examples/ring", 0, 1, "id", cwd=tmp_path, env={"LC_ALL": "C"})
    assert (output.returncode, output.stderr) == (1, "id: File exists\n")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


@pytest.mark.parametrize(
    ("name", "ranks", "team_size"),
    [("barrier_mpi", 2, None), ("all_to_all_mpi", 3, 1), ("gin_timeout_mpi", 3, None), ("gin_timeout_mpi", 3, 1)],
)
def test_example_under_mpirun(mpirun, source_dir, request, name, ranks, team_size):
    if team_size:
        request.getfixturevalue("ucx")
    output = mpirun(name, "-n", ranks, env={"NCCL_LSA_TEAM_SIZE": team_size})
    assert output == promised_output(source_dir / "examples" / f"{name}.hip")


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
