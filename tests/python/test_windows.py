"""Symmetric arrays, the memory beneath them, and the handles for a user's kernels."""

import ctypes
import gc
import shutil
import time

import numpy as np
import pytest

import devccl


def is_mapped(address):
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if line.split()[1].startswith("rw")]
    return any(int(first, 16) <= address < int(end, 16) for first, end in ranges)


def test_peers_see_each_other_s_arrays_with_no_copy(ranks):
    def body(comm):
        window = comm.symmetric((2, 5), np.int32)
        assert (window.local.shape, window.local.dtype, window.peer(comm.rank) is window.local) == ((2, 5), "i4", True)
        time.sleep(0.1 * comm.rank)
        window.peer((comm.rank + 1) % 3)[:] = comm.rank + 1
        comm.barrier()
        assert (window.local == (comm.rank - 1) % 3 + 1).all()
        comm.all_reduce(window.local)
        assert (window.local == 6).all()

        row = comm.register(window.local[1])
        assert row.peer(0).ctypes.data == window.peer(0)[1].ctypes.data
        with pytest.raises(ValueError, match="`rank` is 3, but must be from 0 to 2"):
            window.peer(3)
        window.close()
        window.close()
        with pytest.raises(devccl.ClosedError, match="Window"):
            window.peer((comm.rank + 1) % 3)

    ranks(3, body)


def test_a_barrier_waits_for_other_teams(ranks, monkeypatch, run):
    if "UCX " not in run("ccl-info").stdout.replace("needs UCX", ""):
        pytest.skip("this build has no UCX (libucx-dev)")
    arrived = []

    def body(comm):
        time.sleep(0.1 * comm.rank)
        arrived.append(comm.rank)
        comm.barrier()
        return len(arrived)

    monkeypatch.setenv("NCCL_LSA_TEAM_SIZE", "1")
    assert ranks(3, body) == [3, 3, 3]


def test_a_view_never_runs_past_a_smaller_peer(ranks):
    def body(comm):
        window = comm.symmetric(10 + comm.rank, np.int8)
        if comm.rank == 0:
            return window.peer(1).shape
        with pytest.raises(ValueError, match="outside rank 0's window of 10 bytes"):
            window.peer(0)

    assert ranks(2, body) == [(10,), None]


def test_a_rank_of_another_team_has_no_view(ranks, monkeypatch):
    def body(comm):
        assert (comm.lsa_rank, comm.lsa_size) == (0, 1)
        with pytest.raises(ValueError, match="LSA team"):
            comm.symmetric(1, np.int8).peer(1 - comm.rank)

    monkeypatch.setenv("NCCL_LSA_TEAM_SIZE", "1")
    ranks(2, body)


def test_memory_lives_as_long_as_its_last_view_and_no_longer(ranks):
    def body(comm):
        window = comm.symmetric(1000, np.int64)
        window.local[:] = comm.rank + 7
        return window.peer(1 - comm.rank)[10:]

    views = ranks(2, body)
    gc.collect()
    assert [set(view) for view in views] == [{8}, {7}]
    addresses = [view.ctypes.data for view in views]
    assert all(map(is_mapped, addresses))
    del views
    gc.collect()
    assert not any(map(is_mapped, addresses))


def test_to_drop_memory_waits_for_no_kernel(ranks):
    def body(comm):
        with comm.symmetric(1, np.int8) as window:
            view = window.peer(0)
        del window
        if comm.rank == 1:
            time.sleep(0.2)  # Rank 0's kernel now waits for this rank, on the view's device.
        del view
        comm.all_reduce(total := np.ones(1))
        return total[0]

    assert ranks(2, body) == [2, 2]


def test_a_view_of_another_process_outlives_its_communicator(script, open_mpi):
    pytest.importorskip("mpi4py")
    if not shutil.which("mpirun"):
        pytest.skip("MPI is not installed")
    text = """
from mpi4py import MPI
with devccl.Communicator.from_mpi(MPI.COMM_WORLD) as comm:
    window = comm.symmetric(5, "float32")
    window.local[:] = comm.rank + 1
    theirs = window.peer(1 - comm.rank)
del window
MPI.COMM_WORLD.barrier()
if comm.rank == 0:
    print(theirs)
"""
    assert script(text, "mpirun", "-n", 2, env=open_mpi("lo"), check=True).stdout == "[2. 2. 2. 2. 2.]\n"


@pytest.mark.parametrize(
    ("good", "bad", "words"),
    [
        (lambda c: c.symmetric(4, "int8"), lambda c: c.symmetric((4, 0), "int8"), "`shape` is 0"),
        (lambda c: c.symmetric(4, "int8"), lambda c: c.symmetric((2**40, 2**40), "int8"), "no device holds"),
        (lambda c: c.symmetric(4, "int8"), lambda c: c.symmetric(2**48, "int8"), "cannot allocate"),
        (lambda c: c.symmetric(4, "int8"), lambda c: c.symmetric(4, bool), "`dtype` is bool"),
        (lambda c: c.symmetric(4, "int8"), lambda c: c.symmetric(4, "bfloat16"), "NumPy has no dtype bfloat16"),
        (lambda c: c.symmetric(4, "int8"), lambda c: c.register(np.zeros(4)), "is host memory"),
        (lambda c: c.dev_comm(), lambda c: c.dev_comm(barriers=-1), "`barriers` is -1"),
        (lambda c: c.dev_comm(), lambda c: c.dev_comm(row_floats=64), "needs `workspace_blocks`"),
        (lambda c: c.dev_comm(), lambda c: c.dev_comm(workspace_blocks=1, row_floats=2**30), "1073741824"),
        (lambda c: c.split(0).close(), lambda c: c.split("red"), "`color` must be an integer"),
        (
            lambda c: c.moe(experts=2, top_k=1, hidden=16, max_tokens=1, dtype="float16"),
            lambda c: c.moe(experts=2, top_k=1, hidden=16, max_tokens=1, dtype="half"),
            "`dtype` is half",
        ),
    ],
)
def test_one_rank_s_bad_argument_fails_a_set_up_call_on_all(ranks, good, bad, words):
    def body(comm):
        with pytest.raises((TypeError, devccl.Error), match=words if comm.rank == 1 else f"on rank 1: .*{words}"):
            (bad if comm.rank == 1 else good)(comm)
        good(comm)

    ranks(2, body)


def test_a_dev_comm_gives_the_addresses_of_its_structs(ranks):
    def body(comm):
        with comm.dev_comm(lsa_barriers=2, barriers=1, gin_signals=3, workspace_blocks=5, row_floats=64) as dev_comm:
            assert list((ctypes.c_int * 4).from_address(dev_comm.address)) == [comm.rank, 2, comm.rank, 2]
            assert (ctypes.c_int * 2).from_address(dev_comm.workspace)[1] == 5
        with pytest.raises(devccl.ClosedError, match="DevComm"):
            _ = dev_comm.address
        with pytest.raises(ValueError, match="without `workspace_blocks`"):
            _ = comm.dev_comm().workspace

    ranks(2, body)


def test_the_pool_s_allocator_gives_memory_for_windows(alone):
    module = ctypes.CDLL(devccl._native.__file__)
    module.cclPoolAlloc.restype = ctypes.c_void_p
    assert module.cclPoolAlloc(ctypes.c_size_t(64), 99, None) is None
    address = module.cclPoolAlloc(ctypes.c_size_t(64), alone.device, None)
    alone.register(np.ctypeslib.as_array((ctypes.c_float * 16).from_address(address))).close()
    alone.close()
    module.cclPoolFree(ctypes.c_void_p(address), ctypes.c_size_t(64), alone.device, None)
    assert not is_mapped(address)
