"""The host's data calls between processes, and between hosts. programs/collective_ranks.hip has the scenarios."""

import pytest
from job import start_job
from network import INTERFACE, make_network

AGREED_SETTINGS = [
    "CCL_ONE_SHOT_BYTES=1",
    "CCL_TWO_SHOT_BYTES=1",
    "CCL_REDUCE_SCATTER_BYTES=1",
    "CCL_ALL_GATHER_BYTES=1",
    "CCL_ALL_TO_ALL_BYTES=1",
    "CCL_BROADCAST_BYTES=1",
    "CCL_DDA_SCRATCH_BYTES=1",
    "RCCL_DDA_ENABLE=0",
    "RCCL_DDA_NRANKS_RELAX=1",
]


@pytest.fixture
def program(build_dir):
    return build_dir / "tests/programs/collective_ranks"


@pytest.fixture
def play(program, tmp_path):
    """Runs a scenario with a rank in each place, and gives what the ranks printed."""

    def play_scenario(scenario, places, **settings):
        with start_job([program, scenario], places, tmp_path, settings) as job:
            return job.finish()

    return play_scenario


@pytest.fixture
def cpu_only(backend):
    if backend != "cpu":
        pytest.skip("processes that share a GPU are slow to start and take turns, and the host's code is the same")


def verdicts(ranks):
    return [f"rank {rank} of {ranks}: right\n" for rank in range(ranks)]


def test_every_call_between_processes(play, backend):
    ranks = 3 if backend == "cpu" else 2
    assert play("every_call", [[]] * ranks) == verdicts(ranks)


@pytest.mark.usefixtures("ucx", "cpu_only")
@pytest.mark.parametrize(("layout", "delay_ms"), [((2, 2), 0), ((1, 1), 2)], ids=str)
def test_every_call_between_hosts(play, layout, delay_ms):
    with make_network(len(layout), delay_ms) as network:
        places = [host.enter for host, ranks in zip(network.hosts, layout, strict=True) for _ in range(ranks)]
        assert play("every_call", places, NCCL_SOCKET_IFNAME=INTERFACE) == verdicts(sum(layout))
        assert all(host.bytes_received() > 8 << 20 for host in network.hosts)


def test_the_first_call_of_a_process_may_come_late_with_lazy_loading(run, program):
    lazy = {"CUDA_MODULE_LOADING": "LAZY", "HIP_ENABLE_DEFERRED_LOADING": 1}
    assert run(program, "late_first_call", 2, env=lazy, timeout=60, check=True).stdout == "2 ranks: right\n"


@pytest.mark.usefixtures("cpu_only")
@pytest.mark.parametrize("team_size", [3, 1], ids=["direct", "proxy"])
class TestStops:
    @pytest.fixture(autouse=True)
    def proxy(self, request, team_size):
        if team_size == 1:
            request.getfixturevalue("ucx")

    def test_different_counts_are_named_in_every_process(self, play, team_size):
        for output in play("different_counts", [[]] * 3, NCCL_LSA_TEAM_SIZE=team_size):
            assert output.startswith("error 5: the communicator is stopped: ")
            assert all(words in output for words in ("differ in their count", "rank 1", "count 8", "count 9"))

    def test_a_death_drains_the_queued_calls_and_is_named(self, play, team_size):
        for output in play("death", [[]] * 3, NCCL_LSA_TEAM_SIZE=team_size)[:2]:
            assert output.startswith("error 6: the communicator is stopped: ")
            assert "rank 2" in output.splitlines()[0]


@pytest.mark.usefixtures("cpu_only")
@pytest.mark.parametrize("setting", AGREED_SETTINGS)
def test_a_setting_that_differs_fails_the_init_on_all_ranks(play, setting):
    for output in play("refused_init", [[], ["env", setting]]):
        assert setting.split("=")[0] in output
