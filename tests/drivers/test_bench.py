"""The benchmarks' command line and output, and bench/compare.py. Nothing here asserts a speed."""

import json
import re
import shutil
import sys

import pytest

BENCHMARKS = ["barrier", "reduce_copy", "gin", "setup", "fused"]


def result(library="ccl", **medians):
    cells = [{"name": name, "us": {"median": us, "min": us * 0.9, "max": us * 1.1}} for name, us in medians.items()]
    return {
        "version": 1,
        "benchmark": "barrier",
        "library": library,
        "device": "GPU",
        "note": "A note.",
        "cells": cells,
    }


def with_cell(**changes):
    record = result(a=1)
    record["cells"][0] |= changes
    return record


@pytest.fixture
def compare(run, source_dir):
    return lambda *words, **options: run(sys.executable, source_dir / "bench/compare.py", *words, **options)


@pytest.fixture
def compare_records(compare, tmp_path):
    def compare_files(*records, env=None, words=()):
        paths = [tmp_path / "first.json", tmp_path / "second.json"]
        for path, record in zip(paths, records, strict=True):
            path.write_bytes(record if isinstance(record, bytes) else json.dumps(record).encode())
        return compare("files", *paths, *words, env=env)

    return compare_files


@pytest.fixture
def programs(build_dir, cmake_cache):
    if cmake_cache["CCL_BUILD_BENCH"] != "ON":
        pytest.skip("this tree was configured with CCL_BUILD_BENCH=OFF")
    return build_dir / "bench"


@pytest.fixture
def network(cmake_cache):
    if cmake_cache["CCL_HAVE_UCX"] != "ON":
        pytest.skip("this tree was built without UCX, and so has no proxy")


@pytest.fixture
def gin_targets(run, source_dir, programs):
    script = source_dir / "bench/gin_targets.py"
    return lambda command, *words, **options: run(sys.executable, script, command, programs / "gin", *words, **options)


@pytest.mark.parametrize(
    ("name", "cells", "count"),
    [
        ("barrier", "", 12),
        ("reduce_copy", "", 24),
        ("gin", "direct, 2 ranks", 6),
        ("setup", "", 4),
        ("fused", "2 ranks", 12),
    ],
)
def test_a_quick_run_gives_a_table_and_json_that_agree(name, cells, count, programs, run, compare, tmp_path):
    path = tmp_path / "result.json"
    done = run(programs / name, "--quick", "--filter", cells, "--json", path, check=True)
    record = json.loads(path.read_text())
    assert (record["version"], record["benchmark"], record["library"]) == (1, name, "ccl")
    assert len(record["cells"]) == count
    assert record["note"] in done.stdout
    assert f"[{count}/{count}]" in done.stderr
    for cell in record["cells"]:
        (row,) = (line for line in done.stdout.splitlines() if line.startswith(cell["name"] + "  "))
        assert float(row.removeprefix(cell["name"]).split()[0]) == pytest.approx(cell["us"]["median"], rel=1e-2)
    assert f"geometric mean of {count} cells: 1.000" in compare("files", path, path, check=True).stdout


def test_a_filter_picks_cells(programs, run, tmp_path):
    path = tmp_path / "result.json"
    run(programs / "barrier", "--quick", "--samples=2", "--filter", "2 ranks, 1 block, rel", "--json", path, check=True)
    record = json.loads(path.read_text())
    assert [cell["name"] for cell in record["cells"]] == ["2 ranks, 1 block, relaxed"]
    assert record["samples"] == 2


@pytest.mark.parametrize("name", BENCHMARKS)
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--fast"], "unknown option '--fast'"),
        (["--quick", "-x"], "unknown option '-x'"),
        (["--json"], "--json needs a value"),
        (["--json="], "--json= needs a value"),
        (["--samples", "0"], "from 1 to 1000, not '0'"),
        (["--samples", "3x"], "from 1 to 1000, not '3x'"),
        (["--filter", "9 ranks"], "no cell's name contains '9 ranks'"),
        (["out.json"], "unexpected argument 'out.json'"),
    ],
)
def test_a_bad_command_line_is_refused(name, words, message, programs, run):
    done = run(programs / name, *words)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_an_unwritable_file_is_refused_before_the_run(programs, run, tmp_path):
    done = run(programs / "barrier", "--json", tmp_path / "absent/result.json")
    assert done.returncode == 1
    assert done.stderr.endswith("absent/result.json: No such file or directory\n")
    assert "[1/" not in done.stderr


@pytest.mark.usefixtures("network")
def test_every_gin_cell_runs_and_each_verdict_follows_from_its_figures(gin_targets, compare, tmp_path):
    if not shutil.which("ucx_perftest"):
        pytest.skip("ucx_perftest is not installed")
    done = gin_targets("speed", "--quick", "--samples=1", "--transport=tcp", "--out", tmp_path, timeout=300, check=True)
    rows = re.findall(r"^(.+?) +([\d.]+) ([<>])= +([\d.]+) .*(holds|MISSED)", done.stdout, re.MULTILINE)
    assert [name.split(",")[0] for name, *_ in rows] == ["barrier"] * 12 + ["latency"] * 4 + ["bandwidth", "idle"]
    for _, measured, sign, limit, verdict in rows:
        if measured != limit:
            assert (verdict == "holds") == ((float(measured) < float(limit)) == (sign == "<"))
    assert f"{done.stdout.count(' holds')} of 18 targets hold" in done.stdout
    for path, count in zip(sorted(tmp_path.iterdir()), (22, 21), strict=True):
        assert f"geometric mean of {count} cells: 1.000" in compare("files", path, path, check=True).stdout


@pytest.mark.usefixtures("network")
def test_growth_gives_a_row_for_each_path_and_sees_the_proxy_s_sockets(gin_targets):
    done = gin_targets("growth", "--quick", "--samples=1", "--transport=tcp", "--most-ranks=2", check=True)
    direct, proxy = (line.strip("| ").split(" | ") for line in done.stdout.splitlines()[-2:])
    assert (direct[:2], proxy[:2]) == (["direct", "2"], ["proxy, tcp", "2"])
    assert float(proxy[-2]) > float(direct[-2])


def test_gin_targets_names_a_missing_perftest_before_it_runs_anything(gin_targets, tmp_path):
    done = gin_targets("speed", "--perftest", tmp_path / "absent")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.endswith("absent: install ucx-utils, or name the program with --perftest\n")
    assert "[1/" not in done.stderr


def run_collectives(run, programs, *words, **options):
    """Gives the process, and the columns of each row."""
    done = run(programs / "collectives", "--samples=1", "-n2", *words, **options)
    return done, [line.split() for line in done.stdout.splitlines() if re.match(r" *\d", line)]


def test_every_collective_is_right_and_its_columns_agree_with_the_json(programs, run, compare, tmp_path):
    path = tmp_path / "result.json"
    words = ["-C", "all", "-g3", "-r1", "-b100", "-e10K", "-f100", "-R0,2", "--json", path]
    done, rows = run_collectives(run, programs, *words, check=True)
    cells = {cell["name"]: cell for cell in json.loads(path.read_text())["cells"]}
    names = [name for name in cells if not name.endswith("in place")]
    assert (len(rows), len(cells)) == (9 * 4, 16 * 4)
    for name, (size, count, _, redop, root, *figures) in zip(names, rows, strict=True):
        kind = name.split(", ")[1]
        blocks = 3 if "gather" in kind or "scatter" in kind or kind == "alltoall" else 1
        assert int(size) == cells[name]["bytes"] == 4 * int(count) * blocks
        assert redop == ("sum" if "reduce" in kind else "none")
        assert root == ("1" if kind in ("broadcast", "reduce", "gather", "scatter") else "-1")
        us, algbw, busbw, wrong = map(float, figures[:4])
        assert us == pytest.approx(cells[name]["us"]["median"], rel=1e-2)
        assert algbw == pytest.approx(int(size) / us / 1e3, rel=1e-2, abs=0.01)
        assert busbw == pytest.approx(algbw * (4 / 3 if kind == "all_reduce" else 2 / 3 if blocks > 1 else 1), abs=0.02)
        assert (wrong, figures[7]) == (0, "N/A" if kind in ("alltoall", "sendrecv") else "0")
        assert float(figures[9]) == pytest.approx(cells[name]["beside_us"]["median"], rel=1e-2)
    assert "# Out of bounds values : 0 OK" in done.stdout
    assert "geometric mean of 64 cells: 1.000" in compare("files", path, path, check=True).stdout


def test_every_type_and_op_is_right_in_eager_runs(programs, run):
    words = ["-C", "all_reduce,reduce_scatter", "-g3", "-d", "all", "-o", "all", "--sizes=200", "-G0", "-w0"]
    _, rows = run_collectives(run, programs, *words, check=True)
    assert len({(row[2], row[3]) for row in rows}) == len(rows) // 2 == 12 * 5
    assert {(row[8], row[12]) for row in rows} == {("0", "0")}


@pytest.mark.parametrize(("check", "status", "wrong"), [(1, 1, "[1-9]\\d*"), (0, 0, "N/A")])
def test_a_library_that_skips_calls_is_caught(check, status, wrong, programs, run, cmake_cache, tmp_path):
    if cmake_cache["CCL_SANITIZE"]:
        pytest.skip("a sanitizer's runtime must be loaded first")
    (tmp_path / "idle.c").write_text("int cclAllReduce(void) { return 0; }\n")
    run(cmake_cache["CMAKE_C_COMPILER"], "-shared", "-fPIC", "idle.c", "-o", "idle.so", cwd=tmp_path, check=True)
    words = ["--sizes=1K", "-G0", f"-c{check}"]
    done, [row] = run_collectives(run, programs, *words, env={"LD_PRELOAD": tmp_path / "idle.so"})
    assert done.returncode == status
    assert re.fullmatch(wrong, row[8])
    assert re.fullmatch(wrong, row[12])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-x"], "unknown option '-x'"),
        (["-g"], "-g needs a value"),
        (["8"], "unexpected argument '8'"),
        (["-g0"], "-g takes a whole number from 1 to 64, not '0'"),
        (["-r2"], "-r takes a whole number from 0 to 1, not '2'"),
        (["-f1"], "-f takes a whole number from 2"),
        (["-b", "1X"], "-b takes a size from 1 to 1024G, such as 64K, not '1X'"),
        (["-e", "99999999999G"], "-e takes a size"),
        (["--sizes=8,"], "--sizes takes a size"),
        (["-b2K", "-e1K"], "-b is above -e, which is 1024"),
        (["-d", "float,real"], "f8e5m2, or all, not 'real'"),
        (["-R1"], "-R takes plain, windows, or all, not '1'"),
    ],
)
def test_a_bad_command_line_for_the_collectives_is_refused(words, message, programs, run):
    done = run(programs / "collectives", *words)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_collective_targets_reads_the_real_benchmark(programs, run, source_dir):
    words = ["--quick", "--samples=1", "--ranks=2", "--types=float", "--sides=ccl,default"]
    program = programs / "collectives"  # It stands in for NCCL's build too.
    done = run(sys.executable, source_dir / "bench/collective_targets.py", program, program, *words, check=True)
    assert re.search(r"\n\d+ of 24 targets hold\n$", done.stdout)


def test_the_library_takes_the_settings_that_refit_prints(programs, run, source_dir):
    words = [programs / "collectives", "--quick", "--samples=1", "--ranks=2"]
    done = run(sys.executable, source_dir / "bench/refit.py", *words, check=True)
    settings = dict(re.findall(r"^export (\w+)=(\d+)$", done.stdout, re.MULTILINE))
    assert len(settings) == 6
    run_collectives(run, programs, "--sizes=2K", env=settings, check=True)


def test_compare_gives_ratios_their_mean_and_the_worst(compare_records):
    done = compare_records(result(a=1, b=8, c=5), result("NCCL", a=8, b=4, d=5) | {"device": "Other"})
    assert done.returncode == 0
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "a 1.000 20.0% 8.000 20.0% 0.125" in lines
    assert "Warning: the second ran on another device, Other." in lines
    assert lines[-6:] == [
        "geometric mean of 2 cells: 0.500",
        "worst cell: 2.000 (b)",
        "in one result only: c",
        "in one result only: d",
        "regression: gone (d)",
        "regression: +100.0% (b)",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_compare_reads_files_that_windows_saved(encoding, compare_records):
    saved = json.dumps(result(a=2), indent=2).replace("\n", "\r\n").encode(encoding)
    assert "worst cell: 0.500 (a)" in compare_records(result(a=1), saved).stdout


def test_compare_prints_any_name_in_any_locale(compare_records):
    record = result(a=1) | {"device": "GPU\N{TRADE MARK SIGN}"}
    assert r"on GPU\u2122;" in compare_records(record, record, env={"PYTHONIOENCODING": "ascii"}).stdout


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (b"", "second.json is not JSON"),
        (b'{"version": 1, "cel', "second.json is not JSON"),
        (b"\xff\xfa\x00", "second.json is not JSON"),
        ([], "second.json is not a JSON object"),
        ({}, "second.json has no 'version'"),
        (result(a=1) | {"version": 2}, "second.json has version 2, but this script reads version 1"),
        (result(a=1) | {"version": "1"}, 'has version "1"'),
        (result(), "'cells' must be a list with at least one cell"),
        (result(a=1) | {"cells": result(a=1)["cells"] * 2}, "cell 'a' appears twice"),
        (result(a=1) | {"library": None}, "'library' must be text, not null"),
        (result(a=0), "cell 'a', us: 'min' must be a positive number, not 0"),
        (result(a=float("nan")), "must be a positive number, not NaN"),
        (with_cell(us={"median": "1,5", "min": 1, "max": 2}), "'median' must be a positive number, not \"1,5\""),
        (with_cell(us={"median": 3, "min": 1, "max": 2}), "outside its min and max"),
        (with_cell(us=1.5), "cell 'a', us is not a JSON object"),
        (result(a=1) | {"benchmark": "reduce_copy"}, "different benchmarks: 'barrier' and 'reduce_copy'"),
        (result(b=1), "no cell in common"),
    ],
)
def test_compare_refuses_what_it_cannot_trust(record, message, compare_records):
    done = compare_records(result(a=1), record)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("words", "status", "lines"),
    [([], 0, ["+50.0% (slower)"]), (["--check"], 3, ["+50.0% (slower)"]), (["--check", "--tolerance=60"], 0, [])],
)
def test_a_regression_is_beyond_both_the_tolerance_and_the_noise(compare_records, words, status, lines):
    done = compare_records(result(slower=3, noisy=2.3, faster=1), result(slower=2, noisy=2, faster=2), words=words)
    assert (done.returncode, re.findall("^regression: (.*)", done.stdout, re.MULTILINE)) == (status, lines)


def test_a_cell_that_is_wrong_or_gone_is_a_regression(compare_records):
    done = compare_records(with_cell(wrong=3), result(a=1, b=1), words=["--check"])
    assert (done.returncode, re.findall("regression: (.*)", done.stdout)) == (3, ["gone (b)", "wrong results (a)"])


def test_compare_names_what_is_missing(compare, tmp_path):
    assert "absent.json: No such file" in compare("files", tmp_path / "absent.json", tmp_path / "absent.json").stderr
    assert "bench/barrier is not a program" in compare("run", tmp_path).stderr


def test_compare_runs_both_builds_and_gives_only_nccl_its_settings(compare, tmp_path):
    for folder, median in (("bench", 1), ("bench/nccl", 4)):
        program = tmp_path / folder / "barrier"
        program.parent.mkdir()
        program.write_text(
            f'#!/bin/sh\necho "{folder}: $1 [$NCCL_MULTI_RANK_GPU_ENABLE]"\nfor word; do :; done\n'
            f"echo '{json.dumps(result(a=median))}' >\"${{word#--json=}}\"\n"
        )
        program.chmod(0o755)
    done = compare("run", tmp_path, "--only=barrier", "--quick", env={"NCCL_MULTI_RANK_GPU_ENABLE": 0}, check=True)
    assert done.stderr.splitlines() == ["bench: --quick []", "bench/nccl: --quick [1]"]
    assert "worst cell: 0.250 (a)" in done.stdout


def test_dev_bench_takes_the_caller_s_paths_and_explains_itself(run, source_dir, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(result(a=1)))
    options = {"cwd": tmp_path, "env": {"CCL_NO_INSTALL": 1}, "check": True}
    assert "worst cell: 1.000" in run(source_dir / "dev", "bench", "files", "a.json", "a.json", **options).stdout
    assert "bench fused FOLDER" in run(source_dir / "dev", "bench", "--help", **options).stdout
    assert "--patience" in run(source_dir / "dev", "bench", "collectives", "--help", **options).stdout
