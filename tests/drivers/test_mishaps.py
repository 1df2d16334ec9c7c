"""A rank is killed, aborts or freezes while two others wait for it. programs/mishaps.hip has the phases.

`pytest -s` shows how long the survivors took to notice.
"""

import signal
import time

import pytest
from job import start_job

PHASES = ["init", "split", "register", "devComm", "barrier", "put", "collective", "finalize"]


def line_after(word, text):
    return next(line.removeprefix(word) for line in text.splitlines() if line.startswith(word))


@pytest.fixture(params=[3, 1], ids=["direct", "proxy"])
def errors(request, build_dir, backend, tmp_path):
    """Gives the survivors' errors, once they have gone on in a new communicator."""
    if request.param == 1:
        request.getfixturevalue("ucx")

    def play(phase, fate, victim, meanwhile=lambda job: None, **settings):
        if backend != "cpu" and (victim != 2 or phase not in ("barrier", "put", "collective")):
            pytest.skip("processes that share a GPU are slow to start and take turns, and the host's code is the same")
        command = [build_dir / "tests/programs/mishaps", phase, fate, victim]
        survivors = [rank for rank in range(3) if rank != victim]
        with start_job(command, [[]] * 3, tmp_path, {"NCCL_LSA_TEAM_SIZE": request.param, **settings}) as job:
            meanwhile(job)
            outputs = job.finish(survivors)
        assert [text.splitlines()[-1] for text in outputs] == [f"rank {rank} of 3: went on" for rank in survivors]
        struck = float(line_after("time ", job.logs[victim].read_text()))
        print(f"\n{request.node.name}: {max(float(line_after('time ', text)) for text in outputs) - struck:.0f} ms")
        return [line_after("error ", text) for text in outputs]

    return play


# The timeout stays at its ten minutes, so nothing but the news of the victim can end a wait. Rank 0 hosts the hub.
@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize(("fate", "victim"), [("kill", 0), ("kill", 2), ("abort", 2)])
def test_a_death_or_an_abort_ends_every_wait_and_is_named(errors, phase, fate, victim):
    for error in errors(phase, fate, victim):
        if (phase, victim) == ("init", 0):
            # Until all have joined, the ranks know the hub's host only as the maker of the id. One finds nobody there.
            assert error.startswith(("2: ", "6: "))
            assert "the process that made" in error
        else:
            assert error.startswith("6: ")
            assert f"rank {victim} " in error + " "


@pytest.mark.parametrize("victim", [0, 2])
def test_a_rank_may_exit_with_no_clean_up_amid_puts_to_it(errors, victim):
    for error in errors("put", "exit", victim, lambda job: job.finish([victim])):
        assert f"rank {victim} is lost" in error


@pytest.mark.parametrize(
    ("phase", "victim"), [("register", 0), ("register", 2), ("barrier", 0), ("put", 2), ("collective", 2)]
)
def test_a_frozen_rank_is_named_when_the_time_is_up(errors, phase, victim):
    for error in errors(phase, "freeze", victim, CCL_TIMEOUT_MS=3000):
        assert error.startswith(("6: ", "8: "))
        silent = f"rank {victim} is lost: it was silent for 3000 ms (CCL_TIMEOUT_MS)"
        assert silent in error or f"rank {victim}" in error.partition("CCL_TIMEOUT_MS")[2]


@pytest.mark.parametrize("victim", [0, 2])
def test_a_frozen_rank_that_wakes_learns_that_it_was_the_one(errors, victim):
    def wake_it_afterwards(job):
        job.finish(rank for rank in range(3) if rank != victim)
        job.signal(victim, signal.SIGCONT)
        assert f"rank {victim} is lost: it was silent" in line_after("woke: ", job.finish([victim])[0])

    errors("barrier", "faint", victim, wake_it_afterwards, CCL_TIMEOUT_MS=2000)


def test_a_job_that_is_suspended_as_a_whole_goes_on(errors):
    def suspend(job):
        while "time " not in job.logs[2].read_text() and job.is_whole():
            time.sleep(0.02)
        for number, pause in (signal.SIGSTOP, 4), (signal.SIGCONT, 0):
            for rank in range(3):
                job.signal(rank, number)
            time.sleep(pause)

    for error in errors("barrier", "nap", 2, suspend, CCL_TIMEOUT_MS=3000):
        assert error == "6: the communicator is stopped: rank 2 called ncclCommAbort"


# Rank 2 inherits the hub.
@pytest.mark.parametrize(("victim", "fate"), [(1, "freeze"), (2, "freeze"), (2, "kill")])
def test_a_rank_that_fails_as_the_hub_moves_is_named(run, build_dir, victim, fate):
    done = run(build_dir / "tests/programs/succession", victim, fate, env={"CCL_TIMEOUT_MS": 3000}, check=True)
    assert f"rank {victim} is lost" in done.stdout
