"""bench/plot.py. It is here because this Python has matplotlib."""

import json
import re
import sys

import pytest


@pytest.fixture
def plot(run, source_dir, tmp_path):
    def store_and_plot(records, *words, out="out.svg"):
        for name, (library, names) in records.items():
            cells = [{"name": cell, "bytes": 4000, "us": {"min": 1, "median": 2, "max": 3}} for cell in names]
            cells = [cell | {"wrong": "bad" in cell["name"]} for cell in cells]
            record = {
                "version": 1,
                "benchmark": "b",
                "library": library,
                "device": "A GPU",
                "note": "In $A_b_c and $D.",
            }
            (tmp_path / name).write_text(json.dumps(record | {"cells": cells}))
        return run(sys.executable, source_dir / "bench/plot.py", out, *records, *words, cwd=tmp_path)

    return store_and_plot


SUMS = ["sum, 8 B", "sum, 4 KiB", "sum, 0 B", "no size"]


@pytest.mark.parametrize(
    ("records", "words", "labels"),
    [
        ({"a": ("ccl", SUMS), "b": ("NCCL", [*SUMS, "max, 8 B"])}, ["--filter=sum"], {"ccl", "NCCL", "sum"}),
        ({"a": ("ccl", SUMS), "b": ("ccl", SUMS)}, [], {"ccl (a)", "ccl (b)"}),
        ({"a": ("ccl", SUMS), "b": ("ccl", ["max, 8 B, in place"])}, [], {"ccl: sum", "ccl: max, in place"}),
    ],
)
def test_lines_and_caption(plot, tmp_path, records, words, labels):
    assert plot(records, *words).returncode == 0
    texts = set(re.findall(r">([^<>]+)</text>", (tmp_path / "out.svg").read_text()))
    assert texts >= labels | {"A GPU. In $A_b_c and $D.", "1 KiB", "2.00"}  # 4,000 bytes in 2 µs are 2 GB/s.


@pytest.mark.parametrize(
    ("cells", "out", "message"),
    [
        (["no size"], "out.svg", "no cell has a size"),
        ([f"series {n}, 8 B" for n in range(11)], "out.svg", "choose with --filter from:\n  series 0\n"),
        (["sum, 8 B", "bad, 8 B"], "out.svg", "cell 'bad, 8 B' gave wrong results"),
        (SUMS, "absent/out.svg", "No such file"),
        (SUMS, "a", "the picture comes first"),
    ],
)
def test_what_cannot_be_plotted_is_named(plot, tmp_path, cells, out, message):
    done = plot({"a": ("ccl", cells)}, out=out)
    assert done.returncode != 0
    assert message in done.stderr
    assert json.loads((tmp_path / "a").read_text())["library"] == "ccl"
