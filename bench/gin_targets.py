#!/usr/bin/env python3
"""Hold the GIN benchmark against its targets, or show how barriers grow with ranks.

  gin_targets.py speed build/cuda/bench/gin    run it beside ucx_perftest, and say which targets hold
  gin_targets.py growth build/cpu/bench/gin    barrier time, sockets and memory for 2 to 64 ranks

All traffic stays on loopback. A missed target is a result, not an error: the status is 0 if all was measured.
"""

import argparse
import csv
import functools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from programs import run_into
from results import BenchError

TRANSPORTS = ["tcp", "sysv,cma"]
BARRIERS = ("fence None", "fence Put|Get", "world")
# UCX's smallest message stands in for a bare signal.
LATENCY_BYTES = {"0 B": 8, "8 B": 8, "4 KiB": 4 << 10, "64 KiB": 64 << 10}
PATIENCE_SECONDS = 120

Cell = dict[str, float]


@dataclass(frozen=True)
class Target:
    name: str
    measured: float
    limit: float
    unit: str
    basis: str
    at_least: bool = False

    @property
    def holds(self) -> bool:
        return self.measured >= self.limit if self.at_least else self.measured <= self.limit


def use_transport(transport: str) -> None:
    """For every program that starts from now on, whatever the caller had set."""
    os.environ.update(UCX_TLS=transport, UCX_NET_DEVICES="lo")


def run_benchmark(args: argparse.Namespace, cells: str, transport: str) -> dict[str, Cell]:
    """Each cell's figures, with its two medians as `us` and `beside_us`."""
    path = args.out / f"{''.join(c if c.isalnum() else '-' for c in f'gin.{cells}.{transport}')}.json"
    flags = [f"--filter={cells}", f"--samples={args.samples}", *["--quick"] * args.quick]
    use_transport(transport)
    result = run_into(path, args.benchmark, flags, {}, PATIENCE_SECONDS * 5)
    return {name: cell.figures for name, cell in result.cells.items()}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def run_perftest(program: str, transport: str, test: str, size: int, iterations: int) -> dict[str, float]:
    """One run of two processes. Gives the client's columns."""
    use_transport(transport)
    port = str(free_port())
    client = [program, "127.0.0.1", "-p", port, "-f", "-v", "-t", test, "-s", str(size)]
    client += ["-n", str(iterations), "-w", str(max(1, iterations // 10))]
    try:
        with subprocess.Popen([program, "-p", port], stdout=subprocess.DEVNULL) as server:
            try:
                output = run_client(client, server)
            finally:
                server.kill()
    except OSError as error:
        raise BenchError(f"cannot run {program}: {error.strerror}") from error
    lines = [line.strip() for line in output.splitlines() if line.count(",") > 3 and not line.startswith("[")]
    try:
        return {key: float(value) for key, value in list(csv.DictReader(lines))[-1].items()}
    except (IndexError, TypeError, ValueError) as error:
        raise BenchError(f"cannot read the output of {' '.join(client)}:\n{output}") from error


def run_client(command: list[str], server: "subprocess.Popen[bytes]") -> str:
    """The server does not say when it listens, so a client that is refused tries again."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        time.sleep(0.05)
        if server.poll() is not None:
            raise BenchError(f"the server for {' '.join(command)} ended with status {server.returncode}")
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
        except subprocess.TimeoutExpired as error:
            raise BenchError(f"{' '.join(command)} did not end in {PATIENCE_SECONDS} s") from error
        if done.returncode == 0:
            return done.stdout
        if "refused" not in done.stdout + done.stderr or time.monotonic() > deadline:
            raise BenchError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")


def direct_targets(args: argparse.Namespace) -> list[Target]:
    return [
        Target(name, cell["us"] / cell["beside_us"], 1.25, "x LSA", f"{cell['us']:.3f} us / {cell['beside_us']:.3f} us")
        for name, cell in run_benchmark(args, "direct", args.transport[0]).items()
        if name.startswith("barrier")
    ]


def proxy_targets(args: argparse.Namespace, transport: str) -> list[Target]:
    cells = run_benchmark(args, "proxy", transport)
    perftest = functools.partial(run_perftest, args.perftest, transport)
    ucx = {
        size: perftest("ucp_am_lat", size, 10 if args.quick else 2000)["50.0_percentile_lat"]
        for size in set(LATENCY_BYTES.values())
    }
    targets = []
    for label, size in LATENCY_BYTES.items():
        cell = cells[f"latency, proxy, {label}"]
        limit = 1.5 * ucx[size] + 2 * cell["beside_us"]
        basis = f"1.5 x UCX's {ucx[size]:.2f} + 2 x a host trip of {cell['beside_us']:.2f}"
        targets.append(Target(f"latency, {transport}, {label}", cell["us"], limit, "us", basis))

    name = max((name for name in cells if name.startswith("bandwidth")), key=lambda name: cells[name]["bytes"])
    size = int(cells[name]["bytes"])
    ours = size / cells[name]["us"] / 1e3
    theirs = size / perftest("ucp_am_bw", size, 10 if args.quick else 100)["overall_lat"] / 1e3
    basis = f"0.7 x UCX's {theirs:.2f}"
    targets.append(Target(name.replace("proxy", transport), ours, 0.7 * theirs, "GB/s", basis, at_least=True))
    targets.append(Target(f"idle, {transport}", cells["idle, proxy"]["% of a core"], 1, "% of a core", ""))
    return targets


def speed(args: argparse.Namespace) -> None:
    if not shutil.which(args.perftest):
        raise BenchError(f"cannot find {args.perftest}: install ucx-utils, or name the program with --perftest")
    targets = direct_targets(args)
    for transport in args.transport:
        targets += proxy_targets(args, transport)
    width = max(len(target.name) for target in targets)
    print(f"\n{'':{width}} {'measured':>9}    {'target':>8}")
    for each in targets:
        figures = f"{each.measured:9.3f} {'>=' if each.at_least else '<='} {each.limit:8.3f} {each.unit:11}"
        print(f"{each.name:{width}} {figures} {'holds ' if each.holds else 'MISSED'}  {each.basis}".rstrip())
    print(f"\n{sum(target.holds for target in targets)} of {len(targets)} targets hold")
    if args.quick:
        print("With --quick the runs are too short to judge.")


def growth(args: argparse.Namespace) -> None:
    columns = ["Path", "Ranks", "LSA barrier", *BARRIERS, "Sockets a rank", "MiB a rank"]
    rows = [[column.replace("|", "\\|") for column in columns], ["---"] * len(columns)]
    for path, transport in [("direct", args.transport[0]), *(("proxy", each) for each in args.transport)]:
        for ranks in (2**power for power in range(1, args.most_ranks.bit_length())):
            # A process for each cell, so that none sees what another left behind.
            names = [f"growth, {path}, {ranks} ranks, {barrier}" for barrier in BARRIERS]
            cells = [run_benchmark(args, name, transport)[name] for name in names]
            times = [f"{us:,.0f}" for us in (cells[0]["beside_us"], *(cell["us"] for cell in cells))]
            most = [f"{max(cell[key] for cell in cells):.1f}" for key in ("sockets a rank", "MiB a rank")]
            rows.append([path if path == "direct" else f"proxy, {transport}", str(ranks), *times, *most])
    print("Microseconds a round. Sockets and memory are the most that any of the three barriers used.\n")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=("speed", "growth"))
    parser.add_argument("benchmark", type=Path, help="the program bench/gin of a build tree")
    parser.add_argument("--perftest", default="ucx_perftest", help="the path of ucx_perftest (default: on PATH)")
    parser.add_argument("--transport", action="append", help="a value of UCX_TLS; repeat it (default: tcp; sysv,cma)")
    parser.add_argument("--samples", type=int, default=5, help="timed runs of each cell (default: 5)")
    parser.add_argument("--most-ranks", type=int, choices=(2, 4, 8, 16, 32, 64), default=64, help="for growth")
    parser.add_argument("--out", type=Path, help="an existing folder to keep the JSON files in")
    parser.add_argument("--quick", action="store_true", help="a few short runs")
    args = parser.parse_args()
    args.transport = args.transport or TRANSPORTS
    try:
        with tempfile.TemporaryDirectory() as scratch:
            args.out = args.out or Path(scratch)
            {"speed": speed, "growth": growth}[args.command](args)
    except BenchError as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
