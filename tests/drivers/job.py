"""Ranks that are started one by one, as examples/launch.hpp describes."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass(frozen=True)
class Job:
    processes: list[subprocess.Popen[bytes]]
    logs: list[Path]

    def signal(self, rank: int, number: int) -> None:
        os.killpg(self.processes[rank].pid, number)

    def is_whole(self) -> bool:
        return all(process.poll() is None for process in self.processes)

    def fail(self, verdict: str) -> None:
        ranks = enumerate(zip(self.processes, self.logs, strict=True))
        details = [f"rank {rank}, status {process.poll()}:\n{log.read_text()}" for rank, (process, log) in ranks]
        pytest.fail("\n".join([verdict, *details]), pytrace=False)

    def finish(self, ranks: Iterable[int] | None = None, timeout: float = 120) -> list[str]:
        """Waits for these ranks, or all, to end well, and gives what each printed on either stream."""
        ranks = list(range(len(self.processes)) if ranks is None else ranks)
        deadline = time.monotonic() + timeout
        while (statuses := {self.processes[rank].poll() for rank in ranks}) != {0}:
            if statuses - {0, None} or time.monotonic() > deadline:
                self.fail(f"a rank failed, or did not end in {timeout} s")
            time.sleep(0.02)
        return [self.logs[rank].read_text() for rank in ranks]


def end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def start_job(
    command: Sequence[object], places: Sequence[Sequence[str]], folder: Path, settings: Mapping[str, object]
) -> Iterator[Job]:
    """Starts a rank for each place, which is the words to put before its command. No rank outlives the context."""
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    job = Job([], [folder / f"rank{rank}.log" for rank in range(len(places))])
    with contextlib.ExitStack() as stack:
        for rank, place in enumerate(places):
            words = [str(word) for word in (*place, *command, rank, len(places), folder / "id")]
            with job.logs[rank].open("w") as log:
                process = subprocess.Popen(words, env=environment, stdout=log, stderr=log, start_new_session=True)
            job.processes.append(stack.enter_context(process))
            stack.callback(end, process)
        yield job
