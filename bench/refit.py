#!/usr/bin/env python3
"""Find the sizes at which the collectives' algorithms should change on this machine.

  refit.py build/hip/bench/collectives --ranks 8 > thresholds.sh

It forces each algorithm in turn, and prints the settings that give the least time, with the measurements as comments.
Run it with your job's number of ranks, on idle devices. Every rank of the job must get the same settings.
"""

import argparse
import itertools
import math
import sys
import tempfile
from pathlib import Path

from collective_runs import KIB, label, measure, rank_counts, read
from programs import require_program
from results import BenchError, load

# Each setting ends an algorithm. The last algorithm, which takes all larger sizes, has none.
SETTINGS = {
    "all_reduce": ("CCL_ONE_SHOT_BYTES", "CCL_TWO_SHOT_BYTES"),
    "reduce_scatter": ("CCL_REDUCE_SCATTER_BYTES",),
    "all_gather": ("CCL_ALL_GATHER_BYTES",),
    "alltoall": ("CCL_ALL_TO_ALL_BYTES",),
    "broadcast": ("CCL_BROADCAST_BYTES",),
}
ALGORITHMS = ("one shot", "two shots")
LAST_ALGORITHM = {"windows": "direct", "plain": "staged"}
SIZES = [KIB << power for power in range(13)]
EVERY_SIZE = 2**31 - 1
PATIENCE_SECONDS = 600

Times = list[float]


def time_algorithm(args: argparse.Namespace, place: int | None, sizes: list[int], path: Path) -> dict[str, Times]:
    """Forces the algorithm that each collective's setting at `place` ends; with None, the last."""
    forced = {name: str(EVERY_SIZE * (at == place)) for names in SETTINGS.values() for at, name in enumerate(names)}
    collectives = [each for each, names in SETTINGS.items() if place is None or place < len(names)]
    flags = [f"--ngpus={args.ranks}", f"--collective={','.join(collectives)}", f"--datatype={args.type}"]
    flags += [f"--local_register={args.buffers}", "--per-block", f"--sizes={','.join(map(str, sizes))}"]
    flags += ["--warmup_iters=0", f"--samples={args.samples}", *["--iters=2"] * args.quick]
    name = LAST_ALGORITHM[args.buffers] if place is None else ALGORITHMS[place]
    print(f"Timing: {name}", file=sys.stderr)
    if failure := measure(args.benchmark, flags, forced, path, PATIENCE_SECONDS):
        raise BenchError(f"{args.benchmark} failed: {failure}")
    results = read(path)
    if any(cell.wrong for cells in results.values() for cell in cells):
        raise BenchError(f"the algorithm '{name}' gave wrong elements")
    return {series.collective: [cell.us for cell in cells] for series, cells in results.items()}


def fit(algorithms: list[Times]) -> tuple[int, ...]:
    """For each algorithm but the last, the number of sizes that it and those before it take.

    The product of the times is the least, so one noisy size does not end an algorithm as a first crossing would.
    """
    count = len(algorithms[0])

    def cost(ends: tuple[int, ...]) -> float:
        return sum(math.log(algorithms[sum(size >= end for end in ends)][size]) for size in range(count))

    return min(itertools.combinations_with_replacement(range(count + 1), len(algorithms) - 1), key=cost)


def refit(args: argparse.Namespace, scratch: Path) -> None:
    require_program(args.benchmark)
    sizes = SIZES[:3] if args.quick else SIZES
    path = scratch / "times.json"
    *quick, last = (time_algorithm(args, place, sizes, path) for place in (*range(len(ALGORITHMS)), None))
    run = load(path)
    print(f"# {run.device}, {args.ranks} ranks, {args.type}, {args.buffers}. {run.note}")
    print("# Microseconds by the bytes of `count` elements. * marks the choice.")
    if args.quick:
        print("# With --quick the runs are too short to use.")

    exports = []
    for collective, names in SETTINGS.items():
        algorithms = [each[collective] for each in (*quick[: len(names)], last)]
        ends = fit(algorithms)
        titles = (*ALGORITHMS[: len(names)], LAST_ALGORITHM[args.buffers])
        print(f"#\n# {collective:14}{''.join(f'{title:>11} ' for title in titles)}".rstrip())
        for row, size in enumerate(sizes):
            choice = sum(row >= end for end in ends)
            times = (f"{each[row]:11.2f}{'*' if at == choice else ' '}" for at, each in enumerate(algorithms))
            print(f"# {label(size):>14}{''.join(times)}".rstrip())
        exports += [f"export {name}={sizes[end - 1] if end else 0}" for name, end in zip(names, ends, strict=True)]
    print("", *exports, sep="\n")


def one_rank_count(text: str) -> int:
    (count,) = rank_counts(text)
    return count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", type=Path, help="the program bench/collectives of a build tree")
    parser.add_argument("--ranks", type=one_rank_count, default=8, help="dealt out over the devices (default: 8)")
    parser.add_argument("--buffers", choices=LAST_ALGORITHM, default="windows", help="default: windows")
    parser.add_argument("--type", choices=("float", "half", "bfloat16"), default="float", help="default: float")
    parser.add_argument("--samples", type=int, default=3, help="timed runs of each cell (default: 3)")
    parser.add_argument("--quick", action="store_true", help="a few short runs")
    args = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            refit(args, Path(scratch))
    except (BenchError, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
