#!/usr/bin/env python3
"""Hold the host collectives against their speed targets, beside NCCL on one GPU.

  collective_targets.py build/cuda/bench/collectives build/cuda/bench/nccl/collectives --out results

ccl runs with no settings. NCCL runs by default and with four tunings; "tuned" is the best of them, cell by cell.
A missed target is a result, not an error: the status is 0 unless ccl failed or gave a wrong element, or a run of
NCCL measured nothing.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from collective_plan import BUFFERS, COLLECTIVES, SIZES, SMALL_BYTES, TUNINGS, TYPES, Run, plan, sizes_for, tunings_for
from collective_runs import KIB, MIB, Cell, Results, Series, label, measure, rank_counts, read
from programs import require_program
from results import BenchError, load

SIDES = ("ccl", "default", *TUNINGS, "sweep")
QUICK_BYTES = 32 * KIB
LONGEST_RUN_SECONDS = 600
# A step in size is a cliff if the time grows this much more than the size does, or falls by this much.
CLIFF = 1.3

Sides = dict[str, Results]


def execute(args: argparse.Namespace, run: Run, sides: Sides) -> list[str]:
    """Adds to `sides`, and gives the faults."""
    paths = (args.out / f"{run.side}.{run.ranks}.{number}.json" for number in itertools.count(1))
    path = next(path for path in paths if not path.exists())
    samples = min(args.samples, 3) if run.side == "sweep" else args.samples
    flags = [*run.flags, f"--samples={samples}", f"--timeout={args.patience}", "--warmup_iters=0"]
    flags += ["--iters=2"] * args.quick
    failure = measure(args.nccl if run.is_nccl else args.ccl, flags, run.settings, path, LONGEST_RUN_SECONDS)
    try:
        results = read(path)
    except BenchError as error:  # One bad file must not cost the other runs.
        results, failure = {}, str(error)
        path.rename(path.with_suffix(".bad"))
    sides[run.side] |= results

    print(f"{path.stem}: {failure or 'done'}", flush=True)
    for series, cells in results.items() if run.side != "sweep" else ():
        print(f"  {series} {' '.join(f'{cell.us:8.2f}' for cell in cells)}", file=sys.stderr)
    if not failure:
        return []
    faults = [] if run.is_nccl and results else [f"{path.stem}: {failure}"]
    rest = [each for each in run.collectives if not is_measured(replace(run, collectives=(each,)), results)]
    if results and rest[1:]:  # The start worked, so the collectives after the one that failed may work too.
        faults += execute(args, replace(run, collectives=tuple(rest[1:])), sides)
    return faults


def is_measured(run: Run, results: Results) -> bool:
    every = itertools.product(run.collectives, run.types, run.buffers)
    return all(len(results.get(Series(run.ranks, *each), [])) == len(run.sizes) for each in every)


def limit(series: Series, size: int) -> float:
    if series.buffers == "plain":
        return 0.5 if size <= 4 * MIB else 0.8
    if series.ranks == 8 and size <= SMALL_BYTES:
        return 0.75
    return 1.0 if size <= 4 * MIB else 1.02


def rivals(sides: Sides, series: Series, column: int) -> list[Cell]:
    """NCCL's cells for that size. A setting that gave wrong results does not count."""
    names = ["default", *(TUNINGS if series.buffers == "windows" else ())]
    return [cell for name in names for cell in sides[name].get(series, [])[column : column + 1] if not cell.wrong]


def judge_series(sides: Sides, series: Series, verdicts: list[bool]) -> str:
    def verdict(ours: float, theirs: float, most: float) -> str:
        verdicts.append(ours <= most * theirs)
        return f"{ours:7.{2 if ours < 100 else 0}f} {ours / theirs:5.2f}{' ' if verdicts[-1] else '!'}"

    cells = sides["ccl"][series]
    entries, host, their_host = [], [], []
    for column, cell in enumerate(cells):
        others = rivals(sides, series, column)
        if not others:
            entries.append(f"{cell.us:7.2f} {'-':>5} ")
            continue
        entries.append(verdict(cell.us, min(other.us for other in others), limit(series, cell.bytes)))
        if cell.bytes <= SMALL_BYTES:
            host.append(cell.host_us)
            their_host.append(min(other.host_us for other in others))
    row = f"{series}{''.join(entries):{14 * len(SIZES)}}"
    row += verdict(statistics.median(host), statistics.median(their_host), 1) if host else f"{'':14}"
    row += f" {max(cell.spread for cell in cells):5.0%}"
    tunings = tunings_for(series.collective) if series.buffers == "windows" else ()
    ran = sum(len(sides[name].get(series, [])) >= min(len(cells), len(sizes_for(name))) for name in tunings)
    return row + (f"  {ran} of {len(tunings)} tunings" if ran < len(tunings) else "")


def judge_sweep(series: Series, cells: list[Cell], verdicts: list[bool]) -> str:
    cliffs = [
        f"{label(a.bytes)} {a.us:.1f} > {label(b.bytes)} {b.us:.1f}"
        for a, b in itertools.pairwise(cells)
        if not 1 / CLIFF <= b.us / a.us <= CLIFF * b.bytes / a.bytes
    ]
    verdicts.append(not cliffs)
    return f"{series} to {label(cells[-1].bytes)}: {'! ' + '; '.join(cliffs) if cliffs else 'no cliff'}"


def judge(sides: Sides) -> None:
    verdicts: list[bool] = []
    print("\nccl's microseconds, and their ratio to NCCL's: tuned on windows, default on plain buffers. ! is a miss.")
    print(f"{'':33}{''.join(f'{label(size):>13} ' for size in SIZES)}{'host':>13} spread")
    for series in sorted(sides["ccl"]):
        print(judge_series(sides, series, verdicts))

    if sides["sweep"]:
        print("\nThe sweep, with the sizes and microseconds on both sides of each cliff:")
    for series, cells in sorted(sides["sweep"].items()):
        print(judge_sweep(series, cells, verdicts))
    print(f"\n{sum(verdicts)} of {len(verdicts)} targets hold")


def hold_against_targets(args: argparse.Namespace) -> list[str]:
    sides: Sides = defaultdict(dict)
    if any(args.out.glob("*.json")):
        raise BenchError(f"{args.out} already has results: name another folder")
    wanted = Run("ccl", 0, args.collectives, args.types, args.buffers, SIZES)
    runs = [run for run in plan(wanted, args.ranks) if run.side in args.sides]
    if args.quick:
        runs = [replace(run, sizes=tuple(size for size in run.sizes if size <= QUICK_BYTES)) for run in runs]
    for program in {args.nccl if run.is_nccl else args.ccl for run in runs}:
        require_program(program)
    faults = [fault for run in runs for fault in execute(args, run, sides)]

    for side, results in sides.items():
        for series, cells in results.items():
            if wrong := [label(cell.bytes) for cell in cells if cell.wrong]:
                text = f"{side}: {' '.join(str(series).split())}: wrong elements at {', '.join(wrong)}"
                (faults.append if side in ("ccl", "sweep") else print)(text)
    if path := next((path for side in SIDES for path in args.out.glob(f"{side}.*.json") if read(path)), None):
        result = load(path)
        print(f"\n{result.device}. {result.note}{' With --quick the runs are too short to judge.' * args.quick}")
    judge(sides)
    return faults


def some_of(known: tuple[str, ...]) -> Callable[[str], tuple[str, ...]]:
    def parse(text: str) -> tuple[str, ...]:
        if not set(text.split(",")) <= set(known):
            raise argparse.ArgumentTypeError(f"takes some of {','.join(known)}, not '{text}'")
        return tuple(dict.fromkeys(text.split(",")))

    return parse


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ccl", type=Path, help="the program bench/collectives")
    parser.add_argument("nccl", type=Path, help="the same, built against NCCL")
    parser.add_argument("--ranks", type=rank_counts, default="8,2,6,3", help="default: %(default)s")
    for name, known in {"collectives": COLLECTIVES, "types": TYPES, "buffers": BUFFERS, "sides": SIDES}.items():
        parser.add_argument(f"--{name}", type=some_of(known), default=known, help=f"some of {','.join(known)}")
    parser.add_argument("--samples", type=int, default=5, help="timed runs of each cell (default: 5)")
    parser.add_argument("--patience", type=int, default=10, help="seconds until a cell counts as hung (default: 10)")
    parser.add_argument("--out", type=Path, help="a folder to keep every run's JSON and table in")
    parser.add_argument("--quick", action="store_true", help=f"short runs, up to {label(QUICK_BYTES)}")
    args = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            args.out = args.out or Path(scratch)
            args.out.mkdir(parents=True, exist_ok=True)
            faults = hold_against_targets(args)
    except (BenchError, OSError) as error:
        faults = [str(error)]
    for fault in faults:
        print(f"{parser.prog}: {fault}", file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
