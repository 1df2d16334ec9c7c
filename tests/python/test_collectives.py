"""Data calls on NumPy's arrays give NumPy's results, and refuse what does not fit."""

import functools

import numpy as np
import pytest

import devccl

SIZE = 3


def data(rank, count=30, dtype=np.float32):
    return ((np.arange(count) * (rank + 2)) % 5 + 1).astype(dtype)


ALL = np.stack([data(rank) for rank in range(SIZE)])


def test_all_reduce_with_every_dtype_and_op(ranks):
    ops = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}

    def body(comm):
        for dtype in ("int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"):
            for op, function in ops.items():
                mine, output = data(comm.rank, dtype=dtype), np.zeros(30, dtype)
                comm.all_reduce(mine, output, op=op)
                assert (output == functools.reduce(function, ALL.astype(dtype))).all(), (dtype, op)
                assert (mine == ALL[comm.rank]).all()
        mine = data(comm.rank) * SIZE
        comm.all_reduce(mine, op="avg")
        assert (mine == ALL.sum(0)).all()
        comm.all_reduce(np.zeros((0, 3), np.float32))

    ranks(SIZE, body)


def test_calls_with_blocks(ranks):
    def body(comm):
        mine, blocks = data(comm.rank), ALL.reshape(SIZE, SIZE, 10)
        comm.reduce_scatter(mine, part := np.zeros(10, np.float32))
        assert (part == blocks.sum(0)[comm.rank]).all()
        comm.all_gather(mine, whole := np.zeros_like(ALL))
        assert (whole == ALL).all()
        whole[np.arange(SIZE) != comm.rank] = 0
        comm.all_gather(whole[comm.rank], whole)
        assert (whole == ALL).all()
        comm.all_to_all(mine, turned := np.zeros((SIZE, 10), np.float32))
        assert (turned == blocks[:, comm.rank]).all()
        with pytest.raises(ValueError, match=r"shape \(4,\), which does not divide among 3 ranks"):
            comm.all_to_all(mine[:4], mine[4:8])

    ranks(SIZE, body)


def test_calls_with_a_root(ranks):
    def body(comm):
        is_root = comm.rank == 1
        comm.reduce(mine := data(comm.rank), root=1)
        assert (mine == (ALL.sum(0) if is_root else ALL[comm.rank])).all()
        comm.reduce(data(comm.rank), largest := np.zeros(30, np.float32), root=1, op="max")
        assert (largest == ALL.max(0) * is_root).all()
        comm.broadcast(mine := data(comm.rank), root=1)
        assert (mine == ALL[1]).all()
        comm.gather(data(comm.rank), whole := np.zeros_like(ALL) if is_root else None, root=1)
        assert not is_root or (whole == ALL).all()
        comm.scatter(whole, mine, root=1)
        assert (mine == ALL[comm.rank]).all()

    ranks(SIZE, body)


def test_a_group_keeps_its_arrays_and_lets_sends_cross(ranks):
    def body(comm):
        received = np.zeros(1 << 20, np.float32)
        with devccl.group(), devccl.group():
            comm.send(data(comm.rank, 1 << 20), (comm.rank + 1) % SIZE)
            comm.recv(received, (comm.rank - 1) % SIZE)
            for refused in (comm.close, comm.synchronize, comm.dev_comm):
                with pytest.raises(devccl.UsageError, match="inside a group"):
                    refused()
        assert (received == data((comm.rank - 1) % SIZE, 1 << 20)).all()

    ranks(SIZE, body)


def test_a_group_that_raises_is_over(alone):
    with pytest.raises(KeyError), devccl.group():
        alone.all_reduce(data(0), output := np.zeros(30, np.float32))
        raise KeyError
    assert (output == data(0)).all()
    alone.synchronize()


X = np.ones(8, np.float32)
FROZEN = np.frombuffer(bytes(32), np.float32)


class Elsewhere:
    def __dlpack_device__(self):
        return 2, 5


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda c: c.all_reduce([1.0]), TypeError, "`input` must be an array that speaks DLPack, not list"),
        (lambda c: c.all_reduce(X.astype(np.int16)), TypeError, "`input` has dtype int16"),
        (lambda c: c.all_reduce(X.astype(np.complex64)), TypeError, "`input` has dtype complex64"),
        (lambda c: c.all_reduce(X.astype(object)), TypeError, "`input` has dtype object"),
        (lambda c: c.all_reduce(X.astype(">f4")), TypeError, "`input` has dtype >f4"),
        (lambda c: c.all_reduce(X, X.astype(float)), TypeError, "`output` has dtype float64, but must have float32"),
        (lambda c: c.all_reduce(X, X[:4].copy()), ValueError, r"`output` has shape \(4,\), but must hold 8"),
        (lambda c: c.all_reduce(X[::2]), ValueError, "`input` is not contiguous"),
        (lambda c: c.all_reduce(X[::-1]), ValueError, "`input` is not contiguous"),
        (lambda c: c.all_reduce(X.reshape(2, 4).T), ValueError, "`input` is not contiguous"),
        (lambda c: c.all_reduce(np.zeros(4, "f4,u1")["f0"]), ValueError, "`input` is not contiguous"),
        (lambda c: c.all_reduce(X, FROZEN), ValueError, "`output` is read-only"),
        (lambda c: c.all_reduce(Elsewhere()), ValueError, "`input` is on device cuda:5"),
        (lambda c: c.all_reduce(X[:4], X[2:6]), ValueError, "overlap"),
        (lambda c: c.all_reduce(X, op="mean"), ValueError, "`op` is 'mean', but must be one of 'sum'"),
        (lambda c: c.all_to_all(X, X), ValueError, "does not work in place"),
        (lambda c: c.broadcast(X, root=1), ValueError, "the root is 1, but must be from 0 to 0"),
        (lambda c: c.broadcast(X, root=2**40), ValueError, "`root` is 1099511627776"),
        (lambda c: c.send(X, 0.5), TypeError, "`peer` must be an integer, not float"),
        (lambda c: c.gather(X, root=0), TypeError, "`output` must be an array"),
    ],
)
def test_a_bad_argument_is_named_and_the_communicator_goes_on(alone, call, kind, words):
    with pytest.raises(kind, match=words):
        call(alone)
    alone.all_reduce(FROZEN, output := X.copy())
    assert not output.any()


def test_calls_that_differ_raise_on_all_ranks(ranks):
    def body(comm):
        with pytest.raises(devccl.UsageError, match="calls differ in their count"):
            comm.all_reduce(data(0, 8 + comm.rank))

    ranks(2, body)
