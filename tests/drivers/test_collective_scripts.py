"""What bench/collective_targets.py and bench/refit.py conclude, from a stand-in for the benchmark with known times."""

import json
import sys

import pytest

STAND_IN = """#!{python}
import json, os, sys, time
flags = dict(word[2:].partition("=")[::2] for word in sys.argv[1:])
env = {{name: value for name, value in os.environ.items() if "CCL_" in name}}
with open({log!r}, "a") as log:
    print(json.dumps({{"program": {name!r}, "flags": flags, "env": env}}), file=log)
record = {{"version": 1, "benchmark": "collectives", "library": "", "device": "GPU", "note": "A note.", "cells": []}}
ranks = int(flags["ngpus"])
for collective in flags["collective"].split(","):
    for element in flags["datatype"].split(","):
        for buffers in flags["local_register"].split(","):
            for size in map(int, flags["sizes"].split(",")):
                us, host, wrong = 10, 5, 0
                {rule}
                name = f"{{ranks}} ranks, {{collective}}, {{element}}, sum, {{buffers}}, {{size}} B"
                times = {{"us": dict.fromkeys(("min", "median", "max"), us), "beside_us": {{"median": host}}}}
                record["cells"].append({{"name": name, "bytes": size, "wrong": wrong}} | times)
            with open(flags["json"], "w") as file:
                json.dump(record, file)
print("# Avg bus bandwidth    : 1")
"""
ONE_SERIES = ["--ranks=8", "--collectives=all_reduce", "--types=float"]


@pytest.fixture
def stand_in(tmp_path):
    """stand_in(name, rule) writes a program. `rule` is a line of Python that may set a cell's us, host and wrong."""

    def write(name, rule="pass"):
        program = tmp_path / name
        program.write_text(STAND_IN.format(python=sys.executable, log=str(tmp_path / "starts"), name=name, rule=rule))
        program.chmod(0o755)
        return program

    return write


@pytest.fixture
def starts(tmp_path):
    return lambda: [json.loads(line) for line in (tmp_path / "starts").read_text().splitlines()]


@pytest.fixture
def targets(run, source_dir, stand_in):
    def hold(*words, ccl="pass", nccl="pass", **options):
        programs = stand_in("ccl", ccl), stand_in("nccl", nccl)
        return run(sys.executable, source_dir / "bench/collective_targets.py", *programs, *words, **options)

    return hold


@pytest.fixture
def refit(run, source_dir, stand_in):
    return lambda rule: run(sys.executable, source_dir / "bench/refit.py", stand_in("ccl", rule))


def lines(done):
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


def test_each_cell_is_held_to_its_own_limit_and_to_the_best_tuning(targets):
    ccl = "us, host = {'windows': 10.1, 'plain': 14}[buffers], {'windows': 4, 'plain': 6}[buffers]"
    nccl = "us = 10 if env.get('NCCL_SYM_CTAS') == '4' and size > 1024 else 20"
    done = targets(*ONE_SERIES, ccl=ccl, nccl=nccl, check=True)
    windows, plain = (f"8 all_reduce float {buffers}" for buffers in ("windows", "plain"))
    assert f"{windows} 10.10 0.51 10.10 1.01! 10.10 1.01! 10.10 1.01! 10.10 1.01 4.00 0.80 0%" in lines(done)
    assert f"{plain} 14.00 0.70! 14.00 0.70! 14.00 0.70! 14.00 0.70! 14.00 0.70 6.00 1.20! 0%" in lines(done)
    assert lines(done)[-1] == "6 of 14 targets hold"


def test_only_nccl_gets_settings(targets, starts):
    targets(*ONE_SERIES, env={"CCL_ONE_SHOT_BYTES": 0, "NCCL_ALGO": "Ring"}, check=True)
    ours, theirs = ([each["env"] for each in starts() if each["program"] == name] for name in ("ccl", "nccl"))
    assert [{name for name in env if not name.startswith("CCL_CPU_")} for env in ours] == [{"NCCL_SOCKET_IFNAME"}] * 2
    assert [env.get("NCCL_SYM_CTAS") for env in theirs] == [None, "8", "16", "8", "4"]
    assert all(env["NCCL_MAX_CTAS"] == "16" and "NCCL_ALGO" not in env for env in theirs)


def test_an_nccl_that_does_not_start_is_a_failure(targets):
    done = targets(*ONE_SERIES, nccl="sys.exit('no GPU')")
    assert done.returncode == 1
    assert "default.8.1: status 1: no GPU" in done.stderr


def test_the_collectives_after_one_that_nccl_fails_still_run(targets):
    nccl = "collective == 'reduce_scatter' and sys.exit('no such kernel')"
    done = targets("--ranks=2", "--types=float", "--buffers=plain", "--sides=ccl,default", nccl=nccl, check=True)
    assert "default.2.1: status 1: no such kernel" in done.stdout
    assert [line.split()[1] for line in lines(done) if "10.00 -" in line] == ["reduce_scatter"]


def test_wrong_elements_fail_ccl_and_rule_out_a_setting_of_nccl(targets):
    nccl = "us, wrong = (1, 1) if 'NCCL_SYM_KERNEL' in env else (20, 0)"
    done = targets(*ONE_SERIES, ccl="wrong = size == 4 << 20 and buffers == 'plain'", nccl=nccl)
    assert done.returncode == 1
    assert "ccl: 8 all_reduce float plain: wrong elements at 4M" in done.stderr
    assert "ll: 8 all_reduce float windows: wrong elements at 1K, 32K, 256K" in lines(done)
    assert any(line.startswith("8 all_reduce float windows 10.00 0.50 ") for line in lines(done))


def test_the_sweep_names_steps_up_and_down(targets):
    ccl = "us = 10 + size / 1e6 + 30 * (buffers == 'plain' and 4096 < size <= 8192)"
    done = targets(*ONE_SERIES, "--sides=sweep", ccl=ccl, check=True)
    assert "8 all_reduce float plain to 640M: ! 4K 10.0 > 5K 40.0; 8K 40.0 > 10K 10.0" in lines(done)
    assert "8 all_reduce float windows to 640M: no cliff" in lines(done)


def test_stored_results_are_not_overwritten(targets, tmp_path):
    words = [*ONE_SERIES, "--sides=ccl", "--out", tmp_path / "results"]
    targets(*words, check=True)
    assert "already has results" in targets(*words).stderr


@pytest.mark.parametrize("word", ["--ranks=1", "--ranks=2,", "--types=int8"])
def test_a_bad_option_is_refused(word, targets):
    done = targets(word)
    assert (done.returncode, done.stdout) == (2, "")
    assert word.split("=")[0] in done.stderr.splitlines()[-1]


def test_refit_finds_the_crossings_despite_one_noisy_size(refit):
    done = refit(
        "one, two = (env[f'CCL_{n}_SHOT_BYTES'] != '0' for n in ('ONE', 'TWO')); "
        "us = 1 + size / 1e4 + 3 * (size == 2048) if one else 3 + size / 1e5 if two else 10; "
        "us = 20 if one and collective == 'broadcast' else us"
    )
    assert [line for line in done.stdout.splitlines() if line and not line.startswith("#")] == [
        "export CCL_ONE_SHOT_BYTES=16384",
        "export CCL_TWO_SHOT_BYTES=524288",
        "export CCL_REDUCE_SCATTER_BYTES=65536",
        "export CCL_ALL_GATHER_BYTES=65536",
        "export CCL_ALL_TO_ALL_BYTES=65536",
        "export CCL_BROADCAST_BYTES=0",
    ]
    assert "# 32K 4.28 3.33* 10.00" in lines(done)


@pytest.mark.parametrize(("rule", "message"), [("wrong = 1", "wrong elements"), ("sys.exit('no GPU')", "no GPU")])
def test_refit_gives_no_settings_after_a_bad_run(rule, message, refit):
    done = refit(rule)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
