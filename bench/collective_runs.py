"""Starts bench/collectives for the scripts beside this file, and reads what it measured."""

import argparse
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from programs import environment
from results import BenchError, load

KIB, MIB = 1 << 10, 1 << 20
LAST_LINE = "# Avg bus bandwidth"


class Series(NamedTuple):
    ranks: int
    collective: str
    type: str
    buffers: str

    def __str__(self) -> str:
        return f"{self.ranks} {self.collective:14} {self.type:8} {self.buffers:7}"


@dataclass(frozen=True)
class Cell:
    bytes: int
    us: float
    spread: float
    host_us: float
    wrong: int


Results = dict[Series, list[Cell]]


def label(size: int) -> str:
    unit, name = next((unit, name) for unit, name in ((MIB, "M"), (KIB, "K"), (1, "")) if size >= unit)
    return f"{size / unit:.4g}{name}"


def rank_counts(text: str) -> list[int]:
    if not all(word.isdecimal() and 2 <= int(word) <= 64 for word in text.split(",")):
        raise argparse.ArgumentTypeError(f"takes numbers from 2 to 64 with commas between, not '{text}'")
    return list(dict.fromkeys(map(int, text.split(","))))


def measure(program: Path, flags: list[str], settings: dict[str, str], path: Path, seconds: float) -> str | None:
    """Runs out of place, into `path` and a log beside it. Gives None if all rows were measured, or else why not."""
    command = [str(program.absolute()), *flags, "--out-of-place", f"--json={path}"]
    path.unlink(missing_ok=True)
    expired = threading.Event()
    complaint = ""
    with (
        path.with_suffix(".log").open("w", buffering=1) as log,
        subprocess.Popen(
            command,
            env=environment(settings),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process,
    ):

        def expire() -> None:
            expired.set()
            process.kill()

        timer = threading.Timer(seconds, expire)
        timer.start()
        try:
            for line in process.stdout or ():
                log.write(line)
                if line.startswith(LAST_LINE):
                    return None  # Tear-down can take as long as the rows did.
                complaint = line.strip() or complaint
            status = process.wait()
        finally:
            timer.cancel()
            process.kill()
    return f"stopped after {seconds:.0f} s" if expired.is_set() else f"status {status}: {complaint}"


def read(path: Path) -> Results:
    """In the order of the run. Empty if that ended before its first row."""
    if not path.exists() or path.stat().st_size == 0:
        return {}
    results: Results = {}
    try:
        for name, time in load(path).cells.items():
            ranks, collective, element, _, buffers, _ = name.split(", ")
            cell = Cell(time.bytes, time.median, time.spread, time.figures["beside_us"], int(time.figures["wrong"]))
            results.setdefault(Series(int(ranks.split()[0]), collective, element, buffers), []).append(cell)
    except (KeyError, ValueError) as error:
        raise BenchError(f"{path} is not of a checked run of bench/collectives with --out-of-place") from error
    return results
