"""What bench/fused_targets.py concludes, from a stand-in for the benchmark with known times."""

import sys

STAND_IN = """#!{python}
import json, os, sys
flags = dict(word[2:].split("=") for word in sys.argv[1:])
tuned = os.environ.get("NCCL_SYM_CTAS") == "16"
def us(value): return dict.fromkeys(("min", "median", "max"), value)
cells = [
    {{"name": name, "us": us(time), "beside_us": us(9), "us for a copy": 2}}
    for name, time in {times}.items()
    if flags["filter"] in name
]
record = {{"version": 1, "benchmark": "fused", "library": "", "device": "", "note": "", "cells": cells}}
json.dump(record, open(flags["json"], "w"))
"""
NORM = "8 ranks, norm, windows, hidden {}, tokens {}"


def test_each_cell_is_held_to_its_own_limit_and_to_the_best_tuning(run, source_dir, tmp_path):
    own = {NORM.format(4096, 1): 8, NORM.format(4096, 128): 8, NORM.format(7168, 1): 9.5}
    own |= {"8 ranks, combine, tokens 128": 4, "8 ranks, stencil, 8 x 8": 10}
    programs = {"ccl": repr(own), "nccl": f"dict.fromkeys({list(own)[:-1]}, 10 if tuned else 20)"}
    for name, times in programs.items():
        (tmp_path / name).write_text(STAND_IN.format(python=sys.executable, times=times))
        (tmp_path / name).chmod(0o755)
    script = source_dir / "bench/fused_targets.py"
    lines = run(
        sys.executable, script, tmp_path / "ccl", tmp_path / "nccl", "--ranks=8", check=True
    ).stdout.splitlines()
    assert [" ".join(line.split()[-4:]) for line in lines[:-2]] == [
        "0.80 of 0.70 SHORT",
        "0.80 of 0.85 met",
        "0.95 of 1.00 met",
        "0.40 of 0.50 met",
        "2.00 of 1.50 SHORT",
        "1.11 of 1.00 SHORT",
    ]
    assert lines[-1].startswith("3 of 6 targets are met")
