"""Builds bias_relu.hip with torch.utils.cpp_extension, and runs it across the ranks.

$ torchrun --nproc-per-node 2 own_kernel.py
2 ranks: every sum is exact
"""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.cpp_extension import load_inline

import devccl.torch
from devccl import build

on_gpu = devccl.BACKEND != "cpu"
if on_gpu:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.init_process_group("gloo")

source = Path(__file__).with_name("bias_relu.hip").read_text()
kernel = load_inline(
    "bias_relu",
    cpp_sources="" if on_gpu else source,
    cuda_sources=source if on_gpu else None,
    extra_cflags=[] if on_gpu else build.kernel_flags(),
    extra_cuda_cflags=build.kernel_flags(),
    extra_include_paths=build.include_dirs(),
    extra_ldflags=build.link_flags(),
    no_implicit_headers=True,
)

with devccl.torch.Communicator.from_group() as comm:
    n = 100_000
    window = comm.symmetric(n, torch.float32)
    dev_comm = comm.dev_comm(workspace_blocks=4)

    ramp = torch.arange(n, device=comm.torch_device) % 101 - 50.0
    bias = torch.full_like(ramp, 0.25)
    window.local.copy_(ramp + comm.rank)
    kernel.launch(dev_comm.address, dev_comm.workspace, window.handle, bias.data_ptr(), n, comm.stream)
    comm.synchronize()

    assert torch.equal(window.local, torch.relu(sum(ramp + rank for rank in range(comm.size)) + bias))
    if comm.rank == 0:
        print(f"{comm.size} ranks: every sum is exact")
dist.destroy_process_group()
