#!/usr/bin/env python3
"""Compare ccl's benchmarks with the same sources built against NCCL.

  compare.py run build --nccl /opt/nccl    build both, run both, print the ratios
  compare.py files new.json old.json       compare two stored results, and list the regressions

A ratio is the first time over the second, so below 1 the first is faster.
"""

import argparse
import io
import json
import math
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

VERSION = 1
BENCHMARKS = ("barrier", "reduce_copy")
SOURCE = Path(__file__).resolve().parent.parent

# What NCCL needs to put several ranks on one GPU. Its tuning variables steer only its own collective kernels, which
# these benchmarks do not run. ccl runs with no settings.
NCCL_SETTINGS = {
    "NCCL_MULTI_RANK_GPU_ENABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_MAX_CTAS": "16",
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",
}


class CompareError(Exception):
    """Something that the user can put right."""


@dataclass(frozen=True)
class Timing:
    low: float
    median: float
    high: float
    bytes: int
    is_wrong: bool

    @property
    def spread(self) -> float:
        return (self.high - self.low) / self.median


@dataclass(frozen=True)
class Result:
    benchmark: str
    library: str
    device: str
    note: str
    cells: dict[str, Timing]


def member(record: object, key: str, where: str) -> object:
    if not isinstance(record, dict):
        raise CompareError(f"{where} is not a JSON object")
    if key not in record:
        raise CompareError(f"{where} has no '{key}'")
    return record[key]


def text(record: object, key: str, where: str) -> str:
    value = member(record, key, where)
    if not isinstance(value, str):
        raise CompareError(f"{where}: '{key}' must be text, not {json.dumps(value)}")
    return value


def microseconds(record: object, key: str, where: str) -> float:
    value = member(record, key, where)
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 < value < 1e300:
        raise CompareError(f"{where}: '{key}' must be a positive number, not {json.dumps(value)}")
    return value


def load(path: Path) -> Result:
    where = str(path)
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise CompareError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise CompareError(f"{path} is not JSON: {error}") from error

    version = member(record, "version", where)
    if isinstance(version, bool) or version != VERSION:
        raise CompareError(f"{path} has version {json.dumps(version)}, but this script reads version {VERSION}")
    rows = member(record, "cells", where)
    if not isinstance(rows, list) or not rows:
        raise CompareError(f"{path}: 'cells' must be a list with at least one cell")

    cells: dict[str, Timing] = {}
    for number, row in enumerate(rows, 1):
        name = text(row, "name", f"{path}: cell {number}")
        cell = f"{path}: cell '{name}'"
        if name in cells:
            raise CompareError(f"{cell} appears twice")
        low, median, high = (
            microseconds(member(row, "us", cell), key, f"{cell}, us") for key in ("min", "median", "max")
        )
        if not low <= median <= high:
            raise CompareError(f"{cell} has a median of {median}, outside its min and max, {low} and {high}")
        if type(moved := row.get("bytes", 0)) is not int or moved < 0:
            raise CompareError(f"{cell}: 'bytes' must be a whole number, not {json.dumps(moved)}")
        cells[name] = Timing(low, median, high, moved, bool(row.get("wrong")))
    benchmark, library, device, note = (text(record, key, where) for key in ("benchmark", "library", "device", "note"))
    return Result(benchmark, library, device, note, cells)


def compare(first: Result, second: Result) -> str:
    if first.benchmark != second.benchmark:
        raise CompareError(f"the results are of different benchmarks: {first.benchmark!r} and {second.benchmark!r}")
    ratios = {
        name: time.median / second.cells[name].median for name, time in first.cells.items() if name in second.cells
    }
    if not ratios:
        examples = " and ".join(repr(next(iter(result.cells))) for result in (first, second))
        raise CompareError(f"the results have no cell in common; they begin with {examples}")

    lines = [f"{first.benchmark}: {first.library} over {second.library} on {first.device}; microseconds", first.note]
    if second.note != first.note:
        lines.append(f"The second: {second.note}")
    if second.device != first.device:
        lines.append(f"Warning: the second ran on another device, {second.device}.")
    width = max(map(len, ratios))
    lines += ["", f"{'':{width}} {first.library:>12} {'spread':>7} {second.library:>12} {'spread':>7} {'ratio':>7}"]
    for name, ratio in ratios.items():
        a, b = first.cells[name], second.cells[name]
        lines.append(f"{name:{width}} {a.median:12.3f} {a.spread:7.1%} {b.median:12.3f} {b.spread:7.1%} {ratio:7.3f}")

    worst = max(ratios, key=ratios.__getitem__)
    lines += [
        "",
        f"geometric mean of {len(ratios)} cells: {statistics.geometric_mean(ratios.values()):.3f}",
        f"worst cell: {ratios[worst]:.3f} ({worst})",
    ]
    lines += [f"in one result only: {name}" for name in sorted(first.cells.keys() ^ second.cells.keys())]
    return "\n".join(lines)


def regressions(new: Result, old: Result, percent: float) -> list[str]:
    """A line for each cell that is gone, or wrong, or that much slower with no overlap between the runs' samples."""
    lines = [f"regression: gone ({name})" for name in old.cells if name not in new.cells]
    for name, a in new.cells.items():
        if a.is_wrong:
            lines.append(f"regression: wrong results ({name})")
        elif (b := old.cells.get(name)) and a.median > b.median * (1 + percent / 100) and a.low > b.high:
            lines.append(f"regression: {a.median / b.median - 1:+.1%} ({name})")
    return lines


def call(command: list[str], settings: dict[str, str], seconds: float | None = None) -> None:
    """Runs a step. What it prints is progress, so it goes to stderr."""
    try:
        subprocess.run(command, env=settings | dict(os.environ), stdout=sys.stderr, timeout=seconds, check=True)
    except OSError as error:
        raise CompareError(f"cannot run {command[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise CompareError(f"{' '.join(command)} did not end in {seconds} s") from error
    except subprocess.CalledProcessError as error:
        raise CompareError(f"{' '.join(command)} failed with status {error.returncode}") from error


def run(args: argparse.Namespace) -> None:
    build: Path = args.build.resolve()
    if args.nccl:
        options = ["-DCCL_BACKEND=cuda", "-DCCL_BUILD_BENCH=ON", f"-DCCL_BENCH_NCCL={args.nccl.resolve()}"]
        call(["cmake", "-S", str(SOURCE), "-B", str(build), *options], {})
        call(["cmake", "--build", str(build), "--target", "bench", "bench_nccl"], {})

    sides = {"ccl": (build / "bench", {}), "nccl": (build / "bench/nccl", NCCL_SETTINGS)}
    names = [args.only] if args.only else BENCHMARKS
    for program in (folder / name for name in names for folder, _ in sides.values()):
        if not program.is_file():
            raise CompareError(f"{program} is not built: name NCCL's folder with --nccl")

    out: Path = args.out or build / "bench"
    flags = ["--quick"] * args.quick + [f"--filter={args.filter}"]
    flags += [f"--samples={args.samples}"] * (args.samples is not None)
    for name in names:
        results = []
        for side, (folder, settings) in sides.items():
            path = out / f"{name}.{side}.json"
            call([str(folder / name), *flags, f"--json={path}"], settings)
            results.append(load(path))
        print(f"\n{compare(*results)}\n", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    runner = commands.add_parser("run", help="run both builds")
    runner.add_argument("build", type=Path, help="the CMake build folder")
    runner.add_argument("--nccl", type=Path, help="NCCL's folder, with include/ and lib/: configure and build first")
    runner.add_argument("--only", choices=BENCHMARKS, help="run just this benchmark")
    runner.add_argument("--out", type=Path, help="an existing folder for the JSON files (default: BUILD/bench)")
    runner.add_argument("--filter", default="", help="only the cells whose name contains this")
    runner.add_argument("--samples", type=int, help="timed runs of each cell")
    runner.add_argument("--quick", action="store_true", help="a few short runs")
    files = commands.add_parser("files", help="compare two JSON files")
    files.add_argument("first", type=Path)
    files.add_argument("second", type=Path)
    files.add_argument("--tolerance", type=float, default=5, help="percent by which a cell may be slower (default: 5)")
    files.add_argument("--check", action="store_true", help="end with status 3 if there is a regression")
    args = parser.parse_args()
    if args.command == "files" and not 0 <= args.tolerance < math.inf:
        parser.error(f"--tolerance is {args.tolerance}, but must be 0 or more")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A device's name need not fit the locale.
    try:
        if args.command == "run":
            run(args)
        else:
            new, old = load(args.first), load(args.second)
            slower = regressions(new, old, args.tolerance)
            print(compare(new, old), *slower, sep="\n")
            return 3 if slower and args.check else 0
    except CompareError as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
