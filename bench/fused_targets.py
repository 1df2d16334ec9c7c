#!/usr/bin/env python3
"""Hold the fused operations against their targets, beside the same benchmark built against NCCL.

  fused_targets.py build/cuda/bench/fused build/cuda/bench/nccl/fused

NCCL's time is its best, cell by cell, of its default and its tunings. A missed target is a result, not an error: the
status is 0 if all was measured.
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from collective_plan import MAIN_RANKS, TUNINGS, Run, tunings_for
from programs import require_program, run_into
from results import BenchError, Timing

PATIENCE_SECONDS = 300
NORM_LIMITS = {1: 0.7, 16: 0.7, 128: 0.85}
MOE_RANKS = 8  # With other numbers, dispatch and combine need only be quicker.


def measure(program: Path, cells: str, settings: dict[str, str], flags: list[str]) -> dict[str, Timing]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "fused.json"
        return run_into(path, program, [f"--filter={cells}", *flags], settings, PATIENCE_SECONDS).cells


def best_of_nccl(program: Path, ranks: int, flags: list[str]) -> dict[str, float]:
    best: dict[str, float] = {}
    for side in ("default", *TUNINGS):
        # To all but the all-reduce on windows, the tunings are one, as they are to all-to-all.
        cells = "" if side in ("default", *tunings_for("alltoall")) else "norm, windows"
        settings = Run(side, ranks, (), (), (), ()).settings
        for name, cell in measure(program, f"{ranks} ranks, {cells}", settings, flags).items():
            best[name] = min(cell.median, best.get(name, cell.median))
    return best


def targets(name: str, cell: Timing, nccl: float | None) -> Iterator[tuple[str, float, float]]:
    """What a cell is set beside, that time, and the largest ratio that meets the target."""
    if nccl is None:
        yield "unfused", cell.figures["beside_us"], 1
        return
    tokens = int(name.rsplit(maxsplit=1)[1])
    if "norm" in name:
        yield "NCCL", nccl, NORM_LIMITS.get(tokens, 1) if "hidden 4096" in name else 1
    elif not name.startswith(f"{MOE_RANKS} ranks"):
        yield "NCCL", nccl, 1
    else:
        yield "NCCL", nccl, 0.5
        if tokens == 128:
            yield "a copy", cell.figures["us for a copy"], 1.5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ccl", type=Path, help="the program bench/fused of a build tree")
    parser.add_argument("nccl", type=Path, help="the same, built against NCCL")
    parser.add_argument("--ranks", type=int, choices=MAIN_RANKS, action="append", help="repeat it (default: all)")
    parser.add_argument("--samples", type=int, default=5, help="timed runs of each cell (default: 5)")
    parser.add_argument("--quick", action="store_true", help="a few short runs")
    args = parser.parse_args()
    flags = [f"--samples={args.samples}", *["--quick"] * args.quick]
    verdicts = []
    try:
        require_program(args.ccl)
        require_program(args.nccl)
        for ranks in args.ranks or MAIN_RANKS:
            nccl = best_of_nccl(args.nccl, ranks, flags)
            for name, cell in measure(args.ccl, f"{ranks} ranks, ", {}, flags).items():
                peer = None if re.search("GEMM|stencil", name) else nccl[name]
                for basis, time, limit in targets(name, cell, peer):
                    ratio = cell.median / time
                    verdicts.append(ratio <= limit)
                    verdict = "met" if verdicts[-1] else "SHORT"
                    print(f"{name:50} {cell.median:9.2f} {basis:>8} {time:9.2f} {ratio:6.2f} of {limit:4.2f} {verdict}")
    except BenchError as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    print(f"\n{sum(verdicts)} of {len(verdicts)} targets are met; times are microseconds")
    return 0


if __name__ == "__main__":
    sys.exit(main())
