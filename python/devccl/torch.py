"""ccl for PyTorch: tensors, the current stream, CUDA graphs and `torch.compile`."""

import functools
import re
from typing import Any

import torch
import torch.distributed as dist

from . import _native
from ._calls import SCHEMAS
from ._communicator import OPEN, BaseCommunicator
from ._dlpack import ON_CPU, export, wrong_device
from ._group import open_groups, refuse_in_group
from ._operands import DTYPES, Operand, not_contiguous, unknown_dtype
from .errors import ArgumentError, ClosedError, UsageError

__all__ = ["Communicator", "mem_pool"]

_DTYPES = {getattr(torch, name): dtype for name, dtype in DTYPES.items()}
_between_graphs = torch.compiler.disable(BaseCommunicator._issue, reason="ccl's barriers and groups end a graph")
_with_grad = torch.compiler.disable(BaseCommunicator._issue, reason="an output requires grad, and ccl has no gradients")
_WRITTEN = {name: [at for at, part in enumerate(schema.split(",")) if "!" in part] for name, schema in SCHEMAS.items()}


class Communicator(BaseCommunicator[torch.Tensor]):
    """Takes tensors. On a GPU a call only enqueues a kernel on the current stream, so `check` or `synchronize` tells
    of a later failure. On cpu it returns when it is complete.

    Under `torch.compile` the calls become the custom ops `torch.ops.ccl.*`, in order, and with no gradients.
    There they order only their own arguments: for other accesses to windows use `barrier`, which ends the graph.
    """

    torch_device: torch.device

    @classmethod
    def from_group(cls, group: "dist.ProcessGroup | None" = None, *, device: int | None = None) -> "Communicator":
        """Collective over a group of `torch.distributed`, by default the world. It only carries the unique id."""
        if not dist.is_initialized():
            raise UsageError("call torch.distributed.init_process_group first")
        if (rank := dist.get_rank(group)) < 0:
            raise UsageError("this process is not in `group`")

        def from_first(offer: object) -> object:
            box = [offer]
            dist.broadcast_object_list(box, group=group, group_src=0)
            return box[0]

        return cls._meet(rank, dist.get_world_size(group), from_first, device)

    def _adopt(self, handle: int) -> None:
        super()._adopt(handle)
        self.torch_device = torch.device("cpu") if ON_CPU else torch.device("cuda", self.device)
        # Every custom op claims to write this, so the compiler drops none and moves none past another. As a parameter,
        # it counts as staying at its address, which CUDA graphs need.
        with torch.inference_mode(False):
            self._order = torch.nn.Parameter(torch.empty(1, device=self.torch_device), requires_grad=False)

    def _current_device(self) -> int:
        return super()._current_device() if ON_CPU else torch.cuda.current_device()

    @property
    def stream(self) -> int:
        # torch.cuda.current_stream builds an object, which takes as long as a launch.
        return self._own_stream.handle if ON_CPU else torch._C._cuda_getCurrentRawStream(self.device)

    def _issue(self, name: str, *arguments: Any) -> None:
        if not torch.compiler.is_compiling():
            super()._issue(name, *arguments)
        elif torch.is_grad_enabled() and any(getattr(arguments[at], "requires_grad", False) for at in _WRITTEN[name]):
            _with_grad(self, name, *arguments)  # To be refused there: inside a custom op, grad is always off.
        elif not open_groups:
            getattr(torch.ops.ccl, name)(self._order, self._key, *arguments)
        else:  # A graph would read its results before the group has begun.
            self._issue_eagerly(name, *arguments)

    def _issue_eagerly(self, name: str, *arguments: Any) -> None:
        _between_graphs(self, name, *arguments)

    def _finish(self) -> None:
        if ON_CPU:
            self.synchronize()

    def _operand(self, name: str, array: Any, written: bool = False) -> Operand:
        # A subclass that dispatches for itself, such as DTensor, has no memory of its own.
        if getattr(type(array), "__torch_dispatch__", None) is not torch.Tensor.__torch_dispatch__:
            raise TypeError(f"`{name}` must be a plain tensor, not {type(array).__name__}")
        if array.device != self.torch_device:
            raise wrong_device(name, array.device, self.device)
        if (dtype := _DTYPES.get(array.dtype)) is None:
            raise unknown_dtype(name, array.dtype)
        if array.layout != torch.strided or array.is_nested or array.is_neg() or not array.is_contiguous():
            raise not_contiguous(name)
        if array.untyped_storage().nbytes() < (array.storage_offset() + array.numel()) * dtype.size and array.numel():
            raise ArgumentError(f"`{name}` has no storage for its elements")  # Sharded training frees it in place.
        if written and array.requires_grad and torch.is_grad_enabled():
            raise ArgumentError(f"`{name}` requires grad, and ccl has no gradients; detach it, or use torch.no_grad")
        return Operand(name, array.data_ptr(), array.shape, dtype, array)

    def _view(self, operand: Operand) -> torch.Tensor:
        return torch.utils.dlpack.from_dlpack(export(operand, self.device))


def _define_op(name: str, schema: str) -> None:
    def run(_order: torch.Tensor, key: int, *arguments: Any) -> None:
        if key not in OPEN:
            raise ClosedError("the communicator is closed")
        refuse_in_group("run a compiled graph")
        BaseCommunicator._issue(OPEN[key], name, *arguments)

    whole = f"(Tensor(z!) order, int comm, {schema}) -> ()"
    torch.library.custom_op(f"ccl::{name}", run, mutates_args=re.findall(r"!\)\?? (\w+)", whole), schema=whole)


for _name, _schema in SCHEMAS.items():
    _define_op(_name, _schema)


@functools.cache  # A pool does not keep its allocator alive.
def _allocator() -> Any:
    return torch.cuda.memory.CUDAPluggableAllocator(_native.__file__, "cclPoolAlloc", "cclPoolFree").allocator()


def mem_pool() -> "torch.cuda.MemPool":
    """A pool over `ncclMemAlloc`, for `torch.cuda.use_mem_pool`. Its tensors suit `Communicator.register`."""
    if ON_CPU:
        raise UsageError("PyTorch has memory pools only on GPUs, and this is ccl for cpu; use Communicator.symmetric")
    return torch.cuda.MemPool(_allocator())
