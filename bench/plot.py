#!/usr/bin/env python3
"""Plot latency and bandwidth against size, from the benchmarks' JSON.

  plot.py all_reduce.svg ccl.json nccl.json --filter "8 ranks, all_reduce, float"

Cells whose names differ only in their size make a line, with a band from the least sample to the greatest. Bandwidth is
the bytes that the benchmark counts over the time: for the collectives, nccl-tests' algbw.
"""

import argparse
import re
import sys
import textwrap
from collections import Counter, defaultdict
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogFormatter, LogLocator, NullLocator
from results import BenchError, Result, Timing, load

UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
SIZE = re.compile(rf", (\d+) ({'|'.join(UNITS)})\b")
MOST_LINES = 10  # So many colours can be told apart.

Line = dict[int, Timing]


def collect(results: dict[Path, Result], words: str) -> dict[tuple[str, str], Line]:
    """By source and series. Files of one library make one source, unless they have measured the same cell."""
    times_measured = Counter((result.library, name) for result in results.values() for name in result.cells)
    repeated = {library for (library, _), times in times_measured.items() if times > 1}
    lines: dict[tuple[str, str], Line] = defaultdict(dict)
    for path, result in results.items():
        source = f"{result.library} ({path})" if result.library in repeated else result.library
        for name, timing in result.cells.items():
            if words in name and (size := SIZE.search(name)) and int(size[1]) > 0:
                if timing.is_wrong:
                    raise BenchError(f"{path}: cell '{name}' gave wrong results, so its time means nothing")
                lines[source, SIZE.sub("", name)][int(size[1]) * UNITS[size[2]]] = timing
    if not lines:
        raise BenchError(f"no cell has a size in its name{words and f', and {words!r} too'}")
    if len(lines) > MOST_LINES:
        series = "".join(f"\n  {name}" for name in dict.fromkeys(name for _, name in lines))
        raise BenchError(f"that would be {len(lines)} lines, but {MOST_LINES} fit; choose with --filter from:{series}")
    return lines


def size_label(size: float, _: object) -> str:
    unit = max((unit for unit in UNITS if UNITS[unit] <= size), key=UNITS.__getitem__, default="B")
    return f"{size / UNITS[unit]:g} {unit}"


def draw(lines: dict[tuple[str, str], Line], caption: str) -> Figure:
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    latency, bandwidth = figure.subplots(1, 2, sharex=True)
    series = {name for _, name in lines}
    for (source, name), line in lines.items():
        sizes, cells = zip(*sorted(line.items()), strict=True)
        label = source if len(series) == 1 else f"{source}: {name}"
        (drawn,) = latency.plot(sizes, [cell.median for cell in cells], marker=".", label=label)
        color = drawn.get_color()
        latency.fill_between(sizes, [cell.low for cell in cells], [cell.high for cell in cells], color=color, alpha=0.2)
        rates = [cell.bytes / cell.median / 1e3 if cell.bytes else float("nan") for cell in cells]
        bandwidth.plot(sizes, rates, marker=".", color=color)

    latency.set(ylabel="Latency, µs", yscale="log")
    latency.yaxis.set_major_formatter(LogFormatter())
    latency.yaxis.set_minor_formatter(LogFormatter())
    bandwidth.set(ylabel="Bandwidth, GB/s", ylim=(0, None))
    for axes in (latency, bandwidth):
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_locator(LogLocator(base=2, numticks=7))
        axes.xaxis.set_major_formatter(FuncFormatter(size_label))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(alpha=0.3)
    latency.legend(latency.lines, [line.get_label() for line in latency.lines])
    if len(series) == 1:
        figure.suptitle(series.pop())
    figure.supxlabel(textwrap.fill(caption, 140), fontsize="small")
    return figure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="the picture: .svg, .png or .pdf")
    parser.add_argument("results", type=Path, nargs="+", help="JSON files")
    parser.add_argument("--filter", default="", help="only the cells whose name contains this")
    args = parser.parse_args()
    if args.out.suffix not in (".svg", ".png", ".pdf"):
        parser.error(f"the picture comes first, and ends in .svg, .png or .pdf; {args.out} does not")
    try:
        results = {path: load(path) for path in args.results}
        caption = " ".join(dict.fromkeys(f"{result.device}. {result.note}" for result in results.values()))
        with matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False}):
            draw(collect(results, args.filter), caption).savefig(args.out)
    except (BenchError, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
