"""GIN between processes, and between hosts that are network namespaces. programs/gin_ranks.hip has the scenarios.

A layout lists how many ranks each host has. UCX is left to choose its transport, and the links' counters show it.
"""

import contextlib
import re
import signal
import time

import pytest
from job import start_job
from network import INTERFACE, SUBNET, make_network

pytestmark = pytest.mark.usefixtures("ucx")

ALL_TO_ALL = ["examples/all_to_all"]
ALL_TO_ALL_BYTES_PER_PAIR = 3 * 30001 * 8
GIN_RANKS = "tests/programs/gin_ranks"


@pytest.fixture
def stack():
    with contextlib.ExitStack() as exits:
        yield exits


@pytest.fixture
def start(stack, build_dir, backend, tmp_path):
    """Starts a program of the build tree, with a rank in each place."""

    def start_program(command, places, **settings):
        if len(places) > 4 and backend != "cpu":
            pytest.skip("processes that share a GPU take turns, which makes this many too slow")
        return stack.enter_context(start_job([build_dir / command[0], *command[1:]], places, tmp_path, settings))

    return start_program


@pytest.fixture
def start_on_hosts(stack, start):
    """Makes a network for the layout, and starts a program on it. Gives both."""

    def start_program(command, layout, delay_ms=0, **settings):
        network = stack.enter_context(make_network(len(layout), delay_ms))
        places = [host.enter for host, ranks in zip(network.hosts, layout, strict=True) for _ in range(ranks)]
        return network, start(command, places, NCCL_SOCKET_IFNAME=INTERFACE, **settings)

    return start_program


def verdicts(text, ranks):
    return [f"rank {rank} of {ranks}: {text}\n" for rank in range(ranks)]


def expect_exact_all_to_all(job, ranks, team_size):
    expected = verdicts("every word is exact", ranks)
    expected[0] = f"rank 0 reaches {team_size} of {ranks} ranks directly\n{expected[0]}"
    assert job.finish() == expected


def await_traffic(network, job):
    """Returns once every host has received far more than set-up sends."""
    deadline = time.monotonic() + 60
    while min(host.bytes_received() for host in network.hosts) < 2 << 20:
        if not job.is_whole() or time.monotonic() > deadline:
            job.fail("no traffic flowed")
        time.sleep(0.05)


def blamed_ranks(outputs):
    assert all(output.startswith("error 6: the communicator is stopped: ") for output in outputs), outputs
    return [int(re.search(r"rank (\d+)", output).group(1)) for output in outputs]


@pytest.mark.parametrize(("ranks", "team_size"), [(2, 2), (3, 1), (4, 2)])
def test_all_to_all_by_hand_on_one_host(start, tmp_path, ranks, team_size):
    expect_exact_all_to_all(start(ALL_TO_ALL, [[]] * ranks, NCCL_LSA_TEAM_SIZE=team_size), ranks, team_size)
    assert not list(tmp_path.glob("id*"))


@pytest.mark.parametrize(
    ("layout", "team_size", "delay_ms"),
    [
        ((1, 1), 1, 0),
        ((2, 2), 2, 0),
        ((1, 1, 1), 1, 0),
        ((2, 1), 1, 0),
        ((4, 2), 2, 0),
        ((1, 1), 1, 20),
        ((2, 2, 2), 2, 5),
    ],
    ids=str,
)
def test_all_to_all_is_exact_and_crosses_the_links(start_on_hosts, layout, team_size, delay_ms):
    network, job = start_on_hosts(ALL_TO_ALL, layout, delay_ms)
    expect_exact_all_to_all(job, sum(layout), team_size)
    for host, ranks in zip(network.hosts, layout, strict=True):
        assert host.bytes_received() >= ranks * (sum(layout) - ranks) * ALL_TO_ALL_BYTES_PER_PAIR


@pytest.mark.parametrize(("layout", "delay_ms"), [((2, 2), 0), ((1, 1, 1), 5)], ids=str)
def test_ring(start_on_hosts, layout, delay_ms):
    _, job = start_on_hosts(["examples/ring"], layout, delay_ms)
    assert job.finish() == verdicts("every part went round", sum(layout))


def test_mixture_of_experts(start_on_hosts):
    _, job = start_on_hosts(["examples/moe"], (2, 2), 5)
    assert job.finish() == verdicts("every token came back from its experts", 4)


@pytest.mark.parametrize(
    ("name", "last_line"),
    [
        ("all_to_all_mpi", "4 ranks: every word is exact"),
        ("gin_timeout_mpi", "4 ranks: the barrier passed, timed out, and passed again"),
    ],
    ids=["all_to_all", "gin_timeout"],
)
def test_mpirun_on_two_hosts(stack, mpirun, tmp_path, name, last_line):
    network = stack.enter_context(make_network(2))
    options = ["-H", ",".join(f"{host.address}:2" for host in network.hosts), "-x", f"NCCL_SOCKET_IFNAME={INTERFACE}"]
    remote = network.write_remote_shell(tmp_path / "remote")
    shell = {"OMPI_MCA_plm_rsh_agent": remote, "OMPI_MCA_plm_rsh_no_tree_spawn": 1}
    output = mpirun(name, *options, inside=network.switch.enter, interface=SUBNET, env=shell)
    assert output.splitlines()[-1] == last_line
    if name == "all_to_all_mpi":
        assert network.hosts[1].bytes_received() >= 4 * ALL_TO_ALL_BYTES_PER_PAIR


@pytest.mark.parametrize(
    ("scenario", "layout", "delay_ms"),
    [
        ("strong_signal", (1, 1), 0),
        ("strong_signal", (1, 1), 5),
        ("huge_window", (1, 1), 0),
        ("windows_in_one_allocation", (1, 1), 0),
        ("windows_in_one_allocation", (2, 2), 0),
        ("absent_rank", (1, 1), 5),
        ("absent_rank", (1, 1, 1), 0),
        ("absent_rank", (4, 4), 0),
        ("late_rank", (1, 1), 0),
        ("late_rank", (2, 2), 0),
        ("watched_set_up", (1, 1), 0),
    ],
    ids=str,
)
def test_scenario_between_hosts(start_on_hosts, scenario, layout, delay_ms):
    _, job = start_on_hosts([GIN_RANKS, scenario], layout, delay_ms)
    assert job.finish() == verdicts("right", sum(layout))


@pytest.mark.parametrize("team_size", [1, 2], ids=["proxy", "direct"])
@pytest.mark.parametrize("scenario", ["strong_signal", "huge_window", "absent_rank"])
def test_scenario_between_processes(start, scenario, team_size):
    assert start([GIN_RANKS, scenario], [[], []], NCCL_LSA_TEAM_SIZE=team_size).finish() == verdicts("right", 2)


@pytest.mark.parametrize("transports", ["sysv,cma", "tcp"])
@pytest.mark.parametrize(("scenario", "ranks"), [("flooded_leaver", 3), ("departed_ranks", 4)])
def test_puts_to_a_rank_that_leaves_disturb_nobody(start, scenario, ranks, transports):
    job = start([GIN_RANKS, scenario], [[]] * ranks, NCCL_LSA_TEAM_SIZE=1, UCX_TLS=transports)
    assert job.finish() == verdicts("right", ranks)


def test_puts_over_tcp_to_ranks_that_have_left_disturb_nobody(start, tmp_path):
    go = tmp_path / "go"
    job = start([GIN_RANKS, "departed_ranks"], [[]] * 4, NCCL_LSA_TEAM_SIZE=1, UCX_TLS="tcp", GO_FILE=go)
    job.finish([0, 2])
    go.touch()
    assert job.finish() == verdicts("right", 4)


def test_a_rank_that_cannot_be_reached_fails_the_set_up(start):
    job = start(["examples/ring"], [[], []], NCCL_LSA_TEAM_SIZE=1, UCX_TLS="self")
    assert [process.wait(timeout=60) for process in job.processes] == [1, 1]
    cause = "the communicator is stopped: rank 1 is lost: rank 0's GIN connection to it has failed"
    assert job.logs[0].read_text().startswith(cause)
    # Rank 0 exits on its error, and that may overtake the cause.
    assert job.logs[1].read_text().startswith((cause, "rank 0 is lost: its process ended"))


def test_a_full_queue_loses_nothing_while_a_rank_is_paused(start):
    job = start([GIN_RANKS, "full_queue"], [[], []], NCCL_LSA_TEAM_SIZE=1, UCX_TLS="tcp")
    while job.is_whole():  # The program has an alarm.
        job.signal(1, signal.SIGSTOP)
        time.sleep(0.05)
        job.signal(1, signal.SIGCONT)
        time.sleep(0.15)
    assert job.finish() == verdicts("right", 2)


@pytest.mark.parametrize(("layout", "dead"), [((1, 1, 1), 0), ((1, 1, 1), 2), ((2, 2), 3)], ids=str)
def test_a_death_amid_traffic_ends_the_kernels_and_is_named(start_on_hosts, layout, dead):
    network, job = start_on_hosts([GIN_RANKS, "endless_traffic"], layout)
    await_traffic(network, job)
    job.signal(dead, signal.SIGKILL)
    survivors = [rank for rank in range(sum(layout)) if rank != dead]
    assert blamed_ranks(job.finish(survivors)) == [dead] * len(survivors)


@pytest.mark.parametrize("cut", [0, 2])
def test_a_cut_link_ends_the_kernels_and_each_side_names_the_other(start_on_hosts, cut):
    network, job = start_on_hosts([GIN_RANKS, "endless_traffic"], (1, 1, 1), CCL_TIMEOUT_MS=5000)
    await_traffic(network, job)
    network.cut(network.hosts[cut])
    blamed = blamed_ranks(job.finish())
    assert blamed.pop(cut) != cut
    assert blamed == [cut, cut]
