"""A rank is killed, aborts or freezes while two others wait for it. programs/mishaps.hip has the phases."""

import pytest
from job import start_job

PHASES = ["init", "split", "register", "devComm", "barrier", "put", "collective", "finalize"]


@pytest.fixture(params=[3, 1], ids=["direct", "proxy"])
def errors(request, build_dir, backend, tmp_path):
    """Gives the survivors' errors, once they have gone on in a new communicator."""
    if backend != "cpu":
        pytest.skip("processes that share a GPU are slow to start and take turns, and the host's code is the same")
    if request.param == 1:
        request.getfixturevalue("ucx")

    def play(phase, fate, victim, **settings):
        command = [build_dir / "tests/programs/mishaps", phase, fate, victim]
        survivors = [rank for rank in range(3) if rank != victim]
        with start_job(command, [[]] * 3, tmp_path, {"NCCL_LSA_TEAM_SIZE": request.param, **settings}) as job:
            outputs = [output.splitlines() for output in job.finish(survivors)]
        assert [lines[-1] for lines in outputs] == [f"rank {rank} of 3: went on" for rank in survivors]
        return [next(line for line in lines if line.startswith("error ")) for lines in outputs]

    return play


# The timeout stays at its ten minutes, so nothing but the news of the victim can end a wait. Rank 0 hosts the hub.
@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize(("fate", "victim"), [("kill", 0), ("kill", 2), ("abort", 1)])
def test_a_death_or_an_abort_ends_every_wait_and_is_named(errors, phase, fate, victim):
    for error in errors(phase, fate, victim):
        assert error.startswith("error 6: ")
        # Until all have joined, the ranks know the hub's host only as the maker of the id.
        assert ("the process that made" if (phase, victim) == ("init", 0) else f"rank {victim} ") in error + " "


@pytest.mark.parametrize(("phase", "victim"), [("register", 0), ("register", 2), ("collective", 0)])
def test_a_frozen_rank_is_named_when_the_time_is_up(errors, phase, victim):
    for error in errors(phase, "freeze", victim, CCL_TIMEOUT_MS=3000):
        assert error.startswith(("error 6: ", "error 8: "))
        assert f"rank {victim}" in error.partition("CCL_TIMEOUT_MS")[2]
