"""What an all-reduce costs from Python, beside torch.distributed's with NCCL. It needs a GPU, and ccl for it.

  torchrun --nproc-per-node 2 bench/from_python.py

The host's time is that to enqueue a call. For processes to share a GPU, PyTorch needs an NCCL that allows it, such as
2.32: name its libnccl.so.2 in LD_PRELOAD. The time in a graph is taken with ranks as threads, as `bench/collectives
--sizes 1K` takes it.
"""

import itertools
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist
from programs import NCCL_SETTINGS

import devccl.torch

EAGER_CALLS, GRAPH_CALLS, SAMPLES, ELEMENTS = 100, 2000, 9, 256


def microseconds(work: Callable[[], object], settle: Callable[[], object]) -> float:
    samples = []
    for _ in range(SAMPLES + 1):
        settle()
        start = time.perf_counter()
        work()
        samples.append((time.perf_counter() - start) * 1e6)
    settle()
    return statistics.median(samples[1:])


def require_sums(result: torch.Tensor, ranks: int) -> None:
    if not (result == ranks).all():
        sys.exit("a sum is wrong")


def time_on_host(all_reduce: Callable[[torch.Tensor], object]) -> float:
    ranks = dist.get_world_size()
    arrays = torch.ones((SAMPLES + 1) * EAGER_CALLS, ELEMENTS, device="cuda")
    unused = iter(arrays.unbind())

    def calls() -> None:
        for x in itertools.islice(unused, EAGER_CALLS):
            all_reduce(x)

    def settle() -> None:
        torch.cuda.synchronize()
        dist.barrier()

    result = microseconds(calls, settle) / EAGER_CALLS
    require_sums(arrays, ranks)
    return result


def time_in_graph(ranks: int) -> float:
    unique_id, devices = devccl.unique_id(), torch.cuda.device_count()
    with ThreadPoolExecutor(ranks) as pool:
        comms = list(
            pool.map(lambda r: devccl.torch.Communicator(unique_id, r, ranks, device=r % devices), range(ranks))
        )
    streams = [torch.cuda.Stream(comm.torch_device) for comm in comms]
    graphs = [torch.cuda.CUDAGraph() for _ in comms]
    arrays = [torch.ones(2, ELEMENTS, device=comm.torch_device) for comm in comms]
    for comm, stream, graph, (x, sums) in zip(comms, streams, graphs, arrays, strict=True):
        with torch.cuda.device(comm.torch_device), torch.cuda.graph(graph, stream=stream):
            for _ in range(GRAPH_CALLS):
                comm.all_reduce(x, sums)

    def replay(rank: int) -> None:
        with torch.cuda.stream(streams[rank]):
            graphs[rank].replay()
        streams[rank].synchronize()

    with ThreadPoolExecutor(ranks) as pool:
        result = microseconds(lambda: list(pool.map(replay, range(ranks))), torch.cuda.synchronize) / GRAPH_CALLS
    for comm, (_, sums) in zip(comms, arrays, strict=True):
        require_sums(sums, ranks)
        comm.close()
    return result


def main() -> None:
    if devccl.BACKEND == "cpu" or "LOCAL_RANK" not in os.environ:
        sys.exit(__doc__)
    if int(os.environ["LOCAL_WORLD_SIZE"]) > torch.cuda.device_count():
        os.environ.update(NCCL_SETTINGS)
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("gloo")
    nccl = dist.new_group(backend="nccl")
    with devccl.torch.Communicator.from_group() as comm:
        own, theirs = time_on_host(comm.all_reduce), time_on_host(lambda x: dist.all_reduce(x, group=nccl))
        comm.synchronize()
    if comm.rank == 0:
        print(f"{comm.size} ranks on {torch.cuda.get_device_name()}, {ELEMENTS} floats; microseconds a call")
        print(f"on the host: ccl {own:.2f}, torch.distributed {theirs:.2f}")
        print(f"in a graph:  ccl {time_in_graph(comm.size):.2f}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
