"""Reads and checks the JSON that the benchmarks store."""

import json
from dataclasses import dataclass
from pathlib import Path

VERSION = 1


class BenchError(Exception):
    """Something that the user can put right."""


@dataclass(frozen=True)
class Timing:
    low: float
    median: float
    high: float
    bytes: int
    is_wrong: bool
    # Every number of the cell by its name; of a time, the median.
    figures: dict[str, float]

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
        raise BenchError(f"{where} is not a JSON object")
    if key not in record:
        raise BenchError(f"{where} has no '{key}'")
    return record[key]


def text(record: object, key: str, where: str) -> str:
    value = member(record, key, where)
    if not isinstance(value, str):
        raise BenchError(f"{where}: '{key}' must be text, not {json.dumps(value)}")
    return value


def microseconds(record: object, key: str, where: str) -> float:
    value = member(record, key, where)
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 < value < 1e300:
        raise BenchError(f"{where}: '{key}' must be a positive number, not {json.dumps(value)}")
    return value


def figures_of(row: dict[str, object]) -> dict[str, float]:
    medians = {key: value.get("median") if isinstance(value, dict) else value for key, value in row.items()}
    return {key: value for key, value in medians.items() if isinstance(value, (int, float))}


def load(path: Path) -> Result:
    where = str(path)
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise BenchError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise BenchError(f"{path} is not JSON: {error}") from error

    version = member(record, "version", where)
    if isinstance(version, bool) or version != VERSION:
        raise BenchError(f"{path} has version {json.dumps(version)}, but this script reads version {VERSION}")
    rows = member(record, "cells", where)
    if not isinstance(rows, list) or not rows:
        raise BenchError(f"{path}: 'cells' must be a list with at least one cell")

    cells: dict[str, Timing] = {}
    for number, row in enumerate(rows, 1):
        name = text(row, "name", f"{path}: cell {number}")
        cell = f"{path}: cell '{name}'"
        if name in cells:
            raise BenchError(f"{cell} appears twice")
        low, median, high = (
            microseconds(member(row, "us", cell), key, f"{cell}, us") for key in ("min", "median", "max")
        )
        if not low <= median <= high:
            raise BenchError(f"{cell} has a median of {median}, outside its min and max, {low} and {high}")
        if type(moved := row.get("bytes", 0)) is not int or moved < 0:
            raise BenchError(f"{cell}: 'bytes' must be a whole number, not {json.dumps(moved)}")
        cells[name] = Timing(low, median, high, moved, bool(row.get("wrong")), figures_of(row))
    benchmark, library, device, note = (text(record, key, where) for key in ("benchmark", "library", "device", "note"))
    return Result(benchmark, library, device, note, cells)
