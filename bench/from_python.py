"""What an all-reduce costs from Python, beside torch.distributed's with NCCL. It needs a GPU, and ccl for it.

  torchrun --nproc-per-node 2 bench/from_python.py

The host's time is that to enqueue a call, and the graph's that of one call in a replay. Compare the latter with
`bench/collectives --sizes 1K`. Ranks that share a GPU take turns on it, which leaves only the host's time meaningful.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from compare import NCCL_SETTINGS

import devccl.torch

CALLS, SAMPLES, ELEMENTS = 100, 9, 256


def microseconds(work: Callable[[], object], *, to_the_end: bool) -> float:
    samples = []
    for _ in range(SAMPLES + 1):
        torch.cuda.synchronize()
        dist.barrier()
        start = time.perf_counter()
        work()
        if to_the_end:
            torch.cuda.synchronize()
        samples.append((time.perf_counter() - start) * 1e6 / CALLS)
    return statistics.median(samples[1:])


def measure(all_reduce: Callable[[torch.Tensor], object]) -> tuple[float, float]:
    x = torch.ones(ELEMENTS, device="cuda")
    all_reduce(x)
    if not (x == dist.get_world_size()).all():
        sys.exit("the sum is wrong")
    x.zero_()

    def calls() -> None:
        for _ in range(CALLS):
            all_reduce(x)

    host = microseconds(calls, to_the_end=False)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        calls()
    return host, microseconds(graph.replay, to_the_end=True)


def main() -> None:
    if devccl.BACKEND == "cpu" or "LOCAL_RANK" not in os.environ:
        sys.exit(__doc__)
    if int(os.environ["LOCAL_WORLD_SIZE"]) > torch.cuda.device_count():
        os.environ.update(NCCL_SETTINGS)
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("gloo")
    nccl = dist.new_group(backend="nccl")
    with devccl.torch.Communicator.from_group() as comm:
        times = {"ccl": measure(comm.all_reduce), "torch": measure(lambda x: dist.all_reduce(x, group=nccl))}
        comm.synchronize()
    if comm.rank == 0:
        print(f"{comm.size} ranks on {torch.cuda.get_device_name()}, {ELEMENTS} floats; microseconds a call")
        for name, (host, graph) in times.items():
            print(f"{name:6} host {host:8.2f}   graph {graph:8.2f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
