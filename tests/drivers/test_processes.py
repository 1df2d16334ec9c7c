"""Ranks as processes. programs/processes.hip has the scenarios."""

import re

import pytest


@pytest.fixture
def scenario(run, build_dir, backend):
    """Runs a scenario, and gives each rank's lines."""

    def run_scenario(name, ranks, env=None):
        if ranks > 3 and backend != "cpu":
            pytest.skip("processes that share a GPU take turns, which makes this many too slow")
        output = run(build_dir / "tests/programs/processes", name, ranks, env=env, check=True)
        assert output.stderr == ""
        return [re.findall(rf"^rank {rank}: (.*)$", output.stdout, re.MULTILINE) for rank in range(ranks)]

    return run_scenario


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_sums_are_exact_in_every_kind_of_memory(scenario, ranks):
    assert scenario("sums", ranks) == [[]] * ranks


def test_processes_may_each_see_another_device_as_number_0(scenario, backend):
    if backend != "cpu":
        pytest.skip("only the CPU runtime can be made to show each process a device of its own")
    assert scenario("sums", 2, env={"CCL_CPU_DEVICES": 1}) == [["sees bus 0 alone"], ["sees bus 1 alone"]]


@pytest.mark.parametrize("cumem", ["0", "1"])
def test_windows_in_one_allocation_share_one_import(scenario, cumem):
    assert scenario("one_import", 2, env={"NCCL_CUMEM_ENABLE": cumem}) == [[], []]


def test_new_memory_at_an_old_address_shows_the_new_data(scenario):
    if all(lines == ["0 addresses came again"] for lines in scenario("reused_address", 2)):
        pytest.skip("the runtime never gave the same address twice")


def test_wrong_memory_on_one_rank_is_named_on_all(scenario):
    for managed, private in scenario("wrong_memory", 3):
        assert re.match(r"error 4: .* on rank 1: .* is managed memory", managed)
        assert re.match(r"error 4: .* on rank 1: .* cannot be shared with another process", private)


def test_a_wrong_setting_on_one_rank_is_named_on_all(scenario):
    for malformed, unequal in scenario("wrong_settings", 3):
        assert re.match(r"error 4: .* on rank 1: NCCL_LSA_TEAM_SIZE=many is not valid", malformed)
        assert unequal.startswith("error 5: NCCL_LSA_TEAM_SIZE is 0 on rank 0 and 1 on rank 1")


def test_memory_outlives_its_owner(scenario):
    assert scenario("outlived_owner", 2) == [[], []]


@pytest.mark.parametrize(
    ("name", "dead", "survivors"),
    [("first_dies", 0, [1, 2]), ("second_dies", 1, [0, 2]), ("first_leaves_second_dies", 1, [2])],
)
def test_a_death_ends_the_survivors_kernels_and_is_named(scenario, name, dead, survivors):
    lines = scenario(name, 3)
    for rank in survivors:
        assert lines[rank][0].startswith(f"error 6: the communicator is stopped: rank {dead} is lost")


def test_a_rank_that_loopback_cannot_reach_is_told_the_remedy(scenario):
    first, second = scenario("other_namespace", 2)
    if second[0].startswith("no right"):
        pytest.skip(second[0])
    assert "set NCCL_SOCKET_IFNAME" in second[0]
    assert first[0].endswith("in vain for rank 1")
