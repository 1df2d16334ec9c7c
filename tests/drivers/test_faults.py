"""Each call of the library fails in turn, on one of two ranks. programs/faults.c judges hangs, leaks and data."""

import re
from collections import namedtuple

import pytest

Cycle = namedtuple("Cycle", "number struck step error peer_error")


@pytest.fixture
def faults(run, build_dir):
    def run_faults(*words, env):
        output = run(build_dir / "tests/programs/faults", *words, env=env, timeout=600, check=True).stdout
        if output.startswith("skipped: "):
            pytest.skip(output.removeprefix("skipped: "))
        return output.splitlines()

    return run_faults


@pytest.fixture
def cycles(request, faults):
    def run_cycles(mode, victim, team_size):
        if team_size == 1:
            request.getfixturevalue("ucx")
        # A rank that fails before it has joined cannot tell its peer, who waits this long.
        settings = {
            "NCCL_LSA_TEAM_SIZE": team_size,
            "CCL_TIMEOUT_MS": 60000 if mode in ("runtime", "disturbed") else 2000,
        }
        return [Cycle(*line.split(" | ")) for line in faults(mode, victim, env=settings)]

    return run_cycles


# Rank 0 makes the id and hosts the hub.
@pytest.mark.parametrize(
    ("mode", "victim", "team_size", "sample"),
    [
        ("allocations", 0, 2, "reallocarray"),
        ("allocations", 1, 1, "malloc"),
        ("runtime", 1, 2, "hipMemImportFromShareableHandle"),
        ("runtime", 0, 1, "hipLaunchKernel"),
        ("system", 0, 2, "accept4"),
        ("system", 1, 2, "connect"),
    ],
)
def test_whichever_call_fails_no_rank_hangs_or_leaks(cycles, mode, victim, team_size, sample):
    failed = [cycle for cycle in cycles(mode, victim, team_size) if cycle.step]
    assert sample in {cycle.struck for cycle in failed}
    assert {"init", "register"} <= {cycle.step for cycle in failed}
    assert [cycle for cycle in failed if cycle.step != "init" and "in vain" in cycle.peer_error] == []
    if mode == "allocations":
        # A hub that has no memory for a connection refuses it.
        causes = re.compile("out of (host )?memory|cannot join", re.IGNORECASE)
        assert [cycle for cycle in failed if not causes.search(cycle.error + cycle.peer_error)] == []


@pytest.mark.parametrize(("victim", "team_size"), [(0, 2), (1, 1)])
def test_slow_partial_and_interrupted_system_calls_are_no_failure(cycles, victim, team_size):
    assert {cycle.step for cycle in cycles("disturbed", victim, team_size)} == {""}


def test_init_all_gives_a_communicator_or_an_error(faults):
    lines = faults("alone", env={"CCL_TIMEOUT_MS": 2000})
    assert (lines[0], lines[-1]) == ("refused", "made")
