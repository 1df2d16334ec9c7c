#!/usr/bin/env python3
"""Compare ccl's benchmarks with the same sources built against NCCL.

  compare.py run build/cuda             run both, and print the ratios; ./dev bench --nccl FOLDER builds them first
  compare.py files new.json old.json    compare two stored results, and list the regressions

A ratio is the first time over the second, so below 1 the first is faster.
"""

import argparse
import io
import math
import statistics
import sys
from pathlib import Path

from programs import NCCL_SETTINGS, require_program, run_into
from results import BenchError, Result, load

BENCHMARKS = ("barrier", "reduce_copy")


def compare(first: Result, second: Result) -> str:
    if first.benchmark != second.benchmark:
        raise BenchError(f"the results are of different benchmarks: {first.benchmark!r} and {second.benchmark!r}")
    ratios = {
        name: time.median / second.cells[name].median for name, time in first.cells.items() if name in second.cells
    }
    if not ratios:
        examples = " and ".join(repr(next(iter(result.cells))) for result in (first, second))
        raise BenchError(f"the results have no cell in common; they begin with {examples}")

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


def run(args: argparse.Namespace) -> None:
    build: Path = args.build.resolve()
    sides = {"ccl": (build / "bench", {}), "nccl": (build / "bench/nccl", NCCL_SETTINGS)}
    names = [args.only] if args.only else BENCHMARKS
    for program in (folder / name for name in names for folder, _ in sides.values()):
        require_program(program)

    out: Path = args.out or build / "bench"
    flags = ["--quick"] * args.quick + [f"--filter={args.filter}"]
    flags += [f"--samples={args.samples}"] * (args.samples is not None)
    for name in names:
        results = [
            run_into(out / f"{name}.{side}.json", folder / name, flags, settings, None)
            for side, (folder, settings) in sides.items()
        ]
        print(f"\n{compare(*results)}\n", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    runner = commands.add_parser("run", help="run both builds")
    runner.add_argument("build", type=Path, help="a CMake build folder with CCL_BENCH_NCCL set")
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
    except BenchError as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
