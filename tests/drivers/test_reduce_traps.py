"""Calls of the reduce and copy family that must trap with a message: programs/reduce_traps.hip numbers them."""

import pytest

FIRST_MULTIMEM = 100


@pytest.fixture
def call(build_dir, run):
    return lambda case: run(build_dir / "tests/programs/reduce_traps", case)


def test_a_range_that_fills_its_window_passes_the_checks(call):
    done = call(0)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (1, "4096 bytes at offset 4 run past LSA rank 0's window of 4096 bytes"),
        (2, "4096 bytes at offset 4 run past LSA rank 0's window of 4096 bytes"),
        (3, "an LSA peer is 1, but must be at least 0 and below 1"),
        (4, "the number of elements is -4"),
        (5, "the index of the last source is -1"),
    ],
    ids=["source", "destination", "peer", "backward range", "no source"],
)
def test_checked_calls_name_what_is_out_of_range(case, message, call):
    done = call(case)
    assert done.returncode != 0
    assert message in done.stdout


@pytest.mark.parametrize("overload", range(17))
def test_multimem_forms_trap_where_the_target_lacks_them(overload, backend, call):
    if backend == "cuda" and overload > 0:
        pytest.skip("sm_90 has these instructions, and running them needs a multicast object")
    done = call(FIRST_MULTIMEM + overload)
    assert done.returncode != 0
    assert "multimem" in done.stdout
