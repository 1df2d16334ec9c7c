"""Each of two ranks runs these, in step: test_torch.py starts them."""

import os

import pytest
import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode

import devccl.torch

on_gpu = pytest.mark.skipif(devccl.BACKEND == "cpu", reason="it needs PyTorch's streams, graphs or pools, of a GPU")


@pytest.fixture(scope="module")
def comm():
    if devccl.BACKEND != "cpu":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    with pytest.raises(devccl.UsageError, match="init_process_group"):
        devccl.torch.Communicator.from_group()
    dist.init_process_group("gloo")
    with devccl.torch.Communicator.from_group() as made:
        yield made
        made.synchronize()
    dist.destroy_process_group()


def ramp(comm, rank=None, dtype=torch.float32):
    return (torch.arange(64, device=comm.torch_device).view(2, 32) % 4 + (comm.rank if rank is None else rank)).to(
        dtype
    )


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "bfloat16", "float64", "float8_e4m3fn", "float8_e5m2"])
def test_symmetric_tensors(comm, dtype):
    with comm.symmetric((2, 32), dtype := getattr(torch, dtype)) as window:
        assert (window.local.dtype, window.local.device) == (dtype, comm.torch_device)
        window.peer(1 - comm.rank).copy_(ramp(comm, dtype=dtype))
        comm.barrier()
        assert torch.equal(window.local.float(), ramp(comm, 1 - comm.rank))
        comm.all_reduce(window.local)
    assert torch.equal(window.local.float(), ramp(comm, 0) + ramp(comm, 1))


def test_a_subgroup(comm):
    group = dist.new_group([1])
    if comm.rank == 0:
        with pytest.raises(devccl.UsageError, match="not in `group`"):
            devccl.torch.Communicator.from_group(group)
    else:
        with devccl.torch.Communicator.from_group(group) as part:
            assert (part.rank, part.size) == (0, 1)


@pytest.mark.usefixtures("comm")
def test_a_failure_to_make_the_id_reaches_all_ranks(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "=none")
    with pytest.raises(devccl.Error, match="NCCL_SOCKET_IFNAME"):
        devccl.torch.Communicator.from_group()


def test_the_communicator_for_dlpack_takes_tensors_too(comm):
    dist.broadcast_object_list(box := [devccl.unique_id() if comm.rank == 0 else None])
    with devccl.Communicator(box[0], comm.rank, 2) as plain:
        plain.all_reduce(x := ramp(comm))
        assert torch.equal(x, ramp(comm, 0) + ramp(comm, 1))
        assert torch.from_dlpack(plain.symmetric(3, "int32").local).device == comm.torch_device


@pytest.mark.parametrize(
    ("spoil", "kind", "words"),
    [
        (lambda x: x.tolist(), TypeError, "must be a plain tensor, not list"),
        (lambda x: FakeTensorMode().from_tensor(x), TypeError, "must be a plain tensor, not FakeTensor"),
        (lambda x: x.requires_grad_(), ValueError, "requires grad"),
        (lambda x: x.bool(), TypeError, "has dtype torch.bool"),
        (lambda x: x.to("meta"), ValueError, "is on device meta"),
        (lambda x: x.T, ValueError, "is not contiguous"),
        (lambda x: x[:1].expand(2, 32), ValueError, "is not contiguous"),
        (lambda x: x.to_sparse(), ValueError, "is not contiguous"),
        (lambda x: x[0], ValueError, r"has shape \(32,\), but must hold 64"),
    ],
)
def test_a_bad_tensor_is_named(comm, spoil, kind, words):
    with pytest.raises(kind, match="`output` " + words):
        comm.all_reduce(ramp(comm), spoil(ramp(comm)))


def test_a_tensor_whose_storage_was_freed_is_refused(comm):
    x = ramp(comm)[1]
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="`input` has no storage"):
        comm.all_reduce(x)


def layer(comm, moe, x, weight):
    """Every custom op, with results that are used and results that are not."""
    residual, whole, part = x + 1, x.new_zeros(2, *x.shape), x.new_zeros(32)
    comm.all_reduce(x * 5)
    comm.all_reduce_rms_norm(normed := x * 2, residual, weight, eps=0.5)
    comm.all_reduce(x, total := torch.empty_like(x), op="max")
    comm.reduce(rooted := x + 2, root=1)
    comm.broadcast(rooted, root=1)
    comm.all_gather(x, whole)
    comm.all_to_all(x, turned := torch.empty_like(x))
    comm.reduce_scatter(x, part)
    comm.gather(part, gathered := torch.zeros_like(x), root=0)
    comm.scatter(gathered + 1, scattered := torch.empty_like(part), root=0)
    (comm.send if comm.rank == 0 else comm.recv)(passed := x * 3, 1 - comm.rank)

    rows, counts = x.new_zeros(moe.rows_shape), x.new_zeros(1, dtype=torch.int32)
    moe.dispatch(x, torch.arange(2, dtype=torch.int32, device=x.device).view(2, 1), halves="send")
    moe.dispatch(rows=rows, counts=counts, halves="receive")
    moe.combine(rows * 2, x.new_ones(2, 1), mixed := torch.empty_like(x))
    return normed, residual, total, rooted, whole, turned, part, scattered, passed, counts, mixed


@pytest.fixture(scope="module")
def moe(comm):
    return comm.moe(experts=2, top_k=1, hidden=32, max_tokens=2, dtype=torch.float32)


def test_compiled_calls_give_what_eager_ones_do(comm, moe):
    compiled = torch.compile(layer, fullgraph=True, options={"cpp_cache_precompile_headers": False})
    for step in range(2):
        arguments = comm, moe, ramp(comm) + step, ramp(comm, 1)[0]
        expected = layer(*arguments)
        assert torch.equal(expected[-1], arguments[2] * 2)
        # Only one rank compiles at first, so a call that was dropped or moved would differ from the other's.
        actual = (compiled if step or comm.rank == 0 else layer)(*arguments)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_compiled_barrier_orders_accesses_to_a_window(comm):
    window = comm.symmetric(2, torch.float32)
    mine, theirs = window.local, window.peer(1 - comm.rank)

    @torch.compile(backend="aot_eager")
    def exchange(value):
        mine.copy_(value)
        comm.barrier()
        seen = theirs + 0
        comm.barrier()
        return seen

    for step in range(10):
        assert exchange(torch.full_like(mine, step + comm.rank)).tolist() == [step + 1 - comm.rank] * 2


def test_compiled_code_refuses_an_output_that_requires_grad(comm):
    def doubled_sum(x):
        comm.all_reduce(y := x * 2)
        return y

    x = ramp(comm).requires_grad_()
    with pytest.raises(Exception, match="ccl has no gradients"):
        torch.compile(doubled_sum, backend="aot_eager", fullgraph=True)(x)
    compiled = torch.compile(doubled_sum, backend="aot_eager")
    with pytest.raises(devccl.ArgumentError, match="`input` requires grad"):
        compiled(x)
    with torch.no_grad():
        assert torch.equal(compiled(x), doubled_sum(x))


def test_a_group_works_in_compiled_code(comm):
    def swap(x):
        y = torch.zeros_like(x)
        comm.all_reduce(x)
        with devccl.group():
            comm.send(x + comm.rank, 1 - comm.rank)
            comm.recv(y, 1 - comm.rank)
            comm.all_reduce(x)
        return x + y

    assert torch.equal(torch.compile(swap, backend="aot_eager")(ramp(comm)), swap(ramp(comm)))


def test_a_communicator_from_inference_mode_compiles_outside_it(comm):
    with torch.inference_mode():
        part = comm.split(0)
    with part:
        torch.compile(part.all_reduce, backend="aot_eager", fullgraph=True)(x := ramp(comm))
        assert torch.equal(x, ramp(comm, 0) + ramp(comm, 1))


@on_gpu
def test_calls_follow_the_current_stream(comm):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros_like(ramp(comm))
        torch.cuda._sleep(100_000_000)
        comm.all_reduce(x.add_(ramp(comm)))
        assert torch.equal(x, ramp(comm, 0) + ramp(comm, 1))


@on_gpu
def test_a_graph_replays_the_calls(comm, moe):
    x, weight, graph = ramp(comm), ramp(comm, 1)[0], torch.cuda.CUDAGraph()
    layer(comm, moe, x, weight)
    with torch.cuda.graph(graph):
        actual = layer(comm, moe, x, weight)
    for _ in range(3):
        expected = layer(comm, moe, x.add_(1), weight)
        graph.replay()
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@on_gpu
@pytest.mark.parametrize("pooled", [False, True])
def test_an_existing_tensor_becomes_a_window(comm, pooled):
    x, pool = ramp(comm), devccl.torch.mem_pool()
    if pooled:
        with torch.cuda.use_mem_pool(pool):
            x = x.clone()
    with comm.register(x) as window:
        comm.barrier()
        assert torch.equal(window.peer(1 - comm.rank), ramp(comm, 1 - comm.rank))
        dist.barrier()
